"""Parameter groups, and how a compiled step keeps up with them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

from gradcore.core.context import Watcher, changed, context, refuse_while_recording
from gradcore.core.errors import ArgumentError, DTypeError
from gradcore.core.tensor import Tensor

Group = Mapping[str, Any]
Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]
R = TypeVar("R")


class ParamGroup(dict[str, Any]):
    """A group's parameters and hyperparameters: a dict that tells the compiler when a recorded function reads it."""

    #: Stands in for the rate while a subclass's own `step` is recorded, so that a schedule needs no new recording.
    live_rate: Tensor | None = None

    def __getitem__(self, key: str) -> Any:
        if context.recorder is not None:
            if key == "lr" and self.live_rate is not None:
                return self.live_rate
            get = functools.partial(dict.get, self, key)
            context.recorder.watcher.value(f"the group's {key}, which the function itself reads,", get)
        return dict.__getitem__(self, key)

    def _watch(self, watcher: Watcher, label: str) -> None:
        """Nothing: each read reports itself."""

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __setitem__(self, key: str, value: Any) -> None:
        if context.recorder is not None:
            refuse_while_recording(f"set a group's {key}", "Set it, or step the scheduler, between calls.")
        dict.__setitem__(self, key, value)


def plain(group: dict[str, Any]) -> dict[str, Any]:
    """A copy that a recording does not take for the function's own reads."""
    return dict(dict.items(group))


def members(given: Any, taken: Iterable[Tensor]) -> dict[str, list[Any]]:
    """A new group's "params", checked, with "param_names" if they came as named_parameters()."""
    if isinstance(given, set) or not isinstance(given, Iterable):
        raise DTypeError(f"An optimizer takes model.parameters() or a list, not a {type(given).__name__}.")
    params = [given] if isinstance(given, Tensor) else list(given)
    found = {"params": params}
    if params and all(isinstance(item, tuple) and len(item) == 2 for item in params):
        found = {"params": [p for _, p in params], "param_names": [name for name, _ in params]}
    known = set(map(id, taken))
    for p in found["params"]:
        if not isinstance(p, Tensor) or not p.dtype.is_floating_point:
            raise DTypeError(f"An optimizer updates floating-point tensors, not {getattr(p, 'dtype', type(p))}.")
        if not p.is_leaf:
            raise ArgumentError("An optimizer updates leaves; this tensor was computed from another. Detach it.")
        if id(p) in known:
            raise ArgumentError(f"A parameter of shape {p.shape} was given twice. Put each in one group, once.")
        known.add(id(p))
    return found


class Membership:
    """Whether the same groups still hold the same parameters."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        self._groups, self._held = groups, self._now(groups)

    @staticmethod
    def _now(groups: list[dict[str, Any]]) -> list[object]:
        flat: list[object] = []
        for group in groups:
            flat.append(group)
            flat += dict.__getitem__(group, "params")
        return flat

    def __call__(self) -> bool:
        now = self._now(self._groups)
        return len(now) == len(self._held) and all(map(operator.is_, now, self._held))


class LiveNumbers(Generic[R]):
    """A group's hyperparameters for each replay, worked out again only as far as the group has changed."""

    def __init__(
        self, group: dict[str, Any], check: Callable[[Group], R], numbers: Callable[[Group], Mapping[str, float]]
    ) -> None:
        self._group, self._check, self._numbers_of = group, check, numbers
        self._seen: dict[str, Any] = {}
        self._numbers: list[float] = []
        self._recipe: R | None = None

    def recipe(self) -> R | None:
        """A guard calls this before each replay, which brings the numbers up to date."""
        group, seen = self._group, self._seen
        lr = dict.get(group, "lr")
        # Schedules move the rate at every step. It is part of no recipe, and quick to check.
        moved = lr is not seen.get("lr") and isinstance(lr, float) and 0 <= lr < math.inf
        if moved:
            seen["lr"] = lr
        if len(group) != len(seen) or not all(map(operator.is_, group.values(), seen.values())):
            self._reread()
        elif moved:
            self._numbers = list(self._numbers_of(seen).values())
        return self._recipe

    def _reread(self) -> None:
        self._seen, group = {}, plain(self._group)
        if context.recorder is not None:
            with changed(recorder=None):  # A hyperparameter may be a tensor.
                return self._reread()
        recipe = self._check(group)
        self._numbers = list(map(float, self._numbers_of(group).values()))
        if recipe != self._recipe:
            self._recipe = recipe
        if not any(_can_change(value) for name, value in group.items() if name not in ("params", "param_names")):
            self._seen = group
        return None

    def __call__(self) -> list[float]:
        return self._numbers


def _can_change(value: Any) -> bool:
    """Whether it can change without being replaced, as a list, array or tensor can."""
    if isinstance(value, tuple):
        return any(map(_can_change, value))
    return value is not None and not isinstance(value, (float, int, str))
