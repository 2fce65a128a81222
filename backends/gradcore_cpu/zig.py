"""The C compiler of the extra `compiler`, which is clang and lld inside one program."""

from __future__ import annotations

import importlib.util
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_MATHS = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fdim floor fma
    fmax fmin fmod lgamma llrint llround log log10 log1p log2 lrint lround modf nearbyint nextafter pow remainder rint
    round scalbn sin sinh sqrt tan tanh tgamma trunc"""
_OTHERS = "fabs frexp hypot ldexp memcmp memcpy memmove memset strcmp strlen"
_THREADS = """AcquireSRWLockExclusive CloseHandle CreateThread QueryPerformanceCounter QueryPerformanceFrequency
    ReleaseSRWLockExclusive SleepConditionVariableSRW SwitchToThread WakeAllConditionVariable"""
#: What a DLL may call, by the system's library that has it.
_IMPORTS = {
    "kernel32": _THREADS.split(),
    "ucrtbase": [*(name + suffix for name in _MATHS.split() for suffix in ("", "f")), *_OTHERS.split()],
}


def program() -> Path | None:
    """It is called by its path, so the PATH may be empty."""
    package = importlib.util.find_spec("ziglang")
    name = "zig.exe" if sys.platform == "win32" else "zig"
    return Path(package.origin).with_name(name) if package and package.origin else None


@contextmanager
def environment(executable: str) -> Iterator[dict[str, str] | None]:
    """zig keeps all that it builds, without bound, and needs a home folder for it. Other programs are left alone."""
    if Path(executable) != program():
        yield None
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        yield os.environ | {"ZIG_GLOBAL_CACHE_DIR": scratch, "ZIG_LOCAL_CACHE_DIR": scratch}


def compiler(zig: Path, target: str) -> tuple[str, ...]:
    """For a target such as "aarch64-macos", or "native".

    Left to itself, `zig cc` first spends seconds on a runtime library, and for Windows far longer on MinGW's.
    The kernels need neither.
    """
    if "windows" not in target:
        return str(zig), "cc", "-target", target, "-rtlib=none", "-s"
    headers = (f"-isystem{zig.parent / 'lib' / name}" for name in ("include", "libc/include/any-windows-any"))
    shim = Path(__file__).with_name("windows.h")
    return str(zig), "clang", f"--target={target}-gnu", "-nostdinc", *headers, "-include", str(shim)


def spelt(flag: str) -> str:
    """`zig cc` has x86_64_v3 where others have x86-64-v3."""
    option, _, processor = flag.partition("=")
    return f"{option}={processor.replace('-', '_')}" if option in ("-march", "-mcpu") else flag


def dll_commands(zig: str, target: str, compiled: Path, dll: Path) -> list[list[str]]:
    """What links an object file for Windows. The files that it needs are put beside that one."""
    machine, commands = "arm64" if target.startswith("aarch64") else "i386:x86-64", []
    for library, names in _IMPORTS.items():
        listing = compiled.with_name(f"{library}.def")
        listing.write_text("\n".join([f"LIBRARY {library}.dll", "EXPORTS", *names, ""]), "ascii")
        commands.append([zig, "dlltool", "-m", machine, "-d", str(listing), "-l", str(listing.with_suffix(".lib"))])
    inputs = [str(compiled), *(command[-1] for command in commands)]
    return [
        *commands,
        [zig, "lld-link", "-lldmingw", "-dll", "-noimplib", "-entry:start_library", f"-out:{dll}", *inputs],
    ]
