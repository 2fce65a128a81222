"""The base class of optimizers: groups and state."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Self

from gradcore.core import dtypes
from gradcore.core.arena import Arena, outside_arenas
from gradcore.core.backend import mixed_devices
from gradcore.core.checks import refuse_overrides
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import ArgumentError, DTypeError, StateError, warn
from gradcore.core.grad_mode import no_grad
from gradcore.core.layout import Shape
from gradcore.core.storage import permanent_storage
from gradcore.core.tensor import Tensor, over
from gradcore.core.trees import map_leaves, outlive_scope
from gradcore.ops.conversion import destination
from gradcore.optim.arrays import ArrayParameter, is_bare
from gradcore.optim.groups import Group, Params, has_repeats, members, note_defaults
from gradcore.optim.state import State, pack, unpack

_PARTS_OF_PYTORCHS_STEPS = ("_init_group", "_gather_flat_grad", "_add_grad", "_set_param", "_directional_evaluate")


class _Lasting(dict[str, Any]):
    """A parameter's state, whose tensors must outlive the arena scope that a subclass's `step` makes them in."""

    def __setitem__(self, name: str, value: Any) -> None:
        outlive_scope(value)
        super().__setitem__(name, value)

    def setdefault(self, name: str, default: Any = None) -> Any:
        if name not in self:
            self[name] = default
        return self[name]

    def update(self, *args: Any, **values: Any) -> None:
        for name, value in dict(*args, **values).items():
            self[name] = value


class Optimizer:
    """Updates parameters from their gradients. A subclass defines `step`, as in PyTorch.

    `param_groups` may be changed between steps, and a new group starts from `defaults`. `state` has each parameter's
    step count and moments, from its first update on. `arena` is where they live; by default, with each parameter.

    Every optimizer but LBFGS takes NumPy or CuPy arrays too, and `step(grads=[...])` updates those in place.
    """

    #: With sharded state: the piece of each parameter that this rank updates in its place, or None if it has none.
    _stand_ins: Mapping[Tensor, Tensor | None] = MappingProxyType({})
    _was_loaded = _has_repeats = False
    #: Whether `step` takes `grads`, so that bare arrays can be parameters.
    _takes_arrays: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.step.__module__.startswith("gradcore."):
            refuse_overrides(cls, *_PARTS_OF_PYTORCHS_STEPS)

    def __init__(self, params: Params, defaults: Mapping[str, Any], *, arena: Arena | None = None) -> None:
        if isinstance(params, Tensor | set) or is_bare(params) or not isinstance(params, Iterable):
            raise DTypeError(f"An optimizer takes model.parameters() or a list, not a {type(params).__name__}.")
        given: list[Any] = list(params)
        if not given:
            raise ArgumentError("The optimizer got no parameters. model.parameters() can be iterated only once.")
        self.defaults = dict(defaults)
        self.param_groups: list[dict[str, Any]] = []
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(_Lasting)
        self._arena = arena
        for group in given if isinstance(given[0], Mapping) else [{"params": given}]:
            self.add_param_group(group)

    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:
        """Update, in place, every parameter that has a gradient. `closure` computes the loss and gradients first."""
        raise NotImplementedError(f"{type(self).__name__} must define step().")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients. The next backward pass reuses their memory, unless you have kept them."""
        for group in self.param_groups:
            for p in group["params"]:
                p._clear_grad(set_to_none)

    # Groups

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Add parameters, with any hyperparameters that differ from the defaults.

        As in PyTorch, the dict itself becomes the group, and gains the defaults that it lacks.
        """
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise ArgumentError('A parameter group is a dict with the key "params".')
        params = members(param_group["params"], self._parameters(), self._takes_arrays)
        group = {**self.defaults, **param_group, **params}
        note_defaults(type(self).__name__, group, param_group, self.defaults)
        for p in group["params"]:
            if self._arena is not None and self._arena._backend is not p._backend:
                raise mixed_devices(type(self).__name__, self._arena._backend, p._backend)
        group = self._completed(group)
        self._validate(group)
        if has_repeats(group["params"]):
            warn("A parameter is listed twice in a group, so each step updates it twice, as in PyTorch. List it once.")
            self._has_repeats = True
        for p in group["params"]:
            p._storage.permanent = True
        if isinstance(param_group, dict):
            param_group.update(group)
        self.param_groups.append(param_group if isinstance(param_group, dict) else group)

    def _completed(self, group: dict[str, Any]) -> dict[str, Any]:
        """A new group, with the settings that follow from its others."""
        return group

    def _validate(self, group: Group) -> None:
        """Raise if a hyperparameter is out of range."""

    def _parameters(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"]]

    # State

    def state_dict(self) -> dict[str, Any]:
        """The groups and state in PyTorch's layout. The tensors share memory with the optimizer."""
        self._refuse_sharded("optimizer_state()")
        return pack(self.param_groups, self.state)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in a state from gradcore or PyTorch. If it does not fit, nothing changes."""
        self._refuse_sharded("load_optimizer_state()")
        self._install(*unpack(self, state_dict))
        # Subclasses written for PyTorch complete a loaded state there.
        self.__setstate__({"state": self.state, "param_groups": self.param_groups, "_was_loaded": True})

    def _refuse_sharded(self, remedy: str) -> None:
        if self._stand_ins:
            raise StateError(f"This optimizer's state is sharded. Call its DataParallel's {remedy} on every rank.")

    def _install(self, groups: Sequence[Group], states: Mapping[Tensor, State]) -> None:
        placed = {p: self._placed(p, state) for p, state in states.items()}
        for live, group in zip(self.param_groups, groups, strict=True):
            live.update(group)
        for p in [p for p in self.state if p not in placed]:
            del self.state[p]
        for p, state in placed.items():
            self.state[p].clear()
            self.state[p].update(state)

    def _loaded_group(self, group: Group, saved: Group) -> dict[str, Any]:
        """What a group becomes when a saved one is loaded over it."""
        return {**group, **saved, "params": group["params"]}

    def _loaded_state(self, p: Tensor, group: Group, saved: State, complain: Callable[[str], None]) -> State:
        """A parameter's saved state, checked."""
        return saved

    def _dtype_to_load(self, p: Tensor, name: str, saved: Tensor) -> dtypes.dtype:
        return p.dtype if saved.dtype.is_floating_point and name != "step" else saved.dtype

    def _placed(self, p: Tensor, state: State) -> State:
        """A copy of `state` beside its parameter. Tensors that fit are refilled in place."""

        def place(name: str, value: Any, old: Any = None) -> Any:
            if not isinstance(value, Tensor):
                return value
            dtype = self._dtype_to_load(p, name, value)
            if not isinstance(old, Tensor) or (old.shape, old.dtype, old._backend) != (value.shape, dtype, p._backend):
                old = self._new_tensor(p, value.shape, dtype)
            return old if old is value else old.copy_(value)

        with outside_arenas(), no_grad():
            return {
                name: place(name, value, self.state.get(p, {}).get(name))
                if isinstance(value, Tensor)
                else map_leaves(value, functools.partial(place, name))
                for name, value in state.items()
            }

    def _new_tensor(self, p: Tensor, shape: Shape, dtype: dtypes.dtype) -> Tensor:
        arena = self._arena if self._arena is not None and self._arena._backend is p._backend else p._storage.arena
        return over(permanent_storage(p._backend, shape, dtype, arena), p._backend)

    def to(self, *targets: object, device: DeviceLike = None, dtype: dtypes.dtype | None = None) -> Self:
        """Move or convert the parameters, as `Module.to` does, and their state with them."""
        backend, dtype = destination(targets, device, dtype)
        if dtype is not None and not dtype.is_floating_point:
            raise DTypeError(f"An optimizer converts to a floating-point dtype, not {dtype.name}.")
        if any(isinstance(p, ArrayParameter) for p in self._parameters()):
            raise ArgumentError("An optimizer cannot move bare arrays. Build one on new arrays, and load this state.")
        with no_grad():
            moved = {p: p.to(None if backend is None else backend.device, dtype) for p in self._parameters()}
            for p, data in moved.items():
                if data is not p:
                    p.data, p.grad = data, None if p.grad is None else p.grad.to(data)
        for p, state in self.state.items():
            state.update(self._placed(p, state))
        return self

    def __getstate__(self) -> dict[str, Any]:
        self._refuse_sharded("optimizer_state()")
        return vars(self) | {"_arena": None}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)
        if not isinstance(self.state, defaultdict):  # `save` keeps only its items.
            self.state = defaultdict(_Lasting, {p: _Lasting(entries) for p, entries in self.state.items()})

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])
