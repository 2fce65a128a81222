"""PyTorch's questions and settings for GPUs."""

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
    """Whether `device="cuda"` would work."""
    return device_count() > 0


def synchronize(device: devices.DeviceLike = None) -> None:
    """Wait for a GPU's queued work, and raise any index error that it met."""
    devices.backend_for(device or "cuda").synchronize()


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` last set."""
    return _matmul_precision


def set_float32_matmul_precision(precision: str) -> None:
    """Let compiled steps on a GPU multiply in TF32 ("high" or "medium"), or keep to true float32 ("highest")."""
    global _matmul_precision
    if precision not in ("highest", "high", "medium"):
        raise ArgumentError(f'The matmul precision is "highest", "high" or "medium", not {precision!r}.')
    _matmul_precision = precision
