"""A column as moments, in days since 1970. A time of day alone falls on day 0."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta, timezone, tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.tables import zones
from gradcore.data.tables.moments import Moments, read_moments
from gradcore.data.tables.numbers import Quantities
from gradcore.data.tables.table import MISSING_QUANTITY, Column, Table
from gradcore.data.tables.words import listed, quoted, words

_DATE_WORDS = {"date", "datetime", "timestamp", "datum", "fecha", "dob"}
_SPREADSHEET_1970 = 25569


class Dates(NamedTuple):
    days: Quantities
    #: One of the `ORDERS`, if the spelling leaves a choice.
    order: str | None = None
    #: The hours by which the column's zones are ahead of UTC. With any, `days` are in UTC, and otherwise as written.
    offsets: Sequence[float] | None = ()


class Trained(NamedTuple):
    """What a column of dates was like in training."""

    order: str | None
    #: None in a run of format 1, which took any time without a zone for UTC.
    offsets: Sequence[float] | None
    has_hours: bool


def looks_like_dates(column: Column) -> bool:
    """A quick look at some values, which spares free text the full reading."""
    if _names_a_date(column.name) and _numbered_days(column, latest=60_000) is not None:
        return True
    if not column.is_text or column.is_mostly_numbers:
        return False
    present = column.values[~column.among(MISSING_QUANTITY)]
    sample = present[:: len(present) // 100 + 1].tolist()
    return bool(2 * _moments(sample).valid.sum() > len(sample)) and not _lacks_years(sample)


def _lacks_years(texts: list[str]) -> bool:
    """`May-24` is a month of 2024, but not among `May-01` and `May-31`. Nor is `Set 10` a September among sets."""
    parts = pd.Series(texts).str.extract(r"^(\D+)(\d\d?)$")
    ends = parts[1].astype(float)
    return bool(parts[0].nunique() == 1 or (ends.min() <= 3 and 27 <= ends.max() <= 31))


def read_dates(table: Table, column: Column, trained: Trained | None = None) -> Dates:
    if (numbered := _numbered_days(column)) is not None:
        table.note(f"Column {quoted(column.name)} holds dates as numbers. If it does not, train with --numeric.")
        return Dates(Quantities.of(column, numbered))
    moments = _moments(column.texts.tolist())
    if moments.doubtful_month:
        raise DataError(
            f"Column {quoted(column.name)} has the month {quoted(moments.doubtful_month)}, which is not the same month "
            "in every language, and the other dates do not show the language. Write dates as 2024-01-31."
        )
    order = _order(table, column, moments, table.settled.get(column.name) or (trained and trained.order))
    if order:
        table.settle(column, order, "--dates")
    written = moments.days[order or "day-first"] + np.nan_to_num(moments.clock)
    days, offsets = _in_one_zone(table, column, moments, written, trained)
    return Dates(Quantities.of(column, days), order, offsets)


def _moments(texts: list[str]) -> Moments:
    """18.00.00 is a time, though 10.10.10 in the same column could be a date."""
    dates = read_moments(texts)
    if dates.valid.sum() >= 0.9 * len(texts):
        return dates
    return max(dates, read_moments(texts, dotted_clock=True), key=lambda moments: moments.valid.sum())


def _names_a_date(name: str) -> bool:
    """Only under a name such as `order_date` or `Sold on` are bare numbers suspected of being dates."""
    parts = words(name)
    if len(parts) > 2 and " to date" in " ".join(parts):
        return False
    return bool(_DATE_WORDS.intersection(parts)) or (len(parts) > 1 and parts[-1] in ("on", "at"))


def _numbered_days(column: Column, latest: int = 80_000) -> HostArray | None:
    """A spreadsheet's serial numbers, or numbers such as 20240131 and 20240131093000."""
    numbers = np.fmin(column.numerals.point, column.numerals.comma)
    known = numbers[~np.isnan(numbers)]
    if 2 * len(known) <= (~column.among(MISSING_QUANTITY)).sum() or column.numerals.units:
        return None
    if known.min() >= 10_000 and known.max() < latest:
        return np.asarray(numbers - _SPREADSHEET_1970)
    for scale, spelling in ((1, "%Y%m%d"), (10**6, "%Y%m%d%H%M%S")):
        if known.min() >= 1800_00_00 * scale and known.max() < 2200_00_00 * scale:
            parsed = pd.to_datetime(
                np.nan_to_num(numbers).astype(np.int64).astype(str), format=spelling, errors="coerce"
            )
            return np.asarray((parsed - pd.Timestamp(0)) / pd.Timedelta(days=1))
    return None


def _possible_orders(texts: HostArray, moments: Moments) -> set[str]:
    """The orders that a column's own cells leave. There are none if no cell depends on the order."""
    readings = np.array(list(moments.days.values()))
    depends = moments.valid & ~(readings == readings[0]).all(axis=0)
    days = {order: found[depends] for order, found in moments.days.items()}
    fitting = {order: ~np.isnan(found) for order, found in days.items()}
    year_last = fitting["day-first"] | fitting["month-first"]
    if fitting["year-first"].all() and not year_last.all():
        return {"year-first"}
    orders = {order for order in ("day-first", "month-first") if fitting[order][year_last].all() and year_last.any()}
    if year_last.any() and not orders:
        return {"day-first", "month-first", "both"}
    if orders and fitting["year-first"].all():
        # 31/01/24 could be in 2031. But years are fewer than the days of a month, and seldom come before a slash.
        usual, unusual = (len(np.unique(days[order] // 365.2425)) for order in (min(orders), "year-first"))
        if unusual < usual or (unusual == usual and (np.strings.find(texts[depends], "-") >= 0).all()):
            orders.add("year-first")
    return orders


def _order(table: Table, column: Column, moments: Moments, usual: str | None) -> str | None:
    """What settles 01/02/03: the user, the column's other cells, the other columns, or the training file."""
    orders = _possible_orders(column.texts, moments)
    if not orders or table.format.dates:
        return table.format.dates if orders else None
    usual = usual or table.habits.dates
    if usual == "year-first" and (~np.isnan(moments.days[usual]) == moments.valid).all():
        orders = {usual}
    elif usual and len(orders) > 1:
        orders.discard("year-first")
    readings = np.array([moments.days[order] for order in sorted(orders - {"both"})])
    differs = moments.valid & ~(readings == readings[0]).all(axis=0)
    if not differs.any():
        return min(orders) if len(orders) == 1 else None
    if "both" not in orders:
        dotted = (np.strings.count(column.texts[differs], ".") >= 2).all()
        if dotted and orders == {"day-first", "month-first"} and usual != "month-first":
            return "day-first"
        if len(shown := orders & _shown_elsewhere(table, column)) == 1:
            return min(shown)
        if usual in orders and not shown:
            table.note(
                f"Dates in {quoted(column.name)} were read {usual}, as in training. If they are not, pass --dates."
            )
            return usual
    choices = " or ".join(f"--dates {order}" for order in sorted(orders - {"both"}))
    raise DataError(
        f"Column {quoted(column.name)} has {table.cite(column, differs[column.codes])}, and the other dates "
        f"{'have both orders' if 'both' in orders else 'do not show the order'} of its parts. "
        f"Pass {choices}, or write dates as 2024-01-31."
    )


def _shown_elsewhere(table: Table, column: Column) -> set[str]:
    shown = set()
    for other in table.columns:
        if other is not column and other.is_text and looks_like_dates(other):
            texts = other.values[np.strings.count(other.values, ".") < 2]
            orders = _possible_orders(texts, read_moments(texts.tolist())) if len(texts) else set()
            shown |= orders if len(orders) == 1 else set()
    return shown


def _hours_ahead(zone: tzinfo, days: HostArray, *, of_utc: bool = False) -> HostArray:
    """A zone's offset at its own times, or at times in UTC."""
    times = pd.DatetimeIndex(np.clip(np.nan_to_num(days) * 86400, -9e9, 9e9).astype(np.int64).astype("datetime64[s]"))
    if of_utc:
        placed = times.tz_localize("UTC").tz_convert(zone)
    else:
        placed = times.tz_localize(zone, ambiguous=np.ones(len(times), bool), nonexistent="shift_forward")
    return np.asarray((placed.tz_localize(None) - placed.tz_convert(None)) / pd.Timedelta(hours=1))


def _in_one_zone(
    table: Table, column: Column, moments: Moments, written: HostArray, trained: Trained | None
) -> tuple[HostArray, Sequence[float] | None]:
    """Times in UTC if any in training had a zone, and otherwise by the clocks that training's were read from."""
    name = table.format.time_zone or table.habits.time_zone
    home, offset = name and zones.zone_named(name), moments.offset.copy()
    for word, positions in moments.zones.items():
        at, zone = np.concatenate(positions), zones.zone_named(word)
        if zone and not (home and word in zones.SHARED):
            offset[at] = _hours_ahead(zone, written[at])
            if word in zones.SHARED:
                table.note(f"{word.upper()} was read as {zone}. If it is another zone, pass --time-zone.")
    zoned = ~np.isnan(offset) & ~np.isnan(written)
    offsets = trained.offsets if trained else np.unique(offset[zoned]).tolist()
    in_utc, bare = written - np.nan_to_num(offset) / 24, ~zoned & ~np.isnan(written)

    def unsettled(where: HostArray, cause: str) -> DataError:
        return DataError(
            f"Column {quoted(column.name)} has {table.cite(column, where[column.codes])}, and {cause}. "
            "Name the zone of the times that have none with --time-zone, such as Europe/Paris or -06:00."
        )

    if offsets is None or not (bare if offsets else zoned).any():
        return in_utc, offsets
    if offsets:
        if not home:
            seen = [timezone(timedelta(hours=hours)) for hours in offsets]
            if len(seen) > 1 and (timed := bare & ~np.isnan(moments.clock)).any():
                raise unsettled(
                    timed, f"{'in training it had' if trained else 'also'} times in {listed(map(str, seen), 3)}"
                )
            home = seen[0]
            table.note(f"Times without a zone in {quoted(column.name)} were read as {home}, like its others.")
        return np.where(bare, written - _hours_ahead(home, written) / 24, in_utc), offsets
    if home:
        return np.where(zoned, in_utc + _hours_ahead(home, in_utc, of_utc=True) / 24, written), offsets
    if trained and trained.has_hours and (shifted := zoned & (offset != 0)).any():
        raise unsettled(shifted, "its times had no zone in training")
    return np.where(zoned & (offset != 0), np.floor(written), written), offsets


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
