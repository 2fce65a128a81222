"""Whether a table runs in time order, and which of its rows are the latest."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.tables.dates import looks_like_dates, read_dates
from gradcore.data.tables.inference import holds_numbers, read_in_own_unit
from gradcore.data.tables.table import Column, Table
from gradcore.data.tables.words import quoted, words

#: A column of numbers tells the time only if its name has no other words than these.
_TIME_WORDS = {"time", "timestamp", "ts", "t", "unix", "epoch", "year", "yr", "quarter", "month", "week", "day"}
_TIME_WORDS |= {"period", "season", "date", "datetime", "jahr", "año", "année", "num", "no", "number", "index"}
_MERE_COUNTS = {"num", "no", "number", "index"}


def moments(table: Table, column: Column) -> HostArray:
    """Each row's time as a number, or NaN."""
    quiet, rows = replace(table, notes=[]), np.arange(len(table))
    if looks_like_dates(column):
        return read_dates(quiet, column).days.values
    if holds_numbers(column, rows):
        return read_in_own_unit(quiet, column, rows)[0].values
    raise DataError(f"--time takes a column of dates or numbers, and {quoted(column.name)} holds neither.")


def _runs_in_order(times: HostArray) -> bool:
    """Either way, since exports may have the newest row first. Each shop's dates may also start again in turn."""
    known = times[~np.isnan(times)]
    steps = np.sign(np.diff(known))
    steps = steps[steps != 0]
    return bool(len(known) >= 0.9 * len(times) and len(steps) >= 4 and abs(steps.mean()) >= 0.8)


def time_column(table: Table, columns: Sequence[Column]) -> Column | None:
    """The column that the rows are sorted by, if it tells the time."""
    dated = [column for column in columns if looks_like_dates(column)]
    named = [c for c in columns if set(words(c.name)) <= _TIME_WORDS and set(words(c.name)) - _MERE_COUNTS]
    for column in dict.fromkeys([*dated, *named]):
        with suppress(DataError):  # It may be a column that the user has dropped for being unreadable.
            times = moments(table, column)
            # Times of day, and the days of a month or a year, come round again.
            is_cyclic = np.nanmax(times, initial=0) <= 1 if column in dated else _starts_again(times)
            if _runs_in_order(times) and not is_cyclic and (column in dated or not _is_measured(column, times)):
                return column
    return None


def _starts_again(times: HostArray) -> bool:
    steps = np.diff(times[~np.isnan(times)])
    return bool((steps > 0).any() and (steps < 0).any() and np.nanmax(times) <= 366)


def _is_measured(column: Column, times: HostArray) -> bool:
    """A `time` of a few hundred is how long something took, and a table of survivals is often sorted by it."""
    return words(column.name) == ["time"] and bool(np.nanmax(times) < 1e4 and len(np.unique(np.diff(times))) > 3)


def latest(times: HostArray, share: float) -> HostArray:
    """Marks about a share of the rows, all later than the others. Rows of one moment stay together."""
    values, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    if len(values) < 2:
        return np.zeros(len(times), bool)
    later = np.cumsum(counts[::-1])[::-1][1:]
    return np.asarray(times >= values[1 + np.abs(later - share * len(times)).argmin()])
