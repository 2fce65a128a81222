"""Changing a tensor in place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradcore.core.context import changed, context
from gradcore.core.errors import ArgumentError, AutogradError, DTypeError, ShapeError
from gradcore.core.op import Op, edge_of
from gradcore.core.random import Generator
from gradcore.core.tensor import Tensor, method
from gradcore.core.views import read_through, write_through
from gradcore.ops.conversion import cast, clone, move
from gradcore.ops.creation import full
from gradcore.ops.operands import Operand, broadcast_shapes, require_tensor
from gradcore.ops.random import rand, randint, randn
from gradcore.ops.shapes import expand

_overwrite = Op(
    lambda xp, base, value, *, views: xp.copy(write_through(xp, base, value, views)),
    lambda xp, grad, views: write_through(xp, grad, xp.zeros((), dtype=grad.dtype), views),
    lambda xp, grad, views: read_through(xp, grad, views),
    name="an in-place change",
)


def _is_tracked(*values: Any) -> bool:
    return context.grad_enabled and any(edge_of(x) is not None for x in values if isinstance(x, Tensor))


def assign(name: str, target: Tensor, value: Tensor) -> Tensor:
    """Give `target` the values of `value`, and its history."""
    if broadcast_shapes(name, target.shape, value.shape) != target.shape:
        raise ShapeError(f"{name} cannot write values of shape {value.shape} into a tensor of shape {target.shape}.")
    value = cast(move(value, target._backend), target.dtype)
    if not _is_tracked(target, value):
        target._write(value._read())
        return target
    base = target if target._base is None else target._base
    if base.is_leaf and base._requires_grad:
        raise AutogradError(f"{name} would change a leaf that requires gradients. Do it under gradcore.no_grad().")
    result = _overwrite(base, expand(value, target.shape), views=target._views[len(base._views) :])
    base._write(result._read())
    base._node, base._requires_grad = result._node, True
    edge_of(target)
    return target


def update(name: str, target: Tensor, function: Callable[..., Tensor], *args: Any, **options: Any) -> Tensor:
    """`target = function(target, ...)`, in place."""
    if _is_tracked(target, *args, *options.values()):
        # The gradient may need the old values.
        result = function(clone(target), *(clone(x) if x is target else x for x in args), **options)
    elif context.arena is None:
        result = function(target, *args, **options)
    else:
        with changed(arena=None):
            result = function(target, *args, **options)
    if result.dtype.category > target.dtype.category:
        raise DTypeError(f"{name} gives {result.dtype.name}, which a {target.dtype.name} tensor cannot hold.")
    return assign(name, target, result)


@method()
def copy_(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """Overwrite with `src`, which may have another dtype or device, and broadcasts."""
    require_tensor("copy_", src)
    return assign("copy_", self, src)


@method()
def fill_(self: Tensor, value: Operand) -> Tensor:
    """Set every element to `value`."""
    if not isinstance(value, Tensor):
        with changed(arena=None):
            value = full((), value, dtype=self.dtype, device=self.device)
    return assign("fill_", self, value)


@method()
def zero_(self: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(self, 0)


def _redraw(name: str, x: Tensor, draw: Callable[..., Tensor], scale: float, shift: float, **options: Any) -> Tensor:
    with changed(arena=None):
        values = draw(x.shape, dtype=x.dtype, device=x.device, **options) * scale + shift
    return assign(name, x, values)


@method()
def uniform_(self: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with numbers uniform between `a` and `b`."""
    if not a <= b:
        raise ArgumentError(f"uniform_ needs its lower bound first, and got {a} and {b}.")
    return _redraw("uniform_", self, rand, b - a, a, generator=generator)


@method()
def normal_(self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with normally distributed numbers."""
    if not std >= 0:
        raise ArgumentError(f"normal_ needs std >= 0, not {std}.")
    return _redraw("normal_", self, randn, std, mean, generator=generator)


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
