"""PyTorch's other ways to seed, and its switch for repeatable results."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gradcore.core.random import Generator, current_generator, get_rng_state, manual_seed, set_rng_state

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]

default_generator = current_generator()

_asked_for_determinism = False


def initial_seed() -> int:
    """The seed that the global generator started from."""
    return current_generator().initial_seed()


def seed() -> int:
    """Seed the global generator from the system's randomness, and return that seed."""
    return manual_seed(Generator().initial_seed()).initial_seed()


@contextmanager
def fork_rng(devices: object = None, enabled: bool = True, device_type: str = "cuda") -> Iterator[None]:
    """A block after which the global generator is as it was before."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Ask that a seed give the same bits at every run, which it does anyway."""
    global _asked_for_determinism
    _asked_for_determinism = bool(mode)


def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` last set."""
    return _asked_for_determinism
