"""Sizes and layouts that reach each path of the kernel generator, which the tables' small rows do not."""

import itertools
from contextlib import nullcontext

import numpy as np
import pytest

import gradcore
from benchmarks import counts
from benchmarks.speed.workloads import WORKLOADS
from gradcore import nn
from gradcore.core.devices import backend_for
from gradcore.core.op import Op
from gradcore.nn import functional as F
from gradcore_cuda import loops, products, tiles
from tests.cases import all_cases, batches, results_together
from tests.compiler import test_random_graphs as graphs
from tests.cuda import machines
from tests.cuda.mock.native import Violation

pytestmark = pytest.mark.slow


def whole_numbers(*shape, dtype="float32"):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def agreeing_source(function, arrays, device, *, as_state=False):
    """Hold a compiled function to eager NumPy: with its buffers apart, as planned, and as a graph. Gives its source."""
    expected = [x.numpy() for x in function(*map(gradcore.tensor, arrays))]
    for surroundings, calls in [(machines.buffers_apart(device), 1), (nullcontext(), 2)]:
        with surroundings:
            tensors, step = [gradcore.tensor(array, device=device) for array in arrays], gradcore.compile(function)
            arguments = [nn.Parameter(x, requires_grad=False) for x in tensors] if as_state else tensors
            for results in [step(*arguments) for _ in range(calls)]:
                for n, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
                    np.testing.assert_array_equal(ours.detach().numpy(), theirs, strict=True, err_msg=f"result {n}")
    return step.source("cuda")


each_home = pytest.mark.parametrize("as_state", [False, True], ids=["arguments", "state"])


@each_home
def test_elementwise_loops(gpu, as_state):
    def function(x, row, column, odd, small, wide):
        views = x.T, x[:, 4:], x[:, 1:-3], x[1:], x[:, ::2], x.flip(0), x.flip(1)
        return x * row + column, x > row, odd * 2, small + small, wide * wide, *(view + 1 for view in views)

    arrays = [whole_numbers(*shape) for shape in [(131, 264), (264,), (131, 1), (16385,)]]
    arrays += [whole_numbers(16388, dtype=dtype) for dtype in ("int8", "float64")]
    source = agreeing_source(function, arrays, gpu, as_state=as_state)
    assert "*(Pack<float32> *)" in source
    assert "*(const Pack<int8> *)" in source


@pytest.mark.parametrize("cases", batches(all_cases()))
def test_no_row_of_the_tables_leaves_its_buffers(log, gpu, cases):
    with machines.buffers_apart(gpu):
        results_together(cases, "float32", gpu, gradcore.compile)
    assert any(name.startswith("kernel") for name, _ in log.launches)


def test_a_loop_that_is_one_too_long_would_be_seen(log, gpu, monkeypatch):
    job = loops.Job
    monkeypatch.setattr(loops, "Job", lambda *fields: job(*fields[:4], (fields[4][0] + 1,), *fields[5:]))
    with machines.buffers_apart(gpu), pytest.raises(Violation, match="outside any live allocation"):
        gradcore.compile(lambda x: x + 1)(gradcore.ones(128, device=gpu))


def test_one_program_serves_slices_at_any_alignment(gpu):
    whole, step = gradcore.arange(40_000.0, device=gpu), gradcore.compile(lambda x: x * 2)
    for start in range(5):
        assert step(whole[start : start + 20_000]).tolist() == list(range(2 * start, 2 * start + 40_000, 2))
    assert "pack0 = *(const Pack<float32> *)" in step.source("cuda")
    assert step.recordings == 1


def test_wrapped_memory_need_not_be_aligned(gpu):
    whole = gradcore.ones(20001, device=gpu)
    shifted = gradcore.asarray(whole.array[1:])
    gradcore.compile(lambda: shifted.mul_(3))()
    assert whole.tolist() == [1] + [3] * 20000


@pytest.mark.parametrize("shape", [(100_003,), (3, 9001), (9001, 3), (70, 530), (700, 33), (5000, 8), (37, 41, 43)])
def test_reductions_along_any_axes(gpu, shape):
    choices = [axes for n in range(len(shape)) for axes in itertools.combinations(range(len(shape)), n + 1)]

    def function(x, spoiled):
        reductions = x.sum, (x * x).sum, x.long().sum, spoiled.amax, x.to(gradcore.int8).amin, (x > 2).any
        return [*(reduce(axes) for reduce in reductions for axes in choices), x.argmax(0), x.argmin(-1)]

    spoiled = whole_numbers(*shape, dtype="float64")
    spoiled.flat[[5, -1]] = np.nan
    agreeing_source(function, [whole_numbers(*shape), spoiled], gpu)


def test_running_sums(gpu):
    def function(line, block):
        return line.cumsum(0), line.long().cumsum(0), *(block.cumsum(axis) for axis in range(3))

    agreeing_source(function, [whole_numbers(10_007), whole_numbers(3, 700, 5)], gpu)


@pytest.mark.parametrize(("count", "rows", "width"), [(1, 3, 2), (65, 300, 1), (5000, 7, 33)])
def test_a_scatter_adds_in_the_order_of_its_indices(gpu, count, rows, width):
    rng = np.random.default_rng(0)
    index, values = rng.integers(rows, size=count), rng.normal(size=(count, width)).astype("float32")
    expected = np.zeros((rows, width), "float32")
    np.add.at(expected, index, values)
    scatter = gradcore.compile(Op(lambda xp, index, values: xp.scatter(index, values, rows)))
    actual = scatter(*(gradcore.tensor(array, device=gpu) for array in (index, values)))
    np.testing.assert_array_equal(actual.numpy(), expected)


def test_wild_indices_touch_no_memory(gpu):
    table = gradcore.ones(3, 2, device=gpu, requires_grad=True)
    step = gradcore.compile(lambda index: F.embedding(index, table).sum().backward())
    for wild in (3, -1, 1 << 40, -(1 << 62)):
        step(gradcore.tensor([1, wild], device=gpu))
        with pytest.raises(gradcore.OutOfRangeError, match=f"{wild} is out of range"):
            gradcore.cuda.synchronize(gpu)


def spaced_bytes(device):
    """A view across more than 2 GiB, of which few pages are ever touched."""
    return gradcore.Arena(1, device=device).empty((1 << 31) + (1 << 21), gradcore.uint8)[:: 1 << 20]


def test_offsets_past_32_bits(gpu):
    spaced = spaced_bytes(gpu)
    spaced.copy_(gradcore.arange(len(spaced)) % 251)
    step = gradcore.compile(lambda x: (x + 1, x.sum(), x[gradcore.tensor([-1], device=gpu)]))
    following, total, last = step(spaced)
    expected = np.arange(len(spaced)) % 251
    assert (following.tolist(), total.item(), last.item()) == ((expected + 1).tolist(), expected.sum(), expected[-1])
    assert "const int64 i0" in step.source("cuda")


def test_random_numbers_are_the_cpus(gpu):
    def draws(device):
        return gradcore.rand(20_000, device=device), gradcore.randint(1 << 40, (99,), device=device)

    step = gradcore.compile(draws)
    actual = [x.tolist() for _ in range(3) for x in step(gpu)]
    gradcore.manual_seed(0)
    assert actual == [x.tolist() for _ in range(3) for x in draws("cpu")]


@each_home
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_of_any_layout(gpu, dtype, as_state):
    def function(a, b, stack):
        plain = a @ b, b.T @ a.T, a.T @ a, a @ a.T, a[1:, 2:] @ b[2:, 1:-1]
        awkward = a[:, ::2] @ b[::2], a.flip(0) @ b, a[:1].expand(4, 6) @ b
        stacked = stack @ b, stack @ stack.mT, stack.flip(0) @ stack.mT, a @ stack.mT, stack.transpose(0, 1) @ b
        return *plain, *awkward, *stacked

    arrays = [whole_numbers(*shape, dtype=dtype) for shape in [(5, 6), (6, 7), (3, 4, 6)]]
    assert "cuBLAS: (3, 4, 6) @ (3, 6, 4)" in agreeing_source(function, arrays, gpu, as_state=as_state)


#: The shapes of an input and a weight, whether the input is channels-last, and other arguments.
CONVOLUTIONS = {
    "odd sizes in groups": ((3, 6, 7, 5), (10, 3, 3, 2), False, {"padding": 1, "groups": 2}),
    "vector loads and a shared depth": ((5, 8, 12, 12), (12, 8, 3, 3), True, {"padding": 1}),
    "several tiles each way": ((2, 4, 11, 13), (132, 4, 3, 3), True, {}),
    "strides and dilation": ((2, 36, 9, 9), (40, 36, 3, 3), True, {"stride": 2, "dilation": (1, 2), "padding": 2}),
    "one axis": ((2, 3, 41), (260, 3, 5), False, {}),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_convolution_with_no_im2col(gpu, monkeypatch, name, dtype):
    monkeypatch.setattr(products, "LARGEST_UNFOLDING", 0)
    if (name, dtype) == ("one axis", "float64"):  # Really to need these would take over 16 GiB.
        monkeypatch.setattr(tiles, "index_types", lambda layouts: ("int64", "int64"))
    shape, filters, is_channels_last, options = CONVOLUTIONS[name]

    def function(x, weight):
        x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
        y = (F.conv2d if x.ndim == 4 else F.conv1d)(x.movedim(-1, 1) if is_channels_last else x, weight, **options)
        y.backward(y.detach() % 5)
        return y.detach(), x.grad, weight.grad

    shape = (shape[0], *shape[2:], shape[1]) if is_channels_last else shape
    arrays = [whole_numbers(*shape, dtype=dtype), whole_numbers(*filters, dtype=dtype)]
    for precision in ("highest", "high"):  # TF32 holds these numbers exactly.
        gradcore.set_float32_matmul_precision(precision)
        assert agreeing_source(function, arrays, gpu).count(">>>: product;") >= 3


def test_a_large_convolution_is_true_float32_unless_tf32_is_asked_for(gpu):
    if backend_for(gpu).gpu.capability() < 80:
        pytest.skip("this GPU has no TF32")
    x, weight = gradcore.full((2, 4, 80, 80), 1 + 2.0**-13, device=gpu), gradcore.ones(2, 4, 4, 4, device=gpu)
    step = gradcore.compile(lambda: F.conv2d(x, weight).amax() / 64)
    for precision, expected in [("high", 1), ("highest", 1 + 2.0**-13)]:
        gradcore.set_float32_matmul_precision(precision)
        assert step().item() == expected
    assert "0 cuBLAS calls" in step.source("cuda")


def test_a_broadcast_operand_is_not_repeated_in_memory(gpu):
    shared, stack = whole_numbers(2, 1, 64, 64), whole_numbers(2, 40, 64, 2)
    assert "0 cuBLAS calls" in agreeing_source(lambda a, b: [a @ b], [shared, stack], gpu)


def test_the_count_of_bytes_is_what_each_launch_must_touch(compiler):
    step = gradcore.compile(lambda x, weight, row, total: total.add_((x @ weight + row).sum(0)))
    step(gradcore.ones(10, 20), gradcore.ones(20, 30), gradcore.ones(30), gradcore.ones(30))
    copies, product, reduction, update = 2 * (200 + 600), 200 + 600 + 300, 300 + 30 + 30, 3 * 30
    nbytes = 4 * (copies + product + reduction + update)
    assert step.source("cuda").endswith(f"3 kernels and 1 cuBLAS calls, which touch {nbytes:,} bytes.\n")


def test_a_shake_shake_step_touches_under_15_gb(compiler):
    assert counts.count(WORKLOADS["shake-shake-128"]).nbytes < 15e9


@pytest.mark.parametrize("seed", range(6 + graphs.MORE))
def test_random_graphs(gpu, seed):
    def with_the_same_strides(array):
        backend, base = backend_for(gpu), array if array.base is None else array.base
        start = backend.from_host(base).data + (array.ctypes.data - base.ctypes.data if array.size else 0)
        return gradcore.asarray(backend.cupy.ndarray(array.shape, array.dtype, start, array.strides))

    graphs.check_graphs(seed, with_the_same_strides)


@pytest.mark.parametrize("seed", range(3 + graphs.MORE))
def test_random_in_place_programs(gpu, seed):
    graphs.check_in_place_program(seed, gpu)
