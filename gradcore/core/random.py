"""Counter-based random numbers: a pure function of the seed, the draw's number and the element's position."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from math import prod
from typing import Any

from gradcore.core.context import changed, context
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import ArgumentError, ShapeError, StateError
from gradcore.core.layout import Shape
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tape import tapes

_MASK = (1 << 64) - 1


def _scramble(x: int) -> int:
    """SplitMix64's output function (Steele et al., 2014)."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & _MASK
    return x ^ x >> 31


class Generator:
    """A stream of random numbers, the same on every device. Its whole state is a seed and a count of draws."""

    def __init__(self, device: DeviceLike = None) -> None:
        self._seed = int.from_bytes(os.urandom(8))
        self._draws = 0

    def manual_seed(self, seed: int) -> Generator:
        """Start the stream of `seed` from its beginning."""
        seed = int(seed) if isinstance(seed, float) and seed % 1 == 0 else seed
        if not hasattr(seed, "__index__"):
            raise ArgumentError(f"A seed is an integer, not {seed!r}.")
        self._seed, self._draws = operator.index(seed) & _MASK, 0
        return self

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        return self._seed

    def get_state(self) -> dict[str, int]:
        """What `set_state` needs to continue the stream. `gradcore.save` can store it."""
        return {"seed": self._seed, "draws": self._draws}

    def set_state(self, state: Mapping[str, int]) -> None:
        """Continue the stream from what `get_state` gave."""
        if not isinstance(state, Mapping) or not all(isinstance(state.get(name), int) for name in ("seed", "draws")):
            raise StateError(f"A generator's state holds the integers 'seed' and 'draws', not {state!r}.")
        self._seed, self._draws = state["seed"], state["draws"]

    def use(self) -> AbstractContextManager[None]:
        """Stand in for the global generator within a block, on this thread."""
        return changed(context, generator=self)

    def _next_key(self) -> tuple[int, int]:
        self._draws += 1
        return divmod(_scramble(_scramble(self._seed) + self._draws * 0x9E3779B97F4A7C15 & _MASK), 1 << 32)


_global = Generator()


def current_generator() -> Generator:
    return context.generator or _global


def manual_seed(seed: int) -> Generator:
    """Seed the random numbers of every device. The same code after the same seed gives the same bits."""
    for tape in list(tapes.on.values()):
        tape.count_afresh()
    return current_generator().manual_seed(seed)


def get_rng_state() -> dict[str, int]:
    """The state of the global generator: a dict that `gradcore.save` can store."""
    return current_generator().get_state()


def set_rng_state(state: Mapping[str, int]) -> None:
    """Continue the global generator from a saved state."""
    current_generator().set_state(state)


def next_key(generator: Generator | None = None) -> tuple[int, int]:
    """The key of one draw: two 32-bit words, which an op takes as inputs."""
    key = (generator or current_generator())._next_key()
    return key if context.draws is None else context.draws(key)


def _mix(x: Array) -> Array:
    """MurmurHash3's 32-bit finalizer (Appleby, 2011)."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


def random_bits(xp: Namespace, key: Sequence[Any], shape: Shape) -> Array:
    """Uniform uint32 values."""
    if prod(shape) >= 1 << 32:
        raise ShapeError(f"One draw gives fewer than 2**32 random numbers; shape {shape} is too large.")
    position = xp.reshape(xp.arange(prod(shape), dtype=xp.uint32), shape)
    return _mix(_mix(position + key[0]) ^ key[1])


def uniform(xp: Namespace, key: Sequence[Any], shape: Shape, dtype: Any) -> Array:
    """Uniform on [0, 1). The float64 values are the float32 ones with more digits."""
    bits = random_bits(xp, key, shape)
    coarse = xp.astype(xp.astype(bits >> 8, xp.int32), dtype) * 2.0**-24
    if dtype == xp.float32:
        return coarse
    return coarse + xp.astype(xp.astype(_mix(bits + key[0]) >> 3, xp.int32), dtype) * 2.0**-53
