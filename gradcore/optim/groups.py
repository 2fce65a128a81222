"""Parameter groups, and how a compiled step keeps up with them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from gradcore.core.context import context, refuse_while_recording
from gradcore.core.primitives import Formula
from gradcore.core.tensor import Tensor


class Recipe(NamedTuple):
    """The parts of a group's update that shape its code. A change makes a compiled step record again."""

    rule: Formula
    #: The names of the rule's state, each shaped like the parameter.
    moments: tuple[str, ...]


class ParamGroup(dict[str, Any]):
    """A group's parameters and hyperparameters: a dict that tells the compiler when a recorded function reads it."""

    def __getitem__(self, key: str) -> Any:
        if context.recorder is not None:
            get = functools.partial(dict.get, self, key)
            context.recorder.watcher.value(f"the group's {key}, which the function itself reads,", get)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __setitem__(self, key: str, value: Any) -> None:
        refuse_while_recording(f"set a group's {key}", "Set it, or step the scheduler, between calls.")
        super().__setitem__(key, value)


class Membership:
    """Whether the same groups still hold the same parameters."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        self._groups, self._held = groups, [(group, *dict.__getitem__(group, "params")) for group in groups]
        self._ids = self._now()

    def _now(self) -> list[tuple[int, ...]]:
        return [(id(group), *map(id, dict.__getitem__(group, "params"))) for group in self._groups]

    def __call__(self) -> bool:
        return self._now() == self._ids


class LiveNumbers:
    """A group's hyperparameters for each replay, worked out again only when the group has changed."""

    def __init__(self, group: dict[str, Any], plan: Callable[[Mapping[str, Any]], tuple[Recipe, dict[str, float]]]):
        self._group, self._plan = group, plan
        self._seen: list[Any] = []
        self._numbers: list[float] = []
        self._recipe: Recipe | None = None

    def recipe(self) -> Recipe | None:
        """A guard calls this before each replay, which brings the numbers up to date."""
        values = list(self._group.values())
        if len(values) != len(self._seen) or not all(map(operator.is_, values, self._seen)):
            group = dict(dict.items(self._group))
            recipe, numbers = self._plan(group)
            self._numbers = list(numbers.values())
            if recipe != self._recipe:
                self._recipe = recipe
            # A list or tensor can change without being replaced, so a group that holds one is read every time.
            settings = (value for name, value in group.items() if name != "params")
            mutable = any(not isinstance(value, Hashable) or isinstance(value, Tensor) for value in settings)
            self._seen = [] if mutable else values
        return self._recipe

    def __call__(self) -> list[float]:
        return self._numbers
