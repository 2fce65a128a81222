"""The recorder's `xp`: the part of the array API, and of `Primitives`, that formulas may use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from gradcore.compiler import recurrence, symbols
from gradcore.compiler.expressions import ELEMENTWISE
from gradcore.compiler.graph import Node, Ref
from gradcore.compiler.symbols import Symbol, constant, densified, elementwise, whole
from gradcore.core import dtypes
from gradcore.core.backend import CannotCompile
from gradcore.core.layout import Key, Layout, Shape
from gradcore.core.primitives import Formula, Primitives, Recurred

Axes = int | Sequence[int] | None

_ALIASES = {"logical_and": "bitwise_and", "logical_or": "bitwise_or", "logical_xor": "bitwise_xor"}
_DTYPES = {*dtypes.DTYPES, "uint32"}
#: A compiled sort takes quadratic time.
_LONGEST_SORT = 2048


def _reduction(combine: str) -> Callable[..., Symbol]:
    def reduce(self: Symbolic, x: Symbol, *, axis: Axes = None, keepdims: bool = False, dtype: Any = None) -> Symbol:
        axes = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
        x = x if dtype is None else symbols.astype(x, dtype)
        return symbols.reduce(combine, x, [a % x.ndim for a in axes], keepdims)

    return reduce


def _along(axis: int, part: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, part)


class Symbolic:
    finfo, iinfo, isdtype = np.finfo, np.iinfo, staticmethod(np.isdtype)

    def __init__(self) -> None:
        self.longest_sort = 0
        self.checks: list[Node] = []
        #: Each checked index, with the rest of the arguments to `check_index`.
        self.bounds: list[tuple[Symbol, tuple[int, int, str, int | None]]] = []
        self.externals: list[Node] = []

    def __getattr__(self, name: str) -> Any:
        if name in _DTYPES:
            return dtypes.DTYPES[name].numpy if name in dtypes.DTYPES else np.dtype(name)
        if _ALIASES.get(name, name) in ELEMENTWISE:
            return partial(elementwise, _ALIASES.get(name, name))
        raise AttributeError(f"xp.{name} cannot be compiled. Compose it from the functions in compiler/namespace.py.")

    # Creation

    def full(self, shape: Shape, fill_value: Any, *, dtype: Any) -> Symbol:
        if isinstance(fill_value, Symbol):
            return self.broadcast_to(self.astype(fill_value, dtype), shape)
        return constant(fill_value, dtype, tuple(shape))

    def zeros(self, shape: Shape, *, dtype: Any) -> Symbol:
        return self.full(shape, 0, dtype=dtype)

    def ones(self, shape: Shape, *, dtype: Any) -> Symbol:
        return self.full(shape, 1, dtype=dtype)

    def zeros_like(self, x: Symbol) -> Symbol:
        return self.full(x.shape, 0, dtype=x.dtype)

    def arange(self, stop: int, *, dtype: Any) -> Symbol:
        return whole(Node("iota", symbols.name_of(dtype), (stop,))) if stop > 1 else constant(0, dtype, (stop,))

    # Elementwise work that is not a primitive

    def astype(self, x: Symbol, dtype: Any) -> Symbol:
        return symbols.astype(x, dtype)

    def copy(self, x: Symbol) -> Symbol:
        return x.seen(x.layout)

    def pointwise(self, formula: Callable[..., Symbol], x: Symbol) -> Symbol:
        return formula(self, x)

    def keep(self, mask: Symbol, x: Symbol) -> Symbol:
        return elementwise("where", mask, x, 0)

    def logical_not(self, x: Symbol) -> Symbol:
        return ~x

    def isnan(self, x: Symbol) -> Symbol:
        return x != x

    def isinf(self, x: Symbol) -> Symbol:
        return abs(x) == np.inf if x.dtype.kind == "f" else constant(False, "bool", x.shape)

    def isfinite(self, x: Symbol) -> Symbol:
        return abs(x) < np.inf if x.dtype.kind == "f" else constant(True, "bool", x.shape)

    # Views

    def reshape(self, x: Symbol, shape: Shape) -> Symbol:
        return symbols.reshape(x, tuple(shape))

    def permute_dims(self, x: Symbol, axes: Sequence[int]) -> Symbol:
        return x.seen(x.layout.permute(axes))

    def broadcast_to(self, x: Symbol, shape: Shape) -> Symbol:
        return x.seen(x.layout.broadcast_to(tuple(shape)))

    def expand_dims(self, x: Symbol, axis: int = 0) -> Symbol:
        return x[(*[slice(None)] * (axis % (x.ndim + 1)), None)]

    def flip(self, x: Symbol, *, axis: int | Sequence[int]) -> Symbol:
        axes = {a % x.ndim for a in ([axis] if isinstance(axis, int) else axis)}
        return x[tuple(slice(None, None, -1 if a in axes else 1) for a in range(x.ndim))]

    def windows(self, x: Symbol, axis: int, size: int, step: int = 1, dilation: int = 1) -> Symbol:
        return x.seen(x.layout.windows(axis, size, step, dilation))

    def diagonal(self, x: Symbol) -> Symbol:
        return x.seen(x.layout.diagonal())

    # Reductions

    sum, prod = _reduction("add"), _reduction("multiply")
    max = any = _reduction("maximum")
    min = all = _reduction("minimum")

    def _first(self, extreme: Callable[..., Symbol], x: Symbol, axis: int, keepdims: bool) -> Symbol:
        axis %= x.ndim
        position = self.arange(x.shape[axis], dtype="int64")[(..., *[None] * (x.ndim - axis - 1))]
        found = (x == extreme(x, axis=axis, keepdims=True)) | (x != x)
        return self.min(elementwise("where", found, position, x.shape[axis] - 1), axis=axis, keepdims=keepdims)

    def argmax(self, x: Symbol, *, axis: int, keepdims: bool = False) -> Symbol:
        return self._first(self.max, x, axis, keepdims)

    def argmin(self, x: Symbol, *, axis: int, keepdims: bool = False) -> Symbol:
        return self._first(self.min, x, axis, keepdims)

    def argsort(self, x: Symbol, *, axis: int, stable: bool) -> Symbol:
        """Along the last axis, by counting the elements that come before each. NaN comes last."""
        assert axis == -1
        if (size := x.shape[-1]) > _LONGEST_SORT:
            raise CannotCompile(f"it sorts {size} elements, and compiled code sorts at most {_LONGEST_SORT}")
        self.longest_sort = max(self.longest_sort, size)
        rows, at = symbols.in_memory(self.reshape(x, (prod(x.shape[:-1]), size))), self.arange(size, dtype="int64")
        this, other = rows[:, :, None], rows[:, None, :]
        smaller = (other < this) | (self.isnan(this) & ~self.isnan(other))
        tied = (other == this) | (self.isnan(this) & self.isnan(other))
        rank = self.sum(smaller | (tied & (at < at[:, None])), axis=2, dtype="int64")
        places = rank + self.arange(rows.shape[0], dtype="int64")[:, None] * size
        positions = self.reshape(self.broadcast_to(at, rows.shape), (x.size,))
        return self.reshape(self.scatter(self.reshape(places, (x.size,)), positions, x.size), x.shape)

    def cumulative_sum(self, x: Symbol, *, axis: int, dtype: Any = None) -> Symbol:
        x, axis = x if dtype is None else self.astype(x, dtype), axis % x.ndim
        if not x.size:
            return x
        shape = (prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :]))
        return self.reshape(whole(Node("scan", x.node.dtype, shape, [self.reshape(densified(x), shape).ref])), x.shape)

    def matmul(self, a: Symbol, b: Symbol) -> Symbol:
        return a @ b

    def contract(self, a: Symbol, b: Symbol, batch: int, depth: int) -> Symbol:
        return symbols.contract(a, b, batch, depth)

    def recur(
        self,
        step: Formula,
        initial: Sequence[Symbol],
        sequences: Sequence[Any],
        shared: Sequence[Any] = (),
        reverse: bool = False,
        totals: int = 0,
    ) -> Recurred:
        # A single step is better off fused with what is around it, and an empty state takes no work.
        repeats = sequences[0].shape[0] > 1 and all(x.size for x in initial)
        recur: Formula = recurrence.recur if repeats else Primitives.recur
        return recur(self, step, initial, sequences, shared, reverse, totals)  # type: ignore[no-any-return]

    # Putting pieces together

    def concat(self, arrays: Sequence[Symbol], *, axis: int = 0) -> Symbol:
        axis %= arrays[0].ndim
        pieces, end = [], 0
        for x in arrays:
            pieces.append((_along(axis, slice(end, end + x.shape[axis])), x))
            end += x.shape[axis]
        return symbols.assemble((*arrays[0].shape[:axis], end, *arrays[0].shape[axis + 1 :]), pieces)

    def stack(self, arrays: Sequence[Symbol], *, axis: int = 0) -> Symbol:
        return self.concat([self.expand_dims(x, axis) for x in arrays], axis=axis)

    def update(self, x: Symbol, key: Key, value: Symbol) -> Symbol:
        parts = [item for item in key if item is not ...]
        if not x.layout.index(key).size:
            return x
        if ... in key[:-1] or any(isinstance(item, slice) and item.step not in (None, 1) for item in parts):
            return symbols.assemble(x.shape, [((), x), (key, value)], overlapping=True)
        # Around a box, copy only the slabs that stay, so that no element is written twice.
        pieces: list[tuple[tuple[Any, ...], Symbol]] = [(key, value)]
        box: list[slice] = []
        for item, size in zip(parts, x.shape, strict=False):
            assert item is not None
            start, stop = item.indices(size)[:2] if isinstance(item, slice) else (item % size, item % size + 1)
            pieces += [((*box, side), x[(*box, side)]) for side in (slice(0, start), slice(stop, size))]
            box.append(slice(start, stop))
        return symbols.assemble(x.shape, pieces)

    # Indices

    def take(self, x: Symbol, index: Symbol, *, axis: int = 0) -> Symbol:
        axis %= x.ndim
        shape = (*x.shape[:axis], index.size, *x.shape[axis + 1 :])
        if not x.size or not index.size:
            return constant(0, x.dtype, shape)
        x = symbols.in_memory(x)
        strides = x.layout.strides
        source = Ref(x.node, Layout(shape, (*strides[:axis], 0, *strides[axis + 1 :]), x.layout.offset))
        rows = self.broadcast_to(self.astype(index, "int64")[(..., *[None] * (x.ndim - axis - 1))], shape)
        return symbols.loop_node("gather", x.node.dtype, [source, rows.ref], (strides[axis], x.shape[axis]))

    def scatter(self, index: Symbol, values: Symbol, rows: int, combine: str = "add") -> Symbol:
        shape, width = (rows, *values.shape[1:]), prod(values.shape[1:])
        if not values.size or not rows:
            return constant(0, values.dtype, shape)
        inputs = [densified(self.astype(index, "int64")).ref, self.reshape(densified(values), (index.size, width)).ref]
        return self.reshape(whole(Node("scatter", values.node.dtype, (rows, width), inputs, combine)), shape)

    def external(self, function: Callable[..., None], x: Symbol, shape: Shape) -> Symbol:
        node = Node("external", x.node.dtype, tuple(shape), [densified(x).ref], function)
        node.after = self.externals[-1:]
        self.externals.append(node)
        return whole(node)

    def check_index(self, index: Symbol, low: int, high: int, what: str, ignored: int | None = None) -> None:
        if index.size:
            self.bounds.append((index, (low, high, what, ignored)))
            if ignored is not None:
                index = self.where(index == ignored, low, index)
            ends = [symbols.in_memory(self.astype(end(index), "int64")).ref for end in (self.min, self.max)]
            self.checks.append(Node("check", "int64", (), ends, (low, high, what)))
