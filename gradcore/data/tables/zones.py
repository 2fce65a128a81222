"""Time zones, by the names that people give them."""

from __future__ import annotations

import re
import zoneinfo
from datetime import timedelta, timezone, tzinfo
from functools import cache

_HOURS = (
    "hst -10, akst -9, pst akdt -8, mst pdt -7, cst mdt -6, est cdt -5, edt ast -4, nst -3.5, adt brt art -3, "
    "ndt -2.5, z utc gmt wet 0, cet mez bst west wat 1, cest mesz eet sast cat 2, eest msk eat trt idt 3, pkt 5, "
    "ist 5.5, ict wib 7, sgt hkt awst myt pht 8, jst kst 9, acst 9.5, aest 10, acdt 10.5, aedt 11, nzst 12, nzdt 13"
)
_ABBREVIATIONS = {name: float(hours) for *names, hours in map(str.split, _HOURS.split(",")) for name in names}
#: Other countries use these too, as China does CST. --time-zone overrules them.
SHARED = {"cst", "ast", "bst", "ist"}
_OFFSET = re.compile(r"(?:utc|gmt)?([-+])(0?\d|1[0-4]):?([0-5]\d)?")


@cache
def _places() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones()}


def zone_named(name: str) -> tzinfo | None:
    """The zone of an abbreviation, an offset such as -06:00, or a place such as Europe/Paris."""
    name = name.lower()
    if name in _ABBREVIATIONS:
        return timezone(timedelta(hours=_ABBREVIATIONS[name]))
    if offset := _OFFSET.fullmatch(name):
        return timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    return zoneinfo.ZoneInfo(_places()[name]) if "/" in name and name in _places() else None
