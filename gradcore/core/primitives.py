"""The `xp` that formulas are written against. Internal.

It is an array-API namespace bound to one device, with a few functions that the standard lacks. Their definitions
here use only the standard, so any conforming library can run them; backends override them with native ones.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, Literal, NamedTuple, TypeAlias

from gradcore.core.errors import DTypeError, OutOfRangeError
from gradcore.core.layout import Key, Shape

Array: TypeAlias = Any
Namespace: TypeAlias = Any
Formula: TypeAlias = Callable[..., Any]
Combine: TypeAlias = Literal["add", "maximum"]

_CREATORS = frozenset({"arange", "asarray", "empty", "full", "ones", "zeros"})


def out_of_range(what: str, value: int, low: int, high: int) -> OutOfRangeError:
    """`what` names the index, or is whole sentences about a value that was turned into one to be checked."""
    if what.endswith("."):
        return OutOfRangeError(what)
    allowed = f"It must be from {low} to {high - 1}." if low < high else "The dimension is empty."
    return OutOfRangeError(f"{what} {value} is out of range. {allowed}")


class Recurred(NamedTuple):
    """What `recur` gives. Each array but a total has a row for each row of the sequences, in their order."""

    #: Each part of the state, as each step found it and as it left it. The two may share memory.
    before: list[Array]
    after: list[Array]
    outputs: list[Array]


class Primitives:
    #: The elements of an operand that an eager `contract` rearranges at once.
    most_copied = 1 << 21

    def __init__(self, library: Namespace, device: object = None) -> None:
        self._library = library
        self._device = device

    def __getattr__(self, name: str) -> Any:
        if name in ("float16", "bfloat16") and not hasattr(self._library, name):
            raise DTypeError(f"This array library has no {name}. Use float32, or move the tensor to the CPU.")
        value = getattr(self._library, name)
        if name in _CREATORS and self._device is not None:
            value = partial(value, device=self._device)
        setattr(self, name, value)
        return value

    def copy(self, x: Array) -> Array:
        return self.asarray(x, copy=True)

    def keep(self, mask: Array, x: Array) -> Array:
        """`x` where `mask` holds and zero elsewhere, even where `x` is not finite."""
        return self.where(mask, x, 0.0)

    def pointwise(self, formula: Formula, x: Array) -> Array:
        """`formula(xp, x)`, for a long formula that maps each element to one of the same dtype. It may go by pieces."""
        return formula(self, x)

    def update(self, x: Array, key: Key, value: Array) -> Array:
        """A copy of `x` with `x[key]` replaced; `key` holds integers and slices."""
        x = self.copy(x)
        x[key] = value
        return x

    def check_index(self, index: Array, low: int, high: int, what: str, ignored: int | None = None) -> None:
        """Raise unless `low <= index < high` everywhere: now, or before any weight changes or value is read."""
        if 0 not in index.shape:
            for value in (int(self.min(index)), int(self.max(index))):
                if not low <= value < high:
                    if ignored is None:
                        raise out_of_range(what, value, low, high)
                    self.check_index(self.where(index == ignored, low, index), low, high, what)

    def scatter(self, index: Array, values: Array, rows: int, combine: Combine = "add") -> Array:
        """Start from `rows` rows of zeros, and combine `values[i]` into row `index[i]`. Indices may repeat."""
        zeros = self.zeros((rows, *values.shape[1:]), dtype=values.dtype)
        count = index.shape[0]
        if count == 0:
            return zeros
        # The standard cannot assign by index: sort, total each run of equal indices by doubling, and read its end.
        order = self.argsort(index, stable=True)
        index, values = self.take(index, order), self.take(values, order, axis=0)
        column, merge, reach = (-1,) + (1,) * (values.ndim - 1), getattr(self, combine), 1
        while reach < count:
            same = self.reshape(index[reach:] == index[:-reach], column)
            merged = self.where(same, merge(values[reach:, ...], values[:-reach, ...]), values[reach:, ...])
            values, reach = self.concat([values[:reach, ...], merged]), reach * 2
        wanted = self.arange(rows, dtype=index.dtype)
        last = self.maximum(self.searchsorted(index, wanted, side="right") - 1, 0)
        found = self.reshape(self.take(index, last) == wanted, column)
        return self.where(found, merge(zeros, self.take(values, last, axis=0)), zeros)

    def windows(self, x: Array, axis: int, size: int, step: int = 1, dilation: int = 1) -> Array:
        """Slide a window along `axis`, which then counts windows; a new last axis runs within each."""
        reach = (x.shape[axis] - dilation * (size - 1) - 1) // step * step + 1
        starts = range(0, size * dilation, dilation)
        return self.stack([x[(*[slice(None)] * axis, slice(at, at + reach, step), ...)] for at in starts], axis=-1)

    def diagonal(self, x: Array) -> Array:
        """The main diagonal of each square matrix in the last two axes."""
        size = x.shape[-1]
        return self.reshape(x, (*x.shape[:-2], size * size))[..., :: size + 1]

    def contract(self, a: Array, b: Array, batch: int, depth: int) -> Array:
        """A matrix product whose every role may span several axes.

        `a` is (batch axes, row axes, depth axes) and `b` is (batch axes, depth axes, column axes); the result is
        (batch axes, row axes, column axes). Over `windows`, this is convolution.
        """
        outer, rows, inner, columns = contraction_axes(a.shape, b.shape, batch, depth)
        if prod(a.shape) > self.most_copied and len(rows) + len(inner) > 2:
            # Reshaping windows copies them, so take half of the longer leading axis at a time.
            axis = batch if rows and (not inner or rows[0] >= inner[0]) else batch + len(rows)
            if a.shape[axis] > 1:
                if axis == batch and rows:
                    return self.concat([self.contract(half, b, batch, depth) for half in _halves(a, axis)], axis=axis)
                (a1, a2), (b1, b2) = _halves(a, axis), _halves(b, batch)
                return self.contract(a1, b1, batch, depth) + self.contract(a2, b2, batch, depth)
        a = self.reshape(a, (prod(outer), prod(rows), prod(inner)))
        b = self.reshape(b, (prod(outer), prod(inner), prod(columns)))
        return self.reshape(self.matmul(a, b), (*outer, *rows, *columns))

    def recur(
        self,
        step: Formula,
        initial: Sequence[Array],
        sequences: Sequence[Array],
        shared: Sequence[Array] = (),
        reverse: bool = False,
        totals: int = 0,
    ) -> Recurred:
        """Carry a state along the first axis of `sequences`, or with `reverse` from their last rows to their first.

        `step(xp, state, rows, *shared)` gives the next state and some outputs, and may use no array but those. Any
        sequence but the first, and anything shared, may be None. A program holds the step once, whatever the length.
        The last `totals` of the outputs are added up over the steps, and not stacked.
        """
        order = slice(None, None, -1 if reverse else 1)
        state, before, after, outputs = initial, [], [], []
        sums: Sequence[Array] = []
        for at in range(sequences[0].shape[0])[order]:
            before.append(state)
            state, made = step(self, state, [None if x is None else x[at, ...] for x in sequences], *shared)
            after.append(state)
            outputs.append(made[: len(made) - totals])
            terms = made[len(made) - totals :]
            sums = [a + b for a, b in zip(sums, terms, strict=True)] if sums else terms

        def stacked(rows: Sequence[Array]) -> Array:
            return self.stack(rows[order]) if len(rows) > 1 else self.copy(rows[0])[None, ...]

        stacks = [list(map(stacked, zip(*found, strict=True))) for found in (before, after, outputs)]
        return Recurred(stacks[0], stacks[1], [*stacks[2], *sums])

    def external(self, function: Callable[[Array, Array], None], x: Array, shape: Shape) -> Array:
        """A new array that `function(x, result)` fills, such as by talking to other processes. Both are dense.

        A program calls it at every run, in program order, even if the result is not used.
        """
        result = self.empty(shape, dtype=x.dtype)
        function(self.copy(x), result)
        return result


def _halves(x: Array, axis: int) -> list[Array]:
    before, middle = [slice(None)] * axis, x.shape[axis] // 2
    return [x[(*before, part, ...)] for part in (slice(0, middle), slice(middle, x.shape[axis]))]


def contraction_axes(a: Shape, b: Shape, batch: int, depth: int) -> tuple[Shape, Shape, Shape, Shape]:
    """The batch, row, depth and column extents of `contract`."""
    return a[:batch], a[batch : len(a) - depth], b[batch : batch + depth], b[batch + depth :]
