"""The numbers that texts can stand for. `1,234` stands for two, and only its neighbours can tell which."""

from __future__ import annotations

import math
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.data.tables.words import by_stem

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
_TEXTS_AT_A_TIME, _LONGEST_BARE, _EXACT_DIGITS = 50_000, 24, 15
_POWERS_OF_TEN = np.array([10**power for power in range(_EXACT_DIGITS + 1)], np.float64)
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


def _read_bare(texts: HostArray, lengths: HostArray) -> tuple[HostArray, HostArray]:
    """The values of texts such as -12.5 with a decimal point and with a decimal comma. Other texts get NaN."""
    width = np.clip(lengths.max(), 1, _LONGEST_BARE)
    # A row for each place in the texts, so that every loop is a long one.
    letters = texts.astype(f"U{width}").view(np.uint32).reshape(-1, width).clip(max=255).T.astype(np.uint8, order="C")
    whole, (digits, decimals, points, commas) = np.zeros(len(texts)), np.zeros((4, len(texts)), np.uint8)
    for place in letters:
        is_digit = (figures := place - ord("0")) < 10
        whole *= is_digit * np.uint8(9) + 1
        whole += is_digit * figures
        digits += is_digit
        decimals += is_digit * (points + commas)
        points += place == ord(".")
        commas += place == ord(",")
    negative, marks = letters[0] == ord("-"), points + commas
    bare = (digits > 0) & (marks <= 1) & (negative + digits + marks == lengths)
    whole = np.where(bare, whole * (1 - 2.0 * negative), np.nan)
    # The quotient of two exact floats is rounded as float() rounds the text.
    numbers = whole / _POWERS_OF_TEN.take(decimals, mode="clip")
    long = np.flatnonzero(bare & (digits > _EXACT_DIGITS))
    numbers[long] = [float(text.replace(",", ".")) for text in texts[long].tolist()]
    # A mark groups thousands only before three digits, and after up to three that do not start with 0.
    first = np.abs(whole) / _POWERS_OF_TEN.take(digits - 1, mode="clip")
    grouped = np.where((decimals == 3) & (digits > 3) & (digits <= 6) & (first >= 1), whole, np.nan)
    return np.where(commas, grouped, numbers), np.where(points, grouped, numbers)


def read_numerals(texts: HostArray) -> Numerals:
    """Bare digits with at most one mark are read all at once, and whatever is left one by one."""
    point, comma, lengths = np.empty(len(texts)), np.empty(len(texts)), np.strings.str_len(texts)
    for start in range(0, len(texts), _TEXTS_AT_A_TIME):
        part = slice(start, start + _TEXTS_AT_A_TIME)
        point[part], comma[part] = _read_bare(texts[part], lengths[part])
    left = np.flatnonzero(np.isnan(point) & np.isnan(comma) & (lengths > 0))
    left, units = left[~by_stem(texts[left], lambda stem: stem.isalpha() and not is_number(stem + "1"))], {}
    for position, text in zip(left.tolist(), texts[left].tolist(), strict=True):
        point[position], comma[position], unit = read_numeral(text)
        if unit and not (math.isnan(point[position]) and math.isnan(comma[position])):
            units[position] = unit
    return Numerals(point, comma, units)
