"""The CUDA backend: CuPy buffers, generated kernels, cuBLAS and graphs. Internal.

Importing it loads no CuPy and starts no driver; asking for a device does.
"""

from __future__ import annotations

from gradcore.compiler.program import Program
from gradcore.core.errors import DeviceError
from gradcore.core.primitives import Array
from gradcore_cuda import gpu, installation, toolchain
from gradcore_cuda.backend import CudaBackend
from gradcore_cuda.plan import Plan

__all__ = ["backend", "backend_of", "count", "describe", "source"]

_backends: dict[int, CudaBackend] = {}


def backend(index: int | None) -> CudaBackend:
    index = index or 0
    return _backends.get(index) or _backends.setdefault(index, CudaBackend(index))


def backend_of(array: Array) -> CudaBackend:
    return backend(array.device.id)


def count() -> int:
    try:
        return installation.find()[1]
    except DeviceError:
        return 0


def describe() -> dict[str, str]:
    try:
        cupy, gpus = installation.find()
    except DeviceError as reason:
        return {"cuda": f"none: {reason}"}
    found = {f"cuda:{index}": gpu.Gpu(index).describe() for index in range(gpus)}
    return found | {"cupy": cupy.__version__, "nvrtc": toolchain.version(cupy.cuda.nvrtc)}


def source(program: Program) -> str:
    return Plan(program).listing()
