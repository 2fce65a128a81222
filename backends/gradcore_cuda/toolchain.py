"""Turning CUDA C into a loaded module, through NVRTC and the disk cache."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from gradcore.compiler import cache
from gradcore.core.backend import CannotCompile
from gradcore_cuda.gpu import Gpu

# No contraction, so that a value recomputed in two kernels is the same in both.
OPTIONS = ("--std=c++17", "--fmad=false")


def version(nvrtc: Any) -> str:
    return "{}.{}".format(*nvrtc.getVersion())


def translate(nvrtc: Any, source: str, capability: int) -> bytes:
    """Machine code, or for a GPU that NVRTC does not know, PTX that the driver finishes."""
    known = max((known for known in nvrtc.getSupportedArchs() if known <= capability), default=capability)
    target, fetch = ("sm", nvrtc.getCUBIN) if known == capability else ("compute", nvrtc.getPTX)
    program = nvrtc.createProgram(source, "step.cu", (), ())
    try:
        nvrtc.compileProgram(program, (f"--gpu-architecture={target}_{known}", *OPTIONS))
        return bytes(fetch(program))
    except RuntimeError as error:
        complaint = next((line for line in nvrtc.getProgramLog(program).splitlines() if "error" in line), error)
        raise CannotCompile(f"NVRTC failed ({complaint})") from None
    finally:
        nvrtc.destroyProgram(program)


@functools.lru_cache(maxsize=32)
def load(gpu: Gpu, source: str) -> Any:
    """A module on the current device. It is unloaded once it has left this cache and no program uses it."""
    cuda, capability = gpu.cupy.cuda, gpu.capability()

    def build(path: Path) -> None:
        path.write_bytes(translate(cuda.nvrtc, source, capability))

    key = (source, version(cuda.nvrtc), str(capability), *OPTIONS)
    image, module = cache.fetch(key, ".cubin", build, lambda path: path.read_bytes()[:-32]), cuda.Module()
    try:
        module.load(image)
    except RuntimeError as error:
        raise CannotCompile(f"the driver did not load its kernels ({error})") from None
    return module
