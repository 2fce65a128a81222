"""What the backend asks of the stand-ins, held against the real CuPy wheel and NVIDIA's headers, with no driver."""

import ctypes
import functools
import inspect
import re
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path

import numpy as np
import pytest

import gradcore
import gradcore_cuda
from gradcore.core.devices import backend_for
from gradcore_cuda import cublas
from gradcore_cuda.backend import CudaBackend
from gradcore_cuda.primitives import CupyPrimitives
from tests import needs
from tests.cases import all_cases
from tests.cuda import shim, standin
from tests.cuda.standin import arrays, limits, machine
from tests.cuda.test_steps import classifier
from tests.cuda.test_tables import optimizer_paths


@pytest.fixture
def real():
    return needs.module("cupy")


@pytest.fixture
def driverless(real):
    if real.cuda.is_available():
        pytest.skip("there is a GPU")
    return real


def signature(function):
    """Cython keeps one only as the first line of a docstring, with C types."""
    with suppress(ValueError):
        return inspect.signature(function)
    parameters = re.match(r"[\w.]+\((.*)\)", function.__doc__)[1]
    untyped = re.sub(r"\w+ (?=\w)", "", parameters)
    return inspect.signature(eval(f"lambda {untyped}: None"))


def use_all_of_the_backend():
    with standin.installed():
        for case in all_cases():
            case.results(gradcore, "float32", "cuda")
        optimizer_paths("float32", "cuda", lambda function: function, steps=1)
    with shim.installed() as cupy, pytest.MonkeyPatch.context() as patch:
        patch.setattr(gradcore_cuda.uploads, "_WINDOW_BYTES", 200)
        classifier("cuda").losses(3)
        with gradcore.Arena(device="cuda").scope():
            gradcore.ones(2, device="cuda").exp()
        cupy.cuda.Stream(non_blocking=True).use()
        gradcore.from_dlpack(gradcore.tensor(np.ones(999), device="cuda")).numpy()
        gradcore.cuda.synchronize()
        gradcore_cuda.describe()
        limits.memory = limits.used
        backend_for("cuda").hold(np.ones(9))


@pytest.mark.slow
def test_every_call_fits_cupys_signature(real):
    use_all_of_the_backend()
    assert {"cuda.Graph.launch", "cuda.PinnedMemory", "ndarray.set", "cumulative_sum"} < {c[0] for c in machine.calls}
    for name, positional, keywords in sorted(machine.calls, key=str):
        found = functools.reduce(getattr, name.replace("ndarray.__init__", "ndarray._init").split("."), real)
        if isinstance(found, real.ufunc):
            assert (positional, keywords) == (found.nin, ()), name
        elif positional is not None and not re.fullmatch(r"ndarray.__(?!init)\w+__", name):
            try:
                signature(found).bind(*[None] * positional, **dict.fromkeys(keywords))
            except TypeError as error:
                pytest.fail(f"cupy.{name} with {positional} arguments and {keywords}: {error}")


def test_names_on_paths_that_no_test_takes_exist_too(real):
    def named(pattern, package):
        sources = (path.read_text() for path in Path(package.__file__).parent.rglob("*.py"))
        return {name for source in sources for name in re.findall(pattern, source)}

    # These are the portable backend's and the compiler's own.
    functions = named(r"\bxp\.(\w+)", gradcore) - {"__array_namespace_info__", "bounds", "checks", "externals"}
    assert [name for name in functions if not hasattr(CupyPrimitives, name) and not hasattr(real, name)] == []
    for root, pattern in ((real, r"(?<![\"\w])cupy\.(?!cuda\b)"), (real.cuda, r"\bcuda\.(?!pathfinder|nccl)")):
        for path in named(pattern + r"(\w+(?:\.\w+)*)", gradcore_cuda) - {"py"}:
            functools.reduce(getattr, path.split("."), root)
    for name in named(r"\bnvrtc\.(\w+)", gradcore_cuda):
        assert hasattr(real.cuda.nvrtc, name)
    assert hasattr(real.cuda.Device, "compute_capability")


def imagined(real, nbytes=1 << 20, address=1 << 40):
    """Memory at an address that nothing reads."""
    return real.cuda.MemoryPointer(real.cuda.UnownedMemory(address, nbytes, None, 0), 0)


def test_real_arrays_are_placed_and_viewed_as_numpys_are(real):
    backend, block = object.__new__(CudaBackend), imagined(real)
    backend.cupy = real
    xp = CupyPrimitives(backend)
    x, host = backend.place(block, 512, (4, 6, 5), gradcore.float64), np.zeros((4, 6, 5))
    sliding = np.lib.stride_tricks.sliding_window_view
    for view, expected in [
        (xp.permute_dims(x, (2, 0, 1)), host.transpose(2, 0, 1)),
        (xp.reshape(x[1:], (-1, 5)), host[1:].reshape(-1, 5)),
        (xp.flip(x, axis=(0, 2))[..., ::2], np.flip(host, (0, 2))[..., ::2]),
        (xp.broadcast_to(x[1, :1], (3, 2, 5)), np.broadcast_to(host[1, :1], (3, 2, 5))),
        (xp.windows(x[1:], 1, 3, 2), sliding(host[1:], 3, 1)[:, ::2]),
    ]:
        assert view.data.mem is block.mem
        assert view.data.ptr - block.ptr - 512 == expected.ctypes.data - host.ctypes.data
        assert (view.shape, backend.strides(view)) == (expected.shape, backend.strides(expected))
    again = backend.place(imagined(real, address=x[3].data.ptr), 0, (1,), gradcore.uint8)
    assert [backend.overlap(again, part) for part in (x[:3], x[::-1], x[3:])] == [False, True, True]


def test_cupy_takes_the_arguments_of_every_launch(driverless, monkeypatch):
    launches = []
    with shim.installed():
        monkeypatch.setattr(shim.kernels.Module, "_launch", lambda _, name, *args, **options: launches.append(args))
        classifier("cuda").losses(1)
    real, block = driverless, imagined(driverless)
    twins = {machine.MemoryPointer: block, arrays.ndarray: real.ndarray((4,), "int64", block)}
    kernel = real.cuda.Function.__new__(real.cuda.Function)
    assert len(launches) > 2
    for grid, threads, arguments in launches:
        # CuPy packs the arguments, or raises TypeError, before it looks for the driver.
        with pytest.raises(real.cuda.runtime.CUDARuntimeError):
            kernel(grid, threads, tuple(twins.get(type(x), x) for x in arguments), stream=real.cuda.Stream.null)


def header(package, name):
    with suppress(PackageNotFoundError, StopIteration):
        return re.sub(r"(?s)/\*.*?\*/", "", next(file for file in files(package) if file.name == name).read_text())
    return needs.missing("cublas", f"{package} is not installed")


def test_cublas_is_called_as_its_header_declares():
    text = header("nvidia-cublas", "cublas_api.h") + header("nvidia-cuda-runtime", "library_types.h")
    enums = "cublasOperation_t", "cudaDataType", "cublasComputeType_t", "cublasGemmAlgo_t"
    kinds = dict.fromkeys(("int", *enums), ctypes.c_int) | {"long long int": ctypes.c_longlong}
    kinds |= {"size_t": ctypes.c_size_t, "cublasHandle_t": ctypes.c_void_p, "cudaStream_t": ctypes.c_void_p}
    for name, expected in cublas.SIGNATURES.items():
        parameters = re.search(rf"cublasStatus_t\s+CUBLASWINAPI\s+{name}\(([^)]*)\);", text)[1].split(",")
        declared = [ctypes.c_void_p if "*" in part else kinds[part.strip().rpartition(" ")[0]] for part in parameters]
        assert declared == list(expected), name
    constants = {name: value for name, value in vars(cublas).items() if name.startswith(("CUBLAS_", "CUDA_"))}
    assert len(constants) >= 9
    assert constants == {name: int(re.search(rf"\b{name}\s*=\s*(-?\d+)", text)[1]) for name in constants}
    # The shim reads its arguments in the header's order, so this ties each value to its meaning.
    declared = re.search(r"cublasGemmStridedBatchedEx\(([^)]*)\);", text)[1]
    assert re.findall(r"(\w+)\s*(?:,|$)", declared) == shim.cublas.GEMM_PARAMETERS


def test_the_real_cublas_loads_and_its_failure_is_an_error(driverless):
    header("nvidia-cublas", "cublas_api.h")
    with standin.installed(), pytest.raises(gradcore.DeviceError, match=r"cublasCreate_v2 failed with status \d"):
        cublas.Cublas(backend_for("cuda").gpu)


@pytest.mark.slow
def test_the_command_line_says_that_there_is_no_gpu(driverless, tmp_path):
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{n},{n / 3}\n" for n in range(50)))
    arguments = ["train", "rows.csv", "--target", "y", "--device", "cuda"]
    script = "from gradcore.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert re.search(r"CuPy is installed, but finds no GPU \(cudaError.*nvidia-smi", " ".join(done.stderr.split()))
    assert "Traceback" not in done.stderr
