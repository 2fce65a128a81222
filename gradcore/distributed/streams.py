"""Random numbers that differ between ranks, from a state that is the same on all."""

from __future__ import annotations

from collections.abc import Mapping

from gradcore.core.random import Generator, _scramble


class RankStream(Generator):
    """Draws from `base`, and mixes the rank into each key. So a checkpoint holds nothing that belongs to one rank."""

    def __init__(self, base: Generator, rank: int) -> None:
        self._base, self._salt = base, divmod(_scramble(rank), 1 << 32)

    def get_state(self) -> dict[str, int]:
        return self._base.get_state()

    def set_state(self, state: Mapping[str, int]) -> None:
        self._base.set_state(state)

    def _next_key(self) -> tuple[int, int]:
        first, second = self._base._next_key()
        return first ^ self._salt[0], second ^ self._salt[1]
