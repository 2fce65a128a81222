"""PyTorch's questions about whichever accelerator there is. Here that can only be a CUDA GPU."""

from __future__ import annotations

from gradcore import cuda
from gradcore.core.devices import device
from gradcore.cuda import device_count, empty_cache, is_available, max_memory_allocated, memory_allocated, synchronize

__all__ = [
    "current_accelerator",
    "current_device_index",
    "device_count",
    "empty_cache",
    "is_available",
    "max_memory_allocated",
    "memory_allocated",
    "set_device_index",
    "synchronize",
]

current_device_index, set_device_index = cuda.current_device, cuda.set_device


def current_accelerator(check_available: bool = False) -> device | None:
    """`device("cuda")` if there is a GPU, and otherwise None."""
    return device("cuda") if is_available() else None
