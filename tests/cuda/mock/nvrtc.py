"""The real NVRTC, watched. The mock cannot execute machine code, so the PTX that it was made from is appended."""

from __future__ import annotations

from typing import Any

from tests.cuda.mock.machine import log
from tests.cuda.mock.native import Violation

_SEPARATOR = b"\0\0the PTX follows\0\0"


def install(nvrtc: Any) -> None:
    compile_program, get_cubin = nvrtc.compileProgram, nvrtc.getCUBIN

    def counted(program: int, options: Any) -> None:
        log.counts["compilations"] += 1
        compile_program(program, options)

    nvrtc.compileProgram = counted
    nvrtc.getCUBIN = lambda program: get_cubin(program) + _SEPARATOR + nvrtc.getPTX(program)


def ptx_of(image: bytes) -> str:
    text = image.rpartition(_SEPARATOR)[2]
    if text.startswith(b"\x7fELF"):
        raise Violation("This machine code was not compiled under the mock. Give the mock a cache of its own.")
    return text.decode().rstrip("\0")
