"""Numbers that the model worked out from its inputs' sizes, as nodes that work them out again.

The model was recorded at many sizes, so such a number is a column of values. It is matched, at every one of them,
with a short formula in the sizes of earlier tensors.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.primitives import Formula
from gradcore.export.onnx.graph import Value
from gradcore.export.onnx.namespace import Nodes

#: Adds the nodes for a number, which has the shape (1,).
Maker = Callable[[], Any]

_DIVISORS = np.array([*range(1, 129), 256, 512, 1000, 1024])
_PAIRS: list[Formula] = [
    lambda xp, a, b: a * b,
    lambda xp, a, b: a + b,
    lambda xp, a, b: a - b,
    lambda xp, a, b: a // b,
    lambda xp, a, b: xp.minimum(a, b),
    lambda xp, a, b: xp.maximum(a, b),
]
#: A real number is `outer(slope * inner(size) + offset)`. Each `outer` comes with its inverse.
_SAME: Formula = lambda xp, x: x  # noqa: E731
_CURVES: list[tuple[Formula, Formula, Formula]] = [
    (_SAME, _SAME, _SAME),
    (lambda xp, x: 1 / x, _SAME, _SAME),
    (lambda xp, x: xp.sqrt(x), _SAME, _SAME),
    (lambda xp, x: 1 / xp.sqrt(x), _SAME, _SAME),
    (lambda xp, x: xp.log(x), _SAME, _SAME),
    (_SAME, lambda xp, x: 1 / x, lambda xp, x: 1 / x),
    (_SAME, lambda xp, x: xp.sqrt(x), lambda xp, x: x * x),
    (_SAME, lambda xp, x: 1 / xp.sqrt(x), lambda xp, x: 1 / (x * x)),
    (_SAME, lambda xp, x: xp.log(x), lambda xp, x: xp.exp(x)),
]


def _line(x: Any, slope: Any, offset: Any) -> Any:
    x = x if slope == 1 else x * slope
    return x + offset if offset else x


def _straight(x: HostArray, wanted: HostArray) -> Formula | None:
    low, high = x.argmin(), x.argmax()
    slope = int((wanted[high] - wanted[low]) // (x[high] - x[low]))
    offset = int(wanted[low] - slope * x[low])
    return (lambda xp, x: _line(x, slope, offset)) if (slope * x + offset == wanted).all() else None


def _clamped(x: HostArray, wanted: HostArray) -> Formula | None:
    """As in `x[:, -context:]`. Two sizes must show the slope, and two the limit."""
    for name, limit in (("minimum", int(wanted.max())), ("maximum", int(wanted.min()))):
        free = wanted != limit
        if min(len(np.unique(x[free])), len(np.unique(x[~free]))) > 1 and (line := _straight(x[free], wanted[free])):
            clamped = functools.partial(
                lambda f, name, limit, xp, x: getattr(xp, name)(f(xp, x), limit), line, name, limit
            )
            if len(np.unique(wanted)) > 2 and (clamped(np, x) == wanted).all():
                return clamped
    return None


def _rounded(x: HostArray, wanted: HostArray) -> Formula | None:
    """`(slope * x + offset) // divisor * unit`. A mere step between two values could be a branch."""
    if len(np.unique(wanted)) < 3:
        return None
    for unit in dict.fromkeys([1, int(np.gcd.reduce(wanted))]):
        low, high, counts = x.argmin(), x.argmax(), wanted // unit
        slopes = np.rint((counts[high] - counts[low]) / (x[high] - x[low]) * _DIVISORS).astype(np.int64)
        rests = _DIVISORS[:, None] * counts - slopes[:, None] * x
        least, most = rests.max(axis=1), rests.min(axis=1) + _DIVISORS - 1
        fits = np.flatnonzero(least <= most)
        plain = [n for n in fits if least[n] <= 0 <= most[n]]
        for n in [*plain, *fits][:1]:
            divisor, slope = int(_DIVISORS[n]), int(slopes[n])
            offset = next(int(b) for b in (0, divisor - 1, least[n]) if least[n] <= b <= most[n])
            return lambda xp, x: _line(_line(x, slope, offset) // divisor, unit, 0)
    return None


def _cyclic(x: HostArray, wanted: HostArray) -> Formula | None:
    """As in the padding up to a multiple."""
    for slope in (1, -1) if wanted.min() >= 0 else ():
        rests = wanted - slope * x
        if (period := int(np.gcd.reduce(rests - rests[0]))) > wanted.max():
            return lambda xp, x: _line(x, slope, int(rests[0]) % period) % period
    return None


def _curved(x: HostArray, wanted: HostArray) -> Formula | None:
    for (inner, outer, inverse), has_offset in [(curve, has) for has in (False, True) for curve in _CURVES]:
        given, target = inner(np, x.astype(float)), inverse(np, wanted)
        terms = np.stack([given, np.full(len(x), float(has_offset))], axis=1)
        scale = np.maximum(np.abs(target), 1e-9 * np.abs(target).max())
        if np.isfinite(terms / scale[:, None]).all() and np.isfinite(target).all():
            slope, offset = np.linalg.lstsq(terms / scale[:, None], target / scale)[0].tolist()
            if np.allclose(outer(np, given * slope + offset), wanted, rtol=1e-6, atol=1e-9 * np.abs(wanted).max()):
                return lambda xp, x: outer(xp, _line(inner(xp, xp.astype(x, np.float64)), slope, offset))
    return None


class SizeFormulas:
    def __init__(self, xp: Nodes) -> None:
        self._xp = xp
        self._known: dict[tuple[int, ...], Maker] = {}
        #: Whether some formula rounds or wraps, which only sizes that lie close together can pin down.
        self.needs_every_size = False

    def observe(self, value: Value, shapes: Sequence[Sequence[int]]) -> None:
        """Take note of a tensor, with its shape at each size."""
        xp, varying = self._xp, []

        def size(axis: int) -> Value:
            return xp.take(xp.node("Shape", value, shape=(value.ndim,), dtype=np.int64), xp.integers([axis]))

        for axis, column in enumerate(zip(*shapes, strict=True)):
            if len(set(column)) > 1:
                read: Maker = functools.partial(size, axis)
                varying.append((np.array(column), self._known.setdefault(column, functools.cache(read))))
        if len(varying) > 1:
            count, make = self._product(varying)
            self._known.setdefault(tuple(count.tolist()), functools.cache(make))

    @staticmethod
    def _product(terms: Sequence[tuple[HostArray, Maker]]) -> tuple[HostArray, Maker]:
        count = functools.reduce(operator.mul, [column for column, _ in terms])
        return count, lambda: functools.reduce(operator.mul, [make() for _, make in terms])

    def _paired(self, formula: Formula, first: Maker, second: Maker) -> Any:
        return formula(self._xp, first(), second())

    def _levels(self, are_whole: bool) -> Iterator[list[tuple[HostArray, Maker]]]:
        """The sizes, then what two of them give, and then products of three."""
        known = [(np.array(column), make) for column, make in self._known.items()]
        yield known
        formulas: Sequence[Callable[..., Any]] = _PAIRS if are_whole else [*_PAIRS, lambda xp, a, b: a / b]
        yield [
            (formula(np, a, b), functools.partial(self._paired, formula, make_a, make_b))
            for formula in formulas
            for (a, make_a), (b, make_b) in itertools.product(known[:24], repeat=2)
        ]
        yield list(map(self._product, itertools.combinations_with_replacement(known[:16], 3)))

    @np.errstate(all="ignore")
    def express(self, column: HostArray) -> Value | None:
        """A value of shape (1,) that is `column` at the recorded sizes, in int64 or float64."""
        if (column == column[0]).all():
            return self._xp.constant(column[:1])
        if not np.isfinite(column).all():
            return None
        is_exact = column.dtype.kind != "f" or np.spacing(np.abs(column).max()) <= 1
        is_whole = bool(is_exact and (column % 1 == 0).all())
        wanted = column.astype(np.int64 if is_whole else np.float64)
        if is_whole and (make := self._known.get(key := tuple(wanted.tolist()))):
            return make()  # type: ignore[no-any-return]
        for level in self._levels(is_whole):
            for fit in (_straight, _clamped, _cyclic, _rounded) if is_whole else (_curved,):
                for x, make in level:
                    if x.min() < x.max() and (formula := fit(x, wanted)):
                        self.needs_every_size |= fit in (_cyclic, _rounded)
                        found: Value = formula(self._xp, make())
                        if is_whole:
                            self._known[key] = lambda: found  # noqa: B023
                        return found
        return None
