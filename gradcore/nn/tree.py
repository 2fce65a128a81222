"""Finding the modules, parameters and buffers below a module. They are its ordinary attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import TYPE_CHECKING, Any, TypeVar

from gradcore.compiler import CompiledFunction
from gradcore.core.errors import ArgumentError
from gradcore.core.tensor import Tensor
from gradcore.nn.parameter import Parameter

if TYPE_CHECKING:
    from gradcore.nn.module import Module

T = TypeVar("T")

#: The types of most attributes that are not members, which a walk skips at a glance.
SETTINGS = frozenset({bool, dict, float, int, str, tuple})


class Tree:
    """The half of Module that only looks. A member that is shared is listed once, under its first name."""

    #: The attributes that are buffers, each with whether it belongs in the state dict.
    _buffer_names: dict[str, bool]

    def _members(self, kind: type) -> list[tuple[str, Any]]:
        return [
            (name, member)
            for name, value in vars(self).items()
            if type(value) not in SETTINGS and isinstance(member := unwrapped(value), kind)
        ]

    def _own_parameters(self) -> list[tuple[str, Parameter]]:
        return [
            (name, p)
            for name, p in vars(self).items()
            if type(p) not in SETTINGS and isinstance(p, Parameter) and name not in self._buffer_names
        ]

    def _own_buffers(self) -> list[tuple[str, Tensor]]:
        return [(name, tensor) for name, tensor in self._members(Tensor) if name in self._buffer_names]

    def _walk(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Any]]:
        """Every module below this one, once for each path to it."""
        yield prefix, self
        for name, child in self._members(Tree) if recurse else ():
            yield from child._walk(_joined(prefix, name))

    def named_modules(self, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        """`modules`, with dotted names."""
        return _distinct(self._walk(prefix), remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """`children`, with names."""
        return _distinct(self._members(Tree))

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """`parameters`, with dotted names."""
        modules = self._walk(prefix, recurse)
        named = ((_joined(path, name), p) for path, module in modules for name, p in module._own_parameters())
        return _distinct(named, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """`buffers`, with dotted names."""
        modules = self._walk(prefix, recurse)
        named = ((_joined(path, name), buffer) for path, module in modules for name, buffer in module._own_buffers())
        return _distinct(named, remove_duplicate)

    def modules(self) -> Iterator[Module]:
        """This module and all below it."""
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        """The modules directly below this one."""
        return (child for _, child in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, and with `recurse` those of submodules."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, and with `recurse` those of submodules."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _find(self, kind: str, named: Iterable[tuple[str, T]], target: str) -> T:
        found = dict(named).get(target)
        if found is None:
            raise ArgumentError(f"{type(self).__name__} has no {kind} {target!r}. named_{kind}s() lists them.")
        return found

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path."""
        return self._find("module", self.named_modules(remove_duplicate=False), target)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        return self._find("parameter", self.named_parameters(remove_duplicate=False), target)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        return self._find("buffer", self.named_buffers(remove_duplicate=False), target)

    def _own_saved_tensors(self) -> list[tuple[str, Tensor]]:
        return [*self._own_parameters(), *[(name, x) for name, x in self._own_buffers() if self._buffer_names[name]]]

    def _saved_tensors(self) -> dict[str, Tensor]:
        return {_joined(path, name): x for path, module in self._walk() for name, x in module._own_saved_tensors()}


class Members(MutableMapping[str, Any]):
    """One kind of a module's attributes, seen as a dict."""

    def __init__(
        self, owner: Tree, listed: Callable[[], Iterable[tuple[str, Any]]], add: Callable[[str, Any], None]
    ) -> None:
        self._owner, self._listed, self._add = owner, listed, add

    def __getitem__(self, name: str) -> Any:
        return dict(self._listed())[name]

    def __setitem__(self, name: str, member: Any) -> None:
        self._add(name, member)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        delattr(self._owner, name)

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self._listed()))

    def __len__(self) -> int:
        return len(dict(self._listed()))


def unwrapped(value: object) -> object:
    """A compiled module is still a member of its parent."""
    return value.__wrapped__ if isinstance(value, CompiledFunction) else value


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _distinct(named: Iterable[tuple[str, T]], remove_duplicate: bool = True) -> Iterator[tuple[str, T]]:
    seen = set()
    for name, value in named:
        if not (remove_duplicate and id(value) in seen):
            seen.add(id(value))
            yield name, value
