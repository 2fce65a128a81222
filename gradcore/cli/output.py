"""What commands print, and how they end. All of it is plain text, so no name in the data is ever read as markup."""

from __future__ import annotations

import errno
import json
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gradcore import distributed
from gradcore.core.errors import GradcoreError, GradcoreWarning
from gradcore.training import DivergenceError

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


def scores(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:{',.0f' if 1e4 <= value < 1e15 else '.4g'}}" for name, value in values.items())


@contextmanager
def reporting(way_on: str = "") -> Iterator[list[Path]]:
    """Turn warnings and errors into messages. `way_on` says how to go on with the folder that is put in the list."""
    folders: list[Path] = []

    def advice() -> str:
        return "".join(f" {way_on.format(folder)}" for folder in folders if any(folder.glob("*.json")))

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", GradcoreWarning)
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            yield folders
    except KeyboardInterrupt:
        distributed.fail(_printable(f"Interrupted.{advice()}"), 130)
    except SystemExit as leaving:
        if leaving.code != 143:
            raise
        distributed.fail(_printable(f"Terminated.{advice()}"), 143)
    except GradcoreError as error:
        distributed.fail(_printable(f"error: {error}"), 1 if isinstance(error, DivergenceError) else 2)
    except MemoryError as error:
        distributed.fail(f"error: Out of memory. {error} Try a smaller model or batch.", 1)
    except BrokenPipeError:
        raise
    except OSError as error:
        full = error.errno in _NO_ROOM
        cause = f"{error.strerror or error}{f': {error.filename}' if error.filename and not full else ''}."
        distributed.fail(
            _printable(f"error: {cause}{f' Make room first.{advice()}' if full else ''}"), 1 if full else 2
        )
