"""Loading a module's state dict: all of it, or none."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gradcore.core.arena import outside_arenas
from gradcore.core.errors import GradcoreError, GradcoreWarning, StateError
from gradcore.core.grad_mode import no_grad
from gradcore.core.tensor import Tensor
from gradcore.ops.create import tensor


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _warn_of_untied_values(owner: str, targets: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    last_key = {id(targets[key]): key for key in values}
    for key, value in values.items():
        last = last_key[id(targets[key])]
        if last != key and not np.array_equal(value.numpy(), values[last].numpy(), equal_nan=True):
            message = f"{key} and {last} are one tensor in this {owner}, but differ in the state. It takes {last}."
            warnings.warn(message, GradcoreWarning, stacklevel=4)


def load_tensors(owner: str, targets: Mapping[str, Tensor], given: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    if not isinstance(given, Mapping):
        raise StateError(f"{owner}.load_state_dict takes a dict of tensors, not {type(given).__name__}.")
    # A tied weight may come under only one of its keys, as safetensors.torch.save_model writes it.
    supplied = {id(target) for key, target in targets.items() if key in given}
    keys = IncompatibleKeys(
        missing_keys=[key for key, target in targets.items() if id(target) not in supplied],
        unexpected_keys=[key for key in given if key not in targets],
    )
    problems = [f"{key} is missing" for key in keys.missing_keys if strict]
    problems += [f"{key} is not in the module" for key in keys.unexpected_keys if strict]
    values = {}
    for key in (key for key in targets if key in given):
        try:
            # Copied, because a state dict may share memory with the tensors that it is loaded into.
            with outside_arenas():
                values[key] = tensor(given[key], dtype=targets[key].dtype, device=targets[key].device)
        except GradcoreError as error:
            problems.append(f"{key} is not a tensor: {error}")
            continue
        if values[key].shape != targets[key].shape:
            problems.append(f"{key} has shape {values[key].shape}, and the module's has {targets[key].shape}")
    if problems:
        if strict and any(keys):
            problems.append("Rename the keys, or pass strict=False to load only those that match.")
        raise StateError("\n  ".join([f"The state does not fit this {owner}, which is unchanged:", *problems]))
    _warn_of_untied_values(owner, targets, values)
    with no_grad():
        for key, value in values.items():
            targets[key].copy_(value)
    return keys
