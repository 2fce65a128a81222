"""Cosine annealing, with and without warm restarts (Loshchilov & Hutter, 2017)."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gradcore.core.checks import require_count, require_positive, require_range
from gradcore.core.errors import ArgumentError
from gradcore.optim.lr_scheduler.base import LRScheduler, per_group
from gradcore.optim.optimizer import Optimizer

NormalizedDecay = float | Sequence[float] | None


def cosine(done: float) -> float:
    """Falls from 1 to 0 as `done` goes from 0 to 1."""
    return (1 + math.cos(math.pi * done)) / 2


class _CosineLR(LRScheduler):
    _optional = frozenset({"normalized_decays", "steps_per_epoch"})

    def __init__(
        self, optimizer: Optimizer, eta_min: float, last_epoch: int, decay: NormalizedDecay, steps_per_epoch: int
    ) -> None:
        require_range(type(self).__name__, "eta_min", eta_min)
        require_count(type(self).__name__, "steps_per_epoch", steps_per_epoch)
        self.eta_min, self.steps_per_epoch = eta_min, steps_per_epoch
        self.normalized_decays = None if decay is None else self._norms(optimizer, decay)
        super().__init__(optimizer, last_epoch)

    def _norms(self, optimizer: Optimizer, decay: float | Sequence[float]) -> list[float]:
        owner, norms = type(self).__name__, per_group(self, "normalized_decay", decay, optimizer)
        for norm in norms:
            require_range(owner, "normalized_decay", norm)
        if any("weight_decay" not in group for group in optimizer.param_groups):
            raise ArgumentError(
                f"{owner} cannot normalize the weight_decay of {type(optimizer).__name__}: it has none."
            )
        decayed = [bool(group["weight_decay"]) for group in optimizer.param_groups]
        if isinstance(decay, Sequence) or not any(decayed):
            return norms
        # Groups that were spared, as by decay_groups, stay so.
        return [norm * wanted for norm, wanted in zip(norms, decayed, strict=True)]

    def _period(self) -> float:
        raise NotImplementedError

    def _annealed(self, done: float) -> list[float]:
        height = cosine(done)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]

    def _set_others(self) -> None:
        if self.normalized_decays is not None:
            root = math.sqrt(self._period() * self.steps_per_epoch)
            for group, norm in zip(self.optimizer.param_groups, self.normalized_decays, strict=True):
                if group["weight_decay"] != norm / root:
                    group["weight_decay"] = norm / root


class CosineAnnealingLR(_CosineLR):
    """Lowers the rate to `eta_min` along half a cosine of `T_max` steps.

    `normalized_decay` sets the groups' `weight_decay` to that number over the root of the batches in the period. Groups
    without decay stay so, unless no group has any, or it is a list with a number for each. If the schedule counts
    epochs and not batches, give `steps_per_epoch` too.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_max: int,
        eta_min: float = 0.0,
        last_epoch: int = -1,
        *,
        normalized_decay: NormalizedDecay = None,
        steps_per_epoch: int = 1,
    ) -> None:
        require_positive("CosineAnnealingLR", "T_max", T_max)
        self.T_max = T_max
        super().__init__(optimizer, eta_min, last_epoch, normalized_decay, steps_per_epoch)

    def _period(self) -> float:
        return self.T_max

    def get_lr(self) -> list[float]:
        """From the present rates, so that it can be stepped together with another schedule."""
        if self.normalized_decays is not None:
            self._require_groups(len(self.normalized_decays))
        if self._is_initial:
            return self._rates()
        before, now = cosine((self.last_epoch - 1) / self.T_max), cosine(self.last_epoch / self.T_max)
        if not before:
            return self._get_closed_form_lr()
        return [self.eta_min + (rate - self.eta_min) * (now / before) for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return self._annealed(self.last_epoch / self.T_max)


class CosineAnnealingWarmRestarts(_CosineLR):
    """Cosine annealing that starts again after `T_0` steps, with each period `T_mult` times as long as the last.

    `normalized_decay` is as in `CosineAnnealingLR`, and is worked out anew for each period. With it, and
    `fully_decoupled=True, weight_decay=0` on `AdamW` or `SGDW`, this is the paper's AdamWR or SGDWR.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
        *,
        normalized_decay: NormalizedDecay = None,
        steps_per_epoch: int = 1,
    ) -> None:
        require_count("CosineAnnealingWarmRestarts", "T_0", T_0)
        require_count("CosineAnnealingWarmRestarts", "T_mult", T_mult)
        self.T_0, self.T_mult = int(T_0), int(T_mult)
        #: The length of the present period, and the position in it.
        self.T_i = self.T_0
        self.T_cur: float = 0
        super().__init__(optimizer, eta_min, last_epoch, normalized_decay, steps_per_epoch)

    def _period(self) -> float:
        return self.T_i

    def get_lr(self) -> list[float]:
        return self._annealed(self.T_cur / self.T_i)

    def step(self, epoch: float | None = None) -> None:
        """Move on by one step, or to `epoch`, which may be fractional."""
        self._require_groups(len(self.base_lrs))
        if epoch is None:
            epoch = self.last_epoch + 1 + self.T_cur % 1
        else:
            require_range("CosineAnnealingWarmRestarts.step", "epoch", epoch)
        # Whole periods are taken off one by one: a logarithm can round to the wrong side of a restart.
        position, period = epoch % self.T_0 if self.T_mult == 1 else epoch, self.T_0
        while position >= period:
            position, period = position - period, period * self.T_mult
        self.T_cur, self.T_i, self.last_epoch = position, period, math.floor(epoch)
        self._set_rates(self.get_lr())
