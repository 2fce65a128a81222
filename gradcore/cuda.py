"""PyTorch's questions and settings for GPUs. The CUDA code has never run on a GPU; docs/cuda.md says how it is tested.

`device_count`, `is_available` and `synchronize` start the CUDA driver, after which a forked child cannot use it.
Importing gradcore and seeding do not.
"""

from __future__ import annotations

from gradcore.core import devices
from gradcore.core.errors import ArgumentError
from gradcore.core.random import manual_seed

__all__ = ["device_count", "is_available", "manual_seed", "manual_seed_all", "synchronize"]

# One generator serves every device.
manual_seed_all = manual_seed

_matmul_precision = "highest"


def device_count() -> int:
    """The GPUs that CuPy can use; 0 without CuPy."""
    return int(devices.package("cuda").count())


def is_available() -> bool:
    """Whether `device="cuda"` would work. `gradcore info` says why not."""
    return device_count() > 0


def synchronize(device: devices.DeviceLike = None) -> None:
    """Wait for a GPU's queued work, and raise any index error that it met."""
    devices.backend_for(device or "cuda").synchronize()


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
