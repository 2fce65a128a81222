"""What a run or a sweep shows: CSV that a spreadsheet opens as data, a progress bar, and pictures.

rich and matplotlib are slow to import, so that waits until they draw. No pyplot: it has global state.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.files import replacing

#: Some rows' columns, and their lines below the header, from 0. Other lines are empty, which readers of CSV skip.
Piece: TypeAlias = "tuple[Mapping[str, Any], HostArray | None]"

#: The rows behind a score, as a heading.
HEADINGS = {"folds": "Out of fold", "latest": "Latest rows", "validation": "Validation", "test": "Test"}

_FORMULA = re.compile(r"(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)[=+\-@\t\r]")
_FORMULA_STARTS, _NEEDS_QUOTES = "=+-@\t\r", re.compile(r'[,"\r\n]')
_LINES_AT_A_TIME = 1000


def _cell(value: Any) -> str:
    text = "" if value is None else str(value)
    text = f"'{text}" if isinstance(value, str) and _FORMULA.match(text) else text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _cells(column: Any) -> Iterable[str]:
    if isinstance(column, np.ndarray) and column.dtype.kind in "iuf":
        # NumPy's own scalars print a float32 in its fewest digits.
        return map(str, column if column.dtype == np.float32 else column.tolist())
    if set(map(type, column)) == {str}:
        # One look shows that most columns, such as ids and classes, can be written as they are.
        joined = "\0" + "\0".join(column)
        if not _NEEDS_QUOTES.search(joined) and not any("\0" + start in joined for start in _FORMULA_STARTS):
            return list(column)
    return map(_cell, column)


def write_columns(write: Callable[[str], object], pieces: Iterable[Piece]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""

    def write_rows(rows: Iterable[Iterable[str]]) -> None:
        # The csv module takes twice as long. As there, a lone empty cell is quoted, or it would be no row.
        lines = (line or '""' for line in map(",".join, rows))
        while some := list(islice(lines, _LINES_AT_A_TIME)):
            write("\n".join(some) + "\n")

    last = -1
    for number, (columns, places) in enumerate(pieces):
        if not number:
            write_rows([map(_cell, columns)])
        rows, done = zip(*map(_cells, columns.values()), strict=True), 0
        if places is not None:
            empty_lines, last = np.diff(places, prepend=last) - 1, places[-1]
            for row in np.flatnonzero(empty_lines).tolist():
                write_rows(islice(rows, row - done))
                write("\n" * empty_lines[row])
                done = row
        write_rows(rows)


def save_pieces(path: str | os.PathLike[str], pieces: Iterable[Piece]) -> None:
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        write_columns(file.write, pieces)


def save_columns(path: str | os.PathLike[str], columns: Mapping[str, Any]) -> None:
    save_pieces(path, [(columns, None)])


def rounded(value: float) -> str:
    """A score, in four digits or as a whole number."""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def with_spread(value: float, spread: float) -> str:
    if not np.isfinite(spread):
        return rounded(value)
    return f"{rounded(value)} ± {rounded(float(f'{spread:.2g}'))}"


def guess_for(scores: Collection[str]) -> str:
    return f"Always guessing the {'commonest class' if 'accuracy' in scores else 'mean'}"


def as_columns(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


@contextmanager
def progress_bar(total: int, done: int, wanted: bool) -> Iterator[Callable[[int, str], None] | None]:
    """A function to call with the work done and a caption, or None unless stderr is a terminal."""
    if not wanted or sys.stderr is None or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        BarColumn(24),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False) as progress:
        task = progress.add_task("starting", total=total, completed=done)
        yield lambda completed, caption: progress.update(task, completed=completed, description=caption)


def _save(figure: Any, path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=110)


def curves(path: Path, history: Sequence[Mapping[str, float]], best_epoch: int | None) -> None:
    """The losses, and beside them the main validation metric."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    panels = {"loss": {"loss": "training", "val_loss": "validation"}}
    for metric in [name for name in ("accuracy", "rmse") if f"val_{name}" in history[0]][:1]:
        panels[metric] = {f"val_{metric}": "validation"}
    figure = Figure(figsize=(5 * len(panels), 3.6))
    figure.subplots_adjust(left=0.14 / len(panels), right=0.98, bottom=0.14, top=0.91)
    epochs = [record["epoch"] for record in history]
    for axes, (title, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for name in [name for name in lines if name in history[0]]:
            style = ("C0" if name == "loss" else "C1") + ("o-" if len(epochs) < 20 else "-")
            axes.plot(epochs, [record[name] for record in history], style, label=lines[name])
        if best_epoch is not None:
            axes.axvline(best_epoch, color="0.6", linestyle=":", label="best epoch")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend(frameon=False, loc="lower right" if title == "accuracy" else "upper right")
    _save(figure, path)


def heatmap(path: Path, scores: Mapping[Any, float | None], best: Any, metric: str) -> None:
    """A panel for each optimizer and schedule, from scores by `(optimizer, schedule, lr, weight_decay)`."""
    from matplotlib import colormaps
    from matplotlib.colors import Normalize
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    optimizers, schedules, rates, decays = (list(dict.fromkeys(axis)) for axis in zip(*scores, strict=True))
    unit, label = (100, "validation error (%)") if metric == "error" else (1, "validation RMSE")
    values = np.array(list(scores.values()), float).reshape(len(optimizers), len(schedules), len(rates), -1) * unit
    finite = values[np.isfinite(values)] if best else np.zeros(1)
    # A few hopeless cells would otherwise squeeze all the others into one colour.
    low, first, third = np.quantile(finite, [0, 0.25, 0.75], method="lower")
    high = finite[finite <= third + 3 * (third - first)].max() if third > low else finite.max()
    norm = Normalize(low, high if high > low else low + 1)
    colours = colormaps["viridis_r"].with_extremes(bad="0.85", over="black")
    size = len(optimizers) * (0.72 * len(decays) + 1.0) + 1.6, len(schedules) * (0.45 * len(rates) + 1.0) + 0.8
    figure = Figure(figsize=(max(size[0], 5.0), max(size[1], 2.8)), layout="constrained")
    panels = figure.subplots(len(schedules), len(optimizers), squeeze=False)
    for (row, column), axes in np.ndenumerate(panels):
        grid = values[column, row]
        image = axes.imshow(grid, cmap=colours, norm=norm, origin="lower", aspect="auto")
        for (y, x), value in np.ndenumerate(grid):
            is_best = (optimizers[column], schedules[row], rates[y], decays[x]) == best
            text = "diverged" if np.isnan(value) else f"{value:,.0f}" if 1e3 <= value < 1e7 else f"{value:.3g}"
            ink = "white" if norm(value) > 0.5 else "black"
            axes.text(x, y, "★" * is_best + text, ha="center", va="center", fontsize=8, color=ink)
            if is_best or (np.isfinite(value) and value == np.nanmin(grid)):
                axes.add_patch(Rectangle((x - 0.47, y - 0.46), 0.94, 0.92, fill=False, edgecolor="crimson", lw=2))
        axes.set_xticks(range(len(decays)), [f"{decay:.3g}" for decay in decays], fontsize=8)
        axes.set_yticks(range(len(rates)), [f"{rate:.3g}" for rate in rates], fontsize=8)
        axes.set(title=f"{optimizers[column]}, {schedules[row]}", xlabel="weight decay", ylabel="learning rate")
    figure.colorbar(image, ax=panels, label=label, extend="max" if finite.max() > high else "neither")
    figure.supxlabel("Boxed: the best of a panel.  ★: the best of all.", fontsize=9)
    _save(figure, path)
