"""Running a formula for one sample on a whole batch of them at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

from gradcore.core.checks import broadcast_shapes
from gradcore.core.layer import Layer, Wrapped, axes_of, below, is_array, listed, moved
from gradcore.core.layout import Key, Shape
from gradcore.core.primitives import Array, Combine, Formula, Namespace, Recurred

if TYPE_CHECKING:
    from gradcore.core.steps import Operation


class Sample(Wrapped):
    """What the formula takes for one sample's array. If it `varies`, the array below has a first axis of samples."""

    def __init__(self, xp: Batching, array: Array, varies: bool) -> None:
        self.xp, self.array, self.varies, self.dtype = xp, array, varies, array.dtype
        self.shape = tuple(array.shape)[varies:]

    def each(self) -> Array:
        """Every sample's values, along a first axis."""
        return self.array if self.varies else self.xp.inner.broadcast_to(self.array, (self.xp.count, *self.shape))

    def total(self) -> Array:
        """The sum over the samples."""
        return self.xp.inner.sum(self.each(), axis=0)


class _Product(Sample):
    """A matrix product, computed on demand. A shared weight's gradient needs only its total, which is far smaller."""

    def __init__(self, like: Sample, shape: Shape, each: Callable[[], Array], total: Callable[[], Array]) -> None:
        self.xp, self.varies, self.dtype, self.shape = like.xp, True, like.dtype, shape
        self._each, self._total = each, total

    @cached_property
    def array(self) -> Array:
        return self._each()

    def total(self) -> Array:
        return self._total()


def _varies(x: Any) -> bool:
    return isinstance(x, Sample) and x.varies


class Batching(Layer):
    def __init__(self, inner: Namespace, count: int) -> None:
        super().__init__(inner)
        self.count = count

    def constant(self, array: Array) -> Sample:
        return Sample(self, array, False)

    def _like(self, x: Sample, array: Array) -> Sample:
        return Sample(self, array, x.varies)

    def aligned(self, x: Any, ndim: int) -> Any:
        """An operand as the layer below must have it, to broadcast against samples of `ndim` axes."""
        if not _varies(x) or x.ndim == ndim:
            return below(x)
        return self.inner.reshape(x.array, (self.count, *[1] * (ndim - x.ndim), *x.shape))

    def call(self, op: Operation, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
        varies = any(map(_varies, inputs))
        if not varies:
            arrays = list(map(below, inputs))
        elif op.stacked:
            arrays = [x.each() if is_array(x) else x for x in inputs]
        else:
            return op.forward(self, *inputs, **options)
        returned = op.within(self.inner, *arrays, **options)
        results = [None if x is None else Sample(self, x, varies) for x in listed(returned)]
        return tuple(results) if isinstance(returned, tuple) else results[0]

    # Element by element

    def elementwise(self, name: str, *operands: Any) -> Sample:
        ndim = max([x.ndim for x in operands if is_array(x)], default=0)
        value = self._elementwise_below(name, *[self.aligned(x, ndim) for x in operands])
        return Sample(self, value, any(map(_varies, operands)))

    def astype(self, x: Sample, dtype: Any) -> Sample:
        return self._like(x, self.inner.astype(x.array, dtype))

    def copy(self, x: Sample) -> Sample:
        return self._like(x, self.inner.copy(x.array))

    def check_index(self, index: Array, low: int, high: int, what: str, ignored: int | None = None) -> None:
        self.inner.check_index(index.array, low, high, what, ignored)

    # Along axes, which the batch's pushes back by one

    def reduce(self, name: str, x: Sample, *, axis: Any = None, keepdims: bool = False, **options: Any) -> Sample:
        axes = tuple([each + x.varies for each in axes_of(x, axis)])
        over = axes[0] if isinstance(axis, int) else axes
        return self._like(x, getattr(self.inner, name)(x.array, axis=over, keepdims=keepdims, **options))

    def cumulative_sum(self, x: Sample, *, axis: int, **options: Any) -> Sample:
        return self._like(x, self.inner.cumulative_sum(x.array, axis=axis % x.ndim + x.varies, **options))

    def argsort(self, x: Sample, *, axis: int = -1, **options: Any) -> Sample:
        return self._like(x, self.inner.argsort(x.array, axis=axis % x.ndim - x.ndim, **options))

    def flip(self, x: Sample, *, axis: Any) -> Sample:
        return self._like(x, self.inner.flip(x.array, axis=tuple([each + x.varies for each in axes_of(x, axis)])))

    def windows(self, x: Sample, axis: int, size: int, step: int = 1, dilation: int = 1) -> Sample:
        return self._like(x, self.inner.windows(x.array, axis + x.varies, size, step, dilation))

    def diagonal(self, x: Sample) -> Sample:
        return self._like(x, self.inner.diagonal(x.array))

    def index(self, x: Sample, key: Key) -> Sample:
        return self._like(x, x.array[(slice(None), *key) if x.varies else key])

    def _rearranged(self, x: Sample, shape: Shape, change: Callable[[Array, bool], Array]) -> Sample:
        if isinstance(x, _Product):
            return _Product(x, shape, lambda: change(x.array, True), lambda: change(x.total(), False))
        return self._like(x, change(x.array, x.varies))

    def reshape(self, x: Sample, shape: Shape) -> Sample:
        shape = tuple([x.size // -prod(shape) if n == -1 else n for n in shape])
        return self._rearranged(x, shape, lambda a, varies: self.inner.reshape(a, (self.count,) * varies + shape))

    def permute_dims(self, x: Sample, axes: Sequence[int]) -> Sample:
        orders = {False: tuple(axes), True: (0, *[axis + 1 for axis in axes])}
        shape = tuple([x.shape[axis] for axis in axes])
        return self._rearranged(x, shape, lambda a, varies: self.inner.permute_dims(a, orders[varies]))

    def broadcast_to(self, x: Sample, shape: Shape) -> Sample:
        return self._like(x, self.inner.broadcast_to(self.aligned(x, len(shape)), (*[self.count] * x.varies, *shape)))

    # Putting arrays together

    def concat(self, arrays: Sequence[Sample], *, axis: int = 0) -> Sample:
        varies = any(map(_varies, arrays))
        parts = [x.each() if varies else x.array for x in arrays]
        return Sample(self, self.inner.concat(parts, axis=axis % arrays[0].ndim + varies), varies)

    def update(self, x: Sample, key: Key, value: Any) -> Sample:
        if not (x.varies or _varies(value)):
            return self.constant(self.inner.update(x.array, key, below(value)))
        return Sample(self, self.inner.update(x.each(), (slice(None), *key), self.aligned(value, x[key].ndim)), True)

    # Indices, which become those of all the samples' rows laid end to end

    def _rows_of_all(self, index: Sample, rows: int) -> Array:
        xp = self.inner
        starts = xp.reshape(xp.arange(self.count, dtype=xp.int64) * rows, (self.count, 1))
        return xp.reshape(xp.astype(index.array, xp.int64) + starts, (self.count * index.size,))

    def take(self, x: Sample, index: Sample, *, axis: int = 0) -> Sample:
        xp, axis = self.inner, axis % x.ndim
        if not index.varies:
            return self._like(x, xp.take(x.array, index.array, axis=axis + x.varies))
        rows = moved(self, x, axis, 0)
        if x.varies:
            source = xp.reshape(rows.array, (self.count * rows.shape[0], *rows.shape[1:]))
            taken = xp.take(source, self._rows_of_all(index, rows.shape[0]), axis=0)
        else:
            taken = xp.take(rows.array, xp.reshape(index.array, (self.count * index.size,)), axis=0)
        return Sample(self, moved(xp, xp.reshape(taken, (self.count, index.size, *rows.shape[1:])), 1, axis + 1), True)

    def scatter(self, index: Sample, values: Sample, rows: int, combine: Combine = "add") -> Sample:
        xp, row = self.inner, values.shape[1:]
        if not index.varies:
            totals = xp.scatter(index.array, moved(xp, values.array, 0, int(values.varies)), rows, combine)
            return self._like(values, moved(xp, totals, int(values.varies), 0))
        flat = xp.reshape(values.each(), (self.count * index.size, *row))
        totals = xp.scatter(self._rows_of_all(index, rows), flat, self.count * rows, combine)
        return Sample(self, xp.reshape(totals, (self.count, rows, *row)), True)

    # Products

    def matmul(self, a: Sample, b: Sample) -> Sample:
        batch = tuple(broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2]))
        a, b = (x if x.shape[:-2] == batch else self.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
        return self.contract(a, b, len(batch), 1)

    def contract(self, a: Sample, b: Sample, batch: int, depth: int) -> Sample:
        """The samples are more rows or more columns if only one side has them, and for a total more depth."""
        xp, columns_from = self.inner, a.ndim - depth
        if not (a.varies or b.varies):
            return self.constant(xp.contract(a.array, b.array, batch, depth))

        def each() -> Array:
            if not b.varies:
                return moved(xp, xp.contract(moved(xp, a.array, 0, batch), b.array, batch, depth), batch, 0)
            if not a.varies:
                return moved(
                    xp, xp.contract(a.array, moved(xp, b.array, 0, batch + depth), batch, depth), columns_from, 0
                )
            return xp.contract(a.array, b.array, batch + 1, depth)

        def total() -> Array:
            if a.varies and b.varies:
                return xp.contract(moved(xp, a.array, 0, columns_from), moved(xp, b.array, 0, batch), batch, depth + 1)
            return xp.contract(*[x.total() if x.varies else x.array for x in (a, b)], batch, depth)

        return _Product(a, (*a.shape[:columns_from], *b.shape[batch + depth :]), each, total)

    # Loops

    def recur(
        self,
        step: Formula,
        initial: Sequence[Sample],
        sequences: Sequence[Any],
        shared: Sequence[Any] = (),
        reverse: bool = False,
        totals: int = 0,
    ) -> Recurred:
        """One loop for all the samples, whose axis goes after that of the steps."""
        xp, given = self.inner, [*sequences, *shared]
        if not any(map(_varies, (*initial, *given))):
            found = xp.recur(
                step, *[list(map(below, group)) for group in (initial, sequences, shared)], reverse, totals
            )
            return Recurred(*[list(map(self.constant, group)) for group in found])
        if sequences[0].shape[0] == 1:
            return super().recur(step, initial, sequences, shared, reverse, totals)

        def step_all(xp: Namespace, state: Sequence[Array], rows: Sequence[Any], *others: Any) -> Any:
            layer = Batching(xp, self.count)
            pairs = zip([*rows, *others], given, strict=True)
            samples = [None if x is None else Sample(layer, x, like.varies) for x, like in pairs]
            made = step(layer, [Sample(layer, x, True) for x in state], samples[: len(rows)], *samples[len(rows) :])
            return [[x.each() for x in group] for group in made]

        by_step = [moved(xp, x.array, 0, 1) if _varies(x) else below(x) for x in sequences]
        found = xp.recur(step_all, [x.each() for x in initial], by_step, list(map(below, shared)), reverse, totals)
        stacked = len(found.outputs) - totals
        before, after, outputs = (
            [Sample(self, moved(xp, x, 1, 0), True) for x in group] for group in (*found[:2], found.outputs[:stacked])
        )
        return Recurred(before, after, [*outputs, *[Sample(self, x, True) for x in found.outputs[stacked:]]])
