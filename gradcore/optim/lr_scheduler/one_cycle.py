"""The one-cycle policy (Smith & Topin, 2018)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gradcore.core.checks import require_choice, require_count, require_fraction, require_positive, require_range
from gradcore.core.errors import ArgumentError
from gradcore.optim.lr_scheduler.base import LRScheduler, cycles_beta1, per_group, set_momenta
from gradcore.optim.lr_scheduler.cosine import cosine
from gradcore.optim.optimizer import Optimizer

#: The keys of a group that each phase's rate and momentum move between.
_RISE = {
    "start_lr": "initial_lr",
    "end_lr": "max_lr",
    "start_momentum": "max_momentum",
    "end_momentum": "base_momentum",
}
_RETURN = {
    "start_lr": "max_lr",
    "end_lr": "initial_lr",
    "start_momentum": "base_momentum",
    "end_momentum": "max_momentum",
}
_FADE = {"start_lr": "initial_lr", "end_lr": "min_lr", "start_momentum": "max_momentum", "end_momentum": "max_momentum"}
_FALL = _RETURN | {"end_lr": "min_lr"}
_BOUNDS = ("initial_lr", "max_lr", "min_lr", "reference_lr", "max_momentum", "base_momentum")


class OneCycleLR(LRScheduler):
    """Raises the rate from `max_lr / div_factor` to `max_lr`, then lowers it to its start over `final_div_factor`.

    Momentum, or β₁, does the opposite. Step it after every batch. `max_lr` becomes the `reference_lr` of fully
    decoupled decay.
    """

    _optional = frozenset({"use_beta1"})

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        peaks = per_group(self, "max_lr", max_lr, optimizer)
        lows = per_group(self, "base_momentum", base_momentum, optimizer)
        highs = per_group(self, "max_momentum", max_momentum, optimizer)
        self.total_steps = _total_steps(total_steps, epochs, steps_per_epoch)
        require_fraction("OneCycleLR", "pct_start", pct_start)
        require_choice("OneCycleLR", "anneal_strategy", anneal_strategy, "cos", "linear")
        require_positive("OneCycleLR", "div_factor", div_factor)
        require_positive("OneCycleLR", "final_div_factor", final_div_factor)
        for peak, low, high in zip(peaks, lows, highs, strict=True):
            require_positive("OneCycleLR", "max_lr", peak)
            require_range("OneCycleLR", "base_momentum", low, below=1)
            require_range("OneCycleLR", "max_momentum", high, below=1)
        self.cycle_momentum, self.use_beta1 = cycle_momentum, cycles_beta1(self, optimizer, cycle_momentum)

        self._anneal_func_type = anneal_strategy
        rise = pct_start * self.total_steps
        later = (
            [(2 * rise - 2, _RETURN), (self.total_steps - 1, _FADE)] if three_phase else [(self.total_steps - 1, _FALL)]
        )
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": end, **keys} for end, keys in [(rise - 1, _RISE), *later]
        ]
        if last_epoch == -1:
            for group, peak, low, high in zip(optimizer.param_groups, peaks, lows, highs, strict=True):
                group.update(initial_lr=peak / div_factor, max_lr=peak, min_lr=peak / div_factor / final_div_factor)
                if "reference_lr" in group:
                    group["reference_lr"] = peak
                if cycle_momentum:
                    group.update(max_momentum=high, base_momentum=low)
        super().__init__(optimizer, last_epoch)

    def _values(self, what: str) -> list[float]:
        """Each group's "lr" or "momentum" at this step."""
        start = 0.0
        for phase in self._schedule_phases:
            if self.last_epoch <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start = phase["end_step"]
        done = (self.last_epoch - start) / (phase["end_step"] - start) if phase["end_step"] != start else 1.0
        left = cosine(done) if self._anneal_func_type == "cos" else 1 - done
        first, last = phase[f"start_{what}"], phase[f"end_{what}"]
        # The step after the last batch runs past the end of the line, which must not make anything negative.
        return [max(g[last] + (g[first] - g[last]) * left, 0.0) for g in self.optimizer.param_groups]

    def get_lr(self) -> list[float]:
        self._require_groups(len(self.base_lrs))
        if self.last_epoch > self.total_steps:
            raise ArgumentError(
                f"OneCycleLR was stepped {self.last_epoch} times, and has total_steps={self.total_steps}. "
                "Give it the number of batches in the whole run."
            )
        return self._values("lr")

    def _set_others(self) -> None:
        if self.cycle_momentum:
            set_momenta(self.optimizer, self._values("momentum"), self.use_beta1)

    def state_dict(self) -> dict[str, Any]:
        bounds = [{key: group[key] for key in _BOUNDS if key in group} for group in self.optimizer.param_groups]
        return super().state_dict() | {"_bounds": bounds}

    def _restore(self, state: Mapping[str, Any]) -> None:
        super()._restore({name: value for name, value in state.items() if name != "_bounds"})
        for group, bounds in zip(self.optimizer.param_groups, state.get("_bounds", ()), strict=False):
            group.update(bounds)


def _total_steps(total_steps: int | None, epochs: int | None, steps_per_epoch: int | None) -> int:
    if total_steps is not None:
        require_count("OneCycleLR", "total_steps", total_steps)
        return total_steps
    if epochs is None or steps_per_epoch is None:
        raise ArgumentError("OneCycleLR needs total_steps, or both epochs and steps_per_epoch.")
    require_count("OneCycleLR", "epochs", epochs)
    require_count("OneCycleLR", "steps_per_epoch", steps_per_epoch)
    return epochs * steps_per_epoch
