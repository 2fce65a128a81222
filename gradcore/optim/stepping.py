"""Optimizers whose update is a pure rule: running it in chunks, as a fused kernel, or inside a recorded step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gradcore.compiler.function import CompiledFunction
from gradcore.core import dtypes
from gradcore.core.arena import Arena
from gradcore.core.autograd import enable_grad, evaluate
from gradcore.core.context import changed, context
from gradcore.core.errors import StateError
from gradcore.core.primitives import Array, Formula, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.creation import tensor
from gradcore.optim.checks import accept_hints
from gradcore.optim.chunks import update_in_chunks
from gradcore.optim.groups import Group, LiveNumbers, Params
from gradcore.optim.optimizer import Optimizer
from gradcore.optim.state import State

#: Settings that a saved group may lack, because PyTorch or an older release of it has no such thing.
_OPTIONAL = {"amsgrad", "decoupled_weight_decay", "fully_decoupled", "maximize", "reference_lr"}


class Recipe(NamedTuple):
    """The parts of a group's update that shape its code. A change makes a compiled step record again."""

    rule: Formula
    #: The names of the state: "step" first if the rule counts, then its moments, each shaped like the parameter.
    state: tuple[str, ...]
    #: The rule's arguments that it branches on.
    switches: tuple[tuple[str, int], ...] = ()
    maximize: bool = False

    def apply(self, xp: Namespace, w: Array, g: Array, *moments: Array, **numbers: Any) -> Any:
        return self.rule(xp, w, -g if self.maximize else g, *moments, **numbers, **dict(self.switches))


class RuleOptimizer(Optimizer):
    """A subclass says which rule a group follows, and with what numbers."""

    #: Whether each weight's update depends on that weight alone, so that a parameter can be cut anywhere.
    _elementwise: ClassVar[bool] = True
    #: The step count for a saved state without one, where PyTorch keeps none.
    _assumed_step: ClassVar[int | None] = None

    def __init__(self, params: Params, defaults: Group, arena: Arena | None, hints: Mapping[str, Any]) -> None:
        accept_hints(type(self).__name__, hints)
        self._fused: CompiledFunction[[], None] | None = None
        super().__init__(params, defaults, arena=arena)

    def _recipe(self, group: Group) -> Recipe:
        raise NotImplementedError

    def _numbers(self, group: Group) -> dict[str, float]:
        """The rule's hyperparameters, which are read again at every step."""
        raise NotImplementedError

    def _initial_value(self, group: Group, name: str) -> float:
        return 0.0

    # Stepping

    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:
        self._refuse_sharded("step()")
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._apply()
        return loss

    def _apply(self) -> None:
        with changed(arena=None, grad_enabled=False):
            if context.recorder is None and self._repays_fusing():
                self._fused = self._fused or CompiledFunction(self._update_all, _quiet=True)
                self._fused()
            else:
                self._update_all()

    def _repays_fusing(self) -> bool:
        params = self._parameters()
        size = 0 if context.brief else sum(p.numel() for p in params)
        return bool(params) and size >= params[0]._backend.fuse_from

    def _checked_recipe(self, group: Group) -> Recipe:
        self._validate(group)
        return self._recipe(group)

    @np.errstate(all="ignore")
    def _update_all(self) -> None:
        groups, recorder = self._groups(), context.recorder
        with changed(recorder=None):
            plans = [(self._checked_recipe(group), self._numbers(group)) for group in groups]
        for live, group, (recipe, numbers) in zip(self.param_groups, groups, plans, strict=True):
            if recorder is None:
                numbers = {name: float(value) for name, value in numbers.items()}
            else:
                source = LiveNumbers(live, self._checked_layout, self._numbers)
                recorder.watcher.value("a group's kind of update", source.recipe)
                numbers = dict(zip(numbers, recorder.scalars(len(numbers), source), strict=True))
            for p in map(self._stand_ins.get, group["params"], group["params"]):
                if p is not None and p.requires_grad and (grad := p.grad) is not None:
                    self._update(p, grad, self._state_of(p, group, recipe.state), recipe, numbers)

    def _checked_layout(self, group: Group) -> tuple[Recipe, tuple[str, ...]]:
        return self._checked_recipe(group), tuple(self._numbers(group))

    def _update(self, p: Tensor, grad: Tensor, state: list[Tensor], recipe: Recipe, numbers: Group) -> None:
        backend = p._backend
        if "step" in recipe.state:
            step, *state = state
            step._write(evaluate(backend, _next, (step._read(),), {}))
            numbers = {"step": step._read(), **numbers}
        w, g, moments = p._read(), grad._read(), [moment._read() for moment in state]
        if context.recorder is None and self._elementwise and p._array is not None and p.numel() > backend.chunk_size:
            backend.evaluate(update_in_chunks, (recipe.apply, w, g, moments, numbers, backend.chunk_size), {})
            for written in (p, *state):
                written._storage.version += 1
        else:
            updated = evaluate(backend, recipe.apply, (w, g, *moments), numbers)
            for written, value in zip((p, *state), updated, strict=True):
                written._write(value)

    # State

    def _state_of(self, p: Tensor, group: Group, names: tuple[str, ...]) -> list[Tensor]:
        """The step count and moments, made on first use and following the parameter if it has moved."""
        if not names:
            return []
        state, recorder = self.state[p], context.recorder
        for name in names:
            # float64 counts exactly, and unlike an integer it suits all of PyTorch's implementations.
            old, (shape, dtype) = state.get(name), ((), dtypes.float64) if name == "step" else (p.shape, p.dtype)
            if old is None or old._backend is not p._backend or old.dtype is not dtype:
                with changed(recorder=None):
                    new = self._new_tensor(p, shape, dtype)
                    state[name] = new.fill_(self._initial_value(group, name)) if old is None else new.copy_(old)
            elif old.shape != shape:
                raise StateError(
                    f"A parameter now has shape {p.shape}, and its {name} has {old.shape}. "
                    "Build a new optimizer, or delete optimizer.state[parameter]."
                )
        if recorder is not None:
            recorder.watcher.value("the optimizer's state", functools.partial(self.state.get, p))
            for name in names:
                recorder.watcher.value("the optimizer's state", functools.partial(state.get, name))
        return [state[name] for name in names]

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
        names = self._recipe(group).state
        if "step" in names and state and (step := state.get("step", self._assumed_step)) is not None:
            state["step"] = tensor(step, dtype=dtypes.float64)
        for name in names if state else ():
            shape, found = () if name == "step" else p.shape, state.get(name)
            if not isinstance(found, Tensor):
                complain(f"has no {name}")
            elif found.shape != shape:
                complain(f"needs its {name} to have shape {shape}, not {found.shape}")
        return state

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_fused": None}


def _next(xp: Namespace, step: Array) -> Array:
    return step + 1
