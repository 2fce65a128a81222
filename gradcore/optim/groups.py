"""Parameter groups."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gradcore.core.errors import ArgumentError, DTypeError, warn
from gradcore.core.primitives import Array
from gradcore.core.tensor import Tensor
from gradcore.optim.arrays import ArrayParameter, is_bare, refuse_overlap

Group = Mapping[str, Any]
#: The name under which optimizers pickled in format 1 store their groups.
ParamGroup = dict
Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group] | Iterable[Array]


class _Members(list[Any]):
    """A group's parameters. They carry the names of the settings that it got by default, as a plain dict cannot."""

    defaulted: frozenset[str] = frozenset()


def note_defaults(owner: str, group: dict[str, Any], given: Group, defaults: Group) -> None:
    """A dict that served another optimizer has that one's defaults, which now override this one's."""
    earlier: frozenset[str] = getattr(given["params"], "defaulted", frozenset())
    stated = [name for name, value in defaults.items() if name in earlier and value is not None]
    if stale := [name for name in stated if repr(group[name]) != repr(defaults[name])]:
        warn(f"{owner} takes {', '.join(stale)} from another optimizer that used this group. Make a new dict.")
    group["params"] = params = _Members(group["params"])
    params.defaulted = earlier | (defaults.keys() - given.keys())


def members(given: Any, taken: Sequence[Tensor], takes_arrays: bool) -> dict[str, list[Any]]:
    """A new group's "params", checked, with "param_names" if they came as named_parameters()."""
    if isinstance(given, set) or not isinstance(given, Iterable):
        raise DTypeError(f"An optimizer takes model.parameters() or a list, not a {type(given).__name__}.")
    params: list[Any] = [given] if isinstance(given, Tensor) or is_bare(given) else list(given)
    found = {"params": params}
    if params and all(isinstance(item, tuple) and len(item) == 2 for item in params):
        found = {"params": [p for _, p in params], "param_names": [name for name, _ in params]}
    if any(map(is_bare, found["params"])):
        if not takes_arrays:
            raise DTypeError("This optimizer cannot update bare arrays. Pass gradcore.asarray(w).requires_grad_().")
        found["params"] = [ArrayParameter(p) if is_bare(p) else p for p in found["params"]]
        refuse_overlap([*taken, *found["params"]])
    known = set(map(id, taken))
    for p in found["params"]:
        if not isinstance(p, Tensor) or not p.dtype.is_floating_point:
            raise DTypeError(f"An optimizer updates floating-point tensors, not {getattr(p, 'dtype', type(p))}.")
        if not p.is_leaf:
            raise ArgumentError("An optimizer updates leaves; this tensor was computed from another. Detach it.")
        if id(p) in known:
            raise ArgumentError(f"A parameter of shape {p.shape} is in two groups. Put each in one.")
    return found


def has_repeats(params: Sequence[Tensor]) -> bool:
    return len(set(map(id, params))) < len(params)
