"""What cannot be a row of a table: results whose size varies, Python values, and printing."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gradcore
from tests import needs

pytestmark = pytest.mark.filterwarnings("ignore:indexing with dtype|Using a non-tuple|__array_wrap__ must")

VALUES = np.array([[3.0, 0, -1, 3], [0, 0, 2, -1], [3, 0, -1, 3]], np.float32)


def assign_by_mask(lib, x):
    y = x.clone()
    y[y > 0] = -x[x > 0]
    y[x[:, 0] > 0, 1] = 9
    return y


def write_after_asking_for_formats(lib, x):
    plain, turned = x.detach().clone().view(1, 3, 2, 2), x.detach().clone().view(1, 3, 2, 2).permute(0, 3, 1, 2)
    for images in (plain, turned):
        for order in (lib.channels_last, lib.contiguous_format):
            images.contiguous(memory_format=order).add_(1)
            images.to(memory_format=order).mul_(2)
            images.float(memory_format=order).sub_(5)
    return plain, turned


def reshape_in_place(lib, x):
    y = x * 2
    earlier, inner = y[1], y[:2]
    y.t_().unsqueeze_(0)
    inner.unsqueeze_(1)
    before = earlier.square()
    return y, earlier, inner, before


def write_after_reshaping(lib, x):
    y = x * 2
    earlier = y[1]
    y.t_().mul_(x.T)
    earlier.add_(x[0])
    return y, earlier


def print_by_profile(lib, x):
    shown = []
    for profile in ("short", "full", "default"):
        lib.set_printoptions(profile=profile)
        shown.append(repr(lib.arange(1001, device="cpu") / 4))
    return shown


def count_pairs(lib, x):
    counts = x.new_zeros(4, 4)
    for truth, guess in zip(x[0].abs().long(), x[1].abs().long(), strict=True):
        counts[truth][guess] += 1
    return counts


#: Each is named as a table's row is, and counts as one.
EAGER = {
    "Tensor.__getitem__/mask": lambda lib, x: (x[x > 0], x[x[:, 0] > 0], x[:, x[0] > 0], x[x > 9]),
    "Tensor.__setitem__/mask": assign_by_mask,
    "Tensor.__setitem__/0-d": count_pairs,
    "Tensor.contiguous/formats": write_after_asking_for_formats,
    "Tensor.to/switches": lambda lib, x: (x.to(x.device, lib.float64, True), x.to(x.dtype, False, True) is x),
    "Tensor.t_/history": reshape_in_place,
    "Tensor.t_/writes": write_after_reshaping,
    "Tensor.set_": lambda lib, x: (x.new_zeros(1).set_(y := x.detach().clone()).add_(1), y),
    "Tensor.apply_": lambda lib, x: x.detach().clone().T.apply_(lambda n: n * n + 1),
    "Tensor.is_pinned": lambda lib, x: (x.is_pinned(), x.is_shared(), x.dtype.is_complex),
    "Tensor.is_signed": lambda lib, x: (x.is_signed(), x.bool().is_signed(), lib.uint8.is_signed),
    "Tensor.view/keyword": lambda lib, x: x.view(size=(2, -1)),
    "Tensor/keywords": lambda lib, x: (lib.Tensor([1], device="cpu"), lib.LongTensor(size=(2, 3)).fill_(1)),
    "set_printoptions": print_by_profile,
    "Tensor.to_device": lambda lib, x: (x.to_device if lib is gradcore else x.to)("cpu").is_cpu,
    "Tensor.__contains__": lambda lib, x: (2 in x, 7 in x),
    "Tensor.squeeze_": lambda lib, x: x.detach()[:1].squeeze_(0).unsqueeze_(1),
    "nonzero": lambda lib, x: (lib.nonzero(x), *x.nonzero(as_tuple=True)),
    "where/positions": lambda lib, x: lib.where(x > 0),
    "masked_select": lambda lib, x: lib.masked_select(x, x[0] > 0),
    "unique": lambda lib, x: (x.long().unique(), *lib.unique(x.long(), True, True, True), x.long().unique(dim=0)),
    "bincount": lambda lib, x: (lib.bincount(x[0].abs().long(), minlength=6), x[0].abs().int().bincount(x.data[1])),
    "repeat_interleave/counts": lambda lib, x: x.repeat_interleave(x[1].abs().long(), dim=1),
    "equal": lambda lib, x: (lib.equal(x[0], x[2]), lib.equal(x[0], x[1]), lib.equal(x[0], x[:1])),
    "allclose": lambda lib, x: (lib.allclose(x, x + 1e-9), lib.allclose(x, x + 1e-3)),
    "numel": lambda lib, x: (lib.numel(x), x.shape.numel(), x.nelement(), x.element_size(), *x.T.stride()),
    "is_tensor": lambda lib, x: (lib.is_tensor(x), lib.is_tensor(VALUES), isinstance(x.shape, lib.Size)),
    "is_floating_point": lambda lib, x: (lib.is_floating_point(x), lib.is_floating_point(x.long())),
    "from_numpy": lambda lib, x: lib.from_numpy(VALUES),
    "from_dlpack": lambda lib, x: lib.from_dlpack(VALUES),
    "tensor/of arrays": lambda lib, x: (lib.tensor([np.float64(0.1)]), lib.tensor([x.data[0, 0], x.data[1, 2]])),
    "finfo": lambda lib, x: [getattr(lib.finfo(x.dtype), name) for name in ("eps", "tiny", "min", "max", "bits")],
    "iinfo": lambda lib, x: (lib.iinfo(lib.int16).min, lib.iinfo(lib.uint8).max),
    "Tensor": lambda lib, x: (lib.Tensor([1, 2]), lib.Tensor((1, 2)), lib.Tensor(x.shape).fill_(1), lib.Tensor()),
    "FloatTensor": lambda lib, x: (lib.FloatTensor(2, 3).fill_(1), isinstance(x.cpu(), lib.FloatTensor)),
    "DoubleTensor": lambda lib, x: lib.DoubleTensor(x.size()).fill_(1),
    "LongTensor": lambda lib, x: (lib.LongTensor([[1, 2]]), x.cpu().type(lib.LongTensor)),
    "IntTensor": lambda lib, x: lib.IntTensor(range(3)),
    "BoolTensor": lambda lib, x: lib.BoolTensor([True, False]),
    **{
        name: lambda lib, x, name=name: (getattr(lib, name)([1, 2]), x.cpu().abs().type(getattr(lib, name)).type())
        for name in ("ByteTensor", "CharTensor", "ShortTensor", "HalfTensor", "BFloat16Tensor")
    },
    "Tensor.type/name": lambda lib, x: x.cpu().type(x.cpu().long().type()),
    "Tensor.new": lambda lib, x: (x.new([1, 2]), x.long().new(2, 3).zero_(), x.new(x.size()).fill_(1), x.new()),
    "Tensor.resize_": lambda lib, x: (x.data.clone().resize_(2, 3), x.data.clone().resize_(4, 4)[:3]),
    "Tensor.resize_as_": lambda lib, x: x.new().resize_as_(x).copy_(x),
    "Tensor.t_": lambda lib, x: x.data.clone().t_().transpose_(0, 1).t_(),
    "Tensor.data_ptr": lambda lib, x: (y := x.cpu())[1].data_ptr() - y.detach().data_ptr(),
    "Tensor.nbytes": lambda lib, x: (x.nbytes, x.is_sparse, x.layout is lib.strided),
    "Tensor.itemsize": lambda lib, x: x.itemsize,
    "Tensor.is_cpu": lambda lib, x: x.cpu().is_cpu,
    "Tensor.get_device": lambda lib, x: x.cpu().get_device(),
    "Tensor.is_contiguous": lambda lib, x: [
        y.is_contiguous(memory_format=lib.channels_last)
        for y in (x, x.view(1, 3, 2, 2), x.view(1, 3, 2, 2).movedim(3, 1))
    ],
    **{f"Tensor.{name}": lambda lib, x, name=name: getattr(x, name) for name in ("H", "mH")},
    "Tensor.__getitem__/older": lambda lib, x: (x[(x > 0).byte()], x[[[0, 1], [2, 3]]]),
    "Tensor.__mul__/array": lambda lib, x: (x.data.cpu() * VALUES, x.data.cpu() @ VALUES.T),
    "argwhere": lambda lib, x: lib.argwhere(x),
    "unique_consecutive": lambda lib, x: (
        *lib.unique_consecutive(x.data, True, True),
        x.data.unique_consecutive(dim=1),
    ),
    "gcd": lambda lib, x: lib.gcd(x.long() * 4, x[0].long() * 6),
    "lcm": lambda lib, x: lib.lcm(x.long() * 4, x[0].long() * 6),
    "poisson": lambda lib, x: lib.poisson(0 * x.data),
    "binomial": lambda lib, x: lib.binomial(x.data.abs(), (x > 0).float()),
    "broadcast_shapes": lambda lib, x: tuple(lib.broadcast_shapes(x.shape, (2, 1, 1), 4)),
    "is_nonzero": lambda lib, x: (lib.is_nonzero(x[0, 0]), lib.is_nonzero(x[0, 1])),
    "result_type": lambda lib, x: lib.result_type(x.long(), 0.5) is lib.float32,
    "promote_types": lambda lib, x: lib.promote_types(lib.uint8, lib.int8) is lib.int16,
    "can_cast": lambda lib, x: (lib.can_cast(lib.float64, lib.float32), lib.can_cast(lib.float32, lib.int64)),
}


def _call(name, *args, of=lambda x: [x]):
    EAGER[name] = lambda lib, x: getattr(lib, name)(*of(x), *args)


# These only rearrange views and joins, whose own rows are run in every way.
for name in ("conj", "isreal", "is_complex", "adjoint", "fliplr", "flipud", "rot90"):
    _call(name)
for name in ("atleast_1d", "atleast_2d", "atleast_3d"):
    _call(name, of=lambda x: [x[0, 0], x[0], x])
for name in ("dstack", "column_stack"):
    _call(name, of=lambda x: [[x[0], x[1]]])
for name in ("tensor_split", "vsplit", "hsplit", "dsplit", "split_with_sizes"):
    _call(name, [1, 2], of=lambda x: [x.view(3, 2, 2)])


for name in ("half", "bfloat16", "short", "char"):
    EAGER[f"Tensor.{name}"] = lambda lib, x, name=name: getattr(x.detach().cpu() * 1.01, name)()


def outcome(lib, name, **place):
    x = lib.tensor(VALUES, requires_grad=True, **place)
    results = EAGER[name](lib, x)
    results = list(results) if isinstance(results, tuple | list) else [results]
    if tracked := [(y * y).sum() for y in results if getattr(y, "requires_grad", False)]:
        sum(tracked).backward()
    return [
        (y.tolist(), tuple(y.shape), str(y.dtype).split(".")[1]) if lib.is_tensor(y) else y for y in (*results, x.grad)
    ]


@pytest.mark.parametrize("name", EAGER)
def test_agrees_with_pytorch(name, torch):
    assert outcome(gradcore, name) == outcome(torch, name)


@pytest.mark.parametrize("name", EAGER)
def test_every_backend_agrees_with_numpy(name, device):
    assert outcome(gradcore, name, device=device) == outcome(gradcore, name)


POSITIONS = st.lists(st.integers(-3, 2), min_size=2, max_size=2)
BOUNDS = st.none() | st.integers(-5, 5)
ITEMS = st.integers(-3, 2) | st.builds(slice, BOUNDS, BOUNDS, st.integers(1, 3)) | st.none() | POSITIONS
KEYS = st.lists(ITEMS | st.just([True, False, True]), max_size=4).flatmap(
    lambda items: st.sampled_from([(*items,), (..., *items), (*items[:1], ..., *items[1:])])
)


@settings(max_examples=150)
@given(key=KEYS)
def test_any_key_reads_and_writes_as_in_pytorch(key, torch):
    def run(lib):
        x = lib.arange(81.0).reshape(3, 3, 3, 3)
        read = x[key].clone()
        x[key] = -read
        return tuple(read.shape), read.tolist(), x.tolist()

    assert run(gradcore) == run(torch)


@pytest.mark.parametrize(
    "data",
    [
        1.5,
        [1.0, -20.0],
        [[0.25, -1.5], [math.nan, 100.0]],
        [1e-6, 1.0],
        [1e9, math.inf],
        [[1, -200], [30, 4]],
        [True, False],
        [],
        np.linspace(-1, 1, 60, dtype="float32").reshape(2, 2, 15),
        np.arange(4000).reshape(40, 100),
        np.array([0.1]),
        np.array([3], "uint8"),
    ],
    ids=lambda data: str(np.shape(data)),
)
def test_printing_matches_pytorch(data, torch):
    assert repr(gradcore.tensor(data)) == repr(torch.tensor(data)).replace("torch.", "gradcore.")


def test_printing_shows_history_and_follows_the_options():
    x = gradcore.tensor([1e-5, 2.0], requires_grad=True)
    assert repr(x[1] * 2) == "tensor(4., grad_fn=<gradient of mul>)"
    gradcore.set_printoptions(precision=2, sci_mode=False)
    try:
        assert repr(x) == "tensor([0.00, 2.00], requires_grad=True)"
    finally:
        gradcore.set_printoptions(precision=4)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-13)])
@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_the_error_function_keeps_its_digits_near_zero_and_in_the_tail(name, dtype, tolerance):
    x = np.concatenate([np.linspace(-6, 9, 1501), [1e-20, -math.inf, math.inf, math.nan]]).astype(dtype)
    expected = [getattr(math, name)(value) for value in x]
    np.testing.assert_allclose(getattr(gradcore, name)(gradcore.tensor(x)).numpy(), expected, rtol=tolerance)


NUMBERS = np.concatenate([np.geomspace(1e-9, 1e9, 60), np.linspace(-7.87, 7.9, 60)])
SHARES = np.concatenate([np.geomspace(1e-30, 0.1, 30), np.linspace(0.1, 0.999, 30)])
SHAPES = np.geomspace(0.01, 1000, 12)[:, None]
HUGE_SHAPES = np.geomspace(1e4, 1e10, 7)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-6), ("float64", 1e-10)])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, [NUMBERS]) for name in ("gammaln", "digamma")),
        ("gammainc", [HUGE_SHAPES, HUGE_SHAPES]),
        ("erfcx", [NUMBERS[NUMBERS > -3]]),
        ("log_ndtr", [-NUMBERS[NUMBERS > -3]]),
        *((name, [SHARES]) for name in ("erfinv", "ndtri")),
        *(("polygamma", [n, NUMBERS[NUMBERS > 0]]) for n in (1, 2, 3)),
        *((name, [SHAPES, SHAPES * [0.7, 0.99, 1.01, 1.4] + [0, 0, 0.5, 2]]) for name in ("gammainc", "gammaincc")),
    ],
)
def test_special_functions_keep_their_digits(name, arguments, dtype, tolerance):
    ours = [x if isinstance(x, int) else gradcore.tensor(x.astype(dtype)) for x in arguments]
    expected = getattr(needs.module("scipy.special"), name)(
        *[x if isinstance(x, int) else x.double().numpy() for x in ours]
    )
    np.testing.assert_allclose(getattr(gradcore.special, name)(*ours).numpy(), expected, rtol=tolerance)


def test_the_slope_of_log_ndtr_keeps_its_digits_far_below_zero():
    x = gradcore.tensor([-1e20, -500, -30, -1.5, 0, 3], requires_grad=True)
    gradcore.special.log_ndtr(x).sum().backward()
    expected = math.sqrt(2 / math.pi) / needs.module("scipy.special").erfcx(-x.detach().double().numpy() / math.sqrt(2))
    np.testing.assert_allclose(x.grad.numpy(), expected, rtol=3e-6)


@pytest.mark.parametrize("shape", [(4096, 33), (4099, 33), (3, 70000), (30, 5, 900)], ids=str)
def test_large_float32_sums_keep_their_digits(shape):
    values = np.random.default_rng(0).uniform(100, 101, shape).astype("float32")
    for dims in (0, -1, (0, -1), (0, 1)):
        for x in (gradcore.tensor(values), gradcore.tensor(values).transpose(0, -1)):
            expected = x.numpy().sum(dims, "float64", keepdims=True)
            np.testing.assert_allclose(x.sum(dims, keepdim=True).numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_large_arrays_give_what_their_rows_give(dtype):
    rng = np.random.default_rng(0)
    x = gradcore.tensor(rng.choice([math.nan, -math.inf, -0.0, *rng.normal(size=50)], (9001, 5)).astype(dtype)).T
    F = gradcore.nn.functional
    for f in (gradcore.erf, gradcore.erfc, F.gelu, lambda x: x.where(x > 0, x[..., :1]), lambda x: x.where(x < 1, 2)):
        by_rows = gradcore.stack([f(row) for row in x]).numpy()
        np.testing.assert_array_equal(f(x).numpy(), by_rows, strict=True)
        with gradcore.Arena(1 << 20).scope():
            np.testing.assert_array_equal(f(x).numpy(), by_rows, strict=True)


def test_a_remembered_key_is_told_from_one_that_only_equals_it():
    values = np.arange(24.0).reshape(2, 3, 4)
    x = gradcore.tensor(values)
    for _ in range(2):
        for key in [(1, slice(1, None)), (..., None, -1), (slice(None), slice(5, 2))]:
            assert x[key].tolist() == values[key].tolist()
            assert x.permute(1, 0, 2)[key].tolist() == values.transpose(1, 0, 2)[key].tolist()
        for key in [(True, slice(1, None)), (1, slice(1.0, None))]:
            with pytest.raises(TypeError):
                x[key]
        with pytest.raises(IndexError, match="index 3 is out of range"):
            x[1, 3]
