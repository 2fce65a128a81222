"""Schedules that are made of others."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

from gradcore.core.checks import require_count
from gradcore.core.errors import ArgumentError, StateError
from gradcore.optim.lr_scheduler.base import LRScheduler, checked_optimizer
from gradcore.optim.lr_scheduler.plateau import ReduceLROnPlateau
from gradcore.optim.optimizer import Optimizer


class _OfSeveral(LRScheduler):
    _schedulers: list[LRScheduler]

    def _check_schedulers(self) -> None:
        owner = type(self).__name__
        for scheduler in self._schedulers:
            if isinstance(scheduler, ReduceLROnPlateau):
                raise ArgumentError(f"{owner} has no metric to give ReduceLROnPlateau. Step that one yourself.")
            if getattr(scheduler, "optimizer", None) is not self.optimizer:
                raise ArgumentError(f"{owner} takes schedulers of its own optimizer, not {scheduler!r}.")

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def _check_state(self, state: Mapping[str, Any]) -> None:
        super()._check_state(state)
        if len(state["_schedulers"]) != len(self._schedulers):
            raise StateError(f"The state has {len(state['_schedulers'])} schedulers, not {len(self._schedulers)}.")
        for scheduler, saved in zip(self._schedulers, state["_schedulers"], strict=True):
            scheduler._check_state(saved)

    def _restore(self, state: Mapping[str, Any]) -> None:
        super()._restore({**state, "_schedulers": self._schedulers})
        for scheduler, saved in zip(self._schedulers, state["_schedulers"], strict=True):
            scheduler._restore(saved)


class SequentialLR(_OfSeveral):
    """Follows each of the `schedulers` in turn, starting the next from its own step 0 at each of the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        self.optimizer = checked_optimizer(self, optimizer)
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        if len(self._milestones) != len(self._schedulers) - 1:
            raise ArgumentError(
                f"SequentialLR got {len(self._schedulers)} schedulers and {len(self._milestones)} milestones. "
                "Give one milestone between each two schedulers."
            )
        for earlier, milestone in zip([0, *self._milestones], self._milestones, strict=False):
            require_count("SequentialLR", "each milestone, in rising order,", milestone, least=earlier)
        self._check_schedulers()
        self.step(last_epoch + 1)

    def _current(self) -> tuple[LRScheduler, int]:
        """The scheduler in charge, and the step at which it took over."""
        index = bisect.bisect_right(self._milestones, self.last_epoch)
        return self._schedulers[index], self._milestones[index - 1] if index else 0

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        scheduler, start = self._current()
        if epoch is None and self.last_epoch != start:
            scheduler.step()
        else:
            self._set_rates([group["initial_lr"] for group in self.optimizer.param_groups])
            scheduler.step(self.last_epoch - start)
        self._last_lr = scheduler.get_last_lr()


class ChainedScheduler(_OfSeveral):
    """Steps all of the `schedulers` at every step, in their order."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        self._schedulers = list(schedulers)
        if not self._schedulers:
            raise ArgumentError("ChainedScheduler needs at least one scheduler.")
        self.optimizer = checked_optimizer(self, optimizer or getattr(self._schedulers[0], "optimizer", None))
        self._check_schedulers()
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()
