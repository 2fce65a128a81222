"""An optimizer's state dict, in PyTorch's layout: parameters are numbered through the groups."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradcore.core.context import changed
from gradcore.core.errors import StateError
from gradcore.core.tensor import Tensor
from gradcore.ops.creation import tensor
from gradcore.optim.groups import Recipe

Group = Mapping[str, Any]


def pack(groups: Sequence[Group], state: Mapping[Tensor, Mapping[str, Any]]) -> dict[str, Any]:
    numbers = {p: n for n, p in enumerate(p for group in groups for p in group["params"])}
    return {
        "state": {n: dict(state[p]) for p, n in numbers.items() if state.get(p)},
        "param_groups": [{**group, "params": [numbers[p] for p in group["params"]]} for group in groups],
    }


def unpack(
    owner: str,
    groups: Sequence[Group],
    saved: Group,
    validate: Callable[[Group], None],
    recipe: Callable[[Group], Recipe],
) -> tuple[list[Group], dict[Tensor, dict[str, Tensor]]]:
    """The groups and each parameter's state, step first, checked against the optimizer's parameters."""
    if not isinstance(saved, Mapping) or not {"state", "param_groups"} <= saved.keys():
        raise StateError(f'An optimizer\'s state dict has the keys "state" and "param_groups"; {owner} got none.')
    sizes, saved_sizes = ([len(group["params"]) for group in side] for side in (groups, saved["param_groups"]))
    if sizes != saved_sizes:
        raise StateError(f"The state has groups of {saved_sizes} parameters, and this {owner} has {sizes}.")
    merged: list[Group] = []
    states: dict[Tensor, dict[str, Tensor]] = {}
    problems = []
    for group, saved_group in zip(groups, saved["param_groups"], strict=True):
        merged.append({**group, **saved_group, "params": group["params"]})
        validate(merged[-1])
        for p, number in zip(group["params"], saved_group["params"], strict=True):
            if entries := saved["state"].get(number):
                states[p] = {}
                for name in ("step", *recipe(merged[-1]).moments):
                    if name not in entries:
                        problems.append(f"parameter {number} has no {name}")
                        continue
                    with changed(arena=None):
                        value = states[p][name] = tensor(entries[name], device=p.device)
                    if value.shape != (() if name == "step" else p.shape):
                        problems.append(f"parameter {number} has shape {p.shape}, and its {name} has {value.shape}")
    if problems:
        raise StateError("\n  ".join([f"The state does not fit this {owner}, which is unchanged:", *problems]))
    return merged, states
