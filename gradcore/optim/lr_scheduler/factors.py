"""Schedules that multiply the rate. All but LambdaLR start from the present rate, so they can be combined."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gradcore.core.checks import require_count, require_fraction, require_positive, require_range
from gradcore.core.errors import DTypeError, warn
from gradcore.optim.lr_scheduler.base import LRScheduler, attributes_of, per_group
from gradcore.optim.optimizer import Optimizer


class _FactorLR(LRScheduler):
    def _factor(self, epoch: int) -> float:
        """The rate at `epoch` over the initial rate."""
        raise NotImplementedError

    def _change(self, epoch: int) -> float:
        """The rate at `epoch` over the rate a step before."""
        before = self._factor(epoch - 1)
        return self._factor(epoch) / before if before else 1.0

    def get_lr(self) -> list[float]:
        change = self._change(self.last_epoch) if self.last_epoch else self._factor(0)
        return [rate * change for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self._factor(self.last_epoch) for base in self.base_lrs]


class StepLR(_FactorLR):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        require_count("StepLR", "step_size", step_size)
        require_range("StepLR", "gamma", gamma)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _change(self, epoch: int) -> float:
        return 1.0 if epoch % self.step_size else self.gamma


def _milestone(given: float | str) -> float:
    return int(number) if (number := float(given)).is_integer() else number


class MultiStepLR(_FactorLR):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[float], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        if not isinstance(milestones, Iterable):
            raise DTypeError(f"MultiStepLR takes a list of milestones, not {milestones!r}.")
        milestones = list(milestones)
        for milestone in milestones:
            require_range("MultiStepLR", "each milestone", milestone)
            if milestone % 1:
                warn(f"MultiStepLR's milestone {milestone} falls between steps, so step() never meets it. Round it.")
        require_range("MultiStepLR", "gamma", gamma)
        self.milestones, self.gamma = Counter(map(_milestone, milestones)), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if milestone <= epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma ** self.milestones[epoch]

    def _restore(self, state: Mapping[str, Any]) -> None:
        super()._restore(state)
        self.milestones = Counter({_milestone(milestone): count for milestone, count in state["milestones"].items()})


class ExponentialLR(_FactorLR):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        require_range("ExponentialLR", "gamma", gamma)
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch

    def _change(self, epoch: int) -> float:
        return 1.0 if self._is_initial else self.gamma


class ConstantLR(_FactorLR):
    """Holds the rate at `factor` times its value for the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        require_positive("ConstantLR", "factor", factor)
        require_fraction("ConstantLR", "factor", factor)
        require_count("ConstantLR", "total_iters", total_iters, least=0)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1.0


class LinearLR(_FactorLR):
    """Moves a factor on the rate in a line from `start_factor` to `end_factor`, over `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        require_positive("LinearLR", "start_factor (LambdaLR can start from 0)", start_factor)
        require_fraction("LinearLR", "start_factor", start_factor)
        require_fraction("LinearLR", "end_factor", end_factor)
        require_range("LinearLR", "total_iters", total_iters)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        done = epoch / self.total_iters if epoch < self.total_iters else 1.0
        return (1 - done) * self.start_factor + done * self.end_factor

    def _change(self, epoch: int) -> float:
        return 1.0 if self._is_initial else super()._change(epoch)


class PolynomialLR(_FactorLR):
    """Lowers the rate to 0 over `total_iters` steps, as the share of them that is left raised to `power`."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        require_positive("PolynomialLR", "total_iters", total_iters)
        require_range("PolynomialLR", "power", power)
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return float(max(1 - epoch / self.total_iters, 0) ** self.power)

    def _change(self, epoch: int) -> float:
        return 1.0 if self._is_initial else super()._change(epoch)


class _ByFunctions(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = per_group(self, "lr_lambda", lr_lambda, optimizer)
        if not all(map(callable, self.lr_lambdas)):
            raise DTypeError(f"{type(self).__name__} takes a function of the step, not {lr_lambda!r}.")
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        """Functions are left out. A callable object's attributes are kept."""
        return super().state_dict() | {"lr_lambdas": list(map(attributes_of, self.lr_lambdas))}

    def _restore(self, state: Mapping[str, Any]) -> None:
        super()._restore({**state, "lr_lambdas": self.lr_lambdas})
        for function, attributes in zip(self.lr_lambdas, state["lr_lambdas"], strict=True):
            if attributes:
                vars(function).update(attributes)


class LambdaLR(_ByFunctions):
    """The initial rate times `lr_lambda(steps so far)`. It takes one function, or one for each group."""

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class MultiplicativeLR(_ByFunctions):
    """Multiplies the rate by `lr_lambda(steps so far)` at every step. It takes one function, or one for each group."""

    def get_lr(self) -> list[float]:
        if self._is_initial or not self.last_epoch:
            return self._rates()
        self._require_groups(len(self.lr_lambdas))
        return [rate * factor(self.last_epoch) for rate, factor in zip(self._rates(), self.lr_lambdas, strict=True)]
