"""A trained run, opened to predict and to be scored."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import ArgumentError, DataError, GradcoreWarning, needing_memory
from gradcore.core.random import Generator
from gradcore.data.tables.format import Format
from gradcore.training import metrics
from gradcore.training.problem import LESS_DATA, Columns, Note, problem_class
from gradcore.training.run_folder import RunFolder
from gradcore.training.settings import DataOptions, TrainingRecipe, overridden
from gradcore.training.trainer import Trainer

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """What `load_run` returns. Its attribute `model` is the module, which takes encoded rows.

    `data` is a DataFrame, or whatever the command line takes as `DATA`. `options` are the flags that say how a file is
    written, such as `sheet` and `decimal`, with underscores. What the command would point out about the rows, such as
    levels that training did not have, comes as a warning.
    """

    def __init__(self, folder: RunFolder, device: DeviceLike = None) -> None:
        stored = folder.description()
        if "problem" not in stored:
            raise DataError(f"{folder.path} was written by Trainer.fit. Load its model.safetensors with gradcore.load.")
        self._folder, self._problem = folder, problem_class(stored["kind"]).from_state(stored["problem"])
        recipe = overridden(TrainingRecipe(), stored["settings"])
        with Generator().use():
            self.model = self._problem.build_model(recipe)
        self.model.load_state_dict(folder.weights())
        self._trainer = Trainer(
            self.model.eval(), batch_size=recipe.batch_size, accumulate=recipe.accumulate, device=device
        )

    def predict(
        self, data: Any, *, probabilities: bool = False, interval: float | None = None, **options: Any
    ) -> pd.DataFrame:
        """The columns that `gradcore predict` writes, as a DataFrame. Given a DataFrame, it has the same index."""
        import pandas as pd

        notes: list[str] = []
        pieces = self._pieces(data, _reading(options), probabilities, interval, notes.append)
        frame = pd.concat([pd.DataFrame(columns) for columns, _ in pieces], ignore_index=True)
        _warn(notes)
        if isinstance(data, pd.DataFrame):
            frame.index = data.index
        return frame.assign(**{name: frame[name].map(own) for name, own in self._problem.typed_classes().items()})

    def evaluate(self, data: Any, **options: Any) -> dict[str, Any]:
        """What `gradcore evaluate --json` prints for labelled rows: `rows`, `metrics`, `spread` and `baseline`."""
        notes: list[str] = []
        found = self._evaluate(data, _reading(options), notes.append)
        _warn(notes)
        return found

    def _evaluate(self, source: Any, options: DataOptions, note: Note) -> dict[str, Any]:
        with needing_memory(f"reading {_named(source)}", LESS_DATA):
            rows = self._problem.read_labelled(_source(source), options, note)
        outcomes = self._problem.outcomes(self._trainer.predict(rows.inputs), rows.targets)
        return {"rows": len(rows), **metrics.assess(outcomes)._asdict()}

    def _pieces(
        self, source: Any, options: DataOptions, probabilities: bool, coverage: float | None, note: Note
    ) -> Iterator[tuple[Columns, HostArray | None]]:
        """The columns to write, some rows at a time, with the line that each row belongs in."""
        if coverage is not None and not 0 < coverage < 1:
            raise ArgumentError(f"An interval is the share of rows that it should cover, such as 0.9, not {coverage}.")
        intervals = None if coverage is None else self._folder.intervals()
        with needing_memory(f"reading {_named(source)}", LESS_DATA):
            for queries in self._problem.query_pieces(_source(source), options):
                for line in queries.notes:
                    note(line)
                outputs = self._trainer.predict(queries.inputs)
                found = dict(self._problem.decode(outputs, probabilities))
                if coverage is not None:
                    found |= self._problem.bounds(queries.inputs, outputs, intervals, coverage)
                names = {f"{name} (input)" if name in found else name: cells for name, cells in queries.names.items()}
                yield names | found, queries.places


def load_run(path: str | os.PathLike[str], device: DeviceLike = None) -> Run:
    """Open a folder that `gradcore train` or an estimator's `save` wrote, as a `Run`."""
    return Run(RunFolder(path), device)


def _reading(options: dict[str, Any]) -> DataOptions:
    if unknown := options.keys() - Format.__dataclass_fields__.keys():
        raise ArgumentError(f"There is no option {min(unknown)!r}. The options are those of gradcore predict.")
    return overridden(DataOptions(), options)


def _source(data: Any) -> Any:
    if isinstance(data, np.ndarray) and data.ndim == 2:
        import pandas as pd

        return pd.DataFrame(data)
    if not isinstance(data, str | os.PathLike) and not hasattr(data, "columns"):
        raise ArgumentError(f"A run takes a DataFrame, a matrix or a path, not a {type(data).__name__}.")
    return os.fspath(data) if isinstance(data, os.PathLike) else data


def _named(data: Any) -> object:
    return data if isinstance(data, str | os.PathLike) else "the rows"


def _warn(notes: list[str]) -> None:
    if news := [line for line in notes if not line.startswith("Read ")]:
        warnings.warn(" ".join(news), GradcoreWarning, stacklevel=3)
