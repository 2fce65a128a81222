"""A mock driver under the real CuPy and the real NVRTC, which executes their PTX on the host. See docs/cuda.md.

| Files | Job |
|---|---|
| machine, runtime, driver, pool | Two GPUs: memory, streams, graphs, modules and launches. |
| ptx, assembler, and the C++ | Reading a kernel, and interpreting it a warp at a time. |
| cublas, thrust, nccl | The libraries that exist only as machine code, in NumPy and MPI. |
| binding, nvrtc | Putting all that underneath CuPy. |
"""

from __future__ import annotations

import os
import sys
from importlib import import_module

from gradcore.compiler import cache
from tests.cuda.mock import binding, cublas, driver, machine, nccl, nvrtc, runtime, thrust

__all__ = ["WANTED", "install", "machine"]

#: Whether tests should use it. Their subprocesses inherit the answer.
WANTED = bool(os.environ.get("GRADCORE_TEST_MOCK_GPU"))


def install() -> None:
    """For the rest of the process. Cython binds its imports once, so this must come before CuPy is imported."""
    if "cupy" in sys.modules:
        raise RuntimeError("CuPy has been imported already, so it is too late to mock its driver.")
    # Its compiled code must not meet a real GPU's. CUB exists only as machine code, like Thrust.
    if (root := cache.folder().parent).name != "mock":
        os.environ["GRADCORE_CACHE"] = str(root / "mock")
    os.environ.update(CUPY_CACHE_DIR=str(cache.folder().with_name("cupy")), CUPY_ACCELERATORS="")
    # These two only make NVRTC quicker.
    os.environ.update(CUPY_COMPILE_WITH_PTX="1", CUPY_NVRTC_USE_PCH="1")
    binding.replace(import_module("cupy_backends.cuda.api.driver"), driver)
    binding.replace(import_module("cupy_backends.cuda.api.runtime"), runtime)
    libraries, for_cupy = import_module("cupy_backends.cuda.libs"), cublas.module_for_cupy()
    vars(libraries)["cublas"] = sys.modules[for_cupy.__name__] = for_cupy
    vars(import_module("cupy.cuda.thrust")).update(sort=thrust.sort, argsort=thrust.argsort)
    sys.modules["cupy.cuda.nccl"] = nccl
    nvrtc.install(import_module("cupy_backends.cuda.libs.nvrtc"))
    vars(import_module("gradcore_cuda.installation"))["load_cublas"] = cublas.library
