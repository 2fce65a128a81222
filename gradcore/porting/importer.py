"""An import hook under which `torch`, `torchvision` and their submodules show gradcore's names.

Each is a module of its own, and not gradcore's under a second name. So PyTorch's paths and old spellings stay out of
the library, and a missing name can be reported as the script spelled it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from gradcore.core.context import runs_a_script
from gradcore.porting import places
from gradcore.porting.gaps import MissingModule, MissingName

_FOR_CHILD_PROCESSES = str(Path(__file__).with_name("path"))


class StandIn(ModuleType):
    """One of PyTorch's modules. It looks a name up when that is first used."""

    def __init__(self, path: str) -> None:
        # A script that asks `torch.__name__` is told the truth.
        super().__init__("gradcore" if path == "torch" else path)
        vars(self).update(_path=path, _extras=places.extras(path), __path__=[])

    @functools.cached_property
    def _sources(self) -> list[ModuleType]:
        """Not loaded by a bare import, since scripts import much that they do not use."""
        return places.sources(self._path)

    def __getattr__(self, name: str) -> Any:
        found = self._find(name)
        if callable(found):  # A setting may change, so it is read afresh.
            vars(self)[name] = found
        return found

    def _find(self, name: str) -> Any:
        inner = f"{self._path}.{name}"
        if name in self._extras:
            return self._extras[name]
        if name == "__all__":
            return [each for each in dir(self) if not each.startswith("_")]
        if name.startswith("__") and self._path != "torch":  # Such as `__file__`, which tools ask of every module.
            raise MissingName(inner)
        for source in self._sources:
            if hasattr(source, name):
                found = getattr(source, name)
                if not isinstance(found, ModuleType) or not places.exists(inner):
                    return found
        if not places.exists(inner):
            raise MissingName(inner)
        return vars(self).setdefault(name, import_module(inner))

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, StandIn):
            return  # Python binds each submodule that it imports, which would hide a function such as `weight_norm`.
        sources = () if name.startswith("__") or name in self._extras else self._sources
        if (owner := next((source for source in sources if hasattr(source, name)), None)) is None:
            vars(self)[name] = value
        else:
            vars(self).pop(name, None)
            setattr(owner, name, value)

    def __dir__(self) -> list[str]:
        return sorted({*self._extras, *(name for source in self._sources for name in getattr(source, "__all__", ()))})


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not places.is_ours(name):
            return None
        if not places.exists(name):
            raise MissingModule(name)
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


_FINDER = _Finder()


def install() -> None:
    """From now on `import torch` gives gradcore, in this process and in the workers that it starts."""
    runs_a_script.set()
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    if _FOR_CHILD_PROCESSES not in sys.path:
        sys.path.insert(1, _FOR_CHILD_PROCESSES)


def take_over(name: str) -> None:
    """Put the stand-in in the place of the module that is being imported."""
    install()
    sys.modules[name] = StandIn(name)
    sys.modules[name].__spec__ = _FINDER.find_spec(name, None)
