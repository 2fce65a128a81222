"""Turning C source into a loaded library, through a C compiler and the disk cache."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import shlex
import signal
import struct
import subprocess
import sys
import sysconfig
import tempfile
import weakref
from pathlib import Path
from typing import NamedTuple

from gradcore.compiler import cache
from gradcore.core.backend import CannotCompile

# No -ffast-math and no contraction: NaN and inf survive, and a value recomputed in two kernels is the same in both.
FLAGS = ("-O2", "-ftree-vectorize", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off")
# These passes turn a chain of selects into branches, which gcc then fails to vectorise.
_GCC_FLAGS = ("-fno-tree-pre", "-fno-thread-jumps")
_LINKAGE = ("-fwrapv", "-fno-strict-aliasing", "-w", "-pipe", "-shared")
# zig would spend seconds building its own runtime library, of which the kernels use nothing.
_ZIG_FLAGS = ("-rtlib=none", "-s")
_WINDOWS = sys.platform == "win32"
#: Looked for on the PATH. Not on Windows, where gcc misaligns AVX vectors on the stack and clang needs Visual Studio.
_USUAL_NAMES = () if _WINDOWS else ("cc", "gcc", "clang")
#: A compiler without the C library's headers, or for another word size than Python's, is of no use.
_TRIAL = f"""
#if !defined(_WIN32)
#include <pthread.h>
#endif
#if __SIZEOF_POINTER__ != {struct.calcsize("P")}
#error it builds for another word size
#endif
"""
_INSTALL = 'install a C compiler with: pip install "gradcore[compiler]"'


class Toolchain(NamedTuple):
    command: tuple[str, ...]
    version: str
    #: The compiler's predefined macros, which spell out its version and the CPU features that it targets.
    target: str
    libraries: tuple[str, ...]
    #: C that goes before every source.
    preamble: str


def _host_flags() -> tuple[str, ...]:
    # Python's architecture, which under emulation is not the machine's.
    machine = sysconfig.get_platform() if sys.platform == "win32" else os.uname().machine
    if machine.endswith(("x86_64", "amd64")):
        return "-march=native", "-mprefer-vector-width=512"
    return ("-mcpu=native",)


def _words(line: str) -> tuple[str, ...]:
    """Split as a shell does, except that a backslash on Windows is part of a path."""
    try:
        return tuple(shlex.split(line.replace("\\", "\\\\") if _WINDOWS else line))
    except ValueError as error:
        raise CannotCompile(f"{line!r}, in CC or GRADCORE_CFLAGS, cannot be read ({error})") from None


def _run(command: list[str], source: str) -> subprocess.CompletedProcess[str]:
    # zig keeps all that it builds, without bound, and by default needs a home folder for it.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        done = subprocess.run(
            command,
            input=source,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"ZIG_GLOBAL_CACHE_DIR": scratch, "ZIG_LOCAL_CACHE_DIR": scratch},
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # Which also keeps Ctrl-C from it.
            check=False,
        )
    # Ctrl-C and a scheduler's SIGTERM reach the compiler too. That is no reason to go on eagerly.
    if done.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    if done.returncode == -signal.SIGTERM:
        raise SystemExit(128 + signal.SIGTERM)
    return done


def _probe(name: str, compiler: tuple[str, ...], tunings: list[tuple[str, ...]], windows: bool) -> Toolchain | None:
    for tuning in tunings:
        command = (*compiler, *FLAGS, *_LINKAGE, *(() if windows else ("-fPIC", "-pthread")), *tuning)
        try:
            macros = _run([*command, "-dM", "-E", "-x", "c", "-"], _TRIAL)
        except OSError:
            return None
        if macros.returncode == 0 and "__VERSION__" in macros.stdout:
            version = macros.stdout.partition("__VERSION__")[2].partition("\n")[0].strip('" ')
            command += () if "__clang__" in macros.stdout else _GCC_FLAGS
            return Toolchain(command, f"{name} {version}", macros.stdout, ("-lm",), "")
    return None


def _zig_program() -> Path | None:
    """The extra `compiler`. It is called by its path, so the PATH may be empty."""
    package = importlib.util.find_spec("ziglang")
    return Path(package.origin).with_name("zig.exe" if _WINDOWS else "zig") if package and package.origin else None


def zig(tunings: list[tuple[str, ...]], windows: bool = _WINDOWS) -> Toolchain | None:
    """`zig cc` with the first of `tunings` that it accepts. One with `-target` builds for another system."""
    if (program := _zig_program()) is None:
        return None
    compiler = (str(program), "cc", *_ZIG_FLAGS, *(["-nostdlib"] if windows else []))
    found = _probe("zig cc", compiler, [tuple(map(_as_zig_spells, tuning)) for tuning in tunings], windows)
    if found and windows:
        return found._replace(libraries=("-lkernel32", "-lucrtbase"), preamble=read_source("windows.h"))
    return found


def _as_zig_spells(flag: str) -> str:
    option, _, processor = flag.partition("=")
    return f"{option}={processor.replace('-', '_')}" if option in ("-march", "-mcpu") else flag


@functools.cache
def _choose(named: str, user_flags: str) -> Toolchain | None:
    tunings = [_words(user_flags)] if user_flags else [_host_flags(), ()]
    if named:
        return _probe(named, _words(named), tunings, _WINDOWS)
    usual = (_probe(name, (name,), tunings, _WINDOWS) for name in _USUAL_NAMES)
    return next(filter(None, usual), None) or zig(tunings)


def find() -> Toolchain:
    """The compiler that CC names; else the machine's own; else zig."""
    named, user_flags = os.environ.get("CC", "").strip(), os.environ.get("GRADCORE_CFLAGS", "")
    if toolchain := _choose(named, user_flags):
        return toolchain
    if user_flags and _choose(named, ""):
        raise CannotCompile(f"the C compiler refuses GRADCORE_CFLAGS={user_flags!r}")
    if named:
        raise CannotCompile(f"CC={named!r} is not a working C compiler; unset CC, and if need be {_INSTALL}")
    if program := _zig_program():
        raise CannotCompile(f"{program} does not work here; install a C compiler such as gcc or clang")
    raise CannotCompile(f"no C compiler was found; {_INSTALL}")


def compile_library(toolchain: Toolchain, source: str, path: Path) -> None:
    done = _run(
        [*toolchain.command, "-x", "c", "-", "-o", str(path), *toolchain.libraries], toolchain.preamble + source
    )
    if done.returncode:
        complaint = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr[-200:])
        raise CannotCompile(f"{toolchain.version} failed ({complaint.strip()}); name another C compiler in CC")


def build(toolchain: Toolchain, source: str) -> ctypes.CDLL:
    key = toolchain.preamble, source, *toolchain.command, toolchain.target
    compile_to = functools.partial(compile_library, toolchain, source)
    try:
        return cache.fetch(key, ".dll" if _WINDOWS else ".so", compile_to, _open)
    except OSError as error:
        raise CannotCompile(f"generated code cannot be loaded ({error}); set GRADCORE_CACHE") from None


def _open(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(path))


@functools.lru_cache(maxsize=64)
def load_kernels(toolchain: Toolchain, source: str) -> ctypes.CDLL:
    """A library that is unloaded once it has left this cache and no program uses it."""
    library = build(toolchain, source)
    unload = ctypes.CDLL("kernel32").FreeLibrary if _WINDOWS else ctypes.CDLL(None).dlclose
    weakref.finalize(library, unload, ctypes.c_void_p(library._handle)).atexit = False
    return library


@functools.cache
def read_source(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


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
