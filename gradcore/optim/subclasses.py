"""Recording a `step` that was written for PyTorch, where Python runs every time and state can be any object."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from gradcore.compiler.guards import same
from gradcore.core.backend import CannotCompile
from gradcore.core.context import Recorder, changed, context
from gradcore.core.errors import CompileError
from gradcore.core.tensor import Tensor, symbolic
from gradcore.optim.groups import ParamGroup

if TYPE_CHECKING:
    from gradcore.optim.optimizer import Optimizer


def recordable(step: Callable[..., Any]) -> Callable[..., Any]:
    """A `step` that is either replayed faithfully, or makes the compiled function run eagerly and say why."""

    @functools.wraps(step)
    def guarded(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        recorder = context.recorder
        if recorder is None:
            with changed(arena=None):  # State that is made now must outlive the scope.
                return step(self, *args, **kwargs)
        recorder.watcher.explore(type(self).__name__, step.__get__(self))
        with _live_rates(self, recorder), _kept_in_place(self, recorder):
            return step(self, *args, **kwargs)

    return guarded


@contextmanager
def _live_rates(optimizer: Optimizer, recorder: Recorder) -> Iterator[None]:
    groups = [g for g in optimizer.param_groups if isinstance(g, ParamGroup) and g.live_rate is None and "lr" in g]
    for group in groups:
        if group["params"] and not isinstance(dict.get(group, "lr"), Tensor | None):
            backend = group["params"][0]._backend
            xp, (rate,) = recorder.namespace(backend), recorder.scalars(1, functools.partial(_rate, group))
            group.live_rate = symbolic(xp.astype(rate, xp.float64), backend)
    try:
        yield
    finally:
        for group in groups:
            group.live_rate = None


def _rate(group: ParamGroup) -> list[float]:
    return [float(group["lr"])]


@contextmanager
def _kept_in_place(optimizer: Optimizer, recorder: Recorder) -> Iterator[None]:
    """Watch the state and attributes, and put them back if the step changes them in a way that no replay would."""
    name, attributes = type(optimizer).__name__, vars(optimizer)
    holders = [attributes, *(optimizer.state[p] for p in optimizer._parameters())]
    before = [dict(holder) for holder in holders]
    lists = [(value, list(value)) for old in before for value in old.values() if isinstance(value, list)]
    label = f"the state of {name}"
    recorder.watcher.value(label, lambda: tuple([x for state in optimizer.state.values() for x in state.values()]))
    for key, value in attributes.items():
        if key not in ("state", "param_groups", "defaults", "_arena", "_fused"):
            recorder.watcher.value(f"{name}.{key}", functools.partial(attributes.get, key))
            recorder.watcher.explore(f"{name}.{key}", value)
    try:
        yield
        if any(not same(tuple(items), tuple(old)) for items, old in lists):
            raise CompileError("It changes a list.")
        _copy_back(holders, before)
    except (CompileError, CannotCompile, TypeError) as error:
        for holder, old in zip(holders, before, strict=True):
            holder.clear()
            holder.update(old)
        for items, old_items in lists:
            items[:] = old_items
        raise CannotCompile(f"{name}.step cannot be recorded ({error})") from error


def _copy_back(holders: list[dict[str, Any]], before: list[dict[str, Any]]) -> None:
    """Turn `state[key] = new` into `state[key].copy_(new)`."""
    replaced = []
    for holder, old in zip(holders, before, strict=True):
        for key, value in holder.items():
            was = old.get(key)
            if same(value, was) or (isinstance(value, Tensor) and was is None):
                continue
            both_tensors = isinstance(value, Tensor) and isinstance(was, Tensor)
            if not both_tensors or (value.shape, value.dtype) != (old[key].shape, old[key].dtype):
                raise CompileError(f"Its {key!r} changes in Python. Keep it in a tensor of one shape and dtype.")
            replaced.append((holder, key, old[key], value._read()))
    for holder, key, tensor, array in replaced:
        tensor._write(array)
        holder[key] = tensor
