"""A text file's encoding. Unicode shows itself, but nothing in a file can prove which code page it is in."""

from __future__ import annotations

import codecs
import re
from contextlib import suppress
from itertools import chain, islice
from typing import IO

from gradcore.data.tables.files import blocks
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


def encoding_of(file: IO[bytes], expected: Expected) -> tuple[Origin, list[str]]:
    """The encoding, and notes on it. Those come first that spell the names and levels that the file should hold."""
    from bs4 import UnicodeDammit

    data = _telling_lines(file)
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
    if damage := _damage_to_utf8(data, file):
        return Origin(encoding="utf-8"), [damage]
    # Many code pages share Latin letters, but a word in another script can only have been spelled by this one.
    proven = any(letter.isalpha() and letter >= "\u0370" for word in spelled.get(found, ()) for letter in word)
    as_in_training = encoding == habits.encoding
    guessed = habits.encoding_is_guessed if as_in_training else not proven
    reason = ", a guess that --encoding overrules" if guessed else ", as in training" * as_in_training
    return Origin(f"encoding {encoding}{reason}", encoding=encoding, encoding_is_guessed=guessed), []


def _telling_lines(file: IO[bytes]) -> bytes:
    """The start of a file, and a bounded part of the rest that is not ASCII."""
    head = file.read(_SAMPLE_BYTES)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or 4 * head.count(0) > len(head):
        return head  # UTF-16 cannot be cut at the byte that ends other lines.
    parts = [head + file.readline(_SAMPLE_BYTES)]
    while len(parts) < 16 and (block := file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES)):
        parts += [] if block.isascii() else [block]
    return b"".join(parts)


def _spells(data: bytes, word: str, encoding: str) -> bool:
    spelling = word.encode(encoding, "ignore")
    return len(spelling) > 2 and spelling.decode(encoding, "ignore") == word and spelling in data


def _damage_to_utf8(data: bytes, file: IO[bytes]) -> str | None:
    """A note on the stray bytes, if the other letters are UTF-8, as when a line was added in another editor."""
    letters = b" ".join(re.findall(rb"[\x80-\xff]+", data)).decode("utf-8", "replace").replace(" ", "")
    if not letters or 4 * letters.count("\ufffd") > len(letters):
        return None
    file.seek(0)
    strays, first, line = 0, "", 1
    for text in codecs.iterdecode(blocks(file), "utf-8", "surrogateescape"):
        before, *others = re.split("[\udc80-\udcff]", text)
        if not strays:
            first, line = text[len(before) :][:1], line + before.count("\n")
        strays += len(others)
    byte = first.encode(errors="surrogateescape").hex()
    note = f"The file is UTF-8 but for {counted(strays, 'byte')}, first 0x{byte} in line {line}, kept as \\x{byte}."
    return note if strays else None


def other_readings(text: str, guess: str) -> dict[str, str]:
    """What a text would be in each code page, by that reading, if it was decoded with a `guess`."""
    readings: dict[str, str] = {}
    for page in (guess, *_CODE_PAGES):
        with suppress(UnicodeError):
            readings.setdefault(text.encode(guess).decode(page), page)
    return readings
