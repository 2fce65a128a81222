"""Generated CUDA C, built by the host's compiler and launched as CuPy would launch it."""

import ctypes
import functools
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gradcore.compiler import cache
from gradcore_cuda.plan import prelude
from tests.cuda.standin import arrays, machine
from tests.cuda.standin.machine import logged

SANITIZING = "asan" in os.environ.get("LD_PRELOAD", "")
_FLAGS = ["-std=c++20", "-nostdinc++", "-w", "-fPIC", "-shared", "-fwrapv", "-ffp-contract=off", "-U_FORTIFY_SOURCE"]
# Fibers switch stacks behind the sanitizer's back, so it watches the heap and shared memory only.
_SANITIZE = ["-fsanitize=address,alignment", "-fno-sanitize-recover=all", "--param=asan-stack=0"]

#: The source of each module loaded since the shim was installed.
sources = []
#: Kernels by name. Names are hashes of content, so modules never clash.
_entries = {}
_dry = False


def _build(source, flags, mode=ctypes.RTLD_LOCAL):
    def compile_to(path):
        command, plain = ["g++", *flags, "-x", "c++", "-", "-o", path], os.environ | {"LD_PRELOAD": ""}
        done = subprocess.run(command, input=source, text=True, capture_output=True, env=plain)
        assert done.returncode == 0, done.stderr[:4000]

    # A PyDLL holds the interpreter's lock, which keeps other threads away from the fibers.
    return cache.fetch((source, *flags), ".so", compile_to, lambda path: ctypes.PyDLL(str(path), mode))


def _read(name):
    return Path(__file__).with_name(name).read_text()


@functools.cache
def _grid():
    run_grid = _build(_read("grid.cpp"), [*_FLAGS, "-O1", "-fcf-protection=none"], ctypes.RTLD_GLOBAL).run_grid
    run_grid.restype = ctypes.c_bool
    return run_grid


def kernel_names(source):
    return re.findall(r"^KERNEL (\w+)", source, re.MULTILINE)


def _only(kernels, source):
    """The source with just these kernels, and the functions that they call."""
    texts = filter(None, source.removeprefix(prelude()).split("\n\n"))
    definitions = {re.search(r"(\w+)\(", text)[1]: text for text in texts}
    called = {name for kernel in kernels for name in re.findall(r"(\w+)\(job\)", definitions.get(kernel, ""))}
    return prelude() + "\n\n".join(text for name, text in definitions.items() if name in called or name in kernels)


def _entry(name, module):
    """Compiling is put off until a launch, and skips the kernels that an earlier module had."""
    if name not in _entries:
        _grid()
        names = [kernel for kernel in kernel_names(module) if kernel not in _entries]
        source = _only(names, module)
        entries = "".join(f"\nENTRY({kernel})" for kernel in names)
        library = _build(_read("cuda.h") + source + entries, _FLAGS + _SANITIZE * SANITIZING)
        _entries.update({kernel: library[f"enter_{kernel}"] for kernel in names})
    return _entries[name]


@contextmanager
def dry_run():
    """Launches do nothing, for a test that wants only a step's source or its plan."""
    global _dry
    _dry = True
    try:
        yield
    finally:
        _dry = False


def _bytes_of(argument):
    if isinstance(argument, arrays.ndarray):
        argument = argument.data
    if isinstance(argument, machine.MemoryPointer):
        assert argument.mem.device_id == machine.current.device
        argument = np.uint64(argument.ptr)
    if not isinstance(argument, np.ndarray | np.generic) or argument.size != 1:
        raise TypeError(f"CuPy would widen or refuse the kernel argument {argument!r}.")
    return np.frombuffer(argument.tobytes(), np.uint8).copy()


class Module:
    @logged("cuda.Module.load")
    def load(self, cubin):
        self._source, self._device = cubin.decode(), machine.current.device
        self._kernels = kernel_names(self._source)
        sources.append(self._source)

    @logged("cuda.Module.get_function")
    def get_function(self, name):
        assert name in self._kernels
        return functools.partial(self._launch, name)

    def _launch(self, name, grid, block, args, stream=None):
        (blocks,), (threads,), values = grid, block, [_bytes_of(argument) for argument in args]
        assert 0 < blocks < 1 << 31
        assert sum(value.size for value in values) <= 4096
        assert machine.current.device == self._device

        def run():
            addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            in_step = _dry or _grid()(_entry(name, self._source), addresses, blocks, threads)
            assert in_step, f"the threads of {name} diverged"

        (stream or machine.get_current_stream()).submit(run, "kernels")
