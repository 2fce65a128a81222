"""A column as categories."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gradcore.core.backend import HostArray
from gradcore.data.tables.table import MISSING, Column, Table
from gradcore.data.tables.words import fold

_TRUTHS = {
    **dict.fromkeys(
        ("1", "true", "yes", "y", "t", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "vero", "истина"), 1
    ),
    **dict.fromkeys(("0", "false", "no", "n", "f", "falsch", "nein", "faux", "non", "falso", "ложь"), 0),
}
_NUMBER = re.compile(r"(-?\d+)[.,](\d+)")


def level_key(text: str) -> str:
    """What one level's spellings share: `Yes` and `yes.`, `2` and `2.0`, but not `007` and `7`, or `1,000` and `1`."""
    key = fold(text)
    if key in MISSING:
        return ""
    if number := _NUMBER.fullmatch(key):
        return f"{number[1]}.{number[2]}" if number[2].strip("0") or len(number[2]) == 3 else number[1]
    return key.removesuffix(".") or key


def truth(text: str) -> int | None:
    """1 or 0, for a word such as `True` or `no`."""
    return _TRUTHS.get(level_key(text))


def na_level(table: Table, column: Column, *, is_target: bool = False) -> str | None:
    """The column's `NA`, if it is North America or sodium, and not the gap that R writes."""
    spellings = [text for text in ("NA", "Na") if column.is_text and (column.values == text).any()]
    if not spellings or (column.numerals.valid & (column.values != "")).any():
        return None
    tally = column.tally(np.arange(len(table)))
    others = [text for text in tally.index if level_key(text)]
    if not others or all(truth(text) is not None for text in others):
        return None
    na = spellings[0]
    is_code = 2 * sum(
        1 < len(text) <= 5 and text[0].isupper() and text.isupper() == na.isupper() for text in others
    ) > len(others)
    has_other_gaps = len(tally) > len(others) + 1
    if is_code or not is_target:
        return na if is_code or has_other_gaps else None
    marks_gaps = any(
        other.is_text and other.numerals.valid.any() and (other.values == na).any() for other in table.columns
    )
    return na if not has_other_gaps and not marks_gaps and len(others) <= 20 and 10 * tally[na] >= len(table) else None


def find_levels(tally: pd.Series[int], na: str | None = None) -> tuple[dict[str, int], dict[str, str]]:
    """Each level's count under its commonest spelling, and the level of each other spelling. Blank is ""."""
    levels: dict[str, int] = {}
    commonest: dict[str, str] = {"": ""}
    merged = {}
    for text, count in zip(tally.index.tolist(), tally.tolist(), strict=True):
        key = text if text == na else level_key(text)
        level = commonest.setdefault(key, text)
        # Case tells short codes apart, such as the genotypes Aa and aa, when both are in regular use.
        if level != text and len(key) <= 2 and key.isalpha() and key != "no" and 4 * count >= levels[level] > 4:
            level = text
        levels[level] = levels.get(level, 0) + count
        if level not in (text, ""):
            merged[text] = level
    return levels, merged


def level_codes(column: Column, levels: Sequence[str]) -> HostArray:
    """Each row's position among `levels`, or -1."""
    exact = {level: code for code, level in enumerate(levels)}
    loose = {level_key(level) or level.lower(): code for level, code in reversed(exact.items())}
    truths = {truth(level): code for level, code in exact.items() if level}
    if None in truths or len(truths) < len(exact.keys() - {""}):
        truths = {}

    def code_of(text: str) -> int:
        if text in exact:
            return exact[text]
        key = level_key(text)
        # The last is for 1,000 where there is no such level, and it can only be a 1.
        codes = (
            loose.get(key or text.lower()),
            loose.get(key),
            truths.get(truth(text)),
            loose.get(key.removesuffix(".000")),
        )
        return next((code for code in codes if code is not None), -1)

    positions, texts = pd.factorize(column.texts.astype(object))
    codes = list(map(code_of, texts))
    return np.asarray(np.array(codes, np.int64)[positions][column.codes])
