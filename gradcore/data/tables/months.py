"""The names of months and weekdays in many languages, from Babel's copy of the Unicode locale data."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Mapping
from functools import cache
from typing import NamedTuple

from gradcore.data.tables.words import fold

_LANGUAGES = (
    "de fr es it pt nl pl cs sk sl hr sr sr_Latn bs ru uk be bg mk ro hu el tr az kk uz sv da nb fi is et lv lt sq ca "
    "gl eu ga cy af sw id ms fil hi bn mr ta te ur fa he ar ar_SY ka hy ja zh ko de_AT es_PE"
)
#: Their months have numbers, and only their weekdays have names.
_NUMBERED = ("ja", "zh", "ko")
#: A run of anything but digits, blanks and the marks between a date's parts.
WORD = re.compile(r"[^\d\s\-/.,:_'’()\[\]+،]+")


class Language(NamedTuple):
    months: Mapping[str, int]
    weekdays: Collection[str]


def plain(text: str) -> str:
    """Without case or accents, and with the digits of any script as ours."""
    if text.isascii():
        return " ".join(text.lower().split())
    bare = re.sub("[\u0300-\u036f\u200e\u200f]", "", unicodedata.normalize("NFD", fold(text))).replace("ı", "i")
    return re.sub(r"\d", lambda digit: str(int(digit[0])), unicodedata.normalize("NFC", bare))


@cache
def _language(code: str) -> Language:
    from babel import Locale

    def words(names: Mapping[str, Mapping[str, Mapping[int, str]]]) -> list[tuple[list[str], int]]:
        forms = [names[context][width] for context in ("format", "stand-alone") for width in ("wide", "abbreviated")]
        return [(WORD.findall(plain(name)), number) for form in forms for number, name in form.items()]

    locale = Locale.parse(code)
    named = {parts[-1]: number for parts, number in words(locale.months) if parts and code not in _NUMBERED}
    # People and programs cut names short in their own ways.
    starts = {(name[:length], number) for name, number in named.items() for length in (3, 4, 5)}
    clear = {start: number for start, number in starts if sum(other == start for other, _ in starts) == 1}
    # Excel has its own March in German, and Hebrew joins "in" to the name.
    others = {"de": {"mrz": 3}, "he": {f"ב{name}": number for name, number in named.items()}}.get(locale.language, {})
    return Language(clear | named | others, {word for parts, _ in words(locale.days) for word in parts})


def languages_of(words: Collection[str]) -> list[Language]:
    """The languages that know the most of these plain words. English stands beside each, as it does in exports."""
    english = _language("en")

    def known(language: Language) -> int:
        return sum(word in language.months or word in language.weekdays for word in words)

    if known(english) == len(words):
        return [english]
    others = map(_language, _LANGUAGES.split())
    mixed = [Language({**english.months, **own.months}, {*english.weekdays, *own.weekdays}) for own in others]
    most = max(map(known, mixed))
    return [english] if most == known(english) else [language for language in mixed if known(language) == most]
