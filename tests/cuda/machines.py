"""Changing what the backend finds on the machine, real or mock."""

import gc
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import gradcore_cuda
from gradcore.core import devices
from gradcore.core.tape import run_tapes, tapes
from gradcore_cuda.executable import CudaExecutable


@contextmanager
def _set_aside(mapping, wanted):
    """Hide some entries for the length of a block, and drop those like them that it adds."""
    saved = {key: mapping.pop(key) for key in list(mapping) if wanted(key)}
    try:
        yield
    finally:
        for key in [key for key in mapping if wanted(key)]:
            del mapping[key]
        mapping.update(saved)


@contextmanager
def importing(cupy):
    """Have the backend start afresh, and find this when it imports CuPy. None is a machine without it."""
    with (
        _set_aside(sys.modules, "cupy".__eq__),
        _set_aside(devices._named, lambda name: str(name).startswith("cuda")),
        _set_aside(gradcore_cuda._backends, lambda index: True),
    ):
        sys.modules["cupy"] = cupy
        yield


def cupy_without_gpus(version="14.2.0"):
    return SimpleNamespace(__version__=version, cuda=SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=lambda: 0)))


@contextmanager
def new_programs(device):
    """Set aside this thread's programs for a device, with their graphs."""
    run_tapes()
    with _set_aside(tapes.on, lambda backend: backend is devices.backend_for(device)):
        yield
        run_tapes()


@contextmanager
def buffers_apart(device):
    """Give each array and temporary an allocation of its own. Within a shared block, an overrun can go unseen."""
    cuda, locate, blocks = devices.backend_for(device).cupy.cuda, CudaExecutable._locate, {}

    def locate_apart(executable, temporaries, state, access):
        if access.buffer.kind != "temporary":
            return locate(executable, temporaries, state, access)
        if access.buffer not in blocks:
            blocks[access.buffer] = cuda.MemoryPointer(cuda.Memory(access.buffer.nbytes), 0)
        return blocks[access.buffer] + access.byte_offset

    with mock.patch.object(CudaExecutable, "_locate", locate_apart), cuda.using_allocator(None), new_programs(device):
        yield


def used_bytes(device):
    run_tapes()
    gc.collect()
    gpu = devices.backend_for(device).gpu
    with gpu.active():
        return gpu.cupy.get_default_memory_pool().used_bytes()


@contextmanager
def room_for(nbytes, device):
    """Set the limit of CuPy's pool, as CUPY_GPU_MEMORY_LIMIT does, to this much beyond what is in use."""
    used_bytes(device)
    gpu = devices.backend_for(device).gpu
    pool, plugs = gpu.cupy.get_default_memory_pool(), []
    with gpu.active(), mock.patch("gc.collect"):  # The pool collects at each failure, which is slow.
        pool.free_all_blocks()
        # What is left are gaps in blocks that are partly in use. With no room to grow, only they can be taken.
        pool.set_limit(size=max(pool.total_bytes(), 1))
        size = pool.free_bytes()
        while size := min(size, pool.free_bytes()) // 512 * 512:
            try:
                plugs.append(pool.malloc(size))
            except MemoryError:
                size //= 2
        pool.set_limit(size=pool.total_bytes() + nbytes)
    try:
        yield
    finally:
        with gpu.active():
            pool.set_limit(size=0)
