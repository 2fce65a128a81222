"""The base class of schedules."""

from __future__ import annotations

import copy
import types
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from gradcore.core.checks import refuse_overrides, require_range
from gradcore.core.errors import ArgumentError, DTypeError, StateError, warn
from gradcore.core.tensor import Tensor
from gradcore.optim.optimizer import Optimizer


def checked_optimizer(owner: object, optimizer: object) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise DTypeError(f"{type(owner).__name__} takes a gradcore optimizer first, not {type(optimizer).__name__}.")
    return optimizer


def per_group(owner: object, name: str, value: Any, optimizer: Optimizer) -> list[Any]:
    """An argument that is either one value, or a list with one for each group."""
    count = len(checked_optimizer(owner, optimizer).param_groups)
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise ArgumentError(f"{type(owner).__name__} got {len(value)} values of {name} for {count} parameter groups.")
    return list(value)


def attributes_of(function: object) -> dict[str, Any] | None:
    """What can be saved of a user's callable: nothing of a function, and the attributes of an object."""
    is_plain = function is None or isinstance(function, types.FunctionType | types.MethodType)
    return None if is_plain else dict(getattr(function, "__dict__", {}))


def cycles_beta1(owner: object, optimizer: Optimizer, cycle_momentum: bool) -> bool:
    """Whether a schedule that moves the momentum finds it in `betas`."""
    if cycle_momentum and not {"betas", "momentum"} & optimizer.defaults.keys():
        raise ArgumentError(
            f"{type(optimizer).__name__} has no momentum. Give {type(owner).__name__} cycle_momentum=False."
        )
    return "betas" in optimizer.defaults


def set_momenta(optimizer: Optimizer, momenta: Sequence[float], use_beta1: bool) -> None:
    for group, momentum in zip(optimizer.param_groups, momenta, strict=True):
        if use_beta1:
            group["betas"] = (momentum, *group["betas"][1:])
        else:
            group["momentum"] = momentum


class LRScheduler:
    """A subclass defines `get_lr`, which gives each group's rate at `last_epoch`, the number of steps so far."""

    #: Attributes that a saved state may lack, because PyTorch's class has no such thing.
    _optional: ClassVar[frozenset[str]] = frozenset()
    #: Whether the rates being set are the first, so that the groups hold no earlier step's.
    _is_initial = False
    #: Subclasses written for PyTorch read these two.
    _step_count, _get_lr_called_within_step = 0, True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.step.__module__.startswith("gradcore.") and cls.get_lr.__module__.startswith("gradcore."):
            refuse_overrides(cls, "_update_lr", "_anneal_func", "_annealing_cos", "_annealing_linear")

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = checked_optimizer(self, optimizer)
        if last_epoch != -1 and any("initial_lr" not in group for group in optimizer.param_groups):
            raise ArgumentError(
                f"{type(self).__name__} with last_epoch={last_epoch} resumes a run, and the optimizer has no "
                "initial_lr. Load the optimizer's state first."
            )
        self.base_lrs = [float(g.setdefault("initial_lr", float(g["lr"]))) for g in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._is_initial = True
        try:
            self.step()
        finally:
            del self._is_initial

    def get_lr(self) -> list[float]:
        """Each group's rate, from `base_lrs` and `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr().")

    def _get_closed_form_lr(self) -> list[float]:
        """The rates at `last_epoch`, found without those of the step before."""
        return self.get_lr()

    def get_last_lr(self) -> list[float]:
        """The rate that the latest step gave each group."""
        return list(self._last_lr)

    def step(self, epoch: int | None = None) -> None:
        """Move on by one step, or jump to `epoch`."""
        before = self.last_epoch, self._step_count
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._step_count += 1
        try:
            self._set_rates(self.get_lr() if epoch is None else self._get_closed_form_lr())
        except Exception:
            self.last_epoch, self._step_count = before
            raise

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _require_groups(self, count: int) -> None:
        if count != (now := len(self.optimizer.param_groups)):
            raise ArgumentError(
                f"The optimizer has {now} parameter groups, and this {type(self).__name__} has rates for {count}. "
                "Build the scheduler after add_param_group."
            )

    def _set_rates(self, rates: Sequence[float]) -> None:
        self._require_groups(len(rates))
        # A later rate may never be used, as after a run's last batch, so the optimizer is left to refuse that.
        for rate in rates if self._is_initial else ():
            require_range(type(self).__name__, "its first rate", rate)
        self._last_lr = list(map(float, rates))
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
        self._set_others()

    def _set_others(self) -> None:
        """Set whatever else the schedule moves, from its position alone."""

    def state_dict(self) -> dict[str, Any]:
        """The schedule's settings and position, and the groups' present rates."""
        state = {name: copy.copy(value) for name, value in vars(self).items() if name != "optimizer"}
        return state | {"_group_lrs": self._rates()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume. The rates come back with the optimizer's state: load that too, once the schedule is built."""
        self._check_state(state_dict)
        self._restore(state_dict)
        saved = list(state_dict.get("_group_lrs", self._rates()))
        if self.optimizer._was_loaded and saved != self._rates():
            warn(
                f"The optimizer keeps its rates of {self._rates()}, although this schedule was saved at {saved}. "
                "Building a schedule sets the rates, so build it before you load the optimizer."
            )

    def _check_state(self, state: Mapping[str, Any]) -> None:
        owner, count = type(self).__name__, len(self.optimizer.param_groups)
        needed = vars(self).keys() - self._optional - {"optimizer", "_step_count"}
        if missing := sorted(needed - (state.keys() if isinstance(state, Mapping) else set())):
            raise StateError(f"The state has no {', '.join(missing)}, so {owner} did not save it.")
        if len(state["_last_lr"]) != count:
            raise StateError(f"The state has {len(state['_last_lr'])} rates, and the optimizer has {count} groups.")

    def _restore(self, state: Mapping[str, Any]) -> None:
        skipped = ("optimizer", "_group_lrs", "_is_initial", "_get_lr_called_within_step")
        vars(self).update({name: copy.copy(value) for name, value in state.items() if name not in skipped})
