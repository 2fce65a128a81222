"""The backend and the mock against NVIDIA's headers, and the real CuPy and cuBLAS where there is no driver."""

import ctypes
import re
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, files
from types import SimpleNamespace

import pytest

import gradcore
from gradcore_cuda import cublas
from tests import needs
from tests.cuda import mock


@pytest.fixture
def driverless():
    if needs.module("cupy").cuda.is_available():
        pytest.skip("there is a GPU")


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
    constants = mock.cublas.CONSTANTS | constants
    assert constants == {name: int(re.search(rf"\b{name}\s*=\s*(-?\d+)", text)[1]) for name in constants}
    # The mock reads its arguments in the header's order, so this ties each value to its meaning.
    declared = re.search(r"cublasGemmStridedBatchedEx\(([^)]*)\);", text)[1]
    assert re.findall(r"(\w+)\s*(?:,|$)", declared) == list(mock.cublas.Gemm._fields)


def test_the_real_cublas_loads_and_its_failure_is_an_error(driverless):
    header("nvidia-cublas", "cublas_api.h")
    with pytest.raises(gradcore.DeviceError, match=r"cublasCreate_v2 failed with status \d"):
        cublas.Cublas(SimpleNamespace(allocate=lambda nbytes: None))


@pytest.mark.slow
def test_the_command_line_says_that_there_is_no_gpu(driverless, tmp_path):
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{n},{n / 3}\n" for n in range(50)))
    arguments = ["train", "rows.csv", "--target", "y", "--device", "cuda"]
    script = "from gradcore.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert re.search(r"CuPy is installed, but finds no GPU \(cudaError.*nvidia-smi", " ".join(done.stderr.split()))
    assert "Traceback" not in done.stderr
