"""Training every cell of a grid of optimizers, schedules, rates and decays."""

from __future__ import annotations

import itertools
import os
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradcore.core.devices import DeviceLike, backend_for, get_num_threads
from gradcore.core.errors import ArgumentError
from gradcore.data.tables.words import counted
from gradcore.distributed import World
from gradcore.optim.checks import require_count
from gradcore.training import progress
from gradcore.training.cells import Cell, Result, SweepFolder, Trial, train_trials
from gradcore.training.csvfile import as_columns, save_columns
from gradcore.training.job import Job, require_stated_decay, require_used


@dataclass(frozen=True)
class SweepResults:
    """What a sweep found."""

    #: The rows of results.csv: one for each cell and seed.
    rows: list[dict[str, Any]]
    #: The validation score that cells are ranked by, "error" or "rmse". Less is better.
    metric: str
    #: Its mean over the seeds for each `(optimizer, schedule, lr, weight_decay)`, or None if any of them diverged.
    scores: dict[Cell, float | None]
    #: The cell with the least score, or None if all diverged.
    best: Cell | None
    #: The options of `gradcore train` that train the best cell again, where they differ from the data's defaults.
    options: dict[str, Any]
    #: Each row's records of its epochs, as in `Trainer.history`.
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
    """`gradcore sweep`. `options` are those of `gradcore train`, with underscores.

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
    job = Job.read(os.fspath(data), options, folder, note)
    cells = _grid(job, axes["optimizer"], axes["schedule"], axes["lr"], axes["weight_decay"])
    require_used(options, [cell.applied_to(job).recipe for cell in cells])
    for cell in _covering(cells):
        cell.applied_to(job).trainer(0, None)  # A mistake in any axis shows now, not hours in.
    trials = [Trial(cell, job.options.seed + n) for n in range(seeds) for cell in cells]
    with folder.claimed(job.description()):
        folder.keep_grid(cells, seeds)
        results = folder.finished(trials)
        pending = [trial for trial in trials if trial not in results]
        size = f"{counted(len(cells), 'cell')} with {counted(seeds, 'seed')}"
        note(f"{size}: {len(pending)} of {len(trials)} runs to train.")
        own = pending[world.rank :: world.size]
        # A GPU is filled by one cell, and MPI ranks have shared out the cores already.
        workers = 1 if world.size > 1 else min(jobs or (get_num_threads() if where == "cpu" else 1), len(own))
        with progress.bar(len(own), 0, bool(own) and not world.rank) as show:
            for done, (trial, result) in enumerate(train_trials(job, own, folder.path, where, workers), 1):
                results[trial] = result
                if show is not None:
                    show(done, f"{done}/{len(own)} runs")
        if workers > 1 and any(results[trial].get("compiled") is False for trial in own):
            note("The workers trained eagerly. gradcore info shows whether there is a compiler.")
        for theirs in world.gather(results):
            results |= theirs
        found = _ranked({trial: results[trial] for trial in sorted(trials, key=lambda t: cells.index(t.cell))}, job)
        world.on_first(lambda: _write(folder.path, found))
    return found


def _grid(
    job: Job, optimizers: Sequence[str], schedules: Sequence[str], rates: Sequence[float], decays: Sequence[float]
) -> list[Cell]:
    if any(isinstance(axis, str) for axis in (optimizers, schedules)):
        raise ArgumentError('An axis of a sweep is a list, such as optimizer=["adam", "adamw"].')
    usual = job.recipe
    if not len(rates) and not len(decays):
        rates = [float(f"{usual.lr * factor:.3g}") for factor in (0.25, 1, 4)]
        decays = [0, *(float(f"{usual.weight_decay * factor:.3g}") for factor in (1, 10))]
    axes: list[Any] = [list(optimizers) or [usual.optimizer], list(schedules) or [usual.schedule]]
    axes += [sorted(map(float, rates)) or [usual.lr], sorted(map(float, decays)) or [usual.weight_decay]]
    return list(dict.fromkeys(itertools.starmap(Cell, itertools.product(*axes))))


def _covering(cells: Sequence[Cell]) -> set[Cell]:
    """A few cells that have every value of every axis among them."""
    return set({(axis, value): cell for cell in cells for axis, value in enumerate(cell)}.values())


def _ranked(results: Mapping[Trial, Result], job: Job) -> SweepResults:
    metric = "rmse" if job.data.train.targets.dtype.kind == "f" else "error"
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
    options = {} if best is None else best.applied_to(job).overruled() | best._asdict()
    return SweepResults(rows, metric, scores, best, options, [result["history"] for result in results.values()])


def _write(path: Path, found: SweepResults) -> None:
    from gradcore.training import plots

    save_columns(path / "results.csv", as_columns(found.rows))
    plots.heatmap(path / "heatmap.png", found.scores, found.best, found.metric)
