"""The CPU backend: NumPy buffers, and loops, tiles and threads in generated C. Internal."""

from __future__ import annotations

from functools import cache

from gradcore.compiler.program import Program
from gradcore.core.backend import CannotCompile, HostArray
from gradcore.core.errors import DeviceError
from gradcore_cpu import threads, toolchain
from gradcore_cpu.backend import CpuBackend
from gradcore_cpu.kernels import generate
from gradcore_cpu.threads import get_num_threads, set_num_threads

__all__ = ["backend", "backend_of", "count", "describe", "get_num_threads", "set_num_threads", "source"]


@cache
def _the_backend() -> CpuBackend:
    return CpuBackend()


def backend(index: int | None) -> CpuBackend:
    if index:
        raise DeviceError(f'There is no cpu:{index}. Use "cpu", which covers all cores.')
    return _the_backend()


def backend_of(array: HostArray) -> CpuBackend:
    return _the_backend()


def count() -> int:
    return 1


def describe() -> dict[str, str]:
    try:
        compiler = toolchain.find().version
    except CannotCompile as reason:
        compiler = f"none: {reason}"
    return {"cpu": f"{threads.get_num_threads()} threads", "compiler": compiler}


def source(program: Program) -> str:
    return generate(program).listing()
