"""Nested tuples, lists and dicts as flat lists, and back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from gradcore.compiler.trees import map_leaves


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []

    def note(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    map_leaves(tree, note)
    return found


def rebuilt(tree: Any, values: Iterable[Any]) -> Any:
    """The structure of `tree`, with `values` for its leaves."""
    remaining = iter(values)
    return map_leaves(tree, lambda _: next(remaining))


def untupled(values: Any) -> list[Any]:
    """As a list, what PyTorch lets be either one value or a tuple of them."""
    return list(values) if isinstance(values, tuple) else [values]


def tupled_like(pattern: Any, values: Sequence[Any]) -> Any:
    """The reverse of `untupled(pattern)`."""
    return tuple(values) if isinstance(pattern, tuple) else values[0]
