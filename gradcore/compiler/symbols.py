"""Symbolic arrays, and the graph nodes that stand behind each kind of work on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from math import prod
from typing import Any

import numpy as np

from gradcore.compiler.graph import FREE, Node, Ref
from gradcore.core.errors import CompileError
from gradcore.core.layout import Layout, Shape, dense

_PREDICATES = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
_broadcast_shapes = lru_cache(maxsize=1024)(np.broadcast_shapes)


@cache
def name_of(dtype: Any) -> str:
    """NumPy takes longer to spell a dtype's name than a node takes to make."""
    return str(np.dtype(dtype).name)


def _operator(op: str, reflected: bool = False) -> Callable[..., Symbol]:
    if reflected:
        return lambda self, other: elementwise(op, other, self)
    return lambda *operands: elementwise(op, *operands)


class Symbol:
    """An array with a shape and dtype, but no values. A weak one promotes like a Python float."""

    __slots__ = ("dtype", "layout", "ndim", "node", "shape", "weak")
    __array_ufunc__ = None

    def __init__(self, node: Node, layout: Layout, weak: bool = False) -> None:
        self.node, self.layout, self.weak = node, layout, weak
        self.shape, self.ndim, self.dtype = layout.shape, len(layout.shape), np.dtype(node.dtype)

    @property
    def ref(self) -> Ref:
        return Ref(self.node, self.layout)

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def mT(self) -> Symbol:
        return self.seen(self.layout.permute((*range(self.ndim - 2), self.ndim - 1, self.ndim - 2)))

    def seen(self, layout: Layout) -> Symbol:
        return Symbol(self.node, layout, self.weak) if layout.size else constant(0, self.dtype, layout.shape)

    def __getitem__(self, key: Any) -> Symbol:
        return self.seen(self.layout.index(key if isinstance(key, tuple) else (key,)))

    def __bool__(self) -> bool:
        raise CompileError("A formula branched on a value, which a program cannot do. Choose with xp.where.")

    def __matmul__(self, other: Symbol) -> Symbol:
        batch = _broadcast_shapes(self.shape[:-2], other.shape[:-2])
        a, b = (x.seen(x.layout.broadcast_to((*batch, *x.shape[-2:]))) for x in (self, other))
        return contract(a, b, len(batch), 1)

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
    __rshift__ = _operator("bitwise_right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __neg__, __abs__, __invert__ = _operator("negative"), _operator("abs"), _operator("bitwise_invert")


def constant(value: Any, dtype: Any, shape: Shape = ()) -> Symbol:
    with np.errstate(all="ignore"):
        number = np.asarray(value).astype(dtype)
    return Symbol(Node("const", name_of(dtype), (), detail=number.item()), Layout(shape, (0,) * len(shape)))


def whole(node: Node) -> Symbol:
    return Symbol(node, dense(node.shape))


def memory_order(layouts: Sequence[Layout], axes: Sequence[int]) -> list[int]:
    """`axes` from slowest to fastest in the first layout that spans them all, so loops walk memory forwards."""
    for layout in layouts:
        if len(axes) > 1 and all(layout.strides[axis] for axis in axes):
            return sorted(axes, key=lambda axis: -abs(layout.strides[axis]))
    return list(axes)


def laid_out(shape: Shape, order: Sequence[int]) -> Layout:
    """A layout of `shape` that is dense when its axes are taken in `order`, and broadcast along the others."""
    strides = dict(zip(order, dense(tuple([shape[axis] for axis in order])).strides, strict=True))
    return Layout(shape, tuple([strides.get(axis, 0) for axis in range(len(shape))]))


def loop_node(op: str, dtype: str, refs: Sequence[Ref], detail: Any = None, weak: bool = False) -> Symbol:
    """Elementwise work on same-shaped operands, done only along the axes where one of them varies."""
    shape = refs[0].layout.shape
    varying = [axis for axis, n in enumerate(shape) if n > 1 and any(ref.layout.strides[axis] for ref in refs)]
    order = memory_order([ref.layout for ref in refs if ref.node.op not in FREE], varying)
    inputs = [Ref(ref.node, ref.layout.permute(order)) for ref in refs]
    return Symbol(Node(op, dtype, inputs[0].layout.shape, inputs, detail), laid_out(shape, order), weak)


def astype(x: Symbol, dtype: Any) -> Symbol:
    if x.dtype == dtype:
        return Symbol(x.node, x.layout)
    if x.node.op == "const":
        return constant(np.asarray(x.node.detail, x.dtype), dtype, x.shape)
    return loop_node("astype", name_of(dtype), [x.ref])


def elementwise(op: str, *operands: Any) -> Symbol:
    conditions = operands[:1] if op == "where" else ()
    values = operands[len(conditions) :]
    strong = {x.dtype for x in values if isinstance(x, Symbol) and not x.weak}
    dtype = np.result_type(*strong) if strong else np.dtype("float64")
    symbols = [*conditions, *(astype(x, dtype) if isinstance(x, Symbol) else constant(x, dtype) for x in values)]
    shapes = {x.shape for x in symbols if x.shape}
    shape = _broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
    result_dtype = "bool" if op in _PREDICATES else name_of(dtype)
    if 0 in shape:
        return constant(0, result_dtype, shape)
    if all(x.node.op == "const" for x in symbols):
        with np.errstate(all="ignore"):
            return constant(
                getattr(np, op)(*(np.asarray(x.node.detail, x.dtype) for x in symbols)), result_dtype, shape
            )
    refs = [Ref(x.node, x.layout.broadcast_to(shape)) for x in symbols]
    if op == "multiply":
        for factor, other in (refs, refs[::-1]):
            if factor.node.op == "const" and factor.node.detail == 1:
                return Symbol(*other, weak=not strong)
    return loop_node(op, result_dtype, refs, weak=not strong and op not in _PREDICATES)


def densified(x: Symbol) -> Symbol:
    """The same values, row-major in memory."""
    if x.layout.is_dense and x.node.op not in FREE:
        return x
    return whole(Node("astype", x.node.dtype, x.shape, [x.ref]))


def in_memory(x: Symbol) -> Symbol:
    return densified(x) if x.node.op in FREE else x


def reshape(x: Symbol, shape: Shape) -> Symbol:
    if -1 in shape:
        shape = tuple([x.size // -prod(shape) if n == -1 else n for n in shape])
    layout = x.layout.reshape(shape)
    return reshape(densified(x), shape) if layout is None else x.seen(layout)


def reduce(combine: str, x: Symbol, axes: Sequence[int], keepdims: bool) -> Symbol:
    """Combine along `axes` with "add", "multiply", "maximum" or "minimum"."""
    kept_shape = tuple([1 if axis in axes else n for axis, n in enumerate(x.shape)])
    shape = kept_shape if keepdims else tuple([n for axis, n in enumerate(x.shape) if axis not in axes])
    if not x.size:
        return constant(combine in ("multiply", "minimum"), x.dtype, shape)
    if kept_shape == x.shape:
        return reshape(x, shape)
    order = memory_order([x.layout], [axis for axis, n in enumerate(x.shape) if n > 1])
    kept = [axis for axis in order if axis not in axes]
    node = Node("reduce", x.node.dtype, x.layout.permute(kept).shape, [Ref(x.node, x.layout.permute(order))], combine)
    node.target = Ref(node, laid_out(x.shape, kept).permute(order))
    return reshape(Symbol(node, laid_out(kept_shape, kept)), shape)


def store(value: Symbol, target: Ref) -> Node:
    """Write `value` into a part of some memory."""
    source = value.layout.broadcast_to(target.layout.shape)
    stored_anyway = not value.node.is_elementwise
    layouts = [target.layout, source] if stored_anyway else [source, target.layout]
    order = memory_order(layouts, [axis for axis, n in enumerate(source.shape) if n > 1])
    node = Node("store", value.node.dtype, (), [Ref(value.node, source.permute(order))])
    node.target = Ref(target.node, target.layout.permute(order))
    return node


def assemble(shape: Shape, pieces: Sequence[tuple[tuple[Any, ...], Symbol]], overlapping: bool = False) -> Symbol:
    """New memory with each piece's value at its key. With `overlapping`, later pieces win."""
    like = [value.layout for _, value in pieces if value.ndim == len(shape) and value.node.op not in FREE]
    dtype = pieces[0][1].dtype
    if 0 in shape:
        return constant(0, dtype, shape)
    layout = laid_out(shape, memory_order(like, [axis for axis, n in enumerate(shape) if n > 1]))
    node = Node("assemble", name_of(dtype), shape)
    for key, value in pieces:
        if (part := layout.index(key)).size:
            written = store(value, Ref(node, part))
            written.after = list(node.after) if overlapping else []
            node.after.append(written)
    node.place_last()
    return Symbol(node, layout)


def contract(a: Symbol, b: Symbol, batch: int, depth: int) -> Symbol:
    rows, columns = a.shape[batch : a.ndim - depth], b.shape[batch + depth :]
    extents = [prod(rows), prod(columns), prod(b.shape[batch : batch + depth])]
    # The rounds of a loop reuse a matrix as the rows of a batch do.
    is_shared = b.node.op == "buffer" and b.node.detail.kind == "shared"
    if a.dtype.kind == "f" and min(extents[is_shared:]) > 1 and a.size:
        shape = (*a.shape[:batch], *rows, *columns)
        return whole(Node("contract", a.node.dtype, shape, [in_memory(a).ref, in_memory(b).ref], (batch, depth)))
    # With a vector on either side no element is reused, so a fusable loop does as well as a tiled product.
    terms = a[(..., *[None] * len(columns))] * b[(*[slice(None)] * batch, *[None] * len(rows), ...)]
    return reduce("add", terms, range(a.ndim - depth, a.ndim), keepdims=False)
