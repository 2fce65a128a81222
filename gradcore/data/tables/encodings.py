"""A text file's encoding. Unicode shows itself, but nothing in a file can prove which code page it is in."""

from __future__ import annotations

import codecs
import re
from contextlib import suppress
from itertools import chain, islice

from gradcore.data.tables.format import Expected, Origin
from gradcore.data.tables.words import counted

#: What spreadsheets write, the likeliest first.
_CODE_PAGES = (
    "cp1252",
    "cp1250",
    "cp1251",
    "cp932",
    "gb18030",
    "cp949",
    "cp950",
    "cp1253",
    "cp1254",
    "cp1255",
    "cp1256",
    "cp1257",
    "cp874",
)
#: Latin-1 can decode anything. UTF-16 without its mark is told only by the words that it spells.
_LAST_RESORTS = ("latin-1", "utf-16-le", "utf-16-be")
_SAMPLE_BYTES = 1 << 20


def encoding_of(data: bytes, expected: Expected) -> tuple[Origin, list[str]]:
    """The encoding, and notes on it. Those come first that spell the names and levels that the file should hold."""
    from bs4 import UnicodeDammit

    habits, head = expected.habits, data[:_SAMPLE_BYTES]
    telling = (word for word in chain(expected.names, expected.levels, *expected.levels.values()) if not word.isascii())
    words = {
        case(word)
        for word in (*expected.names[:1], *islice(telling, 30))
        for case in (str, str.lower, str.capitalize, str.upper)
    }
    encodings = dict.fromkeys(["utf-8", habits.encoding or "utf-8", *_CODE_PAGES, *_LAST_RESORTS])
    spelled = {encoding: [word for word in words if _spells(head, word, encoding)] for encoding in encodings}
    likeliest = sorted(encodings, key=lambda encoding: -len(spelled[encoding]))
    found = UnicodeDammit(data, user_encodings=likeliest).original_encoding or "utf-8"
    encoding = codecs.lookup(found).name
    if encoding.startswith("utf"):
        return Origin(encoding=encoding), []
    if damage := _damage_to_utf8(data):
        return Origin(encoding="utf-8"), [damage]
    # Many code pages share Latin letters, but a word in another script can only have been spelled by this one.
    proven = any(letter.isalpha() and letter >= "\u0370" for word in spelled.get(found, ()) for letter in word)
    as_in_training = encoding == habits.encoding
    guessed = habits.encoding_is_guessed if as_in_training else not proven
    reason = ", a guess that --encoding overrules" if guessed else ", as in training" * as_in_training
    return Origin(f"encoding {encoding}{reason}", encoding=encoding, encoding_is_guessed=guessed), []


def _spells(data: bytes, word: str, encoding: str) -> bool:
    spelling = word.encode(encoding, "ignore")
    return len(spelling) > 2 and spelling.decode(encoding, "ignore") == word and spelling in data


def _damage_to_utf8(data: bytes) -> str | None:
    """A note on the stray bytes, if the other letters are UTF-8, as when a line was added in another editor."""
    letters = (
        b" ".join(re.findall(rb"[\x80-\xff]+", data[: 16 * _SAMPLE_BYTES])).decode("utf-8", "replace").replace(" ", "")
    )
    if not letters or 4 * letters.count("\ufffd") > len(letters):
        return None
    before, *others = re.split("[\udc80-\udcff]", data.decode("utf-8", "surrogateescape"))
    byte, line = data[len(before.encode()) :][:1].hex(), before.count("\n") + 1
    note = (
        f"The file is UTF-8 but for {counted(len(others), 'byte')}, first 0x{byte} in line {line}, kept as \\x{byte}."
    )
    return note if others else None


def other_readings(text: str, guess: str) -> dict[str, str]:
    """What a text would be in each code page, by that reading, if it was decoded with a `guess`."""
    readings: dict[str, str] = {}
    for page in (guess, *_CODE_PAGES):
        with suppress(UnicodeError):
            readings.setdefault(text.encode(guess).decode(page), page)
    return readings
