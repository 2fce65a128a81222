"""Modules that hold other modules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from gradcore.nn.module import Module


class Sequential(Module):
    """Modules applied one after another, given in order or as a dict of names."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        named: Any = modules[0].items() if len(modules) == 1 and isinstance(modules[0], Mapping) else enumerate(modules)
        for name, module in named:
            self.add_module(str(name), module)

    def __iter__(self) -> Iterator[Module]:
        return iter([module for module in vars(self).values() if callable(module)])

    def __len__(self) -> int:
        return len(self._members(Module))

    def __getitem__(self, index: int | slice) -> Any:
        members = self._members(Module)
        return Sequential(dict(members[index])) if isinstance(index, slice) else members[index][1]

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
