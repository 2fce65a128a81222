"""A run's whole prediction as one module, from numbers and codes to amounts or classes.

The scaling and decoding are `predict`'s own functions, which NumPy hands over to tensors. Each format reads the text.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gradcore import nn, ops
from gradcore.core.backend import HostArray
from gradcore.core.errors import ExportError
from gradcore.core.grad_mode import enable_grad
from gradcore.core.tensor import Tensor
from gradcore.data.tables.features import Category, Date, Number
from gradcore.export import texts
from gradcore.export.subject import difference
from gradcore.training.images.problem import ImageProblem
from gradcore.training.stored import Run
from gradcore.training.tables.fitted import FittedProblem
from gradcore.training.tables.problem import TableProblem

_CHECKED_ROWS = 24
#: Raw values by the name of their column, or the pixels under "image".
Sample = dict[str, HostArray]


class Target(NamedTuple):
    #: What follows `prediction` in its output's name.
    suffix: str
    name: str
    #: None for a quantity.
    classes: Sequence[str] | None


def _classified(logits: Any) -> list[Tensor]:
    return [logits.argmax(1), logits.softmax(1)]


class Pipeline(nn.Module):
    """For each target it gives the amounts, or else the classes' positions and then their probabilities."""

    targets: list[Target]

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run, self.model = run, run.model

    def example(self, rows: int) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def _sample(self, random: np.random.Generator) -> tuple[Sample, dict[str, Any]]:
        """Made-up rows, with the columns that `predict` gives for them."""
        raise NotImplementedError

    def check(self, predict: Callable[[Sample], Sequence[HostArray]]) -> None:
        """`predict` runs the file. For each target it gives the amounts, or else the labels and the probabilities."""
        sample, columns = self._sample(np.random.default_rng(0))
        expected = []
        for suffix, _, classes in self.targets:
            expected.append(np.array(columns[f"prediction{suffix}"], None if classes is None else str))
            if classes is not None:
                expected.append(np.column_stack([columns[f"probability{suffix}_{name}"] for name in classes]))
        for rows in (slice(None), slice(1)):
            if fault := difference(predict({name: x[rows] for name, x in sample.items()}), [x[rows] for x in expected]):
                raise ExportError(f"The file does not give what predict gives, so it was not written: {fault}.")


class ImagePipeline(Pipeline):
    def __init__(self, run: Run, problem: ImageProblem) -> None:
        super().__init__(run)
        self.problem, self.targets = problem, [Target("", "class", list(map(str, problem.classes)))]

    def example(self, rows: int) -> tuple[Tensor, ...]:
        return (ops.tensor(np.zeros((rows, *self.problem.shape), np.uint8)),)

    def forward(self, images: Tensor) -> list[Tensor]:
        return _classified(self.model(images))

    def _sample(self, random: np.random.Generator) -> tuple[Sample, dict[str, Any]]:
        pixels = random.integers(256, size=(3, *self.problem.shape), dtype=np.uint8)
        return {"image": pixels}, dict(self.problem.decode(self.run._trainer.predict(pixels), probabilities=True))


class TablePipeline(Pipeline):
    """It takes those that it has of `numbers` (rows, n), `dates` (rows, n, FIELDS) and `categories` (rows, n)."""

    def __init__(self, run: Run, problem: TableProblem) -> None:
        super().__init__(run)
        self.problem, places = problem, {name: n for n, name in enumerate(problem.names)}
        #: In the order of the training file.
        self.features = sorted(problem.encoder.features, key=lambda feature: places.get(feature.name, len(places)))
        self.numbers = [x for x in self.features if isinstance(x, Number)]
        self.dates = [x for x in self.features if isinstance(x, Date)]
        self.categories = [x for x in self.features if isinstance(x, Category)]
        self.missing = tuple(problem.habits.missing)
        classes = [*(label.classes for label in problem.labels), *[None] * len(problem.quantities)]
        self.targets = list(map(Target, problem._suffixes, problem._target_names, classes))
        # A file cannot raise, but it can look outside a table. These have one row, for the dates that can be read.
        for n in range(len(self.dates)):
            self.register_buffer(self.date_guard(n), ops.tensor([0.0]).double())

    @staticmethod
    def date_guard(position: int) -> str:
        return f"readable_date_{position}"

    def example(self, rows: int) -> tuple[Tensor, ...]:
        arrays = [
            np.zeros((rows, len(self.numbers))),
            np.full((rows, len(self.dates), texts.FIELDS), np.nan),
            np.zeros((rows, len(self.categories)), np.int64),
        ]
        return tuple([ops.tensor(array) for array in arrays if array.size])

    def _encoded(self, given: Sequence[Any]) -> Any:
        remaining = iter(given)
        blocks: list[Any] = []
        places: dict[str, Sequence[int]] = {}
        if count := len(self.numbers):
            values = next(remaining)
            for marker in texts.missing_numbers(self.missing):
                values = values.masked_fill(values == marker, np.nan)
            scales = ops.tensor(np.array([number.scale for number in self.numbers], np.float64)).unbind(1)
            blocks += replace(self.numbers[0], scale=scales, has_gaps=True).parts(values)  # type: ignore[arg-type]
            places |= {number.name: [n, count + n][: number.width] for n, number in enumerate(self.numbers)}
        fields_by_date = next(remaining).unbind(1) if self.dates else ()
        for n, (date, fields) in enumerate(zip(self.dates, fields_by_date, strict=True)):
            days, is_wrong = texts.days_of(date, fields)
            start = sum(block.shape[1] for block in blocks)
            blocks += [part[:, None] for part in date.parts(days + getattr(self, self.date_guard(n))[is_wrong.long()])]
            places[date.name] = range(start, start + date.width)
        start = sum(block.shape[1] for block in blocks)
        places |= {category.name: [n] for n, category in enumerate(self.categories, start)}
        order = np.array([[place for name in self.problem.encoder.names for place in places[name]]])
        order = self.problem._ordered(order) if isinstance(self.problem, FittedProblem) else order
        return ops.cat([block.float() for block in (*blocks, *remaining)], dim=1)[:, order[0]]

    def forward(self, *given: Tensor) -> list[Any]:
        outputs = self.model(self._encoded(given))
        with enable_grad():  # NumPy's functions that join arrays keep to tensors only where those have a history.
            outputs.requires_grad_()
            if self.problem.quantities:
                return self.problem._amounts(outputs)
            return [x for logits in self.problem._logits(outputs) for x in _classified(logits)]

    def _sample(self, random: np.random.Generator) -> tuple[Sample, dict[str, Any]]:
        import pandas as pd

        sample, rows = {}, np.arange(_CHECKED_ROWS)
        for n, number in enumerate(self.numbers):
            values = number.scale[0] + number.scale[1] * random.normal(size=len(rows))
            sample[number.name] = np.where((rows + n) % 7 == 3, np.nan, values)
        for date in self.dates:
            sample[date.name] = np.array([*texts.some_dates(date, random, len(rows) - 1), ""], object)
        for category in self.categories:
            levels = [*category.levels, "no such level"]
            sample[category.name] = np.array([levels[n] for n in random.integers(len(levels), size=len(rows))], object)
        # These rows are named and whole, and their numbers have no units.
        plain, encoder = copy.copy(self.run), self.problem.encoder
        features = [replace(x, unit="") if isinstance(x, Number) else x for x in encoder.features]
        habits = replace(self.problem.habits, header=True, fill_down=False)
        plain._problem = replace(self.problem, encoder=replace(encoder, features=features), habits=habits)
        with warnings.catch_warnings(action="ignore"):
            return sample, dict(plain.predict(pd.DataFrame(sample), probabilities=bool(self.problem.labels)))


def pipeline_of(run: Run) -> Pipeline:
    if isinstance(run._problem, ImageProblem):
        return ImagePipeline(run, run._problem)
    assert isinstance(run._problem, TableProblem)
    return TablePipeline(run, run._problem)
