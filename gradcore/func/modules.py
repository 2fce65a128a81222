"""Modules as functions of their parameters."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from gradcore.core.errors import ArgumentError, DTypeError, StateError
from gradcore.core.tensor import Tensor
from gradcore.nn.module import Module
from gradcore.nn.normalization import _BatchNorm
from gradcore.nn.parameter import Parameter, as_parameter
from gradcore.nn.tree import unwrapped
from gradcore.ops.movement import stack

_ABSENT = object()


def _named_tensors(module: Module) -> dict[str, Tensor]:
    return dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])


def _with_ties(given: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What was given for one name of a shared tensor, under all its names."""
    names: dict[int, str] = {}
    for name in [name for name in given if name in own]:
        first = names.setdefault(id(own[name]), name)
        if given[first] is not given[name]:
            raise ArgumentError(
                f"functional_call got different tensors for {first} and {name}, which are tied. "
                "Give only one, or pass tie_weights=False."
            )
    return {**{name: given[names[id(x)]] for name, x in own.items() if id(x) in names}, **given}


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call a module with other tensors, by dotted name, in the place of its parameters and buffers.

    It is left as it was. With `strict`, the names must be exactly its own.
    """
    dicts = parameter_and_buffer_dicts
    given: dict[str, Tensor] = {}
    for each in dicts if isinstance(dicts, tuple | list) else [dicts]:
        if not isinstance(each, Mapping):
            raise DTypeError(f"functional_call takes dicts of tensors, not {type(each).__name__}. Wrap it in dict().")
        if repeated := sorted(given.keys() & each.keys()):
            raise ArgumentError(f"functional_call got {', '.join(repeated)} in more than one dict.")
        given.update(each)
    own = _named_tensors(module)
    given = _with_ties(given, own) if tie_weights else given
    if strict and given.keys() != own.keys():
        missing, unexpected = sorted(own.keys() - given.keys()), sorted(given.keys() - own.keys())
        raise StateError(f"functional_call got strict=True. Missing: {missing}. Unexpected: {unexpected}.")
    modules = dict(module.named_modules(remove_duplicate=False))
    # Each owner's attributes, with a name among them and what was there.
    replaced: dict[str, tuple[dict[str, Any], str, Any]] = {}
    placed: dict[str, Tensor | None] = {}
    try:
        for path, x in given.items():
            owner, _, name = path.rpartition(".")
            if not isinstance(x, Tensor | None):
                raise DTypeError(f"functional_call takes tensors, and got a {type(x).__name__} for {path}.")
            if owner in modules:
                members = vars(modules[owner])
                replaced[path] = members, name, members.get(name, _ABSENT)
                members[name] = placed[path] = as_parameter(x) if isinstance(members.get(name), Parameter) else x
        return module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        for path, (members, name, before) in reversed(replaced.items()):
            # As in PyTorch, a buffer that `forward` assigns to goes back into the dict.
            if members.get(name) is not placed[path] and isinstance(dicts, MutableMapping) and path in dicts:
                dicts[path] = members.get(name)
            if before is _ABSENT:
                members.pop(name, None)
            else:
                members[name] = before


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of models that are alike, stacked by name into new leaves, for `vmap`."""
    if not models:
        raise ArgumentError("stack_module_state needs at least one model.")
    if len({(type(unwrapped(model)), model.training) for model in models}) > 1:
        raise ArgumentError("stack_module_state needs models of one class, all training or all in eval().")

    def stacked(each: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        if any(tensors.keys() != each[0].keys() for tensors in each):
            raise ArgumentError("stack_module_state needs models whose parameters and buffers have the same names.")
        found = {}
        for name, first in each[0].items():
            if any(tensors[name].requires_grad != first.requires_grad for tensors in each):
                raise ArgumentError(f"stack_module_state needs {name} to require gradients in every model, or in none.")
            found[name] = stack([tensors[name].detach() for tensors in each]).requires_grad_(first.requires_grad)
        return found

    parameters = stacked([dict(model.named_parameters()) for model in models])
    return parameters, stacked([dict(model.named_buffers()) for model in models])


def replace_all_batch_norm_modules_(root: Module) -> Module:
    """Make every batch norm below `root` keep no running statistics, which `vmap` could not update."""
    for module in root.modules():
        if isinstance(module, _BatchNorm) and module.track_running_stats:
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return root
