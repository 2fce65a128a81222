"""An `xp` whose functions add ONNX nodes, so that any op's formula exports as it is written.

No node is left out because of a size: the graphs for different sizes must be alike, to be merged into one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.layer import Layer, Unsupported, Wrapped, axes_of, moved
from gradcore.core.layout import Key, Shape
from gradcore.core.primitives import Combine
from gradcore.export.onnx import elementwise
from gradcore.export.onnx.graph import OnnxNode, Value

#: As the end of a slice, these lie beyond any axis.
PAST_THE_END, BEFORE_THE_START = 2**63 - 1, -(2**63) + 1
_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "mean": "Mean", "max": "Max", "min": "Min", "any": "Max", "all": "Min"}


class Nodes(Layer):
    most_copied = 1 << 200

    def __init__(self, opset: int) -> None:
        super().__init__(np)
        self.opset, self.origin = opset, ""
        self.nodes: list[OnnxNode] = []

    def __getattr__(self, name: str) -> Any:
        if name in dtypes.DTYPES:
            return dtypes.DTYPES[name].numpy
        return super().__getattr__(name)

    def require_opset(self, least: int) -> None:
        if self.opset < least:
            raise Unsupported(f"opset_version={least} or later")

    # Nodes

    def add_node(
        self, op: str, inputs: Sequence[Value | None], results: Sequence[tuple[Shape, Any]], **attributes: Any
    ) -> list[Value]:
        self.nodes.append(node := OnnxNode(op, inputs, attributes, self.origin))
        node.outputs = [Value(self, node, shape, np.dtype(dtype)) for shape, dtype in results]
        return node.outputs

    def node(self, op: str, *inputs: Any, shape: Shape | None = None, dtype: Any = None, **attributes: Any) -> Value:
        """A node with one output, which is like its first input unless told otherwise."""
        result = inputs[0].shape if shape is None else shape, inputs[0].dtype if dtype is None else dtype
        return self.add_node(op, inputs, [result], **attributes)[0]

    def constant(self, array: HostArray) -> Value:
        value = self.node("Constant", shape=array.shape, dtype=array.dtype)
        value.node.array = array
        return value

    def asarray(self, x: Any, dtype: Any = None) -> Value:
        if isinstance(x, Value):
            return x if dtype is None else self.astype(x, dtype)
        with np.errstate(all="ignore"):
            return self.constant(np.asarray(x) if dtype is None else np.asarray(x).astype(dtype))

    def integers(self, numbers: int | Sequence[int]) -> Value:
        return self.constant(np.array(numbers, np.int64))

    def call(self, op: Any, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
        return op.forward(self, *inputs, **options)

    # Creation

    def full(self, shape: Shape, fill_value: Any, *, dtype: Any) -> Value:
        return self.broadcast_to(self.asarray(fill_value, dtype), shape)

    def zeros(self, shape: Shape, *, dtype: Any) -> Value:
        return self.full(shape, 0, dtype=dtype)

    def ones(self, shape: Shape, *, dtype: Any) -> Value:
        return self.full(shape, 1, dtype=dtype)

    def arange(self, stop: int, *, dtype: Any) -> Value:
        return self.astype(self.node("Range", *map(self.integers, (0, stop, 1)), shape=(stop,)), dtype)

    # Elementwise work

    def astype(self, x: Value, dtype: Any) -> Value:
        return x if x.dtype == dtype else self.node("Cast", x, dtype=dtype, to=np.dtype(dtype))

    def copy(self, x: Value) -> Value:
        return x

    def keep(self, mask: Value, x: Value) -> Value:
        return self.elementwise("where", mask, x, 0)

    def elementwise(self, name: str, *operands: Any) -> Value:
        return elementwise.apply(self, name, operands)

    def _as_number(self, x: Value, work: Callable[[Value], Value]) -> Value:
        """Runtimes lack most operators for booleans and short integers."""
        return self.astype(work(self.astype(x, elementwise.working_dtype(x.dtype))), x.dtype)

    # Views

    def reshape(self, x: Value, shape: Shape) -> Value:
        shape = tuple([x.size // -prod(shape) if n == -1 else n for n in shape])
        if 0 in shape:  # ONNX reads a size of 0 as "the same".
            return self.zeros(shape, dtype=x.dtype)
        source = x.node.inputs[0] if x.node.op == "Reshape" else x
        return self.node("Reshape", source, self.integers(shape), shape=shape)

    def expand_dims(self, x: Wrapped, axis: int = 0) -> Value:
        axis %= x.ndim + 1
        return self.node("Unsqueeze", x, self.integers([axis]), shape=(*x.shape[:axis], 1, *x.shape[axis:]))

    def permute_dims(self, x: Value, axes: Sequence[int]) -> Value:
        shape, order = tuple([x.shape[axis] for axis in axes]), [axis % x.ndim for axis in axes]
        if x.node.op == "Transpose" and (source := x.node.inputs[0]) is not None:
            x, order = source, [x.node.attributes["perm"][axis] for axis in order]
        return x if order == sorted(order) else self.node("Transpose", x, shape=shape, perm=order)

    def broadcast_to(self, x: Value, shape: Shape) -> Value:
        return self.node("Expand", x, self.integers(shape), shape=shape) if shape else x

    def index(self, x: Value, key: Key) -> Value:
        items = _spelled_out(key, x.ndim)
        picks = [item for item in items if item is not None]
        spans = {axis: range(x.shape[axis])[item] for axis, item in enumerate(picks) if _is_cut(item)}
        if spans:
            starts, steps = [span.start for span in spans.values()], [span.step for span in spans.values()]
            ends = [span.stop if span.stop >= 0 else BEFORE_THE_START for span in spans.values()]
            shape = tuple([len(spans[axis]) if axis in spans else n for axis, n in enumerate(x.shape)])
            x = self.node("Slice", x, *map(self.integers, (starts, ends, list(spans), steps)), shape=shape)
        for axis, item in reversed(list(enumerate(picks))):
            if not isinstance(item, slice):
                x = self.take(x, self.integers(item), axis=axis)
        for axis, item in enumerate([item for item in items if item is None or isinstance(item, slice)]):
            x = self.expand_dims(x, axis) if item is None else x
        return x

    def flip(self, x: Value, *, axis: int | Sequence[int]) -> Value:
        axes = axes_of(x, axis)
        return self.index(x, tuple(slice(None, None, -1) if a in axes else slice(None) for a in range(x.ndim)))

    def windows(self, x: Value, axis: int, size: int, step: int = 1, dilation: int = 1) -> Value:
        stops = (x.shape[axis] - dilation * (size - 1) - 1) // step + 1
        places = self.arange(stops, dtype=np.int64)[:, None] * step + self.arange(size, dtype=np.int64) * dilation
        return moved(self, self.take(x, places, axis=axis), axis + 1, x.ndim)  # type: ignore[no-any-return]

    # Reductions and products

    def reduce(
        self, name: str, x: Any, *, axis: Any = None, keepdims: bool = False, dtype: Any = None, **options: Any
    ) -> Value:
        axes = axes_of(x, axis)
        shape = tuple([1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes])
        if name.startswith("arg"):
            x, op = self.astype(x, elementwise.working_dtype(x.dtype)), f"Arg{name[3:].title()}"
            return self.node(op, x, shape=shape, dtype=np.int64, axis=axes[0], keepdims=int(keepdims))
        if dtype is None and name in ("sum", "prod") and x.dtype.kind in "bi":
            dtype = np.int64
        x, op = x if dtype is None else self.astype(x, dtype), f"Reduce{_REDUCTIONS[name]}"

        def total(x: Value) -> Value:
            if self.opset >= 18 or name == "sum":
                return self.node(op, x, self.integers(axes), shape=shape, keepdims=int(keepdims))
            return self.node(op, x, shape=shape, axes=list(axes), keepdims=int(keepdims))

        if name in ("any", "all") and axes:  # Counting gives the right answer over an empty axis too.
            count = self.reduce("sum", x if name == "any" else ~x, axis=axes, keepdims=keepdims)
            return count > 0 if name == "any" else count == 0  # type: ignore[no-any-return]
        return self._as_number(x, total) if axes else x

    def cumulative_sum(self, x: Value, *, axis: int, dtype: Any = None) -> Value:
        return self._as_number(self.asarray(x, dtype), lambda x: self.node("CumSum", x, self.integers(axis)))

    def argsort(self, x: Value, *, axis: int, stable: bool) -> Value:
        x = self.astype(x, elementwise.working_dtype(x.dtype))
        x = self.where(self.isnan(x), np.inf, x) if x.dtype.kind == "f" else x
        results = [(x.shape, x.dtype), (x.shape, np.int64)]
        return self.add_node("TopK", [x, self.integers([x.shape[axis]])], results, axis=axis, largest=0)[1]

    def matmul(self, a: Value, b: Value) -> Value:
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        return self._as_number(a, lambda a: self.node("MatMul", a, self.astype(b, a.dtype), shape=shape))

    # Putting pieces together

    def concat(self, arrays: Sequence[Value], *, axis: int = 0) -> Value:
        first, axis = arrays[0].shape, axis % arrays[0].ndim
        shape = (*first[:axis], sum(x.shape[axis] for x in arrays), *first[axis + 1 :])
        return self.node("Concat", *arrays, shape=shape, axis=axis) if len(arrays) > 1 else arrays[0]

    def update(self, x: Value, key: Key, value: Value) -> Value:
        spans: list[range] = []
        value = self.broadcast_to(self.astype(value, x.dtype), self.index(x, key).shape)
        for axis, item in enumerate(_spelled_out(key, x.ndim)):
            span = range(x.shape[axis])[item]
            spans.append(span if isinstance(span, range) else range(span, span + 1))
            value = value if isinstance(span, range) else self.expand_dims(value, axis)
        return self._patched(x, spans, value, 0)

    def _patched(self, x: Value, spans: Sequence[range], value: Value, axis: int) -> Value:
        if axis == x.ndim:
            return value
        span, size, before = spans[axis], x.shape[axis], [slice(None)] * axis
        if span == range(size):
            return self._patched(x, spans, value, axis + 1)
        part = x[(*before, slice(span.start, span.stop if span.stop >= 0 else None, span.step))]
        part = self._patched(part, spans, value, axis + 1)
        # Each position takes the new part's element if it has one there, and else its own.
        at = self.arange(size, dtype=np.int64)
        rank = at - span.start if span.step == 1 else (at - span.start) // span.step
        is_new = (rank >= 0) & (rank < len(span)) & (rank * span.step + span.start == at)
        return self.take(self.concat([x, part], axis=axis), self.where(is_new, rank + size, at), axis=axis)

    # Indices

    def take(self, x: Value, index: Value, *, axis: int = 0) -> Value:
        axis %= x.ndim
        shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
        return self.node("Gather", x, self.astype(index, np.int64), shape=shape, axis=axis)

    def scatter(self, index: Value, values: Value, rows: int, combine: Combine = "add") -> Value:
        self.require_opset(16 if combine == "add" else 18)

        def combined(values: Value) -> Value:
            zeros = self.zeros((rows, *values.shape[1:]), dtype=values.dtype)
            places = self.broadcast_to(self.astype(index, np.int64)[(..., *[None] * (values.ndim - 1))], values.shape)
            return self.node("ScatterElements", zeros, places, values, axis=0, reduction=combine[:3])

        return self._as_number(values, combined)

    def check_index(self, index: Value, low: int, high: int, what: str, ignored: int | None = None) -> None:
        """The runtime checks what it gathers."""


def _is_cut(item: Any) -> bool:
    return isinstance(item, slice) and item != slice(None)


def _spelled_out(key: Key, ndim: int) -> list[Any]:
    """A key with an item for every axis."""
    items = list(key) if ... in key else [*key, ...]
    at, named = items.index(...), sum(item is not None and item is not ... for item in items)
    return [*items[:at], *[slice(None)] * (ndim - named), *items[at + 1 :]]
