"""PyTorch's questions about GPUs."""

from __future__ import annotations

from gradcore.core import devices

__all__ = ["device_count", "is_available", "synchronize"]


def device_count() -> int:
    """The GPUs that CuPy can use; 0 without CuPy."""
    return int(devices.package("cuda").count())


def is_available() -> bool:
    """Whether `device="cuda"` would work."""
    return device_count() > 0


def synchronize(device: devices.DeviceLike = None) -> None:
    """Wait for a GPU's queued work, and raise any index error that it met."""
    devices.backend_for(device or "cuda").synchronize()
