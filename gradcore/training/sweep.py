"""Training every cell of a grid of optimizers, schedules, rates and decays, and keeping each result as it comes."""

from __future__ import annotations

import ctypes
import itertools
import multiprocessing
import os
import shutil
import signal
import statistics
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gradcore.core.checks import require_count
from gradcore.core.devices import DeviceLike, backend_for, device, get_num_threads, set_num_threads
from gradcore.core.errors import ArgumentError, DeviceError, GradcoreWarning
from gradcore.data.tables.words import counted
from gradcore.distributed import World
from gradcore.training import report
from gradcore.training.fitting import DivergenceError
from gradcore.training.run import RunPlan
from gradcore.training.run_folder import Folder, RunFolder, on_first_rank, read_json, write_json
from gradcore.training.settings import require_stated_decay, require_used

Result = dict[str, Any]


class Cell(NamedTuple):
    optimizer: str
    schedule: str
    lr: float
    weight_decay: float

    def applied_to(self, plan: RunPlan) -> RunPlan:
        return replace(plan, recipe=replace(plan.recipe, **self._asdict()))


class Trial(NamedTuple):
    cell: Cell
    seed: int

    def path(self, sweep: Path) -> Path:
        """Its result. While it trains, its checkpoint is in a folder of the same stem."""
        return sweep / "cells" / "{}_{}_lr{}_decay{}_seed{}.json".format(*self.cell, self.seed)


class SweepFolder(Folder):
    kind = "sweep"
    files = (
        "sweep.json",
        "results.csv",
        "heatmap.png",
        "grid.json",
        "cells/*_seed*.json",
        "cells/*_seed*/run.json",
        "cells/*_seed*/checkpoint.safetensors",
    )
    scratch = (".inputs/*.npy", "cells/.*_seed*.partial", *(f".{name}.*.partial" for name in files[:4]))

    @on_first_rank
    def latest_grid(self) -> dict[str, Any]:
        """The values of each axis, and the number of seeds."""
        return read_json(path) if (path := self.path / "grid.json").exists() else {}

    @on_first_rank
    def keep_grid(self, cells: Sequence[Cell], seeds: int) -> None:
        axes = (list(dict.fromkeys(values)) for values in zip(*cells, strict=True))
        write_json(self.path / "grid.json", {**dict(zip(Cell._fields, axes, strict=True)), "seeds": seeds})

    @on_first_rank
    def finished(self, trials: Sequence[Trial]) -> dict[Trial, Result]:
        return {trial: read_json(path) for trial in trials if (path := trial.path(self.path)).exists()}


class _CheckpointOnly(RunFolder):
    def publish(self, weights: Mapping[str, Any], history: Sequence[Mapping[str, Any]]) -> None:
        """A cell's weights are not kept: `gradcore train` makes them again."""

    def draw(self, history: Sequence[Mapping[str, Any]], best_epoch: int | None) -> None:
        """Its history goes into its result."""


@dataclass(frozen=True)
class SweepResults:
    """What a sweep found. A cell is the named tuple `(optimizer, schedule, lr, weight_decay)`.

    | Field | Meaning |
    |---|---|
    | `rows` | The rows of `results.csv`, as dicts: one for each cell and seed. |
    | `metric` | The validation score that ranks the cells, "error" or "rmse". Less is better. |
    | `scores` | Its mean over the seeds for each cell, or None if any of them diverged. |
    | `best` | The cell with the least score, or None if all diverged. |
    | `options` | The options of `gradcore train` that train it again, where they differ from the data's defaults. |
    | `histories` | For each row, its `Trainer.history`. |
    """

    rows: list[dict[str, Any]]
    metric: str
    scores: dict[Cell, float | None]
    best: Cell | None
    options: dict[str, Any]
    histories: list[list[dict[str, float]]]


def run_sweep(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    optimizer: Sequence[str] = (),
    schedule: Sequence[str] = (),
    lr: Sequence[float] = (),
    weight_decay: Sequence[float] = (),
    seeds: int | None = None,
    jobs: int | None = None,
    device: DeviceLike = None,
    overwrite: bool = False,
    world: World | None = None,
    note: Callable[[str], object] = lambda line: None,
    **options: Any,
) -> SweepResults:
    """`gradcore sweep`. `options` are the flags of `gradcore train` (docs/cli.md), with underscores.

    `hidden`, and flags that may be repeated, are tuples. `note` is called with each line that the command would print
    on stderr. It returns `SweepResults`.

    Workers are spawned, so a script must call this under `if __name__ == "__main__":`, or pass `jobs=1`.
    """
    world, where = world or World(), backend_for(device).device
    require_count("A sweep", "jobs", 1 if jobs is None else jobs)
    folder = SweepFolder(out, resume=not overwrite, overwrite=overwrite, world=world)
    latest: dict[str, Any] = {}
    if folder.resumed() is not None:
        note(f"Going on with the sweep in {folder.path}. Options that are left out keep their values.")
        latest = folder.latest_grid()
    given: dict[str, Any] = {"optimizer": optimizer, "schedule": schedule, "lr": lr, "weight_decay": weight_decay}
    axes = {name: axis if len(axis) else latest.get(name, ()) for name, axis in given.items()}
    seeds = latest.get("seeds", 1) if seeds is None else seeds
    require_count("A sweep", "seeds", seeds)
    require_stated_decay(options | {name: axis for name, axis in axes.items() if len(axis)})
    plan = RunPlan.read(os.fspath(data), options, folder, note)
    cells = _grid(plan, axes["optimizer"], axes["schedule"], axes["lr"], axes["weight_decay"])
    require_used(options, [cell.applied_to(plan).recipe for cell in cells])
    for cell in _covering(cells):
        cell.applied_to(plan).trainer(0, None)  # A mistake in any axis shows now, not hours in.
    trials = [Trial(cell, plan.options.seed + n) for n in range(seeds) for cell in cells]
    with folder.claimed(plan.description()):
        folder.keep_grid(cells, seeds)
        results = folder.finished(trials)
        pending = [trial for trial in trials if trial not in results]
        size = f"{counted(len(cells), 'cell')} with {counted(seeds, 'seed')}"
        note(f"{size}: {len(pending)} of {len(trials)} runs to train.")
        own = pending[world.rank :: world.size]
        # A GPU is filled by one cell, and MPI ranks have shared out the cores already.
        workers = 1 if world.size > 1 else min(jobs or (get_num_threads() if where == "cpu" else 1), len(own))
        with report.progress_bar(len(own), 0, bool(own) and not world.rank) as show:
            for done, (trial, result) in enumerate(_train_trials(plan, own, folder.path, where, workers), 1):
                results[trial] = result
                if show is not None:
                    show(done, f"{done}/{len(own)} runs")
        if workers > 1 and any(results[trial].get("compiled") is False for trial in own):
            note("The workers trained eagerly. gradcore info shows whether there is a compiler.")
        for theirs in world.gather(results):
            results |= theirs
        found = _ranked({trial: results[trial] for trial in sorted(trials, key=lambda t: cells.index(t.cell))}, plan)
        world.on_first(lambda: _write(folder.path, found))
    return found


def _grid(
    plan: RunPlan, optimizers: Sequence[str], schedules: Sequence[str], rates: Sequence[float], decays: Sequence[float]
) -> list[Cell]:
    if any(isinstance(axis, str) for axis in (optimizers, schedules)):
        raise ArgumentError('An axis of a sweep is a list, such as optimizer=["adam", "adamw"].')
    usual = plan.recipe
    if not len(rates) and not len(decays):
        rates = [float(f"{usual.lr * factor:.3g}") for factor in (0.25, 1, 4)]
        decays = [0, *(float(f"{usual.weight_decay * factor:.3g}") for factor in (1, 10))]
    axes: list[Any] = [list(optimizers) or [usual.optimizer], list(schedules) or [usual.schedule]]
    axes += [sorted(map(float, rates)) or [usual.lr], sorted(map(float, decays)) or [usual.weight_decay]]
    return list(dict.fromkeys(itertools.starmap(Cell, itertools.product(*axes))))


def _covering(cells: Sequence[Cell]) -> set[Cell]:
    """A few cells that have every value of every axis among them."""
    return set({(axis, value): cell for cell in cells for axis, value in enumerate(cell)}.values())


def _ranked(results: Mapping[Trial, Result], plan: RunPlan) -> SweepResults:
    metric = "rmse" if plan.data.train.targets.dtype.kind == "f" else "error"
    rows: list[dict[str, Any]] = []
    by_cell: dict[Cell, list[Any]] = {}
    for (cell, seed), result in results.items():
        row = cell._asdict() | {"seed": seed}
        row |= {name: result.get(name) for name in ("status", "epochs", "best_epoch", "seconds")}
        for part, prefix in (("validation", "val"), ("test", "test")):
            row |= {f"{prefix}_{name}": value for name, value in (result.get(part) or {}).items()}
        rows.append(row)
        by_cell.setdefault(cell, []).append(result.get("validation"))
    means = {
        cell: [
            statistics.fmean(s["rmse"] if metric == "rmse" else 1 - s["accuracy"] for s in scores),
            statistics.fmean(s["loss"] for s in scores),  # Error rates often tie.
        ]
        for cell, scores in by_cell.items()
        if all(scores)
    }
    scores = {cell: means[cell][0] if cell in means else None for cell in by_cell}
    best = min(means, key=means.__getitem__, default=None)
    options = {} if best is None else best.applied_to(plan).overruled() | best._asdict()
    return SweepResults(rows, metric, scores, best, options, [result["history"] for result in results.values()])


def _write(path: Path, found: SweepResults) -> None:
    report.save_columns(path / "results.csv", report.as_columns(found.rows))
    report.heatmap(path / "heatmap.png", found.scores, found.best, found.metric)


def _train_trials(
    plan: RunPlan, trials: Sequence[Trial], sweep: Path, where: device, workers: int
) -> Iterator[tuple[Trial, Result]]:
    """Each result as it comes. Workers map one copy of the inputs, and end when this process does, however that is."""
    if workers <= 1:
        yield from ((trial, _train(plan, trial, sweep, where)) for trial in trials)
        return
    if sys.platform == "win32":
        workers = min(workers, 61)  # All that a pool may have there.
    scratch = sweep / ".inputs"
    scratch.mkdir(exist_ok=True)

    def stored(name: str, inputs: Any) -> Path:
        np.save(path := scratch / f"{name}.npy", inputs)
        return path

    # Not fork, which would copy locks and device state that the children cannot use.
    spawning = multiprocessing.get_context("spawn")
    lifeline, parents_end = spawning.Pipe(duplex=False)
    try:
        start = _with_inputs(plan, stored), max(get_num_threads() // workers, 1), lifeline
        with ProcessPoolExecutor(workers, spawning, _start_worker, start) as pool, parents_end:
            with _hiding_ctrl_c():
                futures = {pool.submit(_train_in_worker, trial, sweep, where): trial for trial in trials}
            while futures:
                # On Windows, Ctrl-C does not end a wait.
                for future in wait(futures, 0.25, FIRST_COMPLETED).done:
                    yield futures.pop(future), future.result()
            pool.shutdown()
    except BrokenProcessPool:
        raise DeviceError(
            "A worker of the sweep died. If it lacked memory, run the sweep again with fewer jobs, and it goes on. "
            'A script must call run_sweep under if __name__ == "__main__".'
        ) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _train(plan: RunPlan, trial: Trial, sweep: Path, where: device) -> Result:
    plan, path, started = trial.cell.applied_to(plan), trial.path(sweep), time.perf_counter()
    trainer, folder = (
        plan.trainer(trial.seed, where, progress=False),
        _CheckpointOnly(path.with_suffix(""), resume=True),
    )
    try:
        result = {"status": "ok", **plan.fit(trainer, folder, {"settings": trial.cell._asdict()})}
    except DivergenceError:
        result = {"status": "diverged", "epochs": len(trainer.history)}
    result |= {"seconds": round(time.perf_counter() - started, 3), "history": trainer.history}
    write_json(path, result)
    shutil.rmtree(folder.path)
    return result


def _with_inputs(plan: RunPlan, change: Callable[[str, Any], Any]) -> RunPlan:
    parts = {name: rows for name in ("train", "validation", "scored", "test") if (rows := getattr(plan.data, name))}
    changed: dict[str, Any] = {name: replace(rows, inputs=change(name, rows.inputs)) for name, rows in parts.items()}
    return replace(plan, data=replace(plan.data, cite=None, **changed))


_workers_plan: RunPlan | None = None


def _start_worker(plan: RunPlan, threads: int, lifeline: Connection) -> None:
    def end_with_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    global _workers_plan
    threading.Thread(target=end_with_parent, daemon=True).start()
    warnings.simplefilter("ignore", GradcoreWarning)
    set_num_threads(threads)
    _workers_plan = _with_inputs(plan, lambda _, path: np.load(path, mmap_mode="r"))


def _train_in_worker(trial: Trial, sweep: Path, where: device) -> Result:
    assert _workers_plan is not None
    return _train(_workers_plan, trial, sweep, where)


@contextmanager
def _hiding_ctrl_c() -> Iterator[None]:
    """Processes that start in this block never see Ctrl-C, which leaves it to their parent to end them."""
    if sys.platform == "win32":
        ignore = ctypes.windll.kernel32.SetConsoleCtrlHandler
        ignore(None, True)
        try:
            yield
        finally:
            ignore(None, False)
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
