"""Changing a tensor in place. Each `x.add_(y)` is made by `in_place`, beside its `add`.

A method that ends in `_` changes its tensor, returns it, and keeps its history right. A leaf that requires gradients
may be changed only under `no_grad()`.
"""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeVar

from gradcore.core.checks import broadcast_shapes, checked_shape
from gradcore.core.context import context
from gradcore.core.errors import AutogradError, DTypeError, ShapeError
from gradcore.core.history import MADE_WITHOUT_GRAD, edge_of, rebase
from gradcore.core.parts import overwrite
from gradcore.core.tensor import Tensor
from gradcore.ops.conversion import cast, clone, move
from gradcore.ops.create import full
from gradcore.ops.formats import MemoryFormat, check_format
from gradcore.ops.movement import cat, expand, squeeze, t, transpose, unsqueeze
from gradcore.ops.operands import Operand, require_tensor

F = TypeVar("F", bound=Callable[..., Tensor])


def is_tracked(*values: Any) -> bool:
    return context.grad_enabled and any(edge_of(x) is not None for x in values if isinstance(x, Tensor))


def assign(name: str, target: Tensor, value: Tensor) -> Tensor:
    """Give `target` the values of `value`, and its history."""
    if broadcast_shapes(name, target.shape, value.shape) != target.shape:
        raise ShapeError(f"{name} cannot write values of shape {value.shape} into a tensor of shape {target.shape}.")
    value = cast(move(value, target._backend), target.dtype)
    if not is_tracked(target, value):
        target._write(value)
        return target
    base = target if target._base is None else target._base
    if base.is_leaf and base._requires_grad:
        raise AutogradError(f"{name} would change a leaf that requires gradients. Do it under gradcore.no_grad().")
    if getattr(base, "_base_node", None) is MADE_WITHOUT_GRAD:
        raise AutogradError(f"{name} would lose a gradient through a view made under no_grad(). Make the view outside.")
    value = expand(value, target.shape)
    overwrite(base, target, value)
    return target


def update(name: str, target: Tensor, function: Callable[..., Tensor], *args: Any, **options: Any) -> Tensor:
    """`target = function(target, ...)`, in place."""
    if is_tracked(target, *args, *options.values()):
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


def copy_(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """Overwrite with `src`, which may have another dtype or device, and broadcasts."""
    if isinstance(src, int | float):
        return fill_(self, src)
    require_tensor("copy_", src)
    return assign("copy_", self, src)


def fill_(self: Tensor, value: Operand) -> Tensor:
    """Set every element to `value`."""
    if not isinstance(value, Tensor):
        value = full((), value, dtype=self.dtype, device=self.device)
    return assign("fill_", self, value)


def zero_(self: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(self, 0)


def fill(input: Tensor, value: Operand) -> Tensor:
    """A tensor like `input`, with `value` in every element."""
    require_tensor("fill", input)
    return fill_(clone(input), value)


def resize_(self: Tensor, *sizes: int | Sequence[int], memory_format: MemoryFormat = None) -> Tensor:
    """Take another shape, keeping the first elements. Any further ones are uninitialised, and in new memory."""
    check_format("resize_", memory_format)
    shape = checked_shape("resize_", sizes)
    if shape == self.shape:
        return self
    if edge_of(self) is not None:
        raise AutogradError("resize_ cannot change a tensor that requires gradients. Use reshape, or a slice.")
    if not self.is_contiguous():
        raise ShapeError("resize_ keeps elements in their order in memory, so it needs a tensor that is contiguous().")
    elements = self.detach().reshape(-1)
    if (missing := prod(shape) - len(elements)) > 0:
        elements = cat([elements, self.new_empty(missing)])
    self.data = elements[: prod(shape)].view(shape)
    return self


def resize_as_(self: Tensor, the_template: Tensor, *, memory_format: MemoryFormat = None) -> Tensor:
    """`resize_`, to the shape of another tensor."""
    require_tensor("resize_as_", the_template)
    return resize_(self, the_template.shape, memory_format=memory_format)


def set_(self: Tensor, source: Tensor) -> Tensor:
    """Show the memory of `source`, in its shape."""
    require_tensor("set_", source)
    if source.dtype is not self.dtype:
        raise DTypeError(f"set_ got {source.dtype.name} memory for a {self.dtype.name} tensor. Convert it first.")
    if is_tracked(self, source) or not self.is_leaf:
        raise AutogradError("set_ cannot track gradients. Call it on a leaf, under gradcore.no_grad().")
    self.data = source
    return self


def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element by what a Python function makes of it. It reads them."""
    if edge_of(self) is not None:
        raise AutogradError("apply_ cannot track gradients through a Python function. Call it on detach().")
    return assign("apply_", self, self.new_tensor([callable(x) for x in self.flatten().tolist()]).view(self.shape))


def in_place(function: F) -> F:
    """The method `x.f_(...)`, which is `x[...] = f(x, ...)`."""
    name = f"{function.__name__}_"

    @functools.wraps(function)
    def change(self: Tensor, *args: Any, **options: Any) -> Tensor:
        return update(name, self, function, *args, **options)

    change.__name__, change.__qualname__, change.__doc__ = name, name, f"`{function.__name__}`, in place."
    return typing.cast(F, change)


def _reshaping(function: F) -> F:
    name = f"{function.__name__}_"

    @functools.wraps(function)
    def change(self: Tensor, *args: Any, **options: Any) -> Tensor:
        edge = edge_of(self)
        if edge is None or (edge is self and not context.grad_enabled):
            self.data = function(self, *args, **options)
            return self
        if edge is self or not context.grad_enabled:
            raise AutogradError(f"{name} cannot reshape this tensor that requires gradients. Use x.{name[:-1]}(...).")
        # It becomes a view. If it was not one, a twin takes its place as the tensor that views show.
        source = self
        if self._base is None:
            source = self.detach()
            rebase(source, self._node)
        if (result := function(source, *args, **options)) is not source:
            self._share(result)
            self._base, self._base_node = result._base, result._base_node
            rebase(self, result._node)
        return self

    change.__name__, change.__qualname__, change.__doc__ = name, name, f"`{function.__name__}`, on this tensor itself."
    return typing.cast(F, change)


class InPlaceMethods:
    __slots__ = ()

    copy_ = copy_
    fill_ = fill_
    zero_ = zero_
    resize_ = resize_
    resize_as_ = resize_as_
    set_ = set_
    apply_ = apply_

    squeeze_ = _reshaping(squeeze)
    unsqueeze_ = _reshaping(unsqueeze)
    t_ = _reshaping(t)
    transpose_ = swapaxes_ = swapdims_ = _reshaping(transpose)
