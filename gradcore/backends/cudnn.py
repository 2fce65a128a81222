"""gradcore does not use cuDNN. These settings can be set and read, and change nothing."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

enabled, benchmark, deterministic, allow_tf32 = True, False, False, True


def is_available() -> bool:
    """False."""
    return False


def version() -> None:
    """None, as in a PyTorch that was built without it."""


def flags(*args: object, **settings: object) -> AbstractContextManager[None]:
    """A block in which the settings would hold."""
    return nullcontext()


__all__: list[str] = []
