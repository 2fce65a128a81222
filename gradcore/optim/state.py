"""An optimizer's state dict, in PyTorch's layout: parameters are numbered through the groups."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gradcore.core.arena import outside_arenas
from gradcore.core.errors import StateError
from gradcore.core.tensor import Tensor
from gradcore.core.trees import map_leaves
from gradcore.ops.create import asarray
from gradcore.optim.groups import Group

if TYPE_CHECKING:
    from gradcore.optim.optimizer import Optimizer

State = dict[str, Any]


def pack(groups: Sequence[Group], state: Mapping[Tensor, State]) -> dict[str, Any]:
    numbers = {p: n for n, p in enumerate(p for group in groups for p in group["params"])}
    return {
        "state": {n: dict(state[p]) for p, n in numbers.items() if state.get(p)},
        "param_groups": [{**group, "params": [numbers[p] for p in group["params"]]} for group in groups],
    }


def _as_tensor(value: Any) -> Any:
    """Any library's array as a tensor, and any other value as it is."""
    if isinstance(value, Tensor) or not hasattr(value, "__dlpack__"):
        return value
    return asarray(value if hasattr(value, "__array_namespace__") else np.from_dlpack(value.detach().cpu()))


def unpack(optimizer: Optimizer, saved: Group) -> tuple[list[Group], dict[Tensor, State]]:
    """The groups and each parameter's state, checked against the optimizer's parameters."""
    owner, groups = type(optimizer).__name__, optimizer.param_groups
    if not isinstance(saved, Mapping) or not {"state", "param_groups"} <= saved.keys():
        found = list(saved)[:5] if isinstance(saved, Mapping) else type(saved).__name__
        raise StateError(f'An optimizer\'s state dict has the keys "state" and "param_groups"; {owner} got {found}.')
    sizes, saved_sizes = ([len(group.get("params", ())) for group in side] for side in (groups, saved["param_groups"]))
    if sizes != saved_sizes:
        raise StateError(f"The state has groups of {saved_sizes} parameters, and this {owner} has {sizes}.")
    # JSON turns the numbers into text.
    remaining = {str(number): entries for number, entries in saved["state"].items()}
    merged: list[Group] = []
    states: dict[Tensor, State] = {}
    problems: list[str] = []

    def complain(number: object, problem: str) -> None:
        problems.append(f"parameter {number} {problem}")

    for group, saved_group in zip(groups, saved["param_groups"], strict=True):
        merged.append(optimizer._loaded_group(group, saved_group))
        optimizer._validate(merged[-1])
        for p, number in zip(group["params"], saved_group["params"], strict=True):
            if entries := remaining.pop(str(number), None):
                with outside_arenas():
                    entries = map_leaves(dict(entries), _as_tensor)
                    states[p] = optimizer._loaded_state(p, merged[-1], entries, functools.partial(complain, number))
    for number in remaining:
        complain(number, "has a state, and is in no group")
    if problems:
        raise StateError("\n  ".join([f"The state does not fit this {owner}, which is unchanged:", *problems]))
    return merged, states
