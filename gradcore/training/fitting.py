"""The loop over epochs: validation, early stopping, divergence, checkpoints and signals."""

from __future__ import annotations

import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from gradcore.core.errors import GradcoreError, GradcoreWarning
from gradcore.core.random import Generator
from gradcore.data.samplers import shuffled
from gradcore.distributed import DataParallel
from gradcore.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from gradcore.training import report
from gradcore.training.evaluation import Scorer
from gradcore.training.examples import Examples
from gradcore.training.run_folder import RunFolder
from gradcore.training.settings import TrainerSettings
from gradcore.training.state import Learner, Snapshot
from gradcore.training.step import Stepper

Record = dict[str, float]

#: The seconds of steps between two looks at the loss, the signals and the clock. Results do not depend on it.
_STRETCH = 0.1
#: Checkpoints are at least this many seconds apart, and take at most about this share of the time.
_SAVE_EVERY, _SAVING_SHARE = 1.0, 0.02


class DivergenceError(GradcoreError, FloatingPointError):
    """The loss or the weights stopped being finite."""


@dataclass
class Position:
    """How far a run has come. An epoch's order follows from the seed and its number, so this is the loader's too."""

    history: list[Record] = field(default_factory=list)
    #: The batches done in the present epoch, and the sum of their losses.
    batch: int = 0
    total: float = 0.0
    #: The draws that the model has made, as for dropout.
    draws: int = 0
    seconds: float = 0.0
    best_epoch: int | None = None
    best_score: float = math.inf
    #: The epochs since the score last improved by more than `min_delta`.
    waited: int = 0
    finished: bool = False


@dataclass(kw_only=True)
class Fit:
    """One call of `Trainer.fit`."""

    learner: Learner
    parallel: DataParallel
    scheduler: LRScheduler | None
    stepper: Stepper
    examples: Examples
    scorer: Scorer | None
    settings: TrainerSettings
    seed: int
    folder: RunFolder | None
    #: What the results depend on besides the run's description.
    environment: dict[str, Any]
    #: Hears of each epoch, and returns whether to stop.
    after_epoch: Callable[[Record], bool]
    position: Position

    def __post_init__(self) -> None:
        self._world = self.parallel.world
        #: The best epoch's weights, or else the last whole epoch's.
        self._kept = Snapshot(self.learner)
        self._keeps_best = self.settings.restore_best and self.scorer is not None
        self._noise, self._stretch = Generator(), 1
        self._clock = self._save_at = time.perf_counter()
        self._first_settings = self.learner.settings()
        self._compilables = [self.stepper.piece, *([] if self.scorer is None else [self.scorer.predict.forward])]

    def load(self, state: Mapping[str, Any]) -> None:
        self.learner.load_values(state["kept"], state.get("kept_others", {}))
        self._kept.take()
        self.learner.load_values(state["model"], state.get("others", {}))
        if ranks := state.get("ranks"):
            own = ranks[self._world.rank % len(ranks)]
            self.learner.load_settings(own["settings"])
            for compilable, choices in zip(self._compilables, own["compiled"], strict=False):
                compilable.load(choices)
        if self.stepper.average is not None:
            self.stepper.average.load(state["average"])
        self.parallel.load_optimizer_state(state["optimizer"])
        if self.scheduler is not None:
            self.scheduler.load_state_dict(state["scheduler"])
        vars(self.position).update(state["position"])
        before = state["environment"]
        self.position.total *= before["ranks"] / self._world.size
        changes = [f"{k} {before[k]} to {now}" for k, now in self.environment.items() if before.get(k, now) != now]
        if self.position.finished:
            self.environment = before
        elif changes:
            notice = f"Resuming with a change of {', '.join(changes)}: the result may differ from an unbroken run's."
            warnings.warn(notice, GradcoreWarning, stacklevel=2)

    def run(self, show_progress: bool) -> None:
        at, batches = self.position, self.stepper.batches
        self._noise.set_state({"seed": self.seed + 1, "draws": at.draws})
        bar = report.progress_bar(
            self.settings.epochs * batches, len(at.history) * batches + at.batch, show_progress and not self._world.rank
        )
        try:
            with _deferring_signals(self.folder is not None) as received, self._noise.use(), bar as show:
                self._save()
                while not at.finished:
                    self._advance()
                    if show is not None:
                        show(len(at.history) * batches + at.batch, self._caption())
                    # Clocks and signals differ between ranks, which must all take the same turn.
                    wishes = self._world.gather((self._stretch, self._clock >= self._save_at, max(received, default=0)))
                    self._stretch, due, number = map(max, zip(*wishes, strict=True))
                    if due or number or at.finished:
                        self._save()
                    if number:
                        raise _exit_for(number)
        finally:
            if (self._keeps_best or self.stepper.average) and at.history:
                self._kept.restore()
        if self.folder is not None:
            self.folder.draw(at.history, at.best_epoch)

    def _advance(self) -> None:
        """Train for a short stretch, which ends with the epoch at the latest."""
        at, stepper, rows = self.position, self.stepper, len(self.examples)
        if at.batch == 0 or not stepper.begun:
            stream = Generator()
            stream.set_state({"seed": self.seed, "draws": len(at.history)})
            stepper.begin_epoch(
                shuffled(rows, stream) if self.settings.shuffle else np.arange(rows), at.batch, at.total
            )
        stop, started = min(at.batch + self._stretch, stepper.batches), time.perf_counter()
        each_step = self.scheduler is not None and not isinstance(self.scheduler, ReduceLROnPlateau)
        stepper.run(at.batch, stop, self.scheduler.step if self.scheduler and each_step else None)
        at.total = stepper.total()
        now = time.perf_counter()
        self._stretch = max(int(_STRETCH * (stop - at.batch) / (now - started + 1e-6)), 1)
        at.batch, at.seconds, self._clock = stop, at.seconds + now - self._clock, now
        if not math.isfinite(at.total):
            self._diverged("the loss", stepper.finite_batches() + 1)
        if at.batch == stepper.batches:
            self._end_epoch()

    def _end_epoch(self) -> None:
        at, settings = self.position, self.settings
        self._require_finite_weights()
        record = {"epoch": len(at.history) + 1, "loss": at.total / (self.stepper.mass / self._world.size)}
        with self.stepper.average.in_place() if self.stepper.average else nullcontext():
            scores = self._judge(record)
        if not math.isfinite(scores["loss"]):
            self._diverged("the validation loss", at.batch)
        record |= {"lr": float(self.learner.optimizer.param_groups[0]["lr"]), "seconds": at.seconds}
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(scores[settings.monitor])
        at.history.append(record)
        at.batch, at.total = 0, 0.0
        told_to_stop = any(self._world.gather(self.after_epoch(record)))
        at.finished = told_to_stop or len(at.history) == settings.epochs or at.waited == settings.patience

    def _judge(self, record: Record) -> Record:
        """Score the epoch's weights, and keep them if they are the best."""
        at, scores = self.position, {"loss": record["loss"]}
        if self.scorer is not None:
            with Generator().manual_seed(0).use():
                scores = self.scorer()
            record |= {f"val_{name}": value for name, value in scores.items()}
        self.parallel._follow_first_rank()
        if math.isfinite(scores["loss"]):
            score = self.settings.badness(scores)
            at.waited = 0 if score < at.best_score - self.settings.min_delta else at.waited + 1
            improved = score < at.best_score or at.best_epoch is None
            if improved:
                at.best_epoch, at.best_score = len(at.history) + 1, min(at.best_score, score)
            if improved or not self._keeps_best:
                self._kept.take()
        return scores

    def _require_finite_weights(self) -> None:
        if not self.learner.is_finite():
            self._diverged("a weight", self.position.batch)

    def _diverged(self, what: str, batch: int) -> NoReturn:
        self._kept.restore()
        kept = "" if self.folder is None else f" The last good checkpoint is in {self.folder.path}."
        with suppress(OSError):
            if self.folder is not None and self.position.history:
                self.folder.publish(self._kept.weights, self.position.history)
                self.folder.draw(self.position.history, self.position.best_epoch)
        raise DivergenceError(
            f"Training diverged in epoch {len(self.position.history) + 1}, at batch {batch} of {self.stepper.batches}: "
            f"{what} is no longer finite. Lower the learning rate, or clip the gradients.{kept}"
        )

    def _save(self) -> None:
        if self.folder is None:
            return
        self._require_finite_weights()
        at, started = self.position, time.perf_counter()
        at.draws = self._noise.get_state()["draws"]
        if self.stepper.begun:  # Compiling may have failed since.
            self.environment["compiled"] = self.stepper.compiled
        weights, others = self.learner.values()
        changed = {k: v for k, v in self.learner.settings().items() if self._first_settings.get(k, ...) != v}
        state = {
            "model": weights,
            "others": others,
            "kept": self._kept.weights,
            "kept_others": self._kept.others,
            "ranks": self._world.gather({"settings": changed, "compiled": [c.state() for c in self._compilables]}),
            "optimizer": self.parallel.optimizer_state(),
            "scheduler": None if self.scheduler is None else self.scheduler.state_dict(),
            "average": self.stepper.average and self.stepper.average.state(),
            "position": vars(at),
            "environment": self.environment,
        }
        self.folder.save(state)
        self.folder.publish(self._kept.weights, at.history)
        now = time.perf_counter()
        self._save_at = now + max(_SAVE_EVERY, (now - started) / _SAVING_SHARE)

    def _caption(self) -> str:
        history = self.position.history
        shown = [name for name in ("loss", "val_loss", "val_accuracy", "val_r2") if history and name in history[-1]]
        return "  ".join(
            [f"epoch {len(history)}/{self.settings.epochs}", *(f"{n} {history[-1][n]:.4g}" for n in shown)]
        )


def _exit_for(number: int) -> BaseException:
    """What ends the program as the signal would have."""
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + signal.SIGTERM)


@contextmanager
def _deferring_signals(wanted: bool) -> Iterator[list[int]]:
    """Put off Ctrl-C and SIGTERM until the run can be saved: the first goes into the list, and a second acts."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if received:
            raise _exit_for(number)
        received.append(number)

    wanted = wanted and threading.current_thread() is threading.main_thread()
    usual = (signal.default_int_handler, signal.SIG_DFL)
    # On Windows, Ctrl-Break is the only request to end that one process can send another.
    stops = signal.SIGINT, getattr(signal, "SIGBREAK", signal.SIGTERM)
    numbers = [n for n in stops if wanted and signal.getsignal(n) in usual]
    before = [signal.signal(number, note) for number in numbers]
    try:
        yield received
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
