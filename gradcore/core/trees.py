"""Taking tensors out of nested arguments and results, and putting others back."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gradcore.core.tensor import Tensor


def _children(tree: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(tree, tuple | list):
        return enumerate(tree)
    if isinstance(tree, dict):
        return tree.items()
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return [(field.name, getattr(tree, field.name)) for field in dataclasses.fields(tree)]
    return None


def map_leaves(tree: Any, function: Callable[[Any], Any]) -> Any:
    """A tree with `function` applied to each leaf. Parts in which nothing changes are not copied."""
    children = None if isinstance(tree, Tensor) else _children(tree)
    if children is None:
        return function(tree)
    before = dict(children)
    after = {name: map_leaves(child, function) for name, child in before.items()}
    if all(after[name] is child for name, child in before.items()):
        return tree
    if isinstance(tree, tuple | list):
        return type(tree)(*after.values()) if hasattr(tree, "_fields") else type(tree)(after.values())
    rebuilt = copy.copy(tree)
    for name, child in after.items():
        if isinstance(tree, dict):
            rebuilt[name] = child
        else:
            object.__setattr__(rebuilt, name, child)
    return rebuilt


def outlive_scope(tree: Any) -> None:
    """Move every tensor in `tree` out of the arena, if a rewind would free it."""
    map_leaves(tree, lambda leaf: leaf._outlive_scope() if isinstance(leaf, Tensor) else None)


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
