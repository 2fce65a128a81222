"""The stand-in for CuPy, with a way to run generated CUDA C on the host. The product never sees any of it."""

import shutil
import sys
from contextlib import contextmanager

import pytest

import gradcore_cuda.cublas
from gradcore_cuda import toolchain
from gradcore_cuda.executable import CudaExecutable
from tests import needs
from tests.cuda import standin
from tests.cuda.shim import cublas, kernels
from tests.cuda.shim.kernels import dry_run, sources
from tests.cuda.standin import machine

__all__ = ["dry_run", "installed", "require", "sources"]

# Here a program, and its "machine code", are the source itself.
_FUNCTIONS = {
    "cuda.nvrtc.getVersion": lambda: ("shim", 0),
    "cuda.nvrtc.getSupportedArchs": lambda: (80, 90),
    "cuda.nvrtc.createProgram": lambda source, name, headers, include_names: source,
    "cuda.nvrtc.compileProgram": lambda program, options: None,
    "cuda.nvrtc.getCUBIN": str.encode,
    "cuda.nvrtc.getPTX": str.encode,
    "cuda.nvrtc.destroyProgram": lambda program: None,
    "cuda.Module": kernels.Module,
}


def _locate_apart(self, temporaries, access, locate=CudaExecutable._locate):
    """Give each temporary an allocation of its own, since the sanitizer sees no overrun within one."""
    if access.buffer.kind != "temporary":
        return locate(self, temporaries, access)
    blocks = vars(self).setdefault("apart", {})
    return blocks.setdefault(access.buffer, machine.malloc(access.buffer.nbytes)) + access.byte_offset


def require():
    if sys.platform != "linux" or not shutil.which("g++"):
        needs.missing("shim", "running CUDA C on the host takes Linux and g++")


@contextmanager
def installed():
    """Make "cuda" a device that runs the backend's real launch plan."""
    require()
    with standin.installed(_FUNCTIONS) as cupy, pytest.MonkeyPatch.context() as patch:
        patch.setattr(gradcore_cuda.cublas, "library", cublas.library)
        patch.setattr(gradcore_cuda.cublas, "_WORKSPACE_BYTES", 1024)
        if kernels.SANITIZING:
            patch.setattr(CudaExecutable, "_locate", _locate_apart)
        toolchain.load.cache_clear()
        sources.clear()
        yield cupy
