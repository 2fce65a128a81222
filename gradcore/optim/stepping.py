"""Optimizers whose update is a pure rule, which they put on the tape."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gradcore.core import dtypes
from gradcore.core.arena import Arena
from gradcore.core.backend import Backend
from gradcore.core.errors import ArgumentError, StateError
from gradcore.core.grad_mode import enable_grad
from gradcore.core.interrupts import Uninterrupted
from gradcore.core.layout import Shape
from gradcore.core.op import update_each
from gradcore.core.primitives import Array, Formula, Namespace
from gradcore.core.steps import Update
from gradcore.core.tape import end_step
from gradcore.core.tensor import Tensor
from gradcore.ops.create import tensor
from gradcore.optim.arrays import ArrayParameter, with_gradients
from gradcore.optim.checks import accept_hints
from gradcore.optim.groups import Group, Params
from gradcore.optim.optimizer import Optimizer
from gradcore.optim.state import State

#: Settings that a saved group may lack, because PyTorch or an older release of it has no such thing.
_OPTIONAL = {"amsgrad", "decoupled_weight_decay", "fully_decoupled", "maximize", "reference_lr"}
_AS_IT_COMES = contextlib.nullcontext()


class Recipe(NamedTuple):
    """The parts of a group's update that shape its code."""

    rule: Formula
    #: The names of the state: "step" first if the rule counts, then its moments, each shaped like the parameter.
    state: tuple[str, ...]
    #: The rule's arguments that it branches on.
    switches: tuple[tuple[str, int], ...] = ()
    maximize: bool = False


@functools.lru_cache(maxsize=256)
def _update_for(recipe: Recipe, numbers: tuple[str, ...], elementwise: bool) -> Update:
    """The recipe on a row of a weight, its gradient and its state, followed by the hyperparameters."""
    kept = len(recipe.state)

    def update(xp: Namespace, w: Array, g: Array, *rest: Any) -> tuple[Array, ...]:
        state, named = rest[:kept], dict(zip(numbers, rest[kept:], strict=True)) | dict(recipe.switches)
        g = -g if recipe.maximize else g
        if "step" not in recipe.state:
            return tuple(recipe.rule(xp, w, g, *state, **named))
        step = state[0] + 1
        w, *moments = recipe.rule(xp, w, g, *state[1:], step=step, **named)
        return w, step, *moments

    return Update("the optimizer's step", update, (0, *range(2, 2 + kept)), elementwise=elementwise)


class _Plan(NamedTuple):
    #: The group's values that it was made from, or nothing if one of them can change without being replaced.
    settings: tuple[Any, ...]
    update: Update
    state: tuple[str, ...]
    numbers: tuple[float, ...]


def _can_change(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_can_change, value))
    return value is not None and not isinstance(value, float | int | str)


class RuleOptimizer(Optimizer):
    """A subclass says which rule a group follows, and with what numbers."""

    #: Whether each weight's update depends on that weight alone, so that a parameter can be cut anywhere.
    _elementwise: ClassVar[bool] = True
    #: Whether `_recipe_for` gives some parameters of a group another recipe than the rest.
    _recipe_varies: ClassVar[bool] = False
    _takes_arrays = True
    #: The step count for a saved state without one, where PyTorch keeps none.
    _assumed_step: ClassVar[int | None] = None

    def __init__(self, params: Params, defaults: Group, arena: Arena | None, hints: Mapping[str, Any]) -> None:
        accept_hints(type(self).__name__, hints)
        self._plans: dict[int, _Plan] = {}
        super().__init__(params, defaults, arena=arena)

    def _recipe(self, group: Group) -> Recipe:
        raise NotImplementedError

    def _recipe_for(self, group: Group, p: Tensor) -> Recipe:
        return self._recipe(group)

    def _state_form(self, p: Tensor, name: str) -> tuple[Shape, dtypes.dtype]:
        # float64 counts exactly, and unlike an integer it suits all of PyTorch's implementations.
        return ((), dtypes.float64) if name == "step" else (p.shape, p.dtype)

    def _numbers(self, group: Group) -> dict[str, float]:
        """The rule's hyperparameters, which are read again at every step."""
        raise NotImplementedError

    def _initial_value(self, group: Group, name: str) -> float:
        return 0.0

    # Stepping

    def step(self, closure: Callable[[], Tensor] | None = None, *, grads: Iterable[Any] | None = None) -> Tensor | None:
        """Update, in place, every parameter that has a gradient. `closure` computes the loss and gradients first.

        `grads` stands in for the parameters' `grad`: an array, a tensor or None for each, in the order of the groups.
        """
        self._refuse_sharded("step()")
        loss = None
        if closure is not None:
            if not callable(closure):
                raise ArgumentError("step takes a function as its closure. Pass gradients as step(grads=[...]).")
            with enable_grad():
                loss = closure()
        if grads is None:
            self._update()
        else:
            with with_gradients(self._parameters(), grads):
                self._update(has_grads=True)
        end_step()
        return loss

    def _update(self, has_grads: bool = False) -> None:
        """Put the update on the tape."""
        work: list[tuple[_Plan, list[list[Tensor]]]] = []
        for number, group in enumerate(self.param_groups):
            plan, params = self._plan(number, group), group["params"]
            rows_by_device: dict[Backend, list[list[Tensor]]] = {}
            for p in map(self._stand_ins.get, params, params) if self._stand_ins else params:
                if p is None or p._grad is None:
                    if type(p) is ArrayParameter and not has_grads:
                        raise ArgumentError("A bare array has no grad. Pass its gradient, as step(grads=[...]).")
                elif self._recipe_varies:
                    own = self._plan_for(plan, group, p)
                    work.append((own, [[p, p._grad, *self._state_of(p, group, own.state)]]))
                else:
                    row = [p, p._grad, *self._state_of(p, group, plan.state)]
                    rows_by_device.setdefault(p._form.backend, []).append(row)
            work += [(plan, rows) for rows in rows_by_device.values()]
        if self._has_repeats:  # The rows of one write must not depend on each other.
            work = [(plan, [row]) for plan, rows in work for row in rows]
        # One write is recorded whole or not at all.
        with Uninterrupted() if len(work) > 1 else _AS_IT_COMES:
            for plan, rows in work:
                update_each(plan.update, rows, *plan.numbers)

    def _plan_for(self, plan: _Plan, group: Group, p: Tensor) -> _Plan:
        recipe = self._recipe_for(group, p)
        update = _update_for(recipe, tuple(self._numbers(group)), self._elementwise)
        return plan._replace(update=update, state=recipe.state)

    def _settings(self) -> list[Any]:
        """All that the next update takes from the groups, apart from their parameters."""
        plans = [self._plan(number, group) for number, group in enumerate(self.param_groups)]
        return [setting for plan in plans for setting in (plan.update, *plan.numbers)]

    def _plan(self, number: int, group: Group) -> _Plan:
        plan, settings = self._plans.get(number), tuple(group.values())
        if plan and len(settings) == len(plan.settings) and all(map(operator.is_, settings, plan.settings)):
            return plan
        self._validate(group)
        recipe, numbers = self._recipe(group), self._numbers(group)
        fickle = any(_can_change(value) for name, value in group.items() if name not in ("params", "param_names"))
        update = _update_for(recipe, tuple(numbers), self._elementwise)
        plan = _Plan(() if fickle else settings, update, recipe.state, tuple(map(float, numbers.values())))
        self._plans[number] = plan
        return plan

    # State

    def _state_of(self, p: Tensor, group: Group, names: tuple[str, ...]) -> list[Tensor]:
        """The step count and moments, made on first use and following the parameter if it has moved."""
        if not names:
            return []
        state, tensors = self.state[p], []
        whole = p._form if p._form.base is None else p._form.dense
        for name in names:
            found = state.get(name)
            if found is None or (
                found._form is not whole and (name != "step" or found._form.backend is not whole.backend)
            ):
                found = state[name] = self._fitted(p, group, name, found)
            tensors.append(found)
        return tensors

    def _fitted(self, p: Tensor, group: Group, name: str, old: Tensor | None) -> Tensor:
        shape, dtype = self._state_form(p, name)
        if old is not None and old._backend is p._backend and old.dtype is dtype:
            if old.shape != shape:
                raise StateError(
                    f"A parameter now has shape {p.shape}, and its {name} has {old.shape}. "
                    "Build a new optimizer, or delete optimizer.state[parameter]."
                )
            return old
        # At once, so that the first step's tape is like the others, and no failure on it leaves the state unset.
        new, backend = self._new_tensor(p, shape, dtype), p._backend
        values = np.asarray(self._initial_value(group, name) if old is None else old._host(), dtype.numpy)
        backend.write(new._storage.array, backend.from_host(values))
        return new

    def _dtype_to_load(self, p: Tensor, name: str, saved: Tensor) -> dtypes.dtype:
        return self._state_form(p, name)[1] if saved.dtype.is_floating_point else saved.dtype

    def _loaded_group(self, group: Group, saved: Group) -> dict[str, Any]:
        if missing := sorted(self.defaults.keys() - saved.keys() - _OPTIONAL):
            owner = type(self).__name__
            raise StateError(f"The state's groups have no {', '.join(missing)}, so {owner} did not save it.")
        # A switch that the saved run did not know was off. JSON turns tuples into lists.
        off = {name: False for name in _OPTIONAL & self.defaults.keys() if name != "reference_lr"}
        tuples = {name: tuple(saved[name]) for name in self.defaults if isinstance(saved.get(name), list)}
        return super()._loaded_group(group, {**off, **saved, **tuples})

    def _loaded_state(self, p: Tensor, group: Group, saved: State, complain: Callable[[str], None]) -> State:
        state = {name: value for name, value in saved.items() if value is not None}
        names = self._recipe_for(group, p).state
        if "step" in names and state and (step := state.get("step", self._assumed_step)) is not None:
            state["step"] = tensor(step, dtype=dtypes.float64)
        for name in names if state else ():
            shape, found = self._state_form(p, name)[0], state.get(name)
            if not isinstance(found, Tensor):
                complain(f"has no {name}")
            elif found.shape != shape:
                complain(f"needs its {name} to have shape {shape}, not {found.shape}")
        return state

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_plans": None}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        super().__setstate__(state)
        self._plans = {}
