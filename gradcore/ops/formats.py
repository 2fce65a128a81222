"""PyTorch's names for the ways that a tensor can lie in memory.

They are speed hints: `memory_format=`, `layout=strided` and `pin_memory=` are accepted, and every new tensor is
row-major all the same. Generated code picks its own layouts. A conversion to a format copies where PyTorch would.
"""

from __future__ import annotations

from typing import Any

from gradcore.core.errors import ArgumentError, DTypeError


class _Constant:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"gradcore.{self.name}"

    def __reduce__(self) -> str:
        return self.name


class memory_format(_Constant):
    """An order of dimensions in memory."""


class layout(_Constant):
    """A way of storing elements. There are no sparse tensors, so `strided` is the only one."""


contiguous_format = memory_format("contiguous_format")
preserve_format = memory_format("preserve_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")
strided = layout("strided")

MemoryFormat = memory_format | None
HINTS = frozenset({"memory_format", "layout", "pin_memory"})


def check_format(name: str, given: MemoryFormat) -> None:
    if given is not None and not isinstance(given, memory_format):
        raise DTypeError(f"{name} takes a memory_format such as gradcore.channels_last, not {given!r}.")


def drop_hints(name: str, options: dict[str, Any]) -> None:
    """Check the hints among a call's keywords, and take them out."""
    check_format(name, options.pop("memory_format", None))
    if (given := options.pop("layout", None)) not in (None, strided):
        raise ArgumentError(f"{name} got layout={given!r}. gradcore has only dense tensors, whose layout is strided.")
    options.pop("pin_memory", None)
