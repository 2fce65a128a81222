"""The pictures of a run and of a sweep. They use no pyplot, so they touch no global state and need no display."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gradcore.core.files import replacing


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=110)


def curves(path: Path, history: Sequence[Mapping[str, float]], best_epoch: int | None) -> None:
    """The losses, and beside them the main validation metric."""
    panels = {"loss": {"loss": "training", "val_loss": "validation"}}
    for metric in [name for name in ("accuracy", "rmse") if f"val_{name}" in history[0]][:1]:
        panels[metric] = {f"val_{metric}": "validation"}
    figure = Figure(figsize=(5 * len(panels), 3.6))
    figure.subplots_adjust(left=0.14 / len(panels), right=0.98, bottom=0.14, top=0.91)
    epochs = [record["epoch"] for record in history]
    for axes, (title, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for name in [name for name in lines if name in history[0]]:
            style = {"color": "C0" if name == "loss" else "C1", "marker": "o" if len(epochs) < 20 else ""}
            axes.plot(epochs, [record[name] for record in history], label=lines[name], **style)  # type: ignore[arg-type]
        if best_epoch is not None:
            axes.axvline(best_epoch, color="0.6", linestyle=":", label="best epoch")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend(frameon=False, loc="lower right" if title == "accuracy" else "upper right")
    _save(figure, path)
