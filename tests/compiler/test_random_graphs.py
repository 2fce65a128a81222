"""Compiled against eager, on seeded random graphs of the primitives, and on random in-place programs."""

import os
import random

import numpy as np
import pytest

import gradcore
from gradcore.core.op import Op

pytestmark = pytest.mark.usefixtures("compiler")

SIZES = [1, 1, 2, 3, 4, 5, 8, 17, 33]
UNARY = ["negative", "abs"]
BINARY = ["add", "subtract", "multiply", "maximum", "minimum"]
GRAPHS_PER_TEST = 6
MORE = int(os.environ.get("GRADCORE_TEST_SEEDS", "0"))
SEEDS = [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 30 + MORE))]


def random_array(rng, dtype):
    """Odd, unit and empty sizes, sometimes a strided view, sometimes with NaN and inf. Values are small integers."""
    shape = [rng.choice(SIZES if rng.random() < 0.97 else [0]) for _ in range(rng.randrange(4))]
    values = np.random.default_rng(rng.randrange(1 << 30)).integers(-3, 4, [2 * n for n in shape]).astype(dtype)
    if values.size and rng.random() < 0.25:
        for special in (np.nan, np.inf, -np.inf):
            values.flat[rng.randrange(values.size)] = special
    values = values[(*(rng.choice([slice(n), slice(0, None, 2), slice(None, None, -2)]) for n in shape), ...)]
    return values.T if rng.random() < 0.3 else values if rng.random() < 0.5 else values.copy()


def broadcastable(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))


def random_key(rng, shape):
    def item(n):
        if n and rng.random() < 0.2:
            return rng.randrange(n)
        return slice(rng.randint(0, n // 2), rng.randint(n // 2, n), rng.choice([1, 1, 2]))

    return (*map(item, shape), ...)


def grow(xp, rng, values):
    """One more value, from a random primitive."""
    x = rng.choice(values[-4:] if rng.random() < 0.7 else values)
    y = rng.choice([v for v in values if broadcastable(x, v) and np.prod(np.broadcast_shapes(x.shape, v.shape)) < 4e4])
    axis = rng.randrange(x.ndim) if x.ndim else None
    filled = axis is not None and 0 not in x.shape
    match rng.randrange(20):
        case 0:
            return getattr(xp, rng.choice(UNARY))(x)
        case 1 | 2 | 3:
            return getattr(xp, rng.choice(BINARY))(x, y)
        case 4:
            return xp.where(rng.choice([x > y, x == y, xp.isnan(x), ~(x <= 0) & (y != 1)]), x, y * 2)
        case 5:
            return xp.permute_dims(x, tuple(rng.sample(range(x.ndim), x.ndim)))
        case 6:
            return x[random_key(rng, x.shape)]
        case 7:
            shape = [*x.shape, 1]
            rng.shuffle(shape)
            return xp.reshape(x, rng.choice([(x.size,), tuple(shape[:4]) if len(shape) < 5 else x.shape]))
        case 8 | 9 if axis is not None:
            axes = tuple(rng.sample(range(x.ndim), rng.randint(1, x.ndim)))
            reduce = rng.choice([xp.sum, xp.max, xp.min] if filled else [xp.sum])
            return reduce(x, axis=axes, keepdims=rng.random() < 0.5)
        case 10 if x.ndim > 1:
            partners = [v for v in values if v.ndim == 2 and v.shape[0] == x.shape[-1]]
            return x @ (rng.choice(partners) if partners else x.mT)
        case 11 if axis is not None:
            return xp.concat([x, xp.flip(x, axis=axis) + 1], axis=axis)
        case 12:
            key = random_key(rng, x.shape)
            return xp.update(x, key, x[key] * 2 - 1)
        case 13 if filled:
            return xp.take(x, xp.arange(rng.choice(SIZES), dtype=xp.int64) * 7 % x.shape[axis], axis=axis)
        case 14 if axis is not None:
            return xp.scatter(xp.arange(x.shape[0], dtype=xp.int64) * 5 % 3, x, 4)
        case 15 if filled:
            return xp.astype(rng.choice([xp.argmax, xp.argmin])(x, axis=axis), x.dtype)
        case 16 if axis is not None:
            return xp.cumulative_sum(x, axis=axis)
        case 17 if filled and x.ndim < 4:
            return xp.windows(x, axis, min(x.shape[axis], 3), rng.choice([1, 2]))
        case 18 if x.ndim < 3:
            return xp.broadcast_to(x, (rng.choice(SIZES), *x.shape))
    return x - xp.floor(x / 4) * 4


def assert_close(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    # Values are whole numbers, so sums in another order differ only once they pass the dtype's precision.
    np.testing.assert_allclose(actual, expected, rtol=0, atol=scale * 100 * np.finfo(expected.dtype).eps)


def graph(seed):
    """A function of three tensors whose formula is the same sequence of primitives on every namespace."""

    def formula(xp, a, b, c, *, pick):
        rng, values = random.Random(seed), [a, b, c]
        while len(values) < 16:
            value = grow(xp, rng, values)
            if value.size < 2e4:
                values.append(value)
        return xp.copy(values[-1 - pick]), xp.copy(values[-2 - pick])

    def flattened(xp, a, b, c):
        results = (*formula(xp, a, b, c, pick=0), *formula(xp, a, b, c, pick=3))
        return xp.concat([xp.reshape(result, (result.size,)) for result in results])

    return Op(flattened)


def check_graphs(seed, place):
    """`place` gives the tensor that the compiled function gets for an array."""
    rng = random.Random(seed)
    dtype = rng.choice(["float32", "float32", "float64"])
    graphs = [graph(rng.random()) for _ in range(GRAPHS_PER_TEST)]
    arrays = [[random_array(rng, dtype) for _ in range(3)] for _ in graphs]
    placed, plain = ([list(map(wrap, three)) for three in arrays] for wrap in (place, gradcore.asarray))

    def run(inputs):
        return [function(*arrays) for function, arrays in zip(graphs, inputs, strict=True)]

    for actual, expected in zip(gradcore.compile(run)(placed), run(plain), strict=True):
        assert_close(actual.numpy(), expected.numpy())


@pytest.mark.parametrize("seed", SEEDS)
def test_graphs_of_primitives(seed):
    check_graphs(seed, gradcore.asarray)


def mutate(seed, tensors):
    """Read and write square tensors through random views."""
    rng, read = random.Random(seed), []

    def view(x):
        return rng.choice([x, x, x.T, x.view(-1).view(x.shape), x[0], x[:, 1], x[-1:]])

    for _ in range(10):
        target, source = view(rng.choice(tensors)), view(rng.choice(tensors))
        source = source[0] if source.ndim > target.ndim or source.numel() > target.numel() else source
        match rng.randrange(6):
            case 0:
                target.add_(source)
            case 1:
                target.copy_(source)
            case 2:
                target.copy_(source * 2 - target.sum())
            case 3:
                read.append(source + 1)
            case 4:
                read.append(rng.choice(tensors) @ rng.choice(tensors))
            case 5:
                kept = tensors[0].clone()
                tensors[0].copy_(tensors[1])
                tensors[1].copy_(kept)
    return read


def check_in_place_program(seed, device):
    def outcome(prepare, device="cpu"):
        rng = np.random.default_rng(seed)
        size = [2, 5, 19][seed % 3]
        sets = [[rng.integers(-3, 4, (size, size)) * 1.0 for _ in range(3)] for _ in range(4)]
        sets = [[gradcore.tensor(array, device=device) for array in arrays] for arrays in sets]
        step = prepare(lambda first: [mutate(seed * 4 + n, [first[n], *sets[n][1:]]) for n in range(4)])
        read = [x for _ in range(2) for part in step([tensors[0] for tensors in sets]) for x in part]
        return [x.numpy() for x in read + [x for tensors in sets for x in tensors]]

    for actual, expected in zip(outcome(gradcore.compile, device), outcome(lambda step: step), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_in_place_programs(seed):
    check_in_place_program(seed, "cpu")


@pytest.mark.parametrize(
    ("name", "ulps"),
    [
        ("exp", 2),
        ("expm1", 3),
        ("log", 3),
        ("log1p", 4),
        ("tanh", 4),
        *((name, 2) for name in ["sin", "cos", "atan", "sqrt"]),
    ],
)
def test_float32_functions_are_accurate_everywhere(name, ulps):
    every_exponent = np.arange(0, 1 << 32, 9973, dtype=np.int64).astype(np.uint32).view(np.float32)
    special = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 88.72, 88.73, -87.3], np.float32)
    x = np.concatenate([every_exponent, np.linspace(-20, 20, 100_001, dtype=np.float32), special])
    function = Op(lambda xp, x: getattr(xp, name)(x))
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.float64)).astype(np.float32)
    actual = gradcore.compile(function)(gradcore.asarray(x)).numpy()
    # A step flushes denormal results to zero.
    np.testing.assert_allclose(actual, expected, rtol=ulps * 2.0**-23, atol=2.0**-124)


def test_float64_exponentials_are_accurate_everywhere():
    every_exponent = np.random.default_rng(0).integers(-(1 << 63), 1 << 63, 100_000).view(np.float64)
    special = [0, -0.0, np.inf, -np.inf, np.nan, 709.78, 709.79, -708.3]
    x = np.concatenate([every_exponent, np.linspace(-750, 750, 50_001), np.linspace(-3, 3, 50_001), special])
    names = "exp", "expm1", "tanh"
    results = gradcore.compile(lambda x: [getattr(x, name)() for name in names])(gradcore.asarray(x))
    for name, actual in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(x.astype(np.longdouble)).astype(np.float64)
        np.testing.assert_allclose(actual.numpy(), expected, rtol=4 * 2.0**-52, atol=2.0**-1020, err_msg=name)
