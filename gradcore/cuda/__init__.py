"""PyTorch's questions and settings for GPUs. The CUDA code has never run on a GPU; docs/cuda.md says how it is tested.

`device_count`, `is_available` and `synchronize` start the CUDA driver, after which a forked child cannot use it.
Importing gradcore and seeding do not.
"""

from __future__ import annotations

import time
from importlib import import_module
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from gradcore.core import devices, dtypes
from gradcore.core.backend import Backend
from gradcore.core.errors import ArgumentError, DeviceError
from gradcore.core.lazy import lazily
from gradcore.core.random import get_rng_state, manual_seed, set_rng_state
from gradcore.core.tape import run_tapes
from gradcore.ops.create import tensor_type
from gradcore.random import initial_seed

__all__ = [
    "BoolTensor",
    "ByteTensor",
    "DoubleTensor",
    "Event",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "current_device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state",
    "synchronize",
]

if not TYPE_CHECKING:
    __getattr__ = lazily(__name__, "amp")

Gpu = devices.DeviceLike | int

# One generator serves every device.
manual_seed_all = manual_seed

BoolTensor, ByteTensor, IntTensor, LongTensor, HalfTensor, FloatTensor, DoubleTensor = (
    tensor_type(dtypes.named(name), "cuda")
    for name in ("bool", "uint8", "int32", "int64", "float16", "float32", "float64")
)

_matmul_precision = "highest"


def _backend(device: Gpu) -> Backend:
    backend = devices.backend_for("cuda" if device is None else device)
    if backend.device.type != "cuda":
        raise DeviceError(f'Expected a GPU such as "cuda:0", not {device!r}.')
    return backend


def _ask(question: str, device: Gpu) -> Any:
    return getattr(import_module(".status", devices.package("cuda").__name__), question)(_backend(device))


def device_count() -> int:
    """The GPUs that CuPy can use; 0 without CuPy."""
    return int(devices.package("cuda").count())


def is_available() -> bool:
    """Whether `device="cuda"` would work. `gradcore info` says why not."""
    return device_count() > 0


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether there is a GPU: `bfloat16` works on any."""
    return is_available()


def current_device() -> int:
    """The number of the GPU that `"cuda"` stands for."""
    return _backend(None).device.index or 0


def set_device(device: Gpu) -> None:
    """Have `"cuda"` stand for this GPU, in the whole process. A negative number changes nothing."""
    if not (isinstance(device, int) and device < 0):
        devices.select(_backend(device).device)


def synchronize(device: Gpu = None) -> None:
    """Wait for a GPU's queued work, and raise any index error that it met."""
    backend = devices.backend_for("cuda" if device is None else device)
    run_tapes()
    backend.synchronize()


def get_device_properties(device: Gpu = None) -> SimpleNamespace:
    """A GPU's `name`, its `total_memory` in bytes, and the `major` and `minor` of its compute capability."""
    return SimpleNamespace(**_ask("properties", device))


def get_device_name(device: Gpu = None) -> str:
    """A GPU's model."""
    return str(get_device_properties(device).name)


def get_device_capability(device: Gpu = None) -> tuple[int, int]:
    """A GPU's compute capability, such as `(8, 0)`."""
    found = get_device_properties(device)
    return found.major, found.minor


def memory_allocated(device: Gpu = None) -> int:
    """The bytes that tensors and arenas hold on a GPU; 0 without one."""
    return int(_ask("memory", device)["allocated"]) if is_available() else 0


def memory_reserved(device: Gpu = None) -> int:
    """The bytes that the pool has taken from a GPU. It keeps them, so this bounds the peak since `empty_cache`."""
    return int(_ask("memory", device)["reserved"]) if is_available() else 0


max_memory_allocated = max_memory_reserved = memory_reserved


def mem_get_info(device: Gpu = None) -> tuple[int, int]:
    """The free and the total bytes of a GPU."""
    found = _ask("memory", device)
    return found["free"], found["total"]


def empty_cache() -> None:
    """Give the pool's unused memory back to the GPU, if there is one."""
    if is_available():
        _ask("release", None)


def reset_peak_memory_stats(device: Gpu = None) -> None:
    """Give the pool's unused memory back, so that `max_memory_allocated` starts again from what is in use."""
    if is_available():
        _ask("release", device)


class Event:
    """A moment in a GPU's work, for timing. Unlike PyTorch's, recording one waits for that work."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._seconds: float | None = None

    def record(self) -> None:
        """Mark the end of all that has been asked of the GPU so far."""
        synchronize()
        self._seconds = time.perf_counter()

    def synchronize(self) -> None:
        """Return at once, since `record` has waited."""

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to a later one."""
        if self._seconds is None or end_event._seconds is None:
            raise ArgumentError("Call record() on both events before elapsed_time.")
        return (end_event._seconds - self._seconds) * 1000


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` last set."""
    return _matmul_precision


def set_float32_matmul_precision(precision: str) -> None:
    """Let compiled steps on a GPU multiply in TF32 ("high" or "medium"), or keep to true float32 ("highest").

    TF32 keeps 10 bits of each mantissa. The setting holds for the whole process, and starts as "highest". Products that
    run op by op, float64 and the CPU are unaffected.
    """
    global _matmul_precision
    if precision not in ("highest", "high", "medium"):
        raise ArgumentError(f'The matmul precision is "highest", "high" or "medium", not {precision!r}.')
    _matmul_precision = precision
