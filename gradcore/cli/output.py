"""What commands print, and how they end. All of it is plain text, so no name in the data is ever read as markup."""

from __future__ import annotations

import errno
import io
import json
import math
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from gradcore import distributed
from gradcore.core.errors import GradcoreError, GradcoreWarning
from gradcore.training import DivergenceError
from gradcore.training.report import Piece, guess_for, with_spread, write_columns

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _printable(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def note(line: str) -> None:
    if distributed.init().rank == 0:
        print(_printable(line), file=sys.stderr, flush=True)


def result(report: Mapping[str, Any], lines: list[str], as_json: bool) -> None:
    if distributed.init().rank == 0:
        # JSON has no NaN or infinity.
        strict = json.loads(json.dumps(report), parse_constant=lambda _: None)
        print(json.dumps(strict) if as_json else _printable("\n".join(lines)), flush=True)


def scores(values: Mapping[str, float], spread: Mapping[str, float] | None = None) -> str:
    return ", ".join(
        f"{name} {with_spread(value, (spread or {}).get(name, math.nan))}" for name, value in values.items()
    )


def assessment(heading: str, report: Mapping[str, Any]) -> list[str]:
    """The scores with their standard errors, and below them the baseline's."""
    baseline = {name: value for name, value in report["baseline"].items() if name != "r2"}
    return [f"{heading}: {scores(report['metrics'], report['spread'])}", f"{guess_for(baseline)}: {scores(baseline)}"]


def table(pieces: Iterable[Piece]) -> None:
    """CSV on stdout: exact UTF-8 for a file or a pipe, and without control codes for a terminal."""
    if sys.stdout.isatty():
        write_columns(lambda line: sys.stdout.write(_printable(line)), pieces)
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        write_columns(sys.stdout.write, pieces)
    sys.stdout.flush()


@contextmanager
def advising(folder: Path, way_on: str) -> Iterator[None]:
    """Say how to go on, if the block is stopped from outside once there is work in the folder."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, OSError) as stop:
        if any(folder.glob("*.json")):
            stop.add_note(way_on)
        raise


def _fail(cause: BaseException, message: str, status: int) -> NoReturn:
    distributed.fail(_printable(" ".join([message, *getattr(cause, "__notes__", ())])), status)


@contextmanager
def reporting() -> Iterator[None]:
    """Turn warnings and errors into messages. A user's mistake has the status 2."""
    # Windows would give a file or a pipe its old code page, which lacks most letters. Its console takes UTF-8 already.
    encoding = "utf-8" if sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING") else None
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", GradcoreWarning)
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            yield
    except KeyboardInterrupt as stop:
        _fail(stop, "Interrupted.", 130)
    except SystemExit as stop:
        if stop.code != 143:
            raise
        _fail(stop, "Terminated.", 143)
    except GradcoreError as error:
        _fail(error, f"error: {error}", 1 if isinstance(error, DivergenceError | MemoryError) else 2)
    except MemoryError as error:
        _fail(error, f"error: Out of memory. {error}".rstrip(), 1)
    except BrokenPipeError:
        raise
    except OSError as error:
        if error.errno in _NO_ROOM:
            _fail(error, f"error: {error.strerror}. Make room first.", 1)
        _fail(error, f"error: {error.strerror or error}{f': {error.filename}' if error.filename else ''}.", 2)
