"""The mock refuses what a driver would, and what it does not know. Without that, passing on it would mean little."""

import numpy as np
import pytest

from tests.cuda.mock.native import Violation

pytestmark = pytest.mark.usefixtures("log")


@pytest.fixture
def launch(cupy):
    """Runs statements as a kernel, in which `x` is an array of floats, `t` the thread and `s` 64 shared floats."""

    def run(statements, x=None, grid=(1,), block=(64,)):
        opening = 'extern "C" __global__ void kernel(float *x) { __shared__ volatile float s[64]; int t = threadIdx.x;'
        with cupy.cuda.using_allocator(None):  # In the pool, it could have a neighbour.
            x = cupy.zeros(64, "float32") if x is None else x
        cupy.RawKernel(opening + statements + "}", "kernel")(grid, block, (x,))
        return x

    return run


def test_a_sound_kernel_runs(launch):
    reverse = "s[t] = t; __syncthreads(); x[t] = __shfl_xor_sync(~0, s[63 - t], 1);"
    assert launch(reverse).tolist() == [63 - (t ^ 1) for t in range(64)]


@pytest.mark.parametrize(
    ("statements", "complaint"),
    [
        ("x[t + 1] = 0;", "outside any live allocation"),
        ("x[t] = x[t - 1];", "outside any live allocation"),
        ("*(float4 *)(x + 1) = *(float4 *)(x + 8);", "misaligned"),
        ("s[t + 1] = 0;", "outside shared memory"),
        ("s[t] = t; x[t] = s[63 - t];", "race in shared memory"),
        ("x[t] = s[t ^ 1]; s[t] = t;", "race in shared memory"),
        (
            "if (t < 32) { s[t] = 1; __syncthreads(); x[t] = 1; } else { __syncthreads(); s[t] = 2; }",
            "different barriers",
        ),
        ("if (t % 2) x[t] = __shfl_xor_sync(~0, x[t], 1); else __syncthreads();", "never come"),
        ("assert(t < 63);", "failed assertion"),
        ('asm volatile("nanosleep.u32 5;");', "does not know the PTX instruction `nanosleep"),
        ('asm volatile("mov.u32 %0, %%smid;" : "=r"(t)); x[0] = t;', "does not know the PTX operand '%smid'"),
        ('printf("%d", t);', "does not know the device function vprintf"),
    ],
)
def test_a_faulty_kernel_fails(launch, statements, complaint):
    with pytest.raises(Violation, match=complaint):
        launch(statements)


def test_memory_that_was_never_written_reads_as_nan(cupy, launch):
    assert np.isnan(launch("x[t] = s[t];").get()).all()
    assert np.isnan(cupy.empty(64).get()).all()


def test_blocks_do_not_run_in_order(launch):
    assert launch("x[blockIdx.x + 1] = x[blockIdx.x] + 1;", grid=(3,), block=(1,))[:4].tolist() == [0, 1, 1, 1]


def test_freed_memory_and_another_devices_are_out_of_reach(cupy, launch):
    with cupy.cuda.Device(0):
        elsewhere = cupy.zeros(64, "float32")
    for address in (elsewhere.data.ptr, cupy.zeros(64, "float32").data.ptr):
        with pytest.raises(Violation, match="outside any live allocation"):
            launch("x[t] = 1;", np.uint64(address))


@pytest.mark.parametrize(("grid", "block"), [((1,), (1025,)), ((1, 65536), (1,)), ((1,), (1, 1, 65)), ((1,), (64, 17))])
def test_a_launch_past_the_limits_is_refused(cupy, launch, grid, block):
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="InvalidConfiguration"):
        launch("", grid=grid, block=block)


def test_a_graph_runs_only_when_launched_and_keeps_nothing_alive(cupy):
    x = cupy.zeros(3)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        x += 1
        graph = stream.end_capture()
    assert x.tolist() == [0] * 3
    graph.launch()
    graph.launch()
    assert x.tolist() == [2] * 3
    del x
    with pytest.raises(Violation, match="outside any live allocation"):
        graph.launch()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda cuda, x: cuda.get_current_stream().synchronize(),
        lambda cuda, x: cuda.runtime.deviceSynchronize(),
        lambda cuda, x: cuda.Event().synchronize(),
        lambda cuda, x: cuda.runtime.memcpyAsync(
            x.data.ptr, np.ones(1).ctypes.data, 8, 1, cuda.get_current_stream().ptr
        ),
        lambda cuda, x: x @ x,
    ],
    ids=["stream", "device", "event", "transfer", "CuPy's cuBLAS"],
)
def test_a_wait_or_a_transfer_spoils_a_capture(cupy, misuse):
    x = cupy.ones((2, 2))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(RuntimeError, match="CaptureUnsupported"):
            misuse(cupy.cuda, x)
        with pytest.raises(RuntimeError, match="CaptureInvalidated"):
            stream.end_capture()


def test_an_unknown_call_or_argument_fails(cupy):
    with pytest.raises(Violation, match="does not know the call mallocManaged"):
        cupy.cuda.malloc_managed(8)
    with pytest.raises(Violation, match="does not know the device attribute"):
        cupy.cuda.runtime.deviceGetAttribute(cupy.cuda.runtime.cudaDevAttrClockRate, 0)
    with pytest.raises(Violation, match="does not know the capture mode"):
        cupy.cuda.Stream().begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
