"""The numbers that texts can stand for. `1,234` stands for two, and only its neighbours can tell which."""

from __future__ import annotations

import functools
import math
import re
import string
import unicodedata
from typing import NamedTuple

import numpy as np

from gradcore.core.backend import HostArray

_SIGNS = "$¢£¤¥֏؋৳฿៛\u20a0-\u20c0"
#: Letters before a number mostly make a code, such as `PC 17599`, so only these are currencies.
_CURRENCY_CODES = (
    "USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|NZD|SEK|NOK|DKK|ISK|PLN|CZK|HUF|RON|BGN|RSD|RUB|UAH|KZT|TRY|TL|ILS|NIS|"
    "AED|SAR|QAR|KWD|EGP|MAD|ZAR|NGN|KES|GHS|BRL|MXN|ARS|CLP|COP|PEN|UYU|KRW|HKD|TWD|SGD|MYR|THB|IDR|PHP|VND|PKR|BDT|LKR|"
    "NPR|RM|R|Ft|Kč|zł|lei|лв|грн|руб|Bs|Gs|Tk|din|kn"
)
_CURRENCY_MARKS = rf"[A-Z]{{0,3}}[{_SIGNS}]|[DNS]?[Kk]r|Rs|Rp|S?[Ff]r|[KTU][Ss]h|S/"
_CURRENCY = rf"(?:{_CURRENCY_MARKS})(?:(?<=[a-z/])\.)?|(?:{_CURRENCY_CODES})\.?(?= |\d+[.,])"
_UNIT = rf"{_CURRENCY}|[%‰]|°?[^\W\d_]{{1,8}}[23]?\.?(?:/[^\W\d_]{{1,4}}[23]?)?|°"
_DECORATED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? *(?P<currency>{_CURRENCY}|%)? *(?P<late_open>\()?(?P<late_sign>[-+])? ?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]{0,40}\d)?)(?:[.,]--?|\.)?(?P<exponent>[eE][-+]?\d+)?(?P<minus>-)?"
    rf"(?P<close>\))? *(?P<unit>{_UNIT})?(?P<late_minus>-)?(?P<late_close>\))?"
)
_IS_CURRENCY = re.compile(rf"{_CURRENCY_MARKS}|{_CURRENCY_CODES}|[円元원]")
#: How a spreadsheet's accounting format shows zero.
_ACCOUNTING_ZERO = re.compile(rf"([A-Z]{{0,3}}[{_SIGNS}]) *-|- *([{_SIGNS}])")
# Digits are grouped in threes, or in twos before the last three as in India.
_GROUPED = r"(?:\d*|[1-9]\d{{0,2}}([{0}' ])(?:\d{{3}}\1)*\d{{3}}|[1-9]\d?(?:{0}\d\d)+{0}\d{{3}})(?:{1}\d*)?"
_WITH_POINT = re.compile(_GROUPED.format(",", r"\."))
_WITH_COMMA = re.compile(_GROUPED.format(r"\.", ","))
_TEXTS_AT_A_TIME, _LONGEST_BARE = 50_000, 24
_TYPOGRAPHY = str.maketrans("−–‐△▲’٫٬", "-----'.,", "\u200e\u200f\u061c")


class Numerals(NamedTuple):
    """For each text, its value if the decimal mark is a point and if it is a comma. NaN means that it has none."""

    point: HostArray
    comma: HostArray
    #: The unit or currency beside a number, by the text's position.
    units: dict[int, str]

    @property
    def valid(self) -> HostArray:
        return np.asarray(~(np.isnan(self.point) & np.isnan(self.comma)))

    @property
    def ambiguous(self) -> HostArray:
        return np.asarray(np.abs(self.point - self.comma) > 0)

    @property
    def marks(self) -> set[str]:
        """The decimal marks that some text cannot do without."""
        point, comma = ~np.isnan(self.point), ~np.isnan(self.comma)
        return {mark for mark, alone in ((".", point & ~comma), (",", comma & ~point)) if alone.any()}


def read_numeral(text: str) -> tuple[float, float, str]:
    """One text's value with a decimal point, its value with a decimal comma, and its unit."""
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY) if len(text) < 64 else ""
    if not (found := _DECORATED.fullmatch(text)):
        zero = text[-1:] and not text[-1].isalnum() and _ACCOUNTING_ZERO.fullmatch(text)
        return (0.0, 0.0, zero[1] or zero[2]) if zero else (math.nan, math.nan, "")
    opened, closed = (bool(found[side] or found[f"late_{side}"]) for side in ("open", "close"))
    if opened != closed:
        return math.nan, math.nan, ""
    sign = -1 if opened or "-" in found.group("sign", "late_sign", "minus", "late_minus") else 1
    digits = found["digits"] if found["digits"].isascii() else re.sub(r"\d", lambda d: str(int(d[0])), found["digits"])

    def value(spelling: re.Pattern[str], mark: str) -> float:
        if not spelling.fullmatch(digits):
            return math.nan
        number = float(re.sub(rf"[^\d{mark}]", "", digits).replace(mark, ".") + (found["exponent"] or ""))
        return sign * number if math.isfinite(number) else math.nan

    # Nobody groups the digits before an exponent.
    point = math.nan if found["exponent"] and "," in digits else value(_WITH_POINT, ".")
    comma = math.nan if found["exponent"] and "." in digits else value(_WITH_COMMA, ",")
    return point, comma, (found["currency"] or "").rstrip(".") + (found["unit"] or "").rstrip(".")


def is_currency(unit: str) -> bool:
    return bool(_IS_CURRENCY.fullmatch(unit))


def is_number(text: str) -> bool:
    point, comma, _ = read_numeral(text)
    return not (math.isnan(point) and math.isnan(comma))


def _read_bare(texts: HostArray, mark: str, own: HostArray, other: HostArray) -> None:
    """Write the values of texts such as -12.5 into `own`, and into `other` what they are if `mark` groups digits."""
    places = np.flatnonzero(np.strings.str_len(texts))
    signed = texts[places]
    unsigned = np.strings.lstrip(signed, "-")
    length, at = np.strings.str_len(unsigned), np.strings.find(unsigned, mark)
    letters = unsigned.view(np.uint32).reshape(len(unsigned), unsigned.itemsize // 4)
    digits = (letters - ord("0") < 10).sum(axis=1)
    bare = (digits > 0) & (digits + (at >= 0) == length) & (np.strings.str_len(signed) - length <= 1)
    spelled = signed[bare].tolist()
    numbers = np.fromiter(map(float, spelled if mark == "." else (text.replace(",", ".") for text in spelled)), float)
    groups_thousands = (at >= 1) & (at <= 3) & (length - at == 4) & (letters[:, 0] != ord("0"))
    own[places[bare]] = numbers
    other[places[bare]] = np.select([at[bare] < 0, groups_thousands[bare]], [numbers, np.rint(numbers * 1e3)], np.nan)


def read_numerals(texts: HostArray) -> Numerals:
    """Bare digits with at most one mark are read all at once, and whatever is left one by one."""
    point, comma = np.full(len(texts), np.nan), np.full(len(texts), np.nan)
    lengths = np.strings.str_len(texts)
    # NumPy is several times as fast on strings of a fixed width.
    for start in range(0, len(texts), _TEXTS_AT_A_TIME):
        part = slice(start, start + _TEXTS_AT_A_TIME)
        fixed = texts[part].astype(f"U{np.clip(lengths[part].max(), 1, _LONGEST_BARE)}")
        fixed[lengths[part] > _LONGEST_BARE] = ""
        _read_bare(fixed, ".", point[part], comma[part])
        _read_bare(np.where(np.isnan(point[part]), fixed, ""), ",", comma[part], point[part])
    left = np.flatnonzero(np.isnan(point) & np.isnan(comma) & (lengths > 0))
    units, starts_a_code = {}, functools.cache(lambda stem: not is_number(stem + "1"))
    for position, text in zip(left.tolist(), texts[left].tolist(), strict=True):
        # Of a million ids such as K1042, one shows that none is a number.
        if (stem := text.rstrip(string.digits)).isalpha() and text[-1].isdigit() and starts_a_code(stem):
            continue
        point[position], comma[position], unit = read_numeral(text)
        if unit and not (math.isnan(point[position]) and math.isnan(comma[position])):
            units[position] = unit
    return Numerals(point, comma, units)
