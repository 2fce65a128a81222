"""Changing a tensor in place."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable
from typing import Any, TypeVar

from gradcore.core.context import context
from gradcore.core.errors import ArgumentError, AutogradError, DTypeError, ShapeError
from gradcore.core.history import edge_of
from gradcore.core.op import Op
from gradcore.core.parts import OverwriteNode
from gradcore.core.random import Generator, next_key
from gradcore.core.steps import Update
from gradcore.core.tape import tapes
from gradcore.core.tensor import Tensor, method
from gradcore.ops.conversion import cast, clone, move
from gradcore.ops.creation import empty, full
from gradcore.ops.operands import Operand, broadcast_shapes, require_tensor
from gradcore.ops.random import floating_dtype, normal_draw, randint, uniform_draw
from gradcore.ops.shapes import expand

F = TypeVar("F", bound=Callable[..., Tensor])

_redrawn = Update(
    "a random fill",
    lambda xp, target, scale, shift, *keys, draw, **options: draw.forward(xp, *keys, **options) * scale + shift,
    reads_targets=False,
)


def _is_tracked(*values: Any) -> bool:
    return context.grad_enabled and any(edge_of(x) is not None for x in values if isinstance(x, Tensor))


def assign(name: str, target: Tensor, value: Tensor) -> Tensor:
    """Give `target` the values of `value`, and its history."""
    if broadcast_shapes(name, target.shape, value.shape) != target.shape:
        raise ShapeError(f"{name} cannot write values of shape {value.shape} into a tensor of shape {target.shape}.")
    value = cast(move(value, target._backend), target.dtype)
    if not _is_tracked(target, value):
        target._write(value)
        return target
    base = target if target._base is None else target._base
    if base.is_leaf and base._requires_grad:
        raise AutogradError(f"{name} would change a leaf that requires gradients. Do it under gradcore.no_grad().")
    edges = [edge_of(base), edge_of(expand(value, target.shape))]
    target._write(value)
    if target.dtype.is_floating_point:
        base._node, base._requires_grad = OverwriteNode(base, target, edges), True
    edge_of(target)
    return target


def update(name: str, target: Tensor, function: Callable[..., Tensor], *args: Any, **options: Any) -> Tensor:
    """`target = function(target, ...)`, in place."""
    if _is_tracked(target, *args, *options.values()):
        # The gradient may need the old values.
        result = function(clone(target), *(clone(x) if x is target else x for x in args), **options)
    else:
        result = function(target, *args, **options)
    if result.dtype.category > target.dtype.category:
        raise DTypeError(f"{name} gives {result.dtype.name}, which a {target.dtype.name} tensor cannot hold.")
    return assign(name, target, result)


def honouring_inplace(function: F) -> F:
    """Have a function of `input` and `inplace` write its result over `input` when that is True."""
    position = function.__code__.co_varnames.index("inplace")

    @functools.wraps(function)
    def maybe_in_place(input: Tensor, *args: Any, **options: Any) -> Tensor:
        if args[position - 1] if len(args) >= position else options.get("inplace"):
            return update(function.__name__, input, function, *args, **options)
        return function(input, *args, **options)

    return typing.cast(F, maybe_in_place)


@method()
def copy_(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """Overwrite with `src`, which may have another dtype or device, and broadcasts."""
    require_tensor("copy_", src)
    return assign("copy_", self, src)


@method()
def fill_(self: Tensor, value: Operand) -> Tensor:
    """Set every element to `value`."""
    if not isinstance(value, Tensor):
        value = full((), value, dtype=self.dtype, device=self.device)
    return assign("fill_", self, value)


@method()
def zero_(self: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(self, 0)


def _redraw(name: str, x: Tensor, draw: Op, keys: tuple[int, ...], scale: float, shift: float) -> Tensor:
    """One step that needs no memory besides `x`, which may be most of a model."""
    floating_dtype(name, x.dtype)
    target = empty(x.shape, dtype=x.dtype, device=x.device) if _is_tracked(x) else x
    options = {"draw": draw, "shape": tuple(x.shape), "dtype": x.dtype.name}
    tapes.on[x._backend].write(_redrawn, [(target,)], (float(scale), float(shift), *keys), options)
    return x if target is x else assign(name, x, target)


@method()
def uniform_(self: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with numbers uniform between `a` and `b`."""
    if not a <= b:
        raise ArgumentError(f"uniform_ needs its lower bound first, and got {a} and {b}.")
    return _redraw("uniform_", self, uniform_draw, next_key(generator), b - a, a)


@method()
def normal_(self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with normally distributed numbers."""
    if not std >= 0:
        raise ArgumentError(f"normal_ needs std >= 0, not {std}.")
    return _redraw("normal_", self, normal_draw, next_key(generator) + next_key(generator), std, mean)


@method()
def bernoulli_(self: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with 1 at probability `p`, and otherwise 0."""
    chances = p.detach().expand(self.shape) if isinstance(p, Tensor) else full(self.shape, float(p), device=self.device)
    return assign("bernoulli_", self, chances.bernoulli(generator=generator))


@method()
def random_(self: Tensor, low: int, high: int | None = None, *, generator: Generator | None = None) -> Tensor:
    """Fill with the integers of `randint`."""
    values = randint(low, high, self.shape, generator=generator, dtype=self.dtype, device=self.device)
    return assign("random_", self, values)
