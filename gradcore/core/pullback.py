"""Differentiating a formula. Done to gradient formulas, it gives derivatives of every order.

The functions of `xp` that are ops too are differentiated by those ops' own gradient formulas. The rest only move
elements, or are linear, and their transposes are here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from gradcore.core.layer import Layer, Unsupported, Wrapped, axes_of, below, is_array, listed, moved
from gradcore.core.layout import Key, Shape
from gradcore.core.primitives import Array, Combine, Formula, Namespace, Recurred
from gradcore.core.views import Diagonal, Permute, Windows, sum_to_shape

if TYPE_CHECKING:
    from gradcore.core.op import Op

#: The first op to be defined with each name and number of inputs.
ops_by_name: dict[tuple[str, int], Op] = {}

_OP_NAMES = {"subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg"}
_STEPS = {"ceil", "floor", "floor_divide", "round", "trunc"}
#: These can make an infinity out of finite numbers, in their values or their slopes.
_UNBOUNDED = {"divide", "exp", "expm1", "log", "log1p", "pow", "sqrt"}
#: Up to this size, adding each tap of a window in its place beats a scatter.
_MOST_TAPS = 16


class Traced(Wrapped):
    def __init__(self, xp: Pullback, array: Array, tracked: bool) -> None:
        self.xp, self.array, self.shape, self.dtype = xp, array, tuple(array.shape), array.dtype
        self.tracked = tracked
        self.grad: Array | None = None

    def receive(self, grad: Array) -> None:
        if tuple(grad.shape) != self.shape:
            grad = sum_to_shape(self.xp.inner, grad, self.shape)
        self.grad = grad if self.grad is None else self.grad + grad


def _is_tracked(x: Any) -> bool:
    return isinstance(x, Traced) and x.tracked


class _Entry(NamedTuple):
    results: Sequence[Traced]
    #: Takes a gradient, or None, for each result, and hands the operands theirs.
    pull: Callable[..., None]


class Pullback(Layer):
    """Computes in the layer below, and notes the way back."""

    def __init__(self, inner: Namespace) -> None:
        super().__init__(inner)
        self._trail: list[_Entry] = []
        self._may_overflow = False

    def constant(self, array: Array) -> Traced:
        return Traced(self, array, False)

    def run_back(self) -> None:
        while self._trail:
            results, pull = self._trail.pop()
            grads = [x.grad for x in results]
            if any(grad is not None for grad in grads):
                pull(*grads)

    def _is_floating(self, array: Array) -> bool:
        # NumPy's isdtype refuses bfloat16, which is not one of its own.
        return getattr(array.dtype, "name", "") == "bfloat16" or bool(self.inner.isdtype(array.dtype, "real floating"))

    def linear(self, value: Array, *operands: tuple[Any, Callable[[Array], Array]]) -> Traced:
        """A value, from each operand with its transpose."""
        tracked = [(x, transpose) for x, transpose in operands if _is_tracked(x)]
        result = Traced(self, value, bool(tracked) and self._is_floating(value))

        def pull(grad: Array) -> None:
            for x, transpose in tracked:
                x.receive(transpose(grad))

        if result.tracked:
            self._trail.append(_Entry([result], pull))
        return result

    def _as_op(self, name: str, value: Array, *inputs: Any, **options: Any) -> Traced:
        """A value that the op of this name gives too."""
        if not any(map(_is_tracked, inputs)) or not self._is_floating(value):
            return self.constant(value)
        return self._follow(ops_by_name[name, len(inputs)], [value], inputs, options)[0]

    def _follow(
        self, op: Op, values: Sequence[Array], inputs: Sequence[Any], options: Mapping[str, Any]
    ) -> list[Traced]:
        results = [Traced(self, x, self._is_floating(x)) for x in values]
        plan = op.plan(tuple(map(_is_tracked, inputs)), tuple([getattr(x, "shape", ()) for x in inputs]), ())
        saved = [*[below(inputs[at]) for at in plan.saved_inputs], *[values[at] for at in plan.saved_results]]
        # What `where` has left out, or what has overflowed on the way to a finite value, must not become 0 · ∞.
        guarded = self._may_overflow and saved and len(values) == 1 and op.name != "where"

        def pull(*grads: Array) -> None:
            xp = self.inner
            for position, grad in zip(plan.targets, plan.forward(xp, *grads, *saved, **options), strict=True):
                if guarded and tuple(grad.shape) == results[0].shape:
                    grad = xp.where((grads[0] == 0) & xp.isnan(grad), 0.0, grad)
                inputs[position].receive(grad)

        self._trail.append(_Entry(results, pull))
        return results

    # What ops have gradient formulas for

    def call(self, op: Op, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
        is_tracked = op.differentiable and any(map(_is_tracked, inputs))
        if is_tracked and op.keeps:
            return op.forward(self, *inputs, **options)
        returned = op.within(self.inner, *map(below, inputs), **options)
        values = listed(returned)
        results = self._follow(op, values, inputs, options) if is_tracked else list(map(self.constant, values))
        return tuple(results) if isinstance(returned, tuple) else results[0]

    def elementwise(self, name: str, *operands: Any) -> Traced:
        value = self._elementwise_below(name, *map(below, operands))
        if name in _STEPS:
            return self.constant(value)
        self._may_overflow |= name in _UNBOUNDED and is_array(operands[-1])
        if name == "pow":
            operands = tuple([x if is_array(x) else self.full((), x, dtype=value.dtype) for x in operands])
        if self._may_overflow:  # `_follow` must see each element's slope before it is added to others.
            shape = tuple(value.shape)
            operands = tuple(
                [self.broadcast_to(x, shape) if _is_tracked(x) and x.shape != shape else x for x in operands]
            )
        return self._as_op(_OP_NAMES.get(name, name), value, *operands)

    def reduce(self, name: str, x: Traced, *, axis: Any = None, keepdims: bool = False, **options: Any) -> Traced:
        x = x if options.get("dtype") is None or options["dtype"] == x.dtype else self.astype(x, options["dtype"])
        value = getattr(self.inner, name)(x.array, axis=axis, keepdims=keepdims, **options)
        if name in ("max", "min"):
            return self._as_op("extreme", value, x, None, axes=axes_of(x, axis))
        return self._as_op(name, value, x, axes=axes_of(x, axis))

    def matmul(self, a: Traced, b: Traced) -> Traced:
        return self._as_op("matmul", a.array @ b.array, a, b)

    def cumulative_sum(self, x: Traced, *, axis: int, **options: Any) -> Traced:
        return self._as_op("cumsum", self.inner.cumulative_sum(x.array, axis=axis, **options), x, axis=axis)

    def flip(self, x: Traced, *, axis: Any) -> Traced:
        return self._as_op("flip", self.inner.flip(x.array, axis=axis), x, axes=axes_of(x, axis))

    # What has no slope

    def argsort(self, x: Traced, **options: Any) -> Traced:
        return self.constant(self.inner.argsort(x.array, **options))

    def check_index(self, index: Array, low: int, high: int, what: str, ignored: int | None = None) -> None:
        self.inner.check_index(index.array, low, high, what, ignored)

    # What is linear

    def astype(self, x: Traced, dtype: Any) -> Traced:
        return self.linear(self.inner.astype(x.array, dtype), (x, lambda grad: self.inner.astype(grad, x.dtype)))

    def copy(self, x: Traced) -> Traced:
        return self.linear(self.inner.copy(x.array), (x, lambda grad: grad))

    def reshape(self, x: Traced, shape: Shape) -> Traced:
        return self.linear(self.inner.reshape(x.array, shape), (x, lambda grad: self.inner.reshape(grad, x.shape)))

    def broadcast_to(self, x: Traced, shape: Shape) -> Traced:
        return self.linear(self.inner.broadcast_to(x.array, shape), (x, lambda grad: grad))

    def permute_dims(self, x: Traced, axes: Sequence[int]) -> Traced:
        xp, view = self.inner, Permute(tuple(axes))
        return self.linear(view.read(xp, x.array), (x, lambda grad: view.inverse().read(xp, grad)))

    def diagonal(self, x: Traced) -> Traced:
        xp = self.inner
        return self.linear(xp.diagonal(x.array), (x, lambda grad: Diagonal().gradient(xp, grad, x.shape)))

    def index(self, x: Traced, key: Key) -> Traced:
        return self.linear(x.array[key], (x, lambda grad: _placed(self.inner, grad, key, x.shape)))

    def update(self, x: Traced, key: Key, value: Any) -> Traced:
        xp = self.inner
        return self.linear(
            xp.update(x.array, key, below(value)),
            (x, lambda grad: xp.update(grad, key, xp.zeros((), dtype=grad.dtype))),
            (value, lambda grad: grad[key]),
        )

    def concat(self, arrays: Sequence[Traced], *, axis: int = 0) -> Traced:
        axis %= arrays[0].ndim

        def part(start: int, stop: int) -> Callable[[Array], Array]:
            return lambda grad: grad[(*[slice(None)] * axis, slice(start, stop), ...)]

        parts = [part(*span) for span in pairwise(accumulate([x.shape[axis] for x in arrays], initial=0))]
        joined = self.inner.concat([x.array for x in arrays], axis=axis)
        return self.linear(joined, *[(x, each) for x, each in zip(arrays, parts, strict=True) if x.size])

    def windows(self, x: Traced, axis: int, size: int, step: int = 1, dilation: int = 1) -> Traced:
        xp = self.inner

        def overlaid(grad: Array) -> Array:
            if size > _MOST_TAPS and dilation == 1:
                return Windows(axis, size, step).gradient(xp, grad, x.shape)
            reach, before = (grad.shape[axis] - 1) * step + 1, [slice(None)] * axis
            keys: list[Any] = [
                (*before, slice(tap * dilation, tap * dilation + reach, step), ...) for tap in range(size)
            ]
            first, *rest = [_placed(xp, grad[..., tap], key, x.shape) for tap, key in enumerate(keys)]
            return sum(rest, first)

        return self.linear(xp.windows(x.array, axis, size, step, dilation), (x, overlaid))

    def take(self, x: Traced, index: Traced, *, axis: int = 0) -> Traced:
        xp, axis = self.inner, axis % x.ndim
        return self.linear(
            xp.take(x.array, index.array, axis=axis),
            (x, lambda grad: moved(xp, xp.scatter(index.array, moved(xp, grad, axis, 0), x.shape[axis]), 0, axis)),
        )

    def scatter(self, index: Traced, values: Traced, rows: int, combine: Combine = "add") -> Traced:
        xp = self.inner
        if combine != "add" and values.tracked:
            raise Unsupported(f"a scatter by {combine}")
        value = xp.scatter(index.array, values.array, rows, combine)
        return self.linear(value, (values, lambda grad: xp.take(grad, index.array, axis=0)))

    def contract(self, a: Traced, b: Traced, batch: int, depth: int) -> Traced:
        xp, rows, columns = self.inner, a.ndim - batch - depth, b.ndim - batch - depth

        def transposed(x: Traced, leading: int) -> Array:
            return xp.permute_dims(
                x.array, (*range(batch), *range(batch + leading, x.ndim), *range(batch, batch + leading))
            )

        return self.linear(
            xp.contract(a.array, b.array, batch, depth),
            (a, lambda grad: xp.contract(grad, transposed(b, depth), batch, columns)),
            (b, lambda grad: xp.contract(transposed(a, rows), grad, batch, rows)),
        )

    # Loops

    def recur(
        self,
        step: Formula,
        initial: Sequence[Traced],
        sequences: Sequence[Any],
        shared: Sequence[Any] = (),
        reverse: bool = False,
        totals: int = 0,
    ) -> Recurred:
        """The way back is a loop too, in the other direction. It takes each step again, from its saved state."""
        if sequences[0].shape[0] == 1:
            return super().recur(step, initial, sequences, shared, reverse, totals)
        xp, parts, given = self.inner, len(initial), [*sequences, *shared]
        arrays = [list(map(below, group)) for group in (initial, sequences, shared)]
        found = xp.recur(step, *arrays, reverse, totals)
        is_tracked = any(map(_is_tracked, (*initial, *given)))
        results = [[Traced(self, x, is_tracked and self._is_floating(x)) for x in group] for group in found]
        wanted = [at for at, x in enumerate(given) if _is_tracked(x)]
        width = parts + len(sequences)

        def flat_step(xp: Namespace, *operands: Any) -> tuple[Any, ...]:
            state, outputs = step(xp, operands[:parts], operands[parts:width], *operands[width:])
            return *state, *outputs

        def step_back(xp: Namespace, carried: Sequence[Array], rows: Sequence[Any], *others: Any) -> Any:
            operands, arriving = [*rows[:width], *others[: len(shared)]], [*rows[width:], *others[len(shared) :]]
            grads = [*map(_plus, carried, arriving[parts:]), *arriving[2 * parts :]]
            pulled = pull_back(xp, flat_step, operands, [*range(parts), *[parts + at for at in wanted]], grads)
            return list(map(_plus, pulled[:parts], arriving)), pulled[parts:]

        def pull(*grads: Array) -> None:
            stacked = len(grads) - totals
            back = xp.recur(
                step_back,
                [xp.zeros(x.shape, dtype=x.dtype) for x in initial],
                [*found.before, *arrays[1], *grads[:stacked]],
                [*arrays[2], *grads[stacked:]],
                not reverse,
                sum([at >= len(sequences) for at in wanted]),
            )
            for x, carried in zip(initial, back.after, strict=True):
                x.receive(carried[-1 if reverse else 0, ...])
            for at, grad in zip(wanted, back.outputs, strict=True):
                given[at].receive(grad)

        if is_tracked:
            self._trail.append(_Entry([x for group in results for x in group], pull))
        return Recurred(*results)


def _plus(x: Array, more: Array | None) -> Array:
    return x if more is None else x + more


def _placed(xp: Namespace, values: Array, key: Key, shape: Shape) -> Array:
    """Zeros of `shape`, with `values` where `key` points."""
    items = [item for item in key if item is not None]
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * (len(shape) - len(items) + (... in items))
    extents = tuple([len(range(n)[item]) for item, n in zip(items, shape, strict=True) if isinstance(item, slice)])
    if extents == shape and all((item.step or 1) > 0 for item in items):  # type: ignore[union-attr]
        return xp.reshape(values, shape)
    return xp.update(xp.zeros(shape, dtype=values.dtype), (*items, ...), xp.reshape(values, extents))


def pull_back(
    xp: Namespace, formula: Formula, operands: Sequence[Any], targets: Sequence[int], grads: Sequence[Array | None]
) -> tuple[Array, ...]:
    """The gradients of the operands at `targets`, from a gradient or None for each of the formula's first results."""
    layer = Pullback(xp)
    traced = [Traced(layer, x, at in targets) if is_array(x) else x for at, x in enumerate(operands)]
    for result, grad in zip(listed(formula(layer, *traced)), grads, strict=False):
        if grad is not None and _is_tracked(result):
            result.receive(grad)
    layer.run_back()
    found = [traced[at] for at in targets]
    return tuple([xp.zeros(x.shape, dtype=x.dtype) if x.grad is None else x.grad for x in found])
