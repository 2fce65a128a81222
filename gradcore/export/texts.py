"""What a file must know to read a table's text: the spellings of levels, and the layouts of dates."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gradcore import ops
from gradcore.data.tables.features import Category, Date, Feature, Number
from gradcore.data.tables.levels import _TRUTHS, level_codes, level_key
from gradcore.data.tables.numbers import DURATIONS
from gradcore.data.tables.numerals import read_numeral
from gradcore.data.tables.table import MISSING, MISSING_QUANTITY, Column

#: The numbers in a date's text, as they come: three for the day, three for the time, and two for the zone, which
#: have its sign. All are NaN for a gap, and -1 for a text of another layout.
FIELDS = 8


def _cases(texts: Iterable[str]) -> set[str]:
    return {case(text) for text in texts for case in (str, str.lower, str.upper, str.title, str.capitalize)}


def spellings(category: Category, missing: Sequence[str]) -> dict[str, int]:
    """The codes that `predict` gives to the likely spellings of the levels. Any other text has the code 0."""
    keys = [*map(level_key, category.levels), *_TRUTHS, *missing]
    variants = [f"{key}.0" if re.fullmatch(r"-?\d+", key) else f"{key}." for key in keys if key]
    texts = sorted(_cases([*category.levels, *keys, *variants, *MISSING, "NaN", "NaT"]))
    column = functools.reduce(Column.without, missing, Column.of_text(category.name, np.array(texts, object)))
    codes = (level_codes(column, category.levels) + 1).tolist()
    return {text: code for text, code in zip(texts, codes, strict=True) if code}


def missing_numbers(missing: Sequence[str]) -> list[float]:
    numbers = [float(np.fmin(*read_numeral(marker)[:2])) for marker in missing]
    return [number for number in numbers if not np.isnan(number)]


def missing_dates(missing: Sequence[str]) -> list[str]:
    """In lower case."""
    return sorted({*MISSING_QUANTITY, *map(str.lower, missing)})


def _is_clock(date: Date) -> bool:
    return not date.offsets and "time" in date.scales and 0 <= date.scales["time"][0] < 1


def layouts(date: Date) -> list[str]:
    """In the notation of `read_moment`, in c/support.h."""
    if _is_clock(date):
        return ["2[:.]2|[:.]2f"]
    time = "[ T]2[:]2[:]2fz2[:]2" if date.offsets else "|[ T]2[:]2|[:]2f"
    days = ["4[-/.]2[-/.]2", "2[-/.]2[-/.]4"][: 1 + (date.order in ("day-first", "month-first"))]
    return [day + time for day in days]


def described(feature: Feature) -> str:
    """What a file takes for a column."""
    if isinstance(feature, Number):
        unit = "seconds" if feature.unit in DURATIONS else feature.unit
        return f"a number in {unit}, or NaN" if unit else "a number, or NaN"
    if isinstance(feature, Category):
        return "text"
    if _is_clock(date := feature):
        return "a time such as 18:30:00"
    own = {"day-first": " or 31/01/2024", "month-first": " or 01/31/2024"}.get(date.order or "", "")
    time = " followed by a time such as 18:30:00Z or 18:30:00+01:00" if date.offsets else ", with or without 18:30:00"
    return f"a date such as 2024-01-31{own}{time}"


def _days_since_1970(months: Any, day: Any) -> Any:
    """`months` count from March of the year 0, so that a leap day ends its year."""
    year = months // 12
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * (months % 12) + 2) // 5 + day - 719469


def days_of(date: Date, fields: Any) -> tuple[Any, Any]:
    """From a tensor of (rows, FIELDS): what `read_dates` gives, and which rows are no date."""
    first, second, third, hour, minute, seconds, zone_hours, zone_minutes = fields.unbind(1)
    if _is_clock(date):
        days, is_wrong, (hour, minute, seconds) = 0, first < 0, (first, second, third)
    else:
        is_year_first = first > 99
        own = (first, second) if date.order == "month-first" else (second, first)
        year, month, day = (
            ops.where(is_year_first, a, b) for a, b in zip((first, second, third), (third, *own), strict=True)
        )
        months = 12 * year + month - 3
        days = _days_since_1970(months, day)
        is_wrong = (month < 1) | (month > 12) | (day < 1) | (days >= _days_since_1970(months + 1, 1))
    days = days + (3600 * hour + 60 * minute + seconds) / 86400
    days = days - (zone_hours + zone_minutes / 60) / 24 if date.offsets else days
    return days, is_wrong | (hour > 24) | (minute > 59) | (seconds > 60)


def some_dates(date: Date, random: np.random.Generator, count: int) -> list[str]:
    centre, spread = date.scales.get("time", (19_000, 1))
    seconds = 86400 * np.clip(centre + spread * random.uniform(-1, 1, count), -60_000, 80_000)
    texts = seconds.astype(np.int64).astype("datetime64[s]").astype(str).tolist()
    return [text[-8:] if _is_clock(date) else f"{text}+01:00" if date.offsets else text for text in texts]
