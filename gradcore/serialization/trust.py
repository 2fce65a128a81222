"""Which classes and functions a file may name. They are only ever looked up among what the program has loaded."""

from __future__ import annotations

import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType
from typing import Any

from gradcore.core.errors import DataError
from gradcore.nn.module import Module

_SETTINGS = {"argparse:Namespace", "types:SimpleNamespace"}
#: Activations, weight normalization and the like, which only compute on tensors.
_OUR_PARTS = ("gradcore.nn.", "gradcore.ops.")
#: What scripts save whole, besides models.
_OUR_HOLDERS = ("gradcore.optim.", "gradcore.data.datasets")
#: What a `defaultdict` from a file may call.
FACTORIES: dict[str, type] = {kind.__name__: kind for kind in (list, dict, set, int, float)}

_listed: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `load` rebuild objects of these classes, and refer to these functions."""
    _listed.extend(safe_globals)


def get_safe_globals() -> list[Any]:
    """What has been listed as safe."""
    return list(_listed)


def clear_safe_globals() -> None:
    """Forget what has been listed as safe."""
    _listed.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals`, for the length of a block."""
    before = get_safe_globals()
    add_safe_globals(safe_globals)
    try:
        yield
    finally:
        _listed[:] = before


def _loaded(name: str) -> Any:
    """It reads dicts, since `getattr` could run a module's or a class's code."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def name_of(thing: Any) -> str | None:
    """The name under which a class or function can be found again. A lambda or a local class has none."""
    if isinstance(thing, type | FunctionType):
        # Some of gradcore's functions are made by others, and are known only by the name that they are given.
        names = [f"{thing.__module__}:{thing.__qualname__}"]
        names += [f"{package}:{thing.__name__}" for package in ("gradcore.nn.functional", "gradcore.ops")]
        return next((name for name in names if _loaded(name) is thing), None)
    return None


def _is_the_programs(thing: Any) -> bool:
    """Whether it comes from neither Python's library nor an installed package."""
    if thing.__module__ == "__main__":
        return True
    file = getattr(sys.modules.get(thing.__module__), "__file__", None)
    if (
        file is None
        or thing.__module__.startswith("gradcore")
        or {"site-packages", "dist-packages"} & {*Path(file).parts}
    ):
        return False
    return not Path(file).is_relative_to(sysconfig.get_path("stdlib"))


class Trust:
    """What one call of `load` may use."""

    def __init__(self, file: str, own_code: bool) -> None:
        self._file, self._own_code = file, own_code

    def find(self, name: str) -> Any:
        """The class or function of this name, or None unless it is loaded and allowed."""
        thing = _loaded(name)
        if not isinstance(thing, type | FunctionType):
            return None
        ours = thing.__module__.startswith(_OUR_PARTS) and name.startswith(("gradcore.ops:", *_OUR_PARTS))
        is_module = isinstance(thing, type) and issubclass(thing, Module)
        allowed = ours or is_module or name in _SETTINGS or any(thing is each for each in _listed)
        is_holder = isinstance(thing, type) and thing.__module__.startswith(_OUR_HOLDERS)
        return thing if allowed or (self._own_code and (is_holder or _is_the_programs(thing))) else None

    def require(self, name: str) -> Any:
        if (thing := self.find(name)) is not None:
            return thing
        shown = name.replace(":", ".")
        if _loaded(name) is None:
            raise DataError(f"{self._file} needs {shown}, and load imports nothing. Import or define it first.")
        raise DataError(
            f"{self._file} needs {shown}, which is not known to be safe. If you trust the file, list it in "
            "serialization.safe_globals; weights_only=False allows optimizers, data sets and your program's classes."
        )
