"""train, predict, evaluate, sweep and info."""

from __future__ import annotations

import platform
import shlex
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer

import gradcore
from gradcore import distributed
from gradcore.cli import export, folders, options, output, script
from gradcore.compiler import cache
from gradcore.core import devices
from gradcore.core.errors import ArgumentError
from gradcore.data.images.pictures import SUFFIXES
from gradcore.data.tables.words import counted
from gradcore.training import DivergenceError, load_run, run_sweep
from gradcore.training.report import HEADINGS, save_pieces
from gradcore.training.run import train_run
from gradcore.training.run_folder import RunFolder
from gradcore.training.settings import DataOptions
from gradcore.training.sweep import SweepFolder

app = typer.Typer(
    help="Train neural networks on tables and images.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)

_TRAIN = options.DATA | options.RECIPE
_SWEEP = _TRAIN | options.AXES
_NOT_CSV = {".xlsx", ".xls", ".ods", ".parquet", ".pq", ".tsv", ".json", ".jsonl", ".npy", ".npz", *SUFFIXES}
_NOT_CSV |= {".gz", ".bz2", ".xz", ".zip"}

Source = Annotated[
    str, typer.Argument(metavar="DATA", help="A table, images, or a data set's name. - is standard input.")
]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A folder that gradcore train wrote.")]
Device = Annotated[str, typer.Option("--device", metavar="DEVICE", help="cpu, cuda, cuda:N, or auto for a GPU if any.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the work that is in the folder.")]


def _device(name: str) -> devices.device:
    return distributed.init().device(devices.best_available() if name == "auto" else name)


def _require_writable(out: Path, run: Path, data: str) -> None:
    if not out.parent.is_dir():
        raise ArgumentError(f"There is no folder {out.parent} to write {out.name} in. Make it first.")
    trained_on = RunFolder(run).description().get("source", data)
    if out.resolve() in [
        path.resolve() for path in (Path(data), Path(trained_on), *map(run.joinpath, RunFolder.files))
    ]:
        raise ArgumentError(f"The predictions would replace {out}. Give --out another file.")
    if out.is_dir() or out.suffix.lower() in _NOT_CSV:
        raise ArgumentError(
            f"The predictions are one CSV file, which {out} is not. Give --out a name that ends in .csv."
        )


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gradcore {gradcore.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
@options.taking(_TRAIN)
def train(
    data: Source,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run folder. By default a new one in runs/.")
    ] = None,
    device: Device = "cpu",
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run that is in the folder.")] = False,
    overwrite: Overwrite = False,
    shard: Annotated[bool, typer.Option("--shard-optimizer", help="Divide the optimizer's state among ranks.")] = False,
    as_json: Json = False,
    **typed: Any,
) -> None:
    """Train a model, and keep it in a run folder. An option that is left out is chosen to suit the data."""
    with output.reporting(), folders.chosen(out, "runs", data, resume or overwrite, distributed.init()) as path:
        world = distributed.init()
        folder = RunFolder(path, resume=resume, overwrite=overwrite, world=world)
        with output.advising(path, f"Go on with --resume --out {shlex.quote(str(path))}"):
            report = train_run(data, options.given(_TRAIN, typed), folder, _device(device), output.note, world, shard)
        epochs = counted(report["epochs"], "epoch")
        how = "compiled" if report["compiled"] else "eagerly"
        own = HEADINGS[report["scored_on"]]
        lines = [
            f"Trained for {epochs} on {report['device']}, {how}, in {report['seconds']:.1f} s.",
            *[f"{own}: {output.scores({n: report['validation'][n] for n in report['metrics']})}"]
            * bool(report["test"]),
            *output.assessment(HEADINGS["test"] if report["test"] else own, report),
            f"Report: {path / 'report.html'}",
            f"Predict with: {options.command_line(['gradcore', 'predict', str(path), 'DATA'], {})}",
        ]
        output.result(report, lines, as_json)


@app.command()
@options.taking(options.READING)
def predict(
    run: RunPath,
    data: Source,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The CSV file to write. By default stdout.")] = None,
    device: Device = "cpu",
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add each class's probability.")] = False,
    interval: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Add bounds that this share of true values lie between.")
    ] = None,
    **typed: Any,
) -> None:
    """Write a prediction for each row of the data, in order, as CSV."""
    with output.reporting():
        if out is not None:
            _require_writable(out, run, data)
        if distributed.init().rank:
            return
        reading = DataOptions(**options.given(options.READING, typed))
        pieces = load_run(run, _device(device))._pieces(data, reading, probabilities, interval, output.note)
        if out is None:
            output.table(pieces)
        else:
            save_pieces(out, pieces)


@app.command()
@options.taking(options.READING)
def evaluate(run: RunPath, data: Source, device: Device = "cpu", as_json: Json = False, **typed: Any) -> None:
    """Score a run on labelled data."""
    with output.reporting():
        reading = DataOptions(**options.given(options.READING, typed))
        report = load_run(run, _device(device))._evaluate(data, reading, output.note)
        output.result(report, output.assessment(f"On {counted(report['rows'], 'row')}", report), as_json)


app.command()(export.export)


@app.command()
@options.taking(_SWEEP)
def sweep(
    data: Source,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The sweep's folder. By default in sweeps/.")] = None,
    device: Device = "cpu",
    seeds: Annotated[int | None, typer.Option(metavar="N", help="The seeds for each cell. By default 1.")] = None,
    jobs: Annotated[int | None, typer.Option(metavar="N", help="Cells at a time. By default one a core.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Changes nothing: a sweep always goes on.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **typed: Any,
) -> None:
    """Train every combination of optimizers, schedules, rates and decays, and draw their validation scores."""
    with output.reporting(), folders.chosen(out, "sweeps", data, True, distributed.init()) as path:
        SweepFolder.require_one_way(resume, overwrite)
        world = distributed.init()
        given = options.given(_SWEEP, typed)
        given |= {"seeds": seeds, "jobs": jobs, "overwrite": overwrite}
        with output.advising(path, f"The same command, without --overwrite, goes on with {path}."):
            found = run_sweep(data, path, device=_device(device), world=world, note=output.note, **given)
        if found.best is None:
            raise DivergenceError(f"Every cell diverged, as {path / 'results.csv'} records. Try lower rates.")
        best = found.options | ({} if device == "cpu" else {"device": device})
        command = options.command_line(["gradcore", "train", data], best)
        score, diverged = found.scores[found.best] or 0.0, list(found.scores.values()).count(None)
        report = {"out": str(path), "cells": len(found.scores), "diverged": diverged, "metric": found.metric}
        report |= {"score": score, "best": found.best._asdict(), "command": command}
        lines = [
            f"Wrote {path / 'results.csv'} and {path / 'heatmap.png'}.",
            *[f"{diverged} of {len(found.scores)} cells diverged."] * bool(diverged),
            f"The best has the validation {output.scores({found.metric: score})}. Train it with:",
            command,
        ]
        output.result(report, lines, as_json)


@app.command("run", context_settings=script.PASSES_ARGUMENTS_ON)
def run_script(
    path: Annotated[str, typer.Argument(metavar="SCRIPT")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARG...]")] = None,
) -> None:
    """Run a PyTorch script as it is, with `import torch` giving gradcore."""
    script.run(path, arguments)


@app.command()
def info(as_json: Json = False) -> None:
    """Show the devices, the compiler, versions and the cache."""
    with output.reporting():
        facts = {"gradcore": gradcore.__version__, "python": platform.python_version()}
        for kind in devices.kinds():
            facts |= devices.package(kind).describe()
        for name in ("numpy", "pandas", "scikit-learn", "pillow", "pyarrow", "mpi4py"):
            facts[name] = next((found.version for found in metadata.distributions(name=name)), "not installed")
        size = sum(entry.stat().st_size for entry in cache.folder().glob("*.*"))
        facts["cache"] = f"{cache.folder()} ({size / 2**20:.1f} of {cache.MOST_BYTES >> 20} MiB)"
        output.result(facts, [f"{name:<14}{fact}" for name, fact in facts.items()], as_json)
