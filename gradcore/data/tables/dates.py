"""A column as moments, in days since 1970 (UTC where it names a zone). A time of day alone falls on day 0."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.tables.numbers import Quantities
from gradcore.data.tables.table import MISSING_QUANTITY, Column, Table
from gradcore.data.tables.words import fold, quoted, words

_CLOCK = (
    r"(?P<hour>[01]?\d|2[0-4])[:.](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<side>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
)
_DAY = (
    r"\d{1,4}[-/.] ?\d\d?[-/.] ?\d{1,4}|\d{4}[-/]\d\d|\d\d?/\d{4}"
    r"|(?:\d\d?[-/. ]+)?[a-z]{3,9}[-/. ]+(?:\d\d?[-/., ]+\d\d|\d\d?[-/., ]+\d{4}|\d{4})"
    r"|\d\d?[-/. ]+[a-z]{3,9}[-/. ]+\d\d"
)
_MOMENT = re.compile(rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<day>{_DAY})(?:(?:t|,? +){_CLOCK})?$")
_TIME_OF_DAY = re.compile(rf"^(?!\d+\.\d+$){_CLOCK}$")
_NAMED_MONTH = ("%d {} %Y", "{} %d %Y", "%d {} %y", "{} %d %y", "{} %Y")
_CERTAIN = ("%Y %m %d", "%Y %m", "%m %Y", *(form.format(month) for form in _NAMED_MONTH for month in ("%b", "%B")))
_ORDERS = {"day-first": ("%d %m %Y", "%d %m %y"), "month-first": ("%m %d %Y", "%m %d %y")}
_FLOURISH = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b|(?<=\bsep)t\b|[年月日]")
_DATE_WORDS = {"date", "datetime", "timestamp", "datum", "fecha", "dob"}
_SPREADSHEET_1970 = 25569


class Dates(NamedTuple):
    days: Quantities
    #: "day-first" or "month-first", if the spelling has such an order.
    order: str | None = None


def looks_like_dates(column: Column) -> bool:
    """A quick look at some values, which spares free text the full reading."""
    if _names_a_date(column.name) and _numbered_days(column) is not None:
        return True
    present = column.values[~column.among(MISSING_QUANTITY)] if column.is_text else column.values[:0]
    sample = list(map(_plain, present[:: len(present) // 100 + 1].tolist()))
    return 2 * sum(bool(_MOMENT.match(text) or _TIME_OF_DAY.match(text)) for text in sample) > len(sample)


def read_dates(table: Table, column: Column, usual_order: str | None = None) -> Dates:
    if (numbered := _numbered_days(column)) is not None:
        table.note(f"Column {quoted(column.name)} holds dates as numbers. If it does not, train with --numeric.")
        return Dates(Quantities.of(column, numbered))
    texts = _plain_texts(column)
    parts = texts.str.extract(_MOMENT)
    certain, readings = _days(parts["day"], _CERTAIN), _readings(parts["day"])
    order = _order(table, column, readings, usual_order)
    days = np.where(np.isnan(certain), readings[order or "day-first"], certain) + np.nan_to_num(_clock(parts))
    # 18.00.00 is a time, though 10.10.10 in the same column could be a date.
    times = _clock(texts.str.extract(_TIME_OF_DAY)) if np.isnan(days).mean() > 0.1 else days
    if np.isnan(times).sum() < np.isnan(days).sum():
        return Dates(Quantities.of(column, times))
    return Dates(Quantities.of(column, days), order)


def _names_a_date(name: str) -> bool:
    """Only under a name such as `order_date` or `Sold on` are bare numbers suspected of being dates."""
    parts = words(name)
    return bool(_DATE_WORDS.intersection(parts)) or (len(parts) > 1 and parts[-1] in ("on", "at"))


def _plain(text: str) -> str:
    """`Sept 3rd` as `sep 3`, and `2024年1月3日` as `2024-1-3`."""
    return _FLOURISH.sub(lambda found: "-" if found[0] in "年月" else "", fold(text))


def _plain_texts(column: Column) -> pd.Series[str]:
    return pd.Series(list(map(_plain, column.texts.tolist())), dtype=object)


def _numbered_days(column: Column) -> HostArray | None:
    """A spreadsheet's serial numbers, or numbers such as 20240131."""
    numbers = np.fmin(column.numerals.point, column.numerals.comma)
    known = numbers[~np.isnan(numbers)]
    if 2 * len(known) <= (~column.among(MISSING_QUANTITY)).sum():
        return None
    if known.min() >= 10_000 and known.max() < 80_000:
        return np.asarray(numbers - _SPREADSHEET_1970)
    if known.min() >= 1800_00_00 and known.max() < 2200_00_00:
        return _days(pd.Series(np.nan_to_num(numbers).astype(np.int64).astype(str)), ("%Y%m%d",))
    return None


def _days(texts: pd.Series[str], formats: tuple[str, ...]) -> HostArray:
    """Each text's day, by the first format that fits it."""
    codes, distinct = pd.factorize(texts)
    spaced = pd.Series([re.sub(r"[-/., ]+", " ", text) for text in distinct], dtype=object)
    days = np.full(len(distinct) + 1, np.nan)
    for format in formats:
        left = np.flatnonzero(np.isnan(days[:-1]))
        parsed = pd.to_datetime(spaced.iloc[left], format=format, errors="coerce").to_numpy("datetime64[D]")
        days[left] = np.where(np.isnat(parsed), np.nan, parsed.astype(np.int64))
    return days[codes]


def _readings(texts: pd.Series[str]) -> dict[str, HostArray]:
    return {order: _days(texts, formats) for order, formats in _ORDERS.items()}


def _orders_shown(readings: dict[str, HostArray]) -> set[str]:
    """The orders that some date cannot do without."""
    alone = np.isnan(readings["day-first"]) != np.isnan(readings["month-first"])
    return {order for order, days in readings.items() if (alone & ~np.isnan(days)).any()}


def _order(table: Table, column: Column, readings: dict[str, HostArray], usual: str | None) -> str | None:
    """What settles 01/02/2024: the user, the column's other cells, the other columns, or the training file."""
    shown = _orders_shown(readings)
    ambiguous = np.abs(readings["day-first"] - readings["month-first"]) > 0
    if not shown and not ambiguous.any():
        return None
    if table.format.dates:
        return table.format.dates
    if not shown and (np.strings.count(column.texts[ambiguous], ".") >= 2).all():
        return "day-first"
    for other in table.columns if not shown else ():
        if other is not column and other.is_text and looks_like_dates(other):
            days = _plain_texts(other).str.extract(_MOMENT)["day"]
            shown |= _orders_shown(_readings(days[days.str.contains(r"[-/]", na=False)]))
    if len(shown) == 1:
        return min(shown)
    if usual and not shown:
        table.note(f"Dates in {quoted(column.name)} were read {usual}, as in training. If they are not, pass --dates.")
        return usual
    where = ambiguous if ambiguous.any() else ~np.isnan(readings["month-first"])
    raise DataError(
        f"Column {quoted(column.name)} has {table.cite(column, where[column.codes])}, and the other dates "
        f"{'have both orders' if shown else 'do not show the order'} of day and month. "
        "Pass --dates day-first or --dates month-first, or write dates as 2024-01-31."
    )


def _clock(parts: pd.DataFrame) -> HostArray:
    """The share of a day that has passed."""
    hour, minute, second, zone_hour, zone_minute = (
        parts[name].astype(float).to_numpy() for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    hour = np.where(parts["half"].notna(), hour % 12 + 12 * parts["half"].isin(["pm"]), hour)
    zone = np.nan_to_num(zone_hour + np.nan_to_num(zone_minute) / 60) * np.where(parts["side"].isin(["-"]), -1, 1)
    return np.asarray((hour - zone + minute / 60 + np.nan_to_num(second) / 3600) / 24)


def date_parts(days: HostArray) -> dict[str, HostArray]:
    """What a model can use of a moment: the trend, the season, the week and the day. The names are stored."""
    year, hour = 2 * np.pi * np.floor(days) / 365.2425, np.round(days % 1 * 24, 4)
    return {
        "time": days,
        "year_sin": np.sin(year),
        "year_cos": np.cos(year),
        "weekday": (np.floor(days) + 3) % 7,
        "hour": hour,
    }
