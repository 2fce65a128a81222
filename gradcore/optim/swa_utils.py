"""Averages of a model's weights over training: an equal one (Izmailov et al., 2018), or an exponential one."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gradcore import nn
from gradcore.core.checks import require_choice, require_count, require_fraction, require_range
from gradcore.core.devices import DeviceLike
from gradcore.core.dtypes import int64
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.grad_mode import no_grad
from gradcore.core.op import update_each
from gradcore.core.steps import Update
from gradcore.core.tensor import Tensor
from gradcore.nn.normalization import _BatchNorm
from gradcore.ops.create import zeros
from gradcore.optim.lr_scheduler.base import LRScheduler, per_group
from gradcore.optim.lr_scheduler.cosine import cosine
from gradcore.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

#: Given the average so far, the new value and how many went before, the next average.
Average = Callable[[Tensor, Tensor, Any], Tensor]
#: The same for lists of tensors, whose averages it changes in place.
AverageOfLists = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]

_toward = Update("averaging", lambda xp, average, new, share: average + share * (new - average), elementwise=True)


@no_grad()
def _move_toward(averages: Sequence[Tensor], values: Sequence[Tensor], share: float) -> None:
    rows: dict[object, list[tuple[Tensor, Tensor]]] = {}
    for average, value in zip(averages, values, strict=True):
        if average.is_floating_point():
            rows.setdefault(average.device, []).append((average, value.to(average)))
        else:
            average.copy_(average * (1 - share) + value * share)
    for on_one_device in rows.values():
        update_each(_toward, on_one_device, share)


def get_swa_avg_fn() -> Average:
    """An `avg_fn` that gives every update an equal share."""
    return lambda average, value, count: average + (value - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` that keeps `decay` of the old average at each update."""
    require_fraction("get_ema_avg_fn", "decay", decay)
    return lambda average, value, count: decay * average + (1 - decay) * value


def _equal_shares(averages: Sequence[Tensor], values: Sequence[Tensor], count: Any) -> None:
    _move_toward(averages, values, 1 / (int(count) + 1))


def get_swa_multi_avg_fn() -> AverageOfLists:
    """A `multi_avg_fn` that gives every update an equal share."""
    return _equal_shares


def get_ema_multi_avg_fn(decay: float = 0.999) -> AverageOfLists:
    """A `multi_avg_fn` that keeps `decay` of the old average at each update."""
    require_fraction("get_ema_multi_avg_fn", "decay", decay)
    return lambda averages, values, count: _move_toward(averages, values, 1 - decay)


class AveragedModel(nn.Module):
    """A copy of a model, as `module`, whose weights are the average of those given to `update_parameters`.

    The shares are equal, unless `avg_fn(average, value, count)` gives the next average of a tensor, or `multi_avg_fn`
    changes a list of them in place. Buffers are averaged with `use_buffers`, and otherwise copied.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: nn.Module,
        device: DeviceLike = None,
        avg_fn: Average | None = None,
        multi_avg_fn: AverageOfLists | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise ArgumentError("AveragedModel takes avg_fn or multi_avg_fn, not both.")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", zeros((), dtype=int64, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **options: Any) -> Any:
        return self.module(*args, **options)

    @no_grad()
    def update_parameters(self, model: nn.Module) -> None:
        """Take the model's present weights into the average."""
        ours, theirs = ([*each.parameters(), *each.buffers()] for each in (self.module, model))
        if [x.shape for x in ours] != [x.shape for x in theirs]:
            raise ShapeError("update_parameters got a model whose tensors are not shaped like the averaged one's.")
        theirs = [x.to(own.device) for own, x in zip(ours, theirs, strict=True)]
        averaged = 0 if not self.n_averaged.item() else len(ours) if self.use_buffers else len([*model.parameters()])
        if self.avg_fn is not None:
            for average, value in zip(ours[:averaged], theirs, strict=False):
                average.copy_(self.avg_fn(average, value, self.n_averaged.to(average.device)))
        elif averaged:
            (self.multi_avg_fn or _equal_shares)(ours[:averaged], theirs[:averaged], self.n_averaged)
        for own, value in zip(ours[averaged:], theirs[averaged:], strict=True):
            own.copy_(value)
        self.n_averaged += 1


@no_grad()
def update_bn(loader: Iterable[Any], model: nn.Module, device: DeviceLike = None) -> None:
    """Measure the statistics of a model's BatchNorm layers afresh, in one pass over batches or their first tensors."""
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        for layer in momenta:
            layer.reset_running_stats()
            layer.momentum = None
        model.train()
        for batch in loader:
            inputs = batch[0] if isinstance(batch, list | tuple) else batch
            model(inputs if device is None else inputs.to(device))
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Takes the rate from where it is to `swa_lr` over `anneal_epochs` steps, by "cos" or "linear", and holds it."""

    _optional = frozenset({"_anneal_strategy"})

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        require_count("SWALR", "anneal_epochs", anneal_epochs, least=0)
        require_choice("SWALR", "anneal_strategy", anneal_strategy, "cos", "linear")
        for rate, group in zip(per_group(self, "swa_lr", swa_lr, optimizer), optimizer.param_groups, strict=True):
            require_range("SWALR", "swa_lr", rate)
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _left(self, steps: int) -> float:
        """The share of the way to `swa_lr` that is still to go."""
        done = 1.0 if steps >= self.anneal_epochs else max(steps, 0) / self.anneal_epochs
        return 0.0 if done == 1 else cosine(done) if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[float]:
        now, before = self._left(self._step_count - 1), self._left(self._step_count - 2)
        targets = [group["swa_lr"] for group in self.optimizer.param_groups]
        return [
            goal + (rate - goal) * (now and now / before) for rate, goal in zip(self._rates(), targets, strict=True)
        ]
