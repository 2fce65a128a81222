"""The moments that texts can stand for. `01/02/03` stands for three, and only its neighbours can tell which.

A column's dates have few shapes, such as `00 may 0000 00:00`. Each shape is parsed once, and its digits all at once.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from gradcore.core.backend import HostArray
from gradcore.data.tables.format import ORDERS
from gradcore.data.tables.months import WORD, Language, languages_of, plain
from gradcore.data.tables.zones import zone_named

_ZEROS = str.maketrans("123456789", "0" * 9)
_LONGEST = 80
_SECOND = r"(?P<second>00)(?:[.,](?P<fraction>0+))?"
_CLOCKS = [
    re.compile(rf"(?<![0+])(?P<hour>00?)[:h時时点시] ?(?P<minute>00)(?:(?::|[分분] ?){_SECOND}[秒초]?|[分분])?(?!0)"),
    re.compile(rf"(?:(?<=0[ t])|(?<=0, )|(?<=klo )|(?<=kl\. ))(?P<hour>00?)\.(?P<minute>00)(?:\.{_SECOND})?(?![0.])"),
    re.compile(rf"(?<=00[t_])(?P<hour>00)(?P<minute>00)(?:{_SECOND})?(?!0)"),
    re.compile(r"(?<![0.])(?P<hour>00?)(?= ?[ap]\.?m\b)"),
]
_DOTTED_CLOCK = re.compile(r"(?P<hour>00?)\.(?P<minute>00)(?:\.(?P<second>00)|(?= ?[ap]m))(?P<fraction>)(?= ?[ap]m$|$)")
_HALF = re.compile(r"(?<![a-z])(?:(?P<pm>p\.? ?m\b\.?|午後|下午|오후)|a\.? ?m\b\.?|午前|上午|오전)")
_OFFSET = re.compile(r" *(?:utc|gmt|z)? ?(?P<side>[-+])(?P<hour>00?)(?::?(?P<minute>00))?(?!0)(?: ?[(\[].*[)\]]$)?")
_NO_PART = re.compile(r"(?<!0)(000|00000)(?!0)")
_ZONE = re.compile(r"(?<![a-z])[a-z]+(?:/[a-z_-]+)*")
_NUMERIC_DAY = re.compile(r"0+(?:[-/._] ?0+){2}|0000 00? 00?|00? 00? 0000|0000[-/]00?(?!0)|00?/0000")
_FILLER_WORDS = (
    "t at of the st nd rd th er o de del d den um uhr a as las alle ore om kl klo h hs r roku г года в р року"
)
_FILLERS = {*_FILLER_WORDS.split(), *"年月日년월일"}


class Moments(NamedTuple):
    """For each text. NaN means that it has none."""

    #: Days since 1970, in each order of day, month and year. A time of day alone falls on day 0.
    days: Mapping[str, HostArray]
    #: The share of the day that has passed.
    clock: HostArray
    #: Hours ahead of UTC, where a text has them as digits.
    offset: HostArray
    #: The positions of the texts that name each zone.
    zones: Mapping[str, list[HostArray]]
    #: A month's name that the column's possible languages do not agree on.
    doubtful_month: str | None

    @property
    def valid(self) -> HostArray:
        return np.asarray(~np.isnan(list(self.days.values())).all(axis=0))


@dataclass
class _Shape:
    """Where the digits of a clock and an offset lie, and what remains for the day."""

    rest: str
    clock: dict[str, slice] = field(default_factory=dict)
    offset: dict[str, slice] = field(default_factory=dict)
    sign: int = 1
    afternoon: bool | None = None
    zone: str | None = None

    def take(self, found: re.Match[str]) -> dict[str, slice]:
        self.rest = self.rest[: found.start()] + " " * len(found[0]) + self.rest[found.end() :]
        return {name: slice(*found.span(name)) for name, text in found.groupdict().items() if text}


def _without_clock(text: str, dotted_clock: bool) -> _Shape:
    shape = _Shape(text)
    clocks = [_DOTTED_CLOCK.match] * dotted_clock + [clock.search for clock in _CLOCKS]
    if clock := next(filter(None, (search(text) for search in clocks)), None):
        shape.clock = shape.take(clock)
        if half := _HALF.search(shape.rest, max(clock.start() - 3, 0)):
            shape.afternoon = bool(shape.take(half))
        if offset := _OFFSET.match(shape.rest, clock.end()):
            shape.offset, shape.sign = shape.take(offset), int(f"{offset['side']}1")
        for word in _ZONE.finditer(shape.rest, clock.end()):
            if zone_named(word[0]):
                shape.zone = None if shape.offset else word[0]
                shape.take(word)
    return shape


def read_moments(texts: Sequence[str], *, dotted_clock: bool = False) -> Moments:
    """With `dotted_clock`, 10.10.10 is a time and not a date."""
    texts = [plain(text) if len(text) <= _LONGEST else "" for text in texts]
    codes, outlines = pd.factorize(np.array([text.translate(_ZEROS) for text in texts], object))
    shapes = {code: _without_clock(outline, dotted_clock) for code, outline in enumerate(outlines) if "0" in outline}
    # Loading every language is slow, and needless for codes: no part of a date has three digits, or five.
    words = {word for shape in shapes.values() if not _NO_PART.search(shape.rest) for word in _words(shape.rest)}
    languages = languages_of(sorted(words)[:200])
    doubtful = [word for word in words if len({language.months.get(word) for language in languages} - {None}) > 1]

    days = {order: np.full(len(texts), np.nan) for order in ORDERS}
    clock, offset, zones = np.full(len(texts), np.nan), np.full(len(texts), np.nan), dict[str, list[HostArray]]()
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    for code, shape in shapes.items():
        if not (layouts := _layouts(shape, languages[0])):
            continue
        at = groups[code]
        digits = np.array([texts[position] for position in at.tolist()]).view(np.int32).reshape(len(at), -1) - ord("0")
        if shape.clock:
            clock[at] = _clock(digits, shape)
        if shape.offset:
            hours, minutes = (_number(digits, shape.offset.get(part, 0)) for part in ("hour", "minute"))
            offset[at] = shape.sign * (hours + minutes / 60)
        if shape.zone:
            zones.setdefault(shape.zone, []).append(at)
        for order, layout in layouts.items():
            days[order][at] = _days(digits, *layout) + (clock[at] * 0 if shape.clock else 0)
    return Moments(days, clock, offset, zones, min(doubtful, default=None))


#: A year, a month and a day: each a number, or the place of its digits.
_Layout = tuple[slice | int, slice | int, slice | int]


def _words(rest: str) -> list[str]:
    return [word for word in WORD.findall(rest.replace("0日", "0 ")) if word not in _FILLERS]


def _layouts(shape: _Shape, language: Language) -> dict[str, _Layout]:
    """What the numbers are in each order that the shape allows."""
    rest, words = shape.rest, _words(shape.rest)
    numbers = [slice(*found.span()) for found in re.finditer("0+", rest)]
    lengths = [number.stop - number.start for number in numbers]
    named = [word for word in words if word in language.months]
    # Tuesday is "mar" in several languages.
    named = named[1:] if len(named) > 1 and named[0] in language.weekdays else named
    if len(named) > 1 or not all(word in language.months or word in language.weekdays for word in words):
        return {}
    if named:
        month = language.months[named[0]]
        if len(numbers) == 1 and (lengths == [4] or (lengths == [2] and rest.index(named[0]) < numbers[0].start)):
            return dict.fromkeys(ORDERS, (numbers[0], month, 1))
        if len(numbers) != 2:
            return {}
        year_first = lengths[0] == 4
        return dict.fromkeys(ORDERS, (numbers[not year_first], month, numbers[year_first]))
    if not numbers:
        return dict.fromkeys(ORDERS, (1970, 1, 1)) if shape.clock and not words else {}
    if lengths == [8] and shape.clock:
        start = numbers[0].start
        return dict.fromkeys(
            ORDERS, (slice(start, start + 4), slice(start + 4, start + 6), slice(start + 6, start + 8))
        )
    is_asian = bool(re.search("0 ?[年년] ?0+ ?[月월]", rest))
    day = _NUMERIC_DAY.search(rest)
    if not is_asian and (day is None or len(re.findall("0+", day[0])) != len(numbers)):
        return {}
    if len(numbers) == 2:
        year_first = is_asian or lengths[0] == 4
        return dict.fromkeys(ORDERS, (numbers[not year_first], numbers[year_first], 1))
    if len(numbers) != 3:
        return {}
    first, second, third = numbers
    if is_asian or lengths[0] == 4:
        return dict.fromkeys(ORDERS, (first, second, third))
    return {
        "day-first": (third, second, first),
        "month-first": (third, first, second),
        "year-first": (first, second, third),
    }


def _number(digits: HostArray, place: slice | int) -> HostArray:
    if isinstance(place, int):
        return np.full(len(digits), place)
    return np.asarray(digits[:, place] @ 10.0 ** np.arange(place.stop - place.start)[::-1])


def _days(digits: HostArray, *layout: slice | int) -> HostArray:
    lengths = [place.stop - place.start if isinstance(place, slice) else 2 for place in layout]
    if lengths[0] not in (2, 4) or max(lengths[1:]) > 2:
        return np.full(len(digits), np.nan)
    year, month, day = (_number(digits, place).astype(np.int64) for place in layout)
    year += np.where(year < 69, 2000, 1900) * (year < 100) * (lengths[0] == 2)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, following = (
        start.astype("datetime64[D]").astype(np.int64) for start in (months, months + np.timedelta64(1, "M"))
    )
    valid = (year > 0) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    return np.where(valid, first + day - 1, np.nan)


def _clock(digits: HostArray, shape: _Shape) -> HostArray:
    hour, minute, second = (_number(digits, shape.clock.get(part, 0)) for part in ("hour", "minute", "second"))
    valid = (hour <= 24) & (minute < 60) & (second <= 60)
    if fraction := shape.clock.get("fraction"):
        second = second + _number(digits, fraction) / 10.0 ** (fraction.stop - fraction.start)
    if shape.afternoon is not None:
        hour = hour % 12 + 12 * shape.afternoon
    return np.where(valid, (hour + minute / 60 + second / 3600) / 24, np.nan)
