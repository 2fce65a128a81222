"""Loading a module's state dict: all of it, or none."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from gradcore.core.autograd import no_grad
from gradcore.core.context import changed
from gradcore.core.errors import GradcoreError, StateError
from gradcore.core.tensor import Tensor
from gradcore.ops.creation import tensor


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def load_tensors(owner: str, targets: Mapping[str, Tensor], given: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    if not isinstance(given, Mapping):
        raise StateError(f"{owner}.load_state_dict takes a dict of tensors, not {type(given).__name__}.")
    keys = IncompatibleKeys([key for key in targets if key not in given], [key for key in given if key not in targets])
    problems = [f"{key} is missing" for key in keys.missing_keys if strict]
    problems += [f"{key} is not in the module" for key in keys.unexpected_keys if strict]
    values = {}
    for key in (key for key in targets if key in given):
        try:
            # Copied, because a state dict may share memory with the tensors that it is loaded into.
            with changed(arena=None):
                values[key] = tensor(given[key], dtype=targets[key].dtype, device=targets[key].device)
        except GradcoreError as error:
            problems.append(f"{key} is not a tensor: {error}")
            continue
        if values[key].shape != targets[key].shape:
            problems.append(f"{key} has shape {values[key].shape}, and the module's has {targets[key].shape}")
    if problems:
        raise StateError("\n  ".join([f"The state does not fit this {owner}, which is unchanged:", *problems]))
    with no_grad():
        for key, value in values.items():
            targets[key].copy_(value)
    return keys
