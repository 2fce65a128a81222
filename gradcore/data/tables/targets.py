"""The columns to predict: quantities on a standard scale, or classes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, DataError
from gradcore.data.tables import limits
from gradcore.data.tables.inference import FEW, holds_numbers, read_in_own_unit, report_merged, zero_padded
from gradcore.data.tables.levels import find_levels, level_codes, level_key, na_level
from gradcore.data.tables.numbers import duration_unit
from gradcore.data.tables.numerals import read_numeral
from gradcore.data.tables.table import MISSING, MISSING_QUANTITY, Column, Table
from gradcore.data.tables.words import listed, quoted, words


@dataclass(frozen=True)
class Quantity:
    name: str
    mean: float
    deviation: float
    #: No prediction is below it. It is 0 for a target that was never negative.
    floor: float | None = None
    #: The model gives the logarithms of the scaled amounts.
    logarithmic: bool = False

    @classmethod
    def fit(cls, name: str, values: HostArray) -> Quantity:
        with np.errstate(all="ignore"):
            mean, deviation = float(values.mean()), float(values.std())
        if not np.isfinite(deviation):
            raise DataError(f"The numbers in the target {quoted(name)} are too large to scale. Use a larger unit.")
        return cls(name, mean, deviation or 1.0, 0.0 if values.min() >= 0 else None)

    def encode(self, values: HostArray) -> HostArray:
        return ((values - self.mean) / self.deviation).astype(np.float32)

    def unscaled(self, encoded: HostArray) -> HostArray:
        return np.astype(encoded, np.float64) * self.deviation + self.mean

    def floored(self, amounts: HostArray) -> HostArray:
        return amounts if self.floor is None else np.maximum(amounts, self.floor)

    def decode(self, outputs: HostArray) -> HostArray:
        """Export passes a tensor, so this keeps to NumPy's functions that give one back."""
        return self.floored(self.unscaled(np.exp(outputs) if self.logarithmic else outputs))


@dataclass(frozen=True)
class Label:
    name: str
    classes: Sequence[str]

    @classmethod
    def fit(cls, table: Table, column: Column) -> Label:
        labelled, na = ~has_no_label(column), na_level(table, column, is_target=True)
        table.require_sure_letters(column, labelled)
        if na:
            labelled |= (column.values == na)[column.codes]
            table.note(f"{na} is a class of {quoted(column.name)}. If it marks rows without one, pass --missing {na}.")
        tally = column.tally(np.flatnonzero(labelled))
        counts, merged = find_levels(tally.head(4 * limits.CLASSES), na)
        if len(counts) > limits.CLASSES or len(counts) > max(2 * FEW, tally.sum() / 2):
            raise DataError(
                f"The target {quoted(column.name)} has {len(tally):,} different values in {tally.sum():,} rows, such "
                f"as {listed(map(quoted, counts), 3)}. Classes must repeat, and the limit is {limits.CLASSES:,}. "
                "For numbers, pass --task regression."
            )
        if len(counts) < 2:
            raise DataError(f"The target {quoted(column.name)} has only the class {listed(map(quoted, counts))}.")
        report_merged(table, column, merged)
        return cls(column.name, sorted(counts, key=_numbers_first))

    def typed(self) -> dict[str, Any]:
        """Each class as a whole number or a truth, if all are written as Python writes those."""
        if set(self.classes) == {"False", "True"}:
            return {"False": False, "True": True}
        are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in self.classes)
        return {text: int(text) for text in self.classes} if are_whole else {}

    def read(self, column: Column) -> HostArray:
        """Each row's class, or NaN."""
        codes = level_codes(column, self.classes)
        return np.where(codes < 0, np.nan, codes)


def _numbers_first(label: str) -> tuple[float, str]:
    return float(np.nan_to_num(np.fmin(*read_numeral(label)[:2]), nan=np.inf)), level_key(label) or label.lower()


def has_no_label(column: Column) -> HostArray:
    """`None` is a class among words, and a gap among numbers."""
    gaps = column.among(MISSING_QUANTITY)
    numeric = column.numerals.valid.any() and (gaps | column.numerals.valid).all()
    return np.asarray((gaps if numeric else column.among(MISSING))[column.codes])


def read_quantity(table: Table, column: Column) -> HostArray:
    """Each row's number, or NaN. No cell of a target is passed over unasked."""
    found, _ = read_in_own_unit(table, column, np.arange(len(table)))
    if found.unreadable.any():
        raise DataError(
            f"The target {quoted(column.name)} has {table.cite(column, found.unreadable)}, which is not a number like "
            "the others. Mend it, pass --missing to set such rows aside, or pass --task classification."
        )
    return found.values


def is_classification(table: Table, columns: Sequence[Column], task: str | None) -> bool:
    if task not in (None, "regression", "classification"):
        raise ArgumentError(f"--task is regression or classification, not {task!r}.")
    for column in columns:
        if has_no_label(column).all():
            raise DataError(f"The target {quoted(column.name)} has no values.")
    if task is not None:
        return task == "classification"
    rows = np.arange(len(table))
    worded = [column for column in columns if not _mostly_numbers(column, rows)]
    amounts = [column for column in columns if column not in worded and not _numbers_classes(table, column)]
    if worded and amounts:
        raise DataError(
            f"The target {quoted(worded[0].name)} holds classes and {quoted(amounts[0].name)} holds quantities. "
            "Train a model for each, or pass --task classification."
        )
    return not amounts


def _mostly_numbers(column: Column, rows: HostArray) -> bool:
    """A stray word among a few numbers must not become a class unnoticed, so it counts as numbers, and is refused."""
    bare = column.numerals.valid
    bare[list(column.numerals.units)] = False
    share = bare[column.codes][~has_no_label(column)].mean()
    return (
        bool(duration_unit(column))
        or holds_numbers(column, rows)
        or bool(share >= 0.9 and not zero_padded(column).any())
    )


def _numbers_classes(table: Table, column: Column) -> bool:
    """Whether numbers stand for classes: there are two, or a few that count up from 0 or 1, or the name says so."""
    values = read_quantity(table, column)
    distinct = np.unique(values[~np.isnan(values)])
    if (distinct % 1).any() or not 2 <= len(distinct) <= len(values) / 2:
        return False
    counts_up = distinct[0] in (0, 1) and np.ptp(distinct) == len(distinct) - 1 and len(distinct) <= FEW
    return bool(len(distinct) == 2 or counts_up or {"class", "label", "category"} & set(words(column.name)))
