"""Comparing what people typed, and quoting it back to them."""

from __future__ import annotations

import difflib
import functools
import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gradcore.core.backend import HostArray


def fold(text: str) -> str:
    """Text without the differences of case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def name_key(name: str) -> str:
    """What the spellings of one column's name share: `body_mass`, `Body Mass` and `BodyMass`."""
    return re.sub("[ _]", "", fold(name))


def words(name: str) -> list[str]:
    """The words of a name such as `PassengerId` or `order_date`."""
    return re.findall(r"[^\W_]+|#", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def by_stem(texts: HostArray, test: Callable[[str], bool]) -> HostArray:
    """Whether each text passes a test once its last digits are gone. A million ids such as K1042 take one call."""
    stems, is_new = np.strings.rstrip(texts, string.digits), np.ones(len(texts), bool)
    is_new[1:] = stems[1:] != stems[:-1]
    passes = np.fromiter(map(functools.cache(test), stems[is_new].tolist()), bool)
    return np.asarray(passes[np.cumsum(is_new) - 1])


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:59] + "…")


def listed(items: Iterable[str], most: int = 12) -> str:
    items = list(items)
    shown = (item if item.isprintable() else quoted(item) for item in items[:most])
    return ", ".join(shown) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, names: Sequence[str]) -> str:
    """A sentence with the names nearest to a mistyped one, or else with all of them."""
    spelled = {fold(other): other for other in names if other}
    near = difflib.get_close_matches(fold(name), spelled) or [key for key in spelled if fold(name) in key][:3]
    if near:
        return f"Did you mean {' or '.join(quoted(spelled[key]) for key in near)}?"
    return f"The columns are {listed(map(quoted, spelled.values()), 30)}."
