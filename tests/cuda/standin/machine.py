"""The state of a pretend machine with two GPUs, whose memory is the host's."""

import ctypes
import threading
from collections import Counter
from types import SimpleNamespace

import numpy as np

_libc = ctypes.CDLL(None)
_libc.posix_memalign.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t]
_libc.free.argtypes = [ctypes.c_void_p]

#: "uploads", "downloads", "waits", "kernels", "products", "captures" and "graphs".
counts = Counter()
#: (name, number of positional arguments, keywords) of every call, to be held against the real CuPy.
calls = set()
#: The size of each live block, by address.
allocations = {}


class Current(threading.local):
    device = 0
    allocator = None

    def __init__(self):
        self.streams = {}


class Limits:
    memory = pinned = 16 << 30
    used = 0
    capture_fails = False


current, limits = Current(), Limits()


def logged(name):
    def decorate(function):
        def call(*args, **kwargs):
            calls.add((name, len(args), tuple(kwargs)))
            return function(*args, **kwargs)

        return call

    return decorate


class OutOfMemoryError(MemoryError):
    pass


class Memory:
    """Exactly the bytes asked for, so that AddressSanitizer sees an overrun, and full of NaN."""

    size = 0
    ptr = None

    def __init__(self, size):
        if limits.used + size > limits.memory:
            raise OutOfMemoryError(
                f"Out of memory allocating {size:,} bytes (allocated so far: {limits.used:,} bytes)."
            )
        address = ctypes.c_void_p()
        assert _libc.posix_memalign(ctypes.byref(address), 512, max(size, 1)) == 0
        self.ptr, self.size, self.device_id = address.value, size, current.device
        ctypes.memset(self.ptr, 0xFF, min(size, 64 << 20))
        limits.used += size
        allocations[self.ptr] = size

    @property
    def __array_interface__(self):
        return {"shape": (self.size,), "typestr": "|u1", "data": (self.ptr, False), "version": 3}

    def __del__(self, free=_libc.free, limits=limits, allocations=allocations):
        limits.used -= self.size
        allocations.pop(self.ptr, None)
        free(self.ptr)


def pinned(size):
    """Host memory, which takes none of the GPU's."""
    if size > limits.pinned:
        raise RuntimeError("cudaErrorMemoryAllocation: out of memory")
    block = np.empty(size, np.uint8)
    return SimpleNamespace(ptr=block.ctypes.data, block=block)


class UnownedMemory:
    __array_interface__ = Memory.__array_interface__

    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.size, self._owner, self.device_id = ptr, size, owner, device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.offset, self.ptr = mem, offset, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.offset + offset)

    def view(self, shape, dtype, strides=None):
        if 0 in shape:
            return np.empty(shape, dtype)
        return np.ndarray(shape, dtype, np.asarray(self.mem), self.offset, strides)


def malloc(size):
    return MemoryPointer(Memory(size), 0)


class MemoryPool:
    """It keeps nothing, so that a use after free shows."""

    free_bytes = logged("cuda.MemoryPool.free_bytes")(lambda self: 0)
    malloc = logged("cuda.MemoryPool.malloc")(lambda self, size: malloc(size))


def alloc(size):
    return (current.allocator or malloc)(size)


class Device:
    compute_capability = "90"

    def __init__(self, device):
        self.id = device

    def __enter__(self):
        self._before, current.device = current.device, self.id

    def __exit__(self, *error):
        current.device = self._before


class Graph:
    """Like a real one, it holds addresses and values as they were at capture, and keeps no array alive."""

    def __init__(self, work):
        self._work = work

    @logged("cuda.Graph.launch")
    def launch(self, stream):
        counts["graphs"] += 1
        for work in self._work:
            work()
        stream.used = True


class Event:
    def __init__(self, stream):
        self.stream = stream

    @logged("cuda.Event.synchronize")
    def synchronize(self):
        counts["waits"] += 1


class Stream:
    """Work runs at once, unless it is being captured. `waited_for` and `used` show how streams were ordered."""

    by_address = {}  # noqa: RUF012

    @logged("cuda.Stream.__init__")
    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else 16 * (len(self.by_address) + 1)
        self.by_address[self.ptr] = self
        self.captured, self.waited_for, self.used = None, [], False

    def submit(self, work, kind):
        counts[kind] += 1
        self.used = True
        if self.captured is None:
            work()
        else:
            self.captured.append(work)

    @logged("cuda.Stream.use")
    def use(self):
        current.streams[current.device] = self

    @logged("cuda.Stream.record")
    def record(self):
        return Event(self)

    @logged("cuda.Stream.wait_event")
    def wait_event(self, event):
        self.waited_for.append(event.stream)

    @logged("cuda.Stream.synchronize")
    def synchronize(self):
        counts["waits"] += 1

    @logged("cuda.Stream.begin_capture")
    def begin_capture(self):
        if self.ptr == 0:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        counts["captures"] += 1
        self.captured = []

    @logged("cuda.Stream.end_capture")
    def end_capture(self):
        work, self.captured = self.captured, None
        if limits.capture_fails:
            raise RuntimeError("cudaErrorStreamCaptureInvalidated")
        return Graph(work)


Stream.null = Stream(null=True)


def get_current_stream():
    return current.streams.get(current.device, Stream.null)
