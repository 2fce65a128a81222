"""An `xp` that lies over another one. A formula that is run on it is transformed, on any library and on symbols."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

from gradcore.core.layout import Shape
from gradcore.core.primitives import Array, Namespace, Primitives

#: These go through Python's operators, which take a number on either side in every library.
_OPERATORS: dict[str, Callable[..., Array]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "pow": operator.pow,
    "negative": operator.neg,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_invert": operator.invert,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
}
_ELEMENTWISE = {
    *_OPERATORS,
    *("abs", "atan", "ceil", "cos", "exp", "expm1", "floor", "floor_divide", "isfinite", "isinf", "isnan", "log"),
    *("log1p", "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "remainder", "round"),
    *("sin", "sqrt", "tan", "tanh", "trunc", "where"),
}
_REDUCTIONS = {"all", "any", "argmax", "argmin", "max", "min", "prod", "sum"}
_CREATORS = {"arange", "empty", "ones", "zeros"}


class Unsupported(Exception):
    """A formula asked a layer for something that it has no rule for."""


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: self.xp.elementwise(name, other, self)
    return lambda self, *others: self.xp.elementwise(name, self, *others)


class Wrapped:
    """An array of a layer. Every array that a formula sees there is one, so that its operators reach that layer."""

    __array_ufunc__ = None

    xp: Any
    #: What stands for it in the layer below.
    array: Array
    shape: Shape
    dtype: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def mT(self) -> Any:
        return self.xp.permute_dims(self, (*range(self.ndim - 2), self.ndim - 1, self.ndim - 2))

    def __getitem__(self, key: Any) -> Any:
        return self.xp.index(self, key if isinstance(key, tuple) else (key,))

    def __matmul__(self, other: Wrapped) -> Any:
        return self.xp.matmul(self, other)

    def __bool__(self) -> bool:
        raise Unsupported("a branch on values")

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("bitwise_left_shift"), _operator("bitwise_right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __abs__, __invert__ = _operator("negative"), _operator("abs"), _operator("bitwise_invert")


def is_array(x: Any) -> bool:
    """As against None and Python's numbers."""
    return hasattr(x, "shape")


def below(x: Any) -> Any:
    return x.array if isinstance(x, Wrapped) else x


def listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


def axes_of(x: Wrapped, axis: int | Sequence[int] | None) -> Shape:
    axes = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    return tuple([each % x.ndim for each in axes])


def moved(xp: Namespace, x: Array, source: int, destination: int) -> Array:
    """`x` with one axis in another place."""
    axes = [axis for axis in range(x.ndim) if axis != source]
    return x if source == destination else xp.permute_dims(x, (*axes[:destination], source, *axes[destination:]))


class Layer(Primitives):
    """What the layers share. A primitive that one has no rule for is taken apart by its portable definition."""

    def __init__(self, inner: Namespace) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        if name in _ELEMENTWISE:
            return partial(self.elementwise, name)
        if name in _REDUCTIONS:
            return partial(self.reduce, name)
        if name in _CREATORS:
            return lambda *args, **options: self.constant(getattr(self.inner, name)(*args, **options))
        if name in ("bool", "finfo", "iinfo", "isdtype") or name.startswith(("float", "bfloat", "int", "uint")):
            return getattr(self.inner, name)
        raise Unsupported(f"xp.{name}")

    def constant(self, array: Array) -> Any:
        """An array from the layer below that this one has nothing to do about."""
        raise NotImplementedError

    def elementwise(self, name: str, *operands: Any) -> Any:
        raise NotImplementedError

    def reduce(self, name: str, x: Any, *, axis: Any = None, keepdims: bool = False, **options: Any) -> Any:
        raise NotImplementedError

    def call(self, op: Any, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
        """The results of an op that a formula runs."""
        raise NotImplementedError

    def _elementwise_below(self, name: str, *arrays: Any) -> Array:
        return (_OPERATORS.get(name) or getattr(self.inner, name))(*arrays)

    def full(self, shape: Shape, fill_value: Any, *, dtype: Any) -> Any:
        if isinstance(fill_value, Wrapped):
            return self.broadcast_to(self.astype(fill_value, dtype), shape)
        return self.constant(self.inner.full(shape, fill_value, dtype=dtype))

    def zeros_like(self, x: Wrapped) -> Any:
        return self.zeros(x.shape, dtype=x.dtype)

    def ones_like(self, x: Wrapped) -> Any:
        return self.ones(x.shape, dtype=x.dtype)

    def expand_dims(self, x: Wrapped, axis: int = 0) -> Any:
        axis %= x.ndim + 1
        return self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))

    def stack(self, arrays: Sequence[Wrapped], *, axis: int = 0) -> Any:
        return self.concat([self.expand_dims(x, axis) for x in arrays], axis=axis)

    def external(self, function: Callable[[Array, Array], None], x: Array, shape: Shape) -> Array:
        raise Unsupported("a call to outside code")
