"""Deciding what a column is, from the training rows."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np
import pandas as pd

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.tables import limits
from gradcore.data.tables.dates import date_parts, looks_like_dates, read_dates
from gradcore.data.tables.features import Category, Date, Feature, Number
from gradcore.data.tables.levels import find_levels, level_key, na_level
from gradcore.data.tables.numbers import Quantities, duration_unit, in_unit, read_durations, read_numbers, units
from gradcore.data.tables.scaling import robust_scale
from gradcore.data.tables.table import MISSING, Column, Table, as_text
from gradcore.data.tables.words import counted, listed, quoted, words

_ID_WORDS = {"id", "uuid", "guid"}
_COUNTER_WORDS = {"index", "idx", "row", "rownames", "no", "nr", "number", "key", "serial", "unnamed", "#"}
_KEY_WORDS = {"no", "nr", "num", "number", "nummer", "numéro", "número", "key", "code", "index", "#"}
_AXIS_WORDS = {"year", "month", "week", "day", "hour", "time", "age", "step", "t", "x"}
#: A month's name that the wrong encoding has garbled leaves this much.
_WORDED_DATE = re.compile(r"\d{1,4}\D{2,20}\d{2,4}\b")
#: A column with no more values than this loses nothing as categories.
FEW = 10
#: The reason to leave out a column that names the rows.
ID = "id"


def infer(table: Table, column: Column, rows: HostArray, targets: HostArray | None) -> Feature | str:
    """The column's feature, or the reason to leave it out. `targets` has a row for each of the table's."""
    if column.among(MISSING)[column.codes[rows]].all():
        return "empty"
    if duration_unit(column):
        return as_number(table, column, rows)
    if looks_like_dates(column) and (date := _as_date(table, column, rows)):
        return date
    if table.origin.encoding_is_guessed and all(map(_WORDED_DATE.match, column.cells(rows[:3]).tolist())):
        table.require_sure_letters(column, np.ones(len(table), bool))
    if not holds_numbers(column, rows):
        feature = as_category(table, column, rows)
        _report_numbers_among_text(table, column, rows, feature)
        return feature
    if _ID_WORDS.intersection(words(column.name)[-1:]) and _is_whole(column.numerals.point):
        return as_category(table, column, rows)
    return ID if _counts_rows(column, rows, targets) else as_number(table, column, rows)


def _is_whole(numbers: HostArray) -> bool:
    return not (numbers % 1 > 0).any()


def zero_padded(column: Column) -> HostArray:
    """The rows that hold a code such as 007."""
    if not column.is_text:
        return np.zeros(len(column.codes), bool)
    padded = column.numerals.point % 1 == 0
    texts = column.values[padded]
    padded[padded] = np.strings.startswith(texts, "0") & np.strings.isdecimal(texts) & (np.strings.str_len(texts) > 1)
    return np.asarray(padded[column.codes])


def holds_numbers(column: Column, rows: HostArray) -> bool:
    """Whether numbers are the rule in these rows, and any other cell an exception."""
    codes, numerals = column.codes[rows], column.numerals
    numeric = numerals.valid[codes]
    numbers = np.fmin(numerals.point, numerals.comma)[codes[numeric]]
    if not numeric.any() or (zero_padded(column)[rows].any() and _is_whole(numbers)):
        return False
    others = column.is_word[codes]
    unit_counts = units(column, rows)
    if _are_lettered_codes(column, rows, unit_counts):
        return False
    if not others.any() and len(unit_counts) <= 1:
        return True
    # Levels such as 0, 1, 2 and 3+ repeat, and numbers with a stray word among them mostly do not.
    if len(np.unique(numbers)) <= min(FEW, len(numbers) // 2):
        return False
    if len(unit_counts) > 3 and unit_counts.total() > 0.1 * len(numbers):
        return False
    if others.sum() <= 0.1 * len(numbers):
        return True
    return len(column.tally(rows[others])) <= min(3, len(numbers) - 1)


def _are_lettered_codes(column: Column, rows: HostArray, unit_counts: Counter[str]) -> bool:
    """Such as the house numbers 15, 16a and 16b. The letters of 5k, 300g and 2h are units."""
    letters = {unit.lower() for unit in unit_counts}
    if not letters or not all(len(unit) == 1 and unit.isalpha() for unit in letters) or letters <= set("kmbglhsdtwy"):
        return False
    lettered, texts = unit_counts.total(), column.values[list(column.numerals.units)].tolist()
    if not all(text[:-1].isdecimal() for text in texts) or max(unit_counts.values()) >= 0.9 * len(rows):
        return False
    return lettered > 0.1 * len(rows) or (lettered > 1 and 2 * len(column.tally(rows)) <= len(rows))


def _report_numbers_among_text(table: Table, column: Column, rows: HostArray, feature: Category | str) -> None:
    numeric = column.numerals.valid[column.codes]
    others = column.is_word[column.codes]
    if numeric[rows].sum() > others[rows].sum():
        lettered = np.isin(column.codes, list(column.numerals.units))
        cause = next(filter(np.any, (others, zero_padded(column), lettered, numeric)))
        table.note(
            f"Column {quoted(column.name)} is mostly numbers but has {table.cite(column, cause)}, so it is "
            f"{'left out' if isinstance(feature, str) else 'taken as categories'}. For numbers, pass --numeric."
        )


def _counts_rows(column: Column, rows: HostArray, targets: HostArray | None) -> bool:
    """Whether these are whole numbers that never repeat, and are named like a key or run on as one does."""
    numbers, name = column.numerals.point[column.codes], set(words(column.name))
    trained = numbers[rows]
    if np.isnan(trained).any() or not _is_whole(trained) or len(np.unique(trained)) < len(trained):
        return False
    if name <= _COUNTER_WORDS:
        return True
    if np.ptp(trained) >= len(numbers) or len(numbers) < 20 or name & _AXIS_WORDS:
        return False
    if name & _KEY_WORDS:
        return True
    # A setting that was stepped through, such as a temperature, also runs on without a gap.
    first = np.nanmin(numbers)
    starts_like_a_key = first in (0, 1) or first >= 100
    return starts_like_a_key and (targets is None or not _follows(targets[rows][np.argsort(trained)]))


def _follows(targets: HostArray) -> bool:
    """Whether some target's ranks differ between five stretches of its rows, as chance has them once in thousands."""
    ranks = pd.DataFrame(targets).rank().to_numpy()
    stretches = np.array_split(ranks - ranks.mean(axis=0), 5)
    between = sum(stretch.sum(axis=0) ** 2 / max(len(stretch), 1) for stretch in stretches)
    return bool((between > min(20, len(ranks) * 2 / 3) * ranks.var(axis=0)).any())


def _strays(column: Column, found: Quantities, rows: HostArray) -> list[str]:
    stray_rows = rows[found.unreadable[rows]]
    return column.tally(stray_rows).index[:FEW].tolist() if len(stray_rows) else []


def _varies(values: HostArray) -> bool:
    return bool(np.fmax.reduce(values) > np.fmin.reduce(values))


def read_in_own_unit(table: Table, column: Column, rows: HostArray) -> tuple[Quantities, str]:
    """The numbers, and the unit that most of them have."""
    if unit := duration_unit(column):
        return read_durations(column, unit), unit
    found, unit_counts = read_numbers(table, column), units(column, rows)
    count = (~np.isnan(found.values[rows])).sum()
    if unit_counts.total() <= 0.1 * count:
        return in_unit(column, found, ""), ""
    unit, most = unit_counts.most_common(1)[0]
    # Some with a unit and some without may be 900 beside 1.2k.
    if most < 0.9 * count and (len(unit_counts) > 1 or unit.lower() in ("k", "m", "b", "%")):
        raise DataError(
            f"Column {quoted(column.name)} mixes units: {listed(map(quoted, unit_counts))}"
            f"{' and none' if unit_counts.total() < count else ''}. Convert it to one, or pass --categorical or --drop."
        )
    return in_unit(column, found, unit), unit


def as_number(table: Table, column: Column, rows: HostArray) -> Number | str:
    found, unit = read_in_own_unit(table, column, rows)
    values = found.values[rows]
    gaps = np.isnan(values)
    if gaps.all() or not (_varies(values) or gaps.any()):
        return "no numbers" if gaps.all() else "constant"
    scale = robust_scale(values).tolist()
    if not np.isfinite(scale).all():
        raise DataError(f"The numbers in column {quoted(column.name)} are too large to scale. Use a larger unit.")
    return Number(column.name, scale, bool(gaps.any()), unit, _strays(column, found, rows))


def suspected_marker(column: Column, rows: HostArray) -> str | None:
    """A round negative number, such as -999, that repeats far below all others."""
    values = np.fmin(column.numerals.point, column.numerals.comma)[column.codes[rows]]
    least = np.fmin.reduce(values)
    rest = values[values > least]
    repeats = (values == least).sum() > max(2, len(values) // 200)
    is_round = least <= -99 and not as_text(-least).strip("9").rstrip("0")[1:]
    return as_text(least) if repeats and is_round and len(rest) and rest.min() > least / 2 else None


def _as_date(table: Table, column: Column, rows: HostArray) -> Date | str | None:
    found, order, offsets = read_dates(table, column)
    days = found.values[rows]
    gaps = np.isnan(days)
    if found.unreadable[rows].sum() > max(1, 0.1 * len(rows)) or gaps.all():
        return None
    scales = {name: robust_scale(part).tolist() for name, part in date_parts(days).items() if _varies(part)}
    if not scales:
        return "constant"
    return Date(column.name, scales, bool(gaps.any()), order, _strays(column, found, rows), offsets)


def as_category(table: Table, column: Column, rows: HostArray, *, forced: bool = False) -> Category | str:
    tally = column.tally(rows)
    present = int((~column.among(MISSING)[column.codes[rows]]).sum())
    spaces = np.mean([text.count(" ") for text in tally.index[:1000]])
    if not forced and len(tally) >= present > FEW // 2:
        return ID if spaces < 0.5 and present == len(rows) else "free text"
    # A code may have a long tail of rare levels, and still say much about the rows of its common ones.
    in_common = present - tally[tally <= 2].sum()
    repeats = len(tally) <= max(2 * FEW, present // 2) or (spaces < 1 and in_common >= max(25 * FEW, present // 5))
    if not forced and (not repeats or (len(tally) > 5 * FEW and spaces >= 5)):
        return "free text"
    counts, merged = find_levels(tally, na_level(table, column))
    if len(counts) == 1:
        return "constant"
    report_merged(table, column, merged)
    # Among many levels, those seen once teach the model what to do with an unknown one.
    kept = [level for level, count in counts.items() if count > 1 or len(counts) <= 2 * FEW or forced]
    return Category(column.name, sorted(kept[: limits.LEVELS], key=lambda level: level_key(level) or level.lower()))


def report_merged(table: Table, column: Column, merged: dict[str, str]) -> None:
    if merged:
        text, level = next(iter(merged.items()))
        table.note(
            f"Column {quoted(column.name)} has {counted(len(merged), 'other spelling')} of its levels, "
            f"such as {quoted(text)}, read as {quoted(level)}."
        )
