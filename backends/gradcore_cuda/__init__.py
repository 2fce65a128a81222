"""The CUDA backend. Internal."""

from __future__ import annotations

from gradcore.core.backend import Backend
from gradcore.core.errors import DeviceError


def backend(index: int | None) -> Backend:
    raise DeviceError("The CUDA backend is not written yet.")


def count() -> int:
    return 0


def describe() -> dict[str, str]:
    return {"cuda": "none"}
