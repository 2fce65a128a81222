"""Modules that hold other modules, or parameters. An item is an attribute, named by its key or position.

`Sequential` and the lists also have indexing, slices, `del` and `+`.
"""

from __future__ import annotations

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, Self

from gradcore.core.errors import ArgumentError, OutOfRangeError
from gradcore.core.tensor import Tensor
from gradcore.nn.module import Module
from gradcore.nn.parameter import Parameter
from gradcore.nn.tree import SETTINGS, unwrapped


class _Container(Module):
    _holds: ClassVar[type] = Module

    def _items(self) -> dict[str, Any]:
        holds = self._holds
        return {
            name: x
            for name, x in vars(self).items()
            if type(x) not in SETTINGS
            and (isinstance(x, holds) or isinstance(unwrapped(x), holds) or (x is None and name.isdecimal()))
        }

    def _checked(self, name: str, item: Any) -> Any:
        if self._holds is Parameter and isinstance(item, Tensor) and not isinstance(item, Parameter):
            item = Parameter(item)
        self._check_member(name, item, self._holds, optional=isinstance(self, ModuleList | ParameterList))
        return item

    def _add(self, named: Iterable[tuple[str, Any]]) -> None:
        for name, item in [(name, self._checked(name, item)) for name, item in named]:
            if name in vars(self):
                vars(self)[name] = item  # Assigned, it would move to the end if it replaced None.
            else:
                setattr(self, name, item)

    def __len__(self) -> int:
        return len(self._items())

    def extra_repr(self) -> str:
        return ", ".join(f"{name}: {parameter.shape}" for name, parameter in self._members(Parameter))


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def _name_at(self, index: int) -> str:
        names = list(self._items())
        if not -len(names) <= operator.index(index) < len(names):
            raise OutOfRangeError(f"Index {index} is out of range for a {type(self).__name__} of {len(names)} items.")
        return names[index]

    def _renumber(self, items: list[Any]) -> None:
        named = [(str(n), self._checked(str(n), item)) for n, item in enumerate(items)]
        for name in self._items():
            delattr(self, name)
        self._add(named)

    def _part(self, named: dict[str, Any]) -> Any:
        """A new container of some of the items."""
        raise NotImplementedError

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._part(dict(list(self._items().items())[index]))
        return getattr(self, self._name_at(index))

    def __setitem__(self, index: int, item: Any) -> None:
        self._add([(self._name_at(index), item)])

    def __delitem__(self, index: int | slice) -> None:
        names = list(self._items())[index] if isinstance(index, slice) else [self._name_at(index)]
        self._renumber([item for name, item in self._items().items() if name not in names])

    def append(self, item: Any) -> Self:
        """Add an item at the end."""
        return self.extend([item])

    def extend(self, items: Iterable[Any]) -> Self:
        """Add items at the end."""
        # A slice of a Sequential keeps its names, so its length may be one of them.
        first = max([len(self), *(int(name) + 1 for name in self._items() if name.isdecimal())])
        self._add((str(n), item) for n, item in enumerate(items, first))
        return self

    def insert(self, index: int, item: Any) -> Self:
        """Add an item before `index`."""
        items = list(self)
        items.insert(index, item)
        self._renumber(items)
        return self

    def pop(self, index: int | slice = -1) -> Any:
        """Remove an item, and return it."""
        item = self[index]
        del self[index]
        return item

    def __add__(self, other: Iterable[Any]) -> Any:
        return self._part({}).extend([*self, *other])

    def __iadd__(self, other: Iterable[Any]) -> Self:
        return self.extend(other)


class Sequential(_List):
    """Modules applied one after another, given in order or as a dict of names."""

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            self._add(modules[0].items())
        elif len(modules) == 1 and isinstance(modules[0], list | tuple):
            raise ArgumentError("Sequential takes its modules one by one. Unpack the list: Sequential(*layers).")
        else:
            self.extend(modules)

    def _part(self, named: dict[str, Any]) -> Sequential:
        return Sequential(named)

    def __mul__(self, times: int) -> Sequential:
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def __imul__(self, times: int) -> Self:
        self._renumber(list(self) * times)
        return self

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules are registered with its owner. An item may be None."""

    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _part(self, named: dict[str, Any]) -> ModuleList:
        return ModuleList(named.values())


class ParameterList(_List):
    """A list whose parameters are registered with its owner. A plain tensor becomes a Parameter."""

    _holds = Parameter

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def _part(self, named: dict[str, Any]) -> ParameterList:
        return ParameterList(named.values())


Pairs = Mapping[str, Any] | Iterable[tuple[str, Any]]


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._items()[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._add([(key, item)])

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __contains__(self, key: object) -> bool:
        return key in self._items()

    def keys(self) -> KeysView[str]:
        """The names, in order."""
        return self._items().keys()

    def values(self) -> ValuesView[Any]:
        """The items, in order."""
        return self._items().values()

    def items(self) -> ItemsView[str, Any]:
        """The pairs of name and item."""
        return self._items().items()

    def update(self, items: Pairs) -> None:
        """Add or replace items."""
        self._add(dict(items).items())

    def pop(self, key: str) -> Any:
        """Remove an item, and return it."""
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        """Remove every item."""
        for key in self:
            delattr(self, key)


class ModuleDict(_Dict):
    """A dict whose modules are registered with its owner. They can be read as attributes too."""

    def __init__(self, modules: Pairs | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterDict(_Dict):
    """A dict whose parameters are registered with its owner. A plain tensor becomes a Parameter."""

    _holds = Parameter

    def __init__(self, parameters: Pairs | None = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)
