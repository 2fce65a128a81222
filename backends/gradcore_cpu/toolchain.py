"""Turning C source into a loaded library, through a C compiler and the disk cache."""

from __future__ import annotations

import ctypes
import functools
import os
import shlex
import signal
import struct
import subprocess
import sys
import sysconfig
import weakref
from pathlib import Path
from typing import NamedTuple

from gradcore.compiler import cache
from gradcore.core.backend import CannotCompile
from gradcore_cpu import zig

# No -ffast-math and no contraction: NaN and inf survive, and a value recomputed in two kernels is the same in both.
FLAGS = ("-O2", "-ftree-vectorize", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off")
# These passes turn a chain of selects into branches, which gcc then fails to vectorise.
_GCC_FLAGS = ("-fno-tree-pre", "-fno-thread-jumps")
_LINKAGE = ("-fwrapv", "-fno-strict-aliasing", "-w", "-pipe", "-shared")
_UNIX_LINKAGE = ("-fPIC", "-pthread")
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

#: Sets of flags for the processor, of which the first that a compiler accepts is used.
Tunings = list[tuple[str, ...]]


class Toolchain(NamedTuple):
    command: tuple[str, ...]
    version: str
    #: The compiler's predefined macros, which spell out its version and the CPU features that it targets.
    target: str
    #: If zig's linker makes a DLL of what the command compiles: its target.
    dll_for: str | None = None


def _is_x86() -> bool:
    # Python's architecture, which under emulation is not the machine's.
    machine = sysconfig.get_platform() if sys.platform == "win32" else os.uname().machine
    return machine.endswith(("x86_64", "amd64"))


def _words(line: str) -> tuple[str, ...]:
    """Split as a shell does, except that a backslash on Windows is part of a path."""
    try:
        return tuple(shlex.split(line.replace("\\", "\\\\") if _WINDOWS else line))
    except ValueError as error:
        raise CannotCompile(f"{line!r}, in CC or GRADCORE_CFLAGS, cannot be read ({error})") from None


def _run(command: list[str], source: str) -> subprocess.CompletedProcess[str]:
    with zig.environment(command[0]) as environment:
        done = subprocess.run(
            command,
            input=source,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=environment,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # Which also keeps Ctrl-C from it.
            check=False,
        )
    # Ctrl-C and a scheduler's SIGTERM reach the compiler too. That is no reason to go on eagerly.
    if done.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    if done.returncode == -signal.SIGTERM:
        raise SystemExit(128 + signal.SIGTERM)
    return done


def _probe(name: str, compiler: tuple[str, ...], tunings: Tunings, windows: bool = _WINDOWS) -> Toolchain | None:
    for tuning in tunings:
        command = (*compiler, *FLAGS, *_LINKAGE, *(() if windows else _UNIX_LINKAGE), *tuning)
        try:
            macros = _run([*command, "-dM", "-E", "-x", "c", "-"], _TRIAL)
        except OSError:
            return None
        if macros.returncode == 0 and "__VERSION__" in macros.stdout:
            version = macros.stdout.partition("__VERSION__")[2].partition("\n")[0].strip('" ')
            command += () if "__clang__" in macros.stdout else _GCC_FLAGS
            return Toolchain(command, f"{name} {version}", macros.stdout)
    return None


def with_zig(target: str, tunings: Tunings) -> Toolchain | None:
    if (program := zig.program()) is None:
        return None
    if "windows" not in target:
        return _probe("zig", zig.compiler(program, target), [tuple(map(zig.spelt, each)) for each in tunings], False)
    found = _probe("zig", zig.compiler(program, target), tunings, True)
    return found and found._replace(dll_for=target, target=found.target + read_source("windows.h"))


@functools.cache
def _choose(named: str, user_flags: str) -> Toolchain | None:
    native = ("-march=native", "-mprefer-vector-width=512") if _is_x86() else ("-mcpu=native",)
    tunings: Tunings = [_words(user_flags)] if user_flags else [native, ()]
    if named:
        return _probe(named, _words(named), tunings)
    target = f"{'x86_64' if _is_x86() else 'aarch64'}-windows" if _WINDOWS else "native"
    usual = (_probe(name, (name,), tunings) for name in _USUAL_NAMES)
    return next(filter(None, usual), None) or with_zig(target, tunings)


def find() -> Toolchain:
    """The compiler that CC names; else the machine's own; else zig."""
    named, user_flags = os.environ.get("CC", "").strip(), os.environ.get("GRADCORE_CFLAGS", "")
    if toolchain := _choose(named, user_flags):
        return toolchain
    if user_flags and _choose(named, ""):
        raise CannotCompile(f"the C compiler refuses GRADCORE_CFLAGS={user_flags!r}")
    if named:
        raise CannotCompile(f"CC={named!r} is not a working C compiler; unset CC, and if need be {_INSTALL}")
    if program := zig.program():
        raise CannotCompile(f"{program} does not work here; install a C compiler such as gcc or clang")
    raise CannotCompile(f"no C compiler was found; {_INSTALL}")


def compile_library(toolchain: Toolchain, source: str, path: Path) -> None:
    """Other files may be left beside `path`."""
    compiling = [*toolchain.command, "-x", "c", "-", "-o"]
    if toolchain.dll_for is None:
        commands = [[*compiling, str(path), "-lm"]]
    else:
        compiled = path.with_suffix(".o")
        commands = [
            [*compiling, str(compiled), "-c"],
            *zig.dll_commands(compiling[0], toolchain.dll_for, compiled, path),
        ]
    for command in commands:
        done = _run(command, source if command is commands[0] else "")
        if done.returncode:
            complaint = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr[-200:])
            complaint = complaint.strip() or f"status {done.returncode}"
            raise CannotCompile(f"{toolchain.version} failed ({complaint}); name another C compiler in CC")


def build(toolchain: Toolchain, source: str) -> ctypes.CDLL:
    key = source, *toolchain.command, toolchain.target
    compile_to = functools.partial(compile_library, toolchain, source)
    try:
        return cache.fetch(key, ".dll" if _WINDOWS else ".so", compile_to, _open)
    except OSError as error:
        raise CannotCompile(f"generated code cannot be loaded ({error}); set GRADCORE_CACHE") from None


def _open(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(path))


def load_kernels(toolchain: Toolchain, source: str) -> ctypes.CDLL:
    """A library that is unloaded once nothing holds it or one of its functions."""
    library = build(toolchain, source)
    unload = ctypes.CDLL("kernel32").FreeLibrary if _WINDOWS else ctypes.CDLL(None).dlclose
    weakref.finalize(library, unload, ctypes.c_void_p(library._handle)).atexit = False
    return library


@functools.cache
def read_source(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


#: For each library of products: the type of its sums, and its sources.
PRODUCTS = {
    "float32": ("float", "tile.h", "product.h", "contract.c"),
    "float64": ("double", "tile.h", "product.h", "contract.c"),
    "bfloat16": ("float", "tile.h", "product.h", "bfloat16.c"),
    "winograd": ("float", "tile.h", "winograd.c"),
}


def product_source(name: str) -> str:
    real, *sources = PRODUCTS[name]
    header = f"typedef {real} real;\n#define REAL_BYTES {4 if real == 'float' else 8}"
    return "\n".join([header, *map(read_source, sources)])
