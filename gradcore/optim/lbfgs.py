"""L-BFGS."""

from __future__ import annotations

import functools
from collections.abc import Callable
from itertools import chain
from typing import Any

from gradcore.core.arena import Placement, arena_on, outside_arenas
from gradcore.core.checks import require_choice, require_count
from gradcore.core.errors import ArgumentError, DTypeError, StateError
from gradcore.core.grad_mode import enable_grad, no_grad
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops import cat, zeros_like
from gradcore.optim.checks import require_nonnegative
from gradcore.optim.groups import Group, Params, has_repeats
from gradcore.optim.line_search import Point, strong_wolfe
from gradcore.optim.optimizer import Optimizer
from gradcore.optim.state import State

#: A pair that shows less curvature than this would make the estimate of the Hessian singular.
_LEAST_CURVATURE = 1e-10


class LBFGS(Optimizer):
    """Limited-memory BFGS (Liu & Nocedal, 1989), over one group of parameters as one vector.

    `step(closure)` makes up to `max_iter` moves. `line_search_fn` is None or "strong_wolfe".
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        limits = {"max_iter": max_iter, "max_eval": max_eval, "history_size": history_size}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        super().__init__(params, {"lr": lr, **limits, **tolerances, "line_search_fn": line_search_fn})

    def _completed(self, group: dict[str, Any]) -> dict[str, Any]:
        if self.param_groups or not group["params"] or has_repeats(group["params"]):
            raise ArgumentError("LBFGS treats its parameters as one vector. Give them all in one group, once each.")
        require_count("LBFGS", "max_iter", group["max_iter"])
        return group | {"max_eval": group["max_iter"] * 5 // 4} if group["max_eval"] is None else group

    def _validate(self, group: Group) -> None:
        require_nonnegative("LBFGS", group, "lr", "tolerance_grad", "tolerance_change")
        for name in ("max_iter", "max_eval", "history_size"):
            require_count("LBFGS", name, group[name])
        require_choice("LBFGS", "line_search_fn", group["line_search_fn"], None, "strong_wolfe")

    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor:
        """`closure` clears the gradients, computes the loss, calls `backward` and returns it. Gives the first loss."""
        if closure is None:
            raise ArgumentError("LBFGS evaluates the loss several times in a step. Call step(closure).")
        (group,) = self.param_groups
        self._validate(group)
        objective = _Objective(closure, group["params"])
        state = self.state[group["params"][0]]
        with outside_arenas(), no_grad():
            first, grad = objective.evaluate()
            # Worked on as a copy, so that an error in the closure leaves no half of a state.
            updated = {"n_iter": 0, "func_evals": 0} | state
            _minimize(objective, float(first), grad, updated, group)
        state.update(updated, func_evals=updated["func_evals"] + objective.calls)
        return first

    def _loaded_group(self, group: Group, saved: Group) -> dict[str, Any]:
        if "history_size" not in saved:
            raise StateError("The state's groups have no history_size, so LBFGS did not save it.")
        return super()._loaded_group(group, saved)

    def _loaded_state(self, p: Tensor, group: Group, saved: State, complain: Callable[[str], None]) -> State:
        names = ("d", "t", "prev_flat_grad", "old_dirs", "old_stps", "ro", "H_diag") if saved.get("n_iter") else ()
        if missing := [name for name in ("n_iter", "func_evals", *names) if saved.get(name) is None]:
            complain(f"has no {', '.join(missing)}")
        if missing or not names:
            return saved
        shape = (sum(p.numel() for p in group["params"]),)
        if saved["d"].shape != shape:
            complain(f"needs its d to have shape {shape}, not {saved['d'].shape}")
        numbers = {"t": float(saved["t"]), "H_diag": float(saved["H_diag"]), "ro": list(map(float, saved["ro"]))}
        return {name: saved[name] for name in ("n_iter", "func_evals", *names)} | numbers


class _Objective:
    """The loss as a function of one flat vector."""

    def __init__(self, closure: Callable[[], Tensor], parameters: list[Tensor]) -> None:
        self._closure, self._parameters, self._arena = closure, parameters, arena_on(parameters[0]._backend)
        self.calls = 0

    def evaluate(self) -> tuple[Tensor, Tensor]:
        with enable_grad(), Placement(self._parameters[0]._backend, self._arena):
            loss = self._closure()
        if not hasattr(loss, "__float__"):
            raise DTypeError(f"The closure of LBFGS.step must return the loss, not {type(loss).__name__}.")
        self.calls += 1
        grads = [p.grad if p.requires_grad and p.grad is not None else zeros_like(p) for p in self._parameters]
        return loss, cat([grad.reshape(-1) for grad in grads])

    def move(self, direction: Tensor, distance: float) -> None:
        for p, part in zip(self._parameters, direction.split([p.numel() for p in self._parameters]), strict=True):
            if p.requires_grad:
                p.add_(part.reshape(p.shape), alpha=distance)

    def probe(self, direction: Tensor, distance: float) -> Point:
        """Evaluate at a distance, and come back to exactly the same weights."""
        start = [p.clone() for p in self._parameters]
        try:
            self.move(direction, distance)
            loss, grad = self.evaluate()
        finally:
            for p, weights in zip(self._parameters, start, strict=True):
                p.copy_(weights)
        return Point(distance, float(loss), grad, float(grad @ direction))


def _largest(x: Tensor) -> float:
    return float(x.abs().max())


def _remember(state: State, grad: Tensor, most: int) -> None:
    """Add the last move, and the change in the gradient over it, to the history. The names are PyTorch's."""
    if not state["n_iter"]:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1.0)
        return
    change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
    if (curvature := float(change @ move)) > _LEAST_CURVATURE:
        for name, newest in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
            state[name] = [*state[name], newest][-most:]
        state["H_diag"] = curvature / float(change @ change)


# One op, run at once: on the tape, each length of the history would be hundreds of steps never seen before.
@op(defers=False)
def _two_loops(xp: Namespace, grad: Array, scale: float, *flat: Any) -> Array:
    """Minus the gradient times the estimated inverse Hessian (Nocedal, 1980). `flat` is the history's triples."""
    history, direction, parts = list(zip(flat[::3], flat[1::3], flat[2::3], strict=True)), -grad, []
    for change, move, rho in reversed(history):
        parts.append(rho * (move @ direction))
        direction = direction - parts[-1] * change
    direction = direction * scale
    for change, move, rho in history:
        direction = direction + (parts.pop() - rho * (change @ direction)) * move
    return direction


def _direction(state: State, grad: Tensor) -> Tensor:
    history = zip(state["old_dirs"], state["old_stps"], state["ro"], strict=True)
    return _two_loops(grad, float(state["H_diag"]), *chain.from_iterable(history))


def _minimize(objective: _Objective, loss: float, grad: Tensor, state: State, group: Group) -> None:
    least_change = group["tolerance_change"]
    for moves_left in reversed(range(int(group["max_iter"]))):
        if _largest(grad) <= group["tolerance_grad"]:
            return
        _remember(state, grad, int(group["history_size"]))
        direction, before = _direction(state, grad), loss
        # The first direction knows no curvature, and so no scale.
        distance = float(group["lr"]) / (1 if state["n_iter"] else max(1.0, float(grad.abs().sum())))
        state.update(d=direction, t=distance, prev_flat_grad=grad, n_iter=state["n_iter"] + 1)
        if (slope := float(grad @ direction)) > -least_change:
            return
        reach = _largest(direction)
        if group["line_search_fn"]:
            probe, tries = functools.partial(objective.probe, direction), int(group["max_eval"]) - objective.calls
            distance, loss, grad, _ = strong_wolfe(probe, Point(0.0, loss, grad, slope), distance, reach, tries)
            state["t"] = distance
        objective.move(direction, distance)
        if moves_left and not group["line_search_fn"]:
            value, grad = objective.evaluate()
            loss = float(value)
        stalled = reach * distance <= least_change or abs(loss - before) < least_change
        if stalled or objective.calls >= group["max_eval"]:
            return
