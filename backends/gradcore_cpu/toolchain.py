"""Turning C source into a loaded library, through the system's compiler and the disk cache."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import shlex
import signal
import subprocess
import weakref
from pathlib import Path
from typing import NamedTuple

from gradcore.compiler import cache
from gradcore.core.backend import CannotCompile

# No -ffast-math and no contraction: NaN and inf survive, and a value recomputed in two kernels is the same in both.
FLAGS = ("-O2", "-ftree-vectorize", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off")
# These passes turn a chain of selects into branches, which gcc then fails to vectorise.
_GCC_FLAGS = ("-fno-tree-pre", "-fno-thread-jumps")
_LINKAGE = ("-fwrapv", "-fno-strict-aliasing", "-w", "-pipe", "-fPIC", "-shared", "-pthread")
_REMEDY = "install a C compiler such as gcc or clang, or name one in CC"


class Toolchain(NamedTuple):
    command: tuple[str, ...]
    version: str
    #: The compiler's predefined macros, which spell out its version and the CPU features that it targets.
    target: str


def _host_flags() -> tuple[str, ...]:
    if platform.machine().lower() in ("x86_64", "amd64"):
        return "-march=native", "-mprefer-vector-width=512"
    return ("-mcpu=native",)


def _run(command: list[str], source: str = "") -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace", check=False)
    # Ctrl-C and a scheduler's SIGTERM reach the compiler too. That is no reason to go on eagerly.
    if done.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    if done.returncode == -signal.SIGTERM:
        raise SystemExit(128 + signal.SIGTERM)
    return done


@functools.cache
def _probe(compiler: str, user_flags: str) -> Toolchain | None:
    for tuning in [shlex.split(user_flags)] if user_flags else [_host_flags(), ()]:
        command = (*shlex.split(compiler), *FLAGS, *_LINKAGE, *tuning)
        try:
            macros = _run([*command, "-dM", "-E", "-x", "c", "-"])
        except OSError:
            return None
        if macros.returncode == 0 and "__VERSION__" in macros.stdout:
            version = macros.stdout.partition("__VERSION__")[2].partition("\n")[0].strip('" ')
            command += () if "__clang__" in macros.stdout else _GCC_FLAGS
            return Toolchain(command, f"{compiler} {version}", macros.stdout)
    return None


def find() -> Toolchain:
    compiler = os.environ.get("CC") or "cc"
    toolchain = _probe(compiler, os.environ.get("GRADCORE_CFLAGS", ""))
    if toolchain is None:
        raise CannotCompile(f"{compiler!r} is not a working C compiler; {_REMEDY}")
    return toolchain


def build(toolchain: Toolchain, source: str) -> ctypes.CDLL:
    def compile_to(path: Path) -> None:
        done = _run([*toolchain.command, "-x", "c", "-", "-o", str(path), "-lm"], source)
        if done.returncode:
            complaint = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr[-200:])
            raise CannotCompile(f"the C compiler failed ({complaint.strip()}); {_REMEDY}")

    try:
        return cache.fetch((source, *toolchain.command, toolchain.target), ".so", compile_to, _open)
    except OSError as error:
        raise CannotCompile(f"generated code cannot be loaded ({error}); set GRADCORE_CACHE") from None


def _open(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(path))


@functools.lru_cache(maxsize=64)
def load_kernels(toolchain: Toolchain, source: str) -> ctypes.CDLL:
    """A library that is unloaded once it has left this cache and no program uses it."""
    library = build(toolchain, source)
    weakref.finalize(library, ctypes.CDLL(None).dlclose, ctypes.c_void_p(library._handle)).atexit = False
    return library


@functools.cache
def read_source(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


@functools.cache
def load_runtime(toolchain: Toolchain) -> ctypes.CDLL:
    """The thread pool and the step runner, which stay loaded."""
    return build(toolchain, read_source("runtime.c"))


def product_source(element: str) -> str:
    return f"typedef {element} real;\n#define REAL_BYTES {4 if element == 'float' else 8}\n{read_source('contract.c')}"


@functools.cache
def load_products(toolchain: Toolchain, element: str) -> ctypes.CDLL:
    """The matrix product for "float" or "double"."""
    return build(toolchain, product_source(element))
