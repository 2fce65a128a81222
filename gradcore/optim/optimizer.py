"""The base class of optimizers: groups, state, and the running of an update rule."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gradcore.compiler.function import CompiledFunction
from gradcore.core import dtypes
from gradcore.core.arena import Arena, permanent_storage
from gradcore.core.autograd import enable_grad, evaluate
from gradcore.core.context import Watcher, changed, context, refuse_while_recording
from gradcore.core.errors import ArgumentError, DTypeError
from gradcore.core.tensor import Tensor, mixed_devices, over
from gradcore.optim.chunks import update_in_chunks
from gradcore.optim.groups import LiveNumbers, Membership, ParamGroup, Recipe
from gradcore.optim.state import pack, unpack

Params = Iterable[Tensor] | Iterable[Mapping[str, Any]]


class Optimizer:
    """Updates parameters from their gradients. `arena` is where its state lives; by default, with each parameter."""

    def __init__(self, params: Params, defaults: Mapping[str, Any], *, arena: Arena | None = None) -> None:
        if isinstance(params, Tensor | set) or not isinstance(params, Iterable):
            raise DTypeError(f"An optimizer takes model.parameters() or a list, not a {type(params).__name__}.")
        given: list[Any] = list(params)
        if not given:
            raise ArgumentError("The optimizer got no parameters.")
        self.defaults = dict(defaults)
        self.param_groups: list[dict[str, Any]] = []
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        self._arena = arena
        self._fused: CompiledFunction[[], None] | None = None
        for group in given if isinstance(given[0], Mapping) else [{"params": given}]:
            self.add_param_group(group)

    # What a subclass defines

    def _recipe(self, group: Mapping[str, Any]) -> Recipe:
        raise NotImplementedError(f"{type(self).__name__} must define step().")

    def _numbers(self, group: Mapping[str, Any]) -> dict[str, float]:
        """The rule's hyperparameters, which are read again at every step."""
        return {}

    def _validate(self, group: Mapping[str, Any]) -> None:
        """Raise if a hyperparameter is out of range."""

    # Groups

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Add parameters, with any hyperparameters that differ from the defaults."""
        refuse_while_recording("add a parameter group", "Build the optimizer before the call.")
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise ArgumentError('A parameter group is a dict with the key "params".')
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else list(given)
        known = {id(p) for group in self.param_groups for p in group["params"]}
        for p in params:
            if not isinstance(p, Tensor) or not p.dtype.is_floating_point:
                raise DTypeError(f"An optimizer updates floating-point tensors, not {getattr(p, 'dtype', type(p))}.")
            if not p.is_leaf:
                raise ArgumentError("An optimizer updates leaves; this tensor was computed from another. Detach it.")
            if id(p) in known:
                raise ArgumentError(f"A parameter of shape {p.shape} was given twice. Put each in one group, once.")
            if self._arena is not None and self._arena._backend is not p._backend:
                raise mixed_devices(type(self).__name__, self._arena._backend, p._backend)
            known.add(id(p))
        group = {**self.defaults, **param_group, "params": params}
        self._validate(group)
        for p in params:
            p._storage.permanent = True
        self.param_groups.append(ParamGroup(group))

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients. Their memory stays, for the next backward pass to overwrite."""
        for group in self._groups():
            for p in group["params"]:
                p._clear_grad(set_to_none)

    def _groups(self) -> list[dict[str, Any]]:
        """Plain copies of the groups, which a recording does not take for the function's own reads."""
        if context.recorder is not None:
            context.recorder.watcher.explore(type(self).__name__, self)
        return [dict(dict.items(group)) for group in self.param_groups]

    # Stepping

    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:
        """Update, in place, every parameter that has a gradient."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        with changed(arena=None, grad_enabled=False):
            if context.recorder is None and self._repays_fusing():
                self._fused = self._fused or CompiledFunction(self._update_all, _quiet=True)
                self._fused()
            else:
                self._update_all()
        return loss

    def _repays_fusing(self) -> bool:
        params = [p for group in self.param_groups for p in group["params"]]
        return bool(params) and sum(p.numel() for p in params) >= params[0]._backend.fuse_from

    def _plan(self, group: Mapping[str, Any]) -> tuple[Recipe, dict[str, float]]:
        self._validate(group)
        return self._recipe(group), {name: float(value) for name, value in self._numbers(group).items()}

    @np.errstate(all="ignore")
    def _update_all(self) -> None:
        groups = self._groups()
        plans = [self._plan(group) for group in groups]
        for live, group, (recipe, numbers) in zip(self.param_groups, groups, plans, strict=True):
            if context.recorder is not None:
                source = LiveNumbers(live, self._plan)
                context.recorder.watcher.value("a group's kind of update", source.recipe)
                numbers = dict(zip(numbers, context.recorder.scalars(len(numbers), source), strict=True))
            for p in group["params"]:
                if p.requires_grad and (grad := p.grad) is not None:
                    self._update(p, grad, recipe, numbers)

    def _update(self, p: Tensor, grad: Tensor, recipe: Recipe, numbers: Mapping[str, Any]) -> None:
        backend = p._backend
        step, *moments = self._state_of(p, recipe.moments)
        step._write(evaluate(backend, _next, (step._read(),), {}))
        options = {"step": step._read(), **numbers}
        w, g, state = p._read(), grad._read(), [moment._read() for moment in moments]
        if context.recorder is None and p._array is not None:
            backend.evaluate(update_in_chunks, (recipe.rule, w, g, state, options, backend.chunk_size), {})
            for tensor in (p, *moments):
                tensor._storage.version += 1
        else:
            updated = evaluate(backend, recipe.rule, (w, g, *state), options)
            for tensor, value in zip((p, *moments), updated, strict=True):
                tensor._write(value)

    # State

    def _new_state(self, p: Tensor, name: str) -> Tensor:
        shape, dtype = ((), dtypes.int64) if name == "step" else (p.shape, p.dtype)
        arena = self._arena if self._arena is not None and self._arena._backend is p._backend else p._storage.arena
        return over(permanent_storage(p._backend, shape, dtype, arena), p._backend)

    def _state_of(self, p: Tensor, moments: tuple[str, ...]) -> list[Tensor]:
        """The step count and moments, made on first use and following the parameter if it has moved."""
        state, recorder = self.state[p], context.recorder
        for name in ("step", *moments):
            old = state.get(name)
            if old is None or old._backend is not p._backend or (name != "step" and old.dtype is not p.dtype):
                with changed(recorder=None):
                    new = self._new_state(p, name)
                    state[name] = new.zero_() if old is None else new.copy_(old)
            if recorder is not None:
                recorder.watcher.value("the optimizer's state", functools.partial(state.get, name))
        if recorder is not None:
            recorder.watcher.value("the optimizer's state", functools.partial(self.state.get, p))
        return [state[name] for name in ("step", *moments)]

    def state_dict(self) -> dict[str, Any]:
        """The groups and state in PyTorch's layout. The tensors share memory with the optimizer."""
        return pack(self._groups(), self.state)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in a state from gradcore or PyTorch. If it does not fit, nothing changes."""
        groups, states = unpack(type(self).__name__, self._groups(), state_dict, self._validate, self._recipe)
        for live, group in zip(self.param_groups, groups, strict=True):
            live.update(group)
        for p in [p for p in self.state if p not in states]:
            del self.state[p]
        for p, values in states.items():
            # Existing tensors are refilled, so that compiled steps keep their addresses.
            tensors = self._state_of(p, tuple(name for name in values if name != "step"))
            for name in self.state[p].keys() - values.keys():
                del self.state[p][name]
            for tensor, value in zip(tensors, values.values(), strict=True):
                tensor.copy_(value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_arena": None, "_fused": None}

    def _watch(self, watcher: Watcher, label: str) -> None:
        watcher.value(f"{label}.state", functools.partial(getattr, self, "state"))
        watcher.value(f"{label}.param_groups", functools.partial(getattr, self, "param_groups"))
        watcher.value(f"the groups of {label}", Membership(self.param_groups))


def _next(xp: Any, step: Any) -> Any:
    return step + 1
