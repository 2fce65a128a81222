"""The cells of a sweep: training them side by side, and keeping each result as soon as there is one."""

from __future__ import annotations

import multiprocessing
import os
import shutil
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gradcore.core.devices import device, get_num_threads, set_num_threads
from gradcore.core.errors import DeviceError, GradcoreWarning
from gradcore.training import signals
from gradcore.training.fitting import DivergenceError
from gradcore.training.folder import Folder, RunFolder, on_first_rank, read_json, write_json
from gradcore.training.job import Job

Result = dict[str, Any]


class Cell(NamedTuple):
    optimizer: str
    schedule: str
    lr: float
    weight_decay: float

    def applied_to(self, job: Job) -> Job:
        return replace(job, recipe=replace(job.recipe, **self._asdict()))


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


def _train(job: Job, trial: Trial, sweep: Path, where: device) -> Result:
    job, path, started = trial.cell.applied_to(job), trial.path(sweep), time.perf_counter()
    trainer, folder = job.trainer(trial.seed, where, progress=False), _CheckpointOnly(path.with_suffix(""), resume=True)
    try:
        result = {"status": "ok", **job.fit(trainer, folder, {"settings": trial.cell._asdict()})}
    except DivergenceError:
        result = {"status": "diverged", "epochs": len(trainer.history)}
    result |= {"seconds": round(time.perf_counter() - started, 3), "history": trainer.history}
    write_json(path, result)
    shutil.rmtree(folder.path)
    return result


def _with_inputs(job: Job, change: Callable[[str, Any], Any]) -> Job:
    parts = {name: rows for name in ("train", "validation", "test") if (rows := getattr(job.data, name))}
    changed: dict[str, Any] = {name: replace(rows, inputs=change(name, rows.inputs)) for name, rows in parts.items()}
    return replace(job, data=replace(job.data, **changed))


_workers_job: Job | None = None


def _start_worker(job: Job, threads: int, lifeline: Connection) -> None:
    def end_with_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    global _workers_job
    threading.Thread(target=end_with_parent, daemon=True).start()
    warnings.simplefilter("ignore", GradcoreWarning)
    set_num_threads(threads)
    _workers_job = _with_inputs(job, lambda _, path: np.load(path, mmap_mode="r"))


def _train_in_worker(trial: Trial, sweep: Path, where: device) -> Result:
    assert _workers_job is not None
    return _train(_workers_job, trial, sweep, where)


def train_trials(
    job: Job, trials: Sequence[Trial], sweep: Path, where: device, workers: int
) -> Iterator[tuple[Trial, Result]]:
    """Each result as it comes. Workers map one copy of the inputs, and end when this process does, however that is."""
    if workers <= 1:
        yield from ((trial, _train(job, trial, sweep, where)) for trial in trials)
        return
    scratch = sweep / ".inputs"
    scratch.mkdir(exist_ok=True)

    def stored(name: str, inputs: Any) -> Path:
        np.save(path := scratch / f"{name}.npy", inputs)
        return path

    # Not fork, which would copy locks and device state that the children cannot use.
    spawning = multiprocessing.get_context("spawn")
    lifeline, parents_end = spawning.Pipe(duplex=False)
    try:
        start = _with_inputs(job, stored), max(get_num_threads() // workers, 1), lifeline
        with ProcessPoolExecutor(workers, spawning, _start_worker, start) as pool, parents_end:
            with signals.withheld_from_children():
                futures = {pool.submit(_train_in_worker, trial, sweep, where): trial for trial in trials}
            yield from ((futures[future], future.result()) for future in as_completed(futures))
            pool.shutdown()
    except BrokenProcessPool:
        raise DeviceError(
            "A worker of the sweep died. If it lacked memory, run the sweep again with fewer jobs, and it goes on. "
            'A script must call run_sweep under if __name__ == "__main__".'
        ) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
