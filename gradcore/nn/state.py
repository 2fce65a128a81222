"""Loading a module's state dict: all of it, or none."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gradcore.core.arena import outside_arenas
from gradcore.core.backend import HostArray
from gradcore.core.errors import GradcoreError, StateError, warn
from gradcore.core.grad_mode import no_grad
from gradcore.core.tensor import Tensor
from gradcore.nn.tree import Tree
from gradcore.ops.create import tensor

if TYPE_CHECKING:
    from gradcore.nn.module import Module

EXTRA_STATE = "_extra_state"
#: The key under which a module is told that tensors are to be assigned, and not copied.
ASSIGN = "assign_to_params_buffers"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


@dataclass
class _Findings:
    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def load_tensor(key: str, target: Tensor, given: Any, errors: list[str], assign: bool) -> None:
    try:
        with outside_arenas():
            value = given if isinstance(given, Tensor) else tensor(given, dtype=target.dtype)
    except GradcoreError as error:
        errors.append(f"{key} is not a tensor: {error}")
        return
    if value.shape != target.shape:
        errors.append(f"{key} has shape {value.shape}, and the module's has {target.shape}")
        return
    if assign:
        target.data = value
    else:
        target.detach().copy_(value.detach())


def _load_below(module: Module, prefix: str, given: dict[str, Any], found: _Findings, assign: bool) -> None:
    module._load_from_state_dict(
        given, prefix, {ASSIGN: True} if assign else {}, True, found.missing, found.unexpected, found.errors
    )
    by_child: dict[str, dict[str, Any]] = {}
    for key, value in given.items():
        name, dot, _ = key.removeprefix(prefix).partition(".")
        if dot and key.startswith(prefix):
            by_child.setdefault(name, {})[key] = value
    for name, child in module._members(Tree):
        _load_below(child, f"{prefix}{name}.", by_child.get(name, {}), found, assign)
    for hook in module._load_state_dict_post_hooks:
        hook.function(module, IncompatibleKeys(found.missing, found.unexpected))


def _apart_from(targets: Mapping[str, Tensor], given: Mapping[str, Any]) -> dict[str, Any]:
    """The state, with a copy of each value that loading could overwrite before it is read."""
    storages = {target._storage for target in targets.values()}
    exported = any(storage.is_shared() for storage in storages)

    def apart(value: Any) -> Any:
        shares = exported or (isinstance(value, Tensor) and value._storage in storages)
        return tensor(value) if shares and hasattr(value, "__dlpack__") else value

    return {str(key): value if key not in targets else apart(value) for key, value in given.items()}


def _warn_of_untied_values(owner: str, targets: Mapping[str, Tensor], given: Mapping[str, Any]) -> None:
    def values(key: str) -> HostArray:
        return tensor(given[key]).numpy()

    keys = [key for key in targets if key in given]
    last_key = {id(targets[key]): key for key in keys}
    for key in keys:
        last = last_key[id(targets[key])]
        if last != key and not np.array_equal(values(key), values(last), equal_nan=True):
            warn(f"{key} and {last} are one tensor in this {owner}, but differ in the state. It takes {last}.")


def _checked_keys(owner: str, targets: Mapping[str, Tensor], found: _Findings, strict: bool) -> IncompatibleKeys:
    # A tied weight may come under only one of its keys, as safetensors.torch.save_model writes it.
    lacking = set(found.missing)
    supplied = {id(target) for key, target in targets.items() if key not in lacking}
    keys = IncompatibleKeys([key for key in found.missing if id(targets.get(key)) not in supplied], found.unexpected)
    problems = [f"{key} is missing" for key in keys.missing_keys if strict]
    problems += [f"{key} is not in the module" for key in keys.unexpected_keys if strict]
    if problems or found.errors:
        repair = ["Rename the keys, or pass strict=False to load only those that match."] if problems else []
        opening = f"The state does not fit this {owner}, which is unchanged:"
        raise StateError("\n  ".join([opening, *problems, *found.errors, *repair]))
    return keys


def load_state(root: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    """Each module loads its own part, in its own way if it has one. So a failure is undone, not foreseen."""
    owner, targets, found = type(root).__name__, root._saved_tensors(), _Findings()
    if not isinstance(state, Mapping):
        raise StateError(f"{owner}.load_state_dict takes a dict of tensors, not {type(state).__name__}.")
    with outside_arenas(), no_grad():
        given = _apart_from(targets, state)
        before = {target: target.detach() if assign else target.clone() for target in targets.values()}
        extras = [(m, copy.deepcopy(m.get_extra_state())) for m in root.modules() if all(m._has_extra_state())]
    try:
        _load_below(root, "", dict(given), found, assign)
        keys = _checked_keys(owner, targets, found, strict)
    except BaseException:
        with no_grad():
            for target, values in before.items():
                target.data = values if assign or target.shape != values.shape else target.copy_(values)
        for module, extra in extras:
            module.set_extra_state(extra)
        raise
    _warn_of_untied_values(owner, targets, given)
    return keys
