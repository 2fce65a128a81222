"""Playing a step's tape again without its Python, for a caller who knows that Python to be gradcore's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradcore.core.backend import Backend
from gradcore.core.context import changed
from gradcore.core.random import current_generator, next_key
from gradcore.core.tape import Played, tapes


class _Take(NamedTuple):
    """A step whose Python ran, and whose whole effect was one tape."""

    played: Played
    #: The caller's settings, and then the words of the step's random keys.
    settings: list[Any]


class Encore:
    """Two takes that differ only in their numbers show which of those come from which setting."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._draws = backend, 0
        self._take: _Take | None = None
        #: For each setting that is known to vary: the first one that has varied alike, and so stands for it.
        self._varying: dict[int, int] | None = None
        #: For each of the tape's numbers that varies, its setting.
        self._sources: dict[int, int] = {}

    def rehearse(self) -> None:
        """Run the Python of the next step. Call this whenever a user's code has had a turn."""
        self._varying = None

    def run(self, step: Callable[[], object], settings: Sequence[Any]) -> None:
        """Call `step`, or do what it would. It must depend only on `settings`, random draws and its tensors' values."""
        tape, generator = tapes.on[self._backend], current_generator()
        first = generator._draws
        settings = [*settings, *[word for _ in range(self._draws) for word in next_key()]]
        if self._take is not None and self._foresees(self._take.settings, settings):
            numbers = list(self._take.played.numbers)
            for position, source in self._sources.items():
                numbers[position] = settings[source]
            tape.play_again(self._take.played._replace(numbers=numbers))
            return
        generator._draws, self._varying = first, None
        audience: list[Played | None] = []
        with changed(tape, audience=audience):
            step()
            tape.run()
        earlier, self._take = self._take, None
        if len(audience) == 1 and audience[0] is not None and generator._draws - first == self._draws:
            self._take = _Take(audience[0], settings)
            if earlier is not None:
                self._compare(earlier, self._take)
        self._draws = generator._draws - first

    def _foresees(self, known: list[Any], settings: list[Any]) -> bool:
        varying = self._varying
        return varying is not None and settings == [
            settings[varying[n]] if n in varying else value for n, value in enumerate(known)
        ]

    def _compare(self, earlier: _Take, later: _Take) -> None:
        before, after = earlier.played, later.played
        if before.route is not after.route or after.route.wanted or len(earlier.settings) != len(later.settings):
            return
        if list(map(id, before.inputs)) != list(map(id, after.inputs)):
            return
        settings, numbers = _changes(earlier.settings, later.settings), _changes(before.numbers, after.numbers)
        # Each change must have reached the tape as it is, and nothing else may have changed there.
        if set(settings.values()) == set(numbers.values()):
            first = {change: n for n, change in reversed(settings.items())}
            self._sources = {position: first[change] for position, change in numbers.items()}
            self._varying = {n: first[change] for n, change in settings.items()}


def _changes(before: Sequence[Any], after: Sequence[Any]) -> dict[int, tuple[Any, Any]]:
    return {n: pair for n, pair in enumerate(zip(before, after, strict=True)) if pair[0] != pair[1]}
