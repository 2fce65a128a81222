"""Keeping equal whatever a model changes by itself, such as running statistics, which follow each rank's own rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gradcore.core.backend import Backend
from gradcore.core.errors import StateError
from gradcore.core.layout import Shape
from gradcore.core.op import evaluate
from gradcore.core.tensor import Tensor
from gradcore.distributed import averaging
from gradcore.distributed.buckets import buckets_of
from gradcore.distributed.world import World
from gradcore.nn.module import Module
from gradcore.nn.state import EXTRA_STATE
from gradcore.ops import asarray, clone, tensor


class Report(NamedTuple):
    """What a rank tells the others about one of its tensors."""

    shape: Shape
    dtype: str
    changed: bool


class Replicas:
    """A model's parameters and buffers, with some `others`, on every rank. Only what has changed is sent."""

    def __init__(self, model: Module, others: Iterable[Tensor], world: World, backend: Backend) -> None:
        own = set(model.parameters())
        self._model, self._world = model, world
        self._link, self._device = world._collectives_on(backend), backend.device
        self._others = {f"the optimizer's parameter {n}": p for n, p in enumerate(others) if p not in own}
        self._marks = {name: t._mark() for name, t in self._tensors().items()}

    def _tensors(self) -> dict[str, Tensor]:
        return dict(self._model.named_parameters()) | dict(self._model.named_buffers()) | self._others

    def pass_over(self, tensors: Iterable[Tensor] | None = None) -> None:
        """Take these tensors, or all, to be equal on every rank as they are now."""
        chosen = None if tensors is None else set(tensors)
        self._marks |= {name: t._mark() for name, t in self._tensors().items() if chosen is None or t in chosen}

    def copy_first(self) -> None:
        """Give every rank all of rank 0's values, and its layers' extra state."""
        live, world = self._tensors(), self._world
        for name in world.broadcast(list(live)):
            values = world.broadcast(live[name]._host() if world.rank == 0 else None)
            if world.rank:
                self._put(name, live.get(name), asarray(values))
        extra = {key: value for key, value in self._model.state_dict().items() if key.endswith(EXTRA_STATE)}
        if (extra := world.broadcast(extra)) and world.rank:
            self._model.load_state_dict(extra, strict=False)
        self.pass_over()

    def report(self) -> dict[str, Report]:
        return {
            name: Report(tuple(t.shape), t.dtype.name, t._mark() != self._marks.get(name))
            for name, t in self._tensors().items()
        }

    def reconcile(self, reports: Sequence[dict[str, Report]], say: Tensor) -> None:
        """Give whatever some rank has changed the ranks' average, in which this one has the share `say`."""
        live, alike = self._tensors(), {}
        for name in dict.fromkeys(name for report in reports for name, each in report.items() if each.changed):
            if len({report[name][:2] if name in report else None for report in reports}) == 1:
                alike[live[name]] = name
            else:
                # Values of different shapes have no average, so those of the first rank to change them serve for all.
                rank = next(n for n, report in enumerate(reports) if name in report and report[name].changed)
                values = self._world.gather(live[name]._host() if rank == self._world.rank else None)[rank]
                self._put(name, live.get(name), tensor(values))
        for bucket in buckets_of([t for t in alike if t.numel()], 1):
            own = [t.detach().to(say.device) for t in bucket.parameters]
            options = {"first": self._world.rank == 0, "all_reduce": self._link.all_reduce}
            for t, values in zip(bucket.parameters, evaluate(averaging.agreed, say, *own, **options), strict=True):
                self._put(alike[t], t, values)

    def _put(self, name: str, live: Tensor | None, values: Tensor) -> None:
        if live is None:
            path, _, attribute = name.rpartition(".")
            layer = self._model.get_submodule(path)
            if attribute not in layer._buffer_names:
                raise StateError(f"The ranks' models have come apart: only some of them have {name}.")
            setattr(layer, attribute, clone(values).to(self._device))
            return
        kept_its_memory = name in self._marks and self._marks[name].memory == live._mark().memory
        if kept_its_memory and (live.shape, live.dtype) == (values.shape, values.dtype):
            live.data._write(values.to(live.device))
        else:  # It may now be a view of anything, such as the batch.
            live.data = clone(values).to(live.device)
