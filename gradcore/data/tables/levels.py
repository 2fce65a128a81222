"""A column as categories."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gradcore.core.backend import HostArray
from gradcore.data.tables.table import MISSING, Column
from gradcore.data.tables.words import fold


def level_key(text: str) -> str:
    """What the spellings of one level share: `Yes` and `yes.`, `2` and `2.0`, but not `7` and `007`."""
    key = fold(text)
    if key in MISSING:
        return ""
    if number := re.fullmatch(r"(-?\d+)[.,](\d+)", key):
        return f"{number[1]}.{number[2]}" if number[2].strip("0") else number[1]
    return key.removesuffix(".") or key


def find_levels(tally: pd.Series[int]) -> tuple[dict[str, int], dict[str, str]]:
    """Each level's count under its commonest spelling, and the level of each other spelling. Blank is ""."""
    levels: dict[str, int] = {}
    commonest: dict[str, str] = {"": ""}
    merged = {}
    for text, count in zip(tally.index.tolist(), tally.tolist(), strict=True):
        key = level_key(text)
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
    loose = {level_key(level): code for level, code in reversed(exact.items())}
    positions, texts = pd.factorize(column.texts.astype(object))
    codes = [exact[text] if text in exact else loose.get(level_key(text), -1) for text in texts]
    return np.asarray(np.array(codes, np.int64)[positions][column.codes])
