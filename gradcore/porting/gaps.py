"""Telling what gradcore lacks from a script's own faults, and saying where the script met it."""

from __future__ import annotations

import gc
import os
import re
import sysconfig
import traceback
from types import FunctionType
from typing import Any, NoReturn

import gradcore
from gradcore.core.errors import GradcoreError

_FOLDERS = (*gradcore.__path__, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
#: How the file names of frames that are not the user's begin.
_NOT_USERS = ("<", *(folder + os.sep for folder in _FOLDERS))
_BAD_KEYWORD = re.compile(r"([\w.<>]+)\(\) got an unexpected keyword argument '(\w+)'")
_BAD_IMPORT = re.compile(r"cannot import name '(\w+)' from '(gradcore|torch(?:vision)?\b[\w.]*)'")
#: What PyTorch's modules have and gradcore's lack. `save` is a scripted module's.
_MODULES_LACK = {"share_memory", "save", "xpu"}


class Gap(Exception):
    """A name that PyTorch has, or may have, and gradcore does not."""

    def __init__(self, path: str) -> None:
        super().__init__(f"gradcore has no {path}")
        self.missing = path

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.missing,)


class MissingName(Gap, AttributeError):
    """So `hasattr` says no, as a script that tests for a feature expects."""


class MissingModule(Gap, ModuleNotFoundError):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.name = path


class NotOffered(Gap, NotImplementedError):
    """A placeholder was used."""


class _Placeholder(type):
    path: str

    def __call__(cls, *args: object, **options: object) -> NoReturn:
        raise NotOffered(cls.path)

    def __getattr__(cls, name: str) -> NoReturn:
        raise MissingName(cls.path)


def placeholder(path: str) -> type:
    """For a name that scripts import at the top, and use only in a setting that gradcore does not serve."""
    return _Placeholder(path.rpartition(".")[2], (), {"path": path})


def _is_gradcores(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "gradcore"


def _only_gradcore_defines(qualname: str) -> bool:
    """Python's message about a bad keyword names the function, but not its module."""
    found = [each for each in gc.get_objects() if type(each) is FunctionType and each.__qualname__ == qualname]
    return bool(found) and all(map(_is_gradcores, found))


def _lack(error: BaseException) -> str | None:
    """What gradcore lacks, if that is what `error` comes from."""
    if isinstance(error, Gap):
        return f"{error}."
    if isinstance(error, GradcoreError):
        return str(error) if "not support" in str(error) else None
    if isinstance(error, ImportError) and (found := _BAD_IMPORT.match(str(error))):
        return f"gradcore has no {found[2].replace('gradcore', 'torch')}.{found[1]}."
    if isinstance(error, AttributeError) and error.name:
        if isinstance(error.obj, gradcore.nn.Module) and error.name in _MODULES_LACK:
            return f"gradcore has no Module.{error.name}."
        kind = error.obj if isinstance(error.obj, type) else type(error.obj)
        return f"gradcore has no {kind.__name__}.{error.name}." if _is_gradcores(kind) else None
    if isinstance(error, TypeError) and (found := _BAD_KEYWORD.match(str(error))) and _only_gradcore_defines(found[1]):
        return f"gradcore's {found[1].removesuffix('.__init__')} has no argument {found[2]}=."
    return None


def report(error: BaseException) -> str | None:
    """What to print after the traceback, or None if the fault is not a gap."""
    lack = _lack(error)
    if lack is None:
        return None
    frames = traceback.extract_tb(error.__traceback__)
    last = next((frame for frame in reversed(frames) if not frame.filename.startswith(_NOT_USERS)), frames[-1])
    return (
        f"{last.filename}:{last.lineno}: {lack}\n    {last.line}\n"
        "If this line runs on PyTorch, that is a gap in gradcore, and no fault of the script."
    )
