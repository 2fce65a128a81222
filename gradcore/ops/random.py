"""Random tensors, random fills, and draws from distributions that tensors describe.

A seed gives the same numbers on every device, compiled or not.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from gradcore.core import dtypes
from gradcore.core.checks import broadcast_shapes, checked_shape, integers
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import ArgumentError, DTypeError
from gradcore.core.layout import Shape
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.random import Generator, next_key, random_bits, uniform
from gradcore.core.steps import Update
from gradcore.core.tape import tapes
from gradcore.core.tensor import Tensor
from gradcore.ops.conversion import cast
from gradcore.ops.create import DTypeLike, Size, empty, full, generate, like_function, requested_shape
from gradcore.ops.elementwise.piecewise import flat
from gradcore.ops.inplace import assign, is_tracked
from gradcore.ops.operands import Operand, as_number, require_all, require_floating, require_ndim, require_tensor
from gradcore.ops.sort import argsort, searchsorted, topk


def floating_dtype(name: str, dtype: DTypeLike) -> dtypes.dtype:
    dtype = dtypes.checked(dtype or dtypes.get_default_dtype())
    if not dtype.is_floating_point:
        raise DTypeError(f"{name} makes floating-point tensors, not {dtype.name}.")
    return dtype


@op()
def uniform_draw(xp: Namespace, *key: Any, shape: Shape, dtype: str) -> Array:
    return uniform(xp, key, shape, getattr(xp, dtype))


@op()
def normal_draw(xp: Namespace, *keys: Any, shape: Shape, dtype: str) -> Array:
    """The Box–Muller transform."""
    radius = xp.sqrt(-2.0 * xp.log(1.0 - uniform(xp, keys[:2], shape, getattr(xp, dtype))))
    return radius * xp.cos(math.tau * uniform(xp, keys[2:], shape, getattr(xp, dtype)))


@op()
def _integer_draw(xp: Namespace, start: Any, count: Any, *keys: Any, shape: Shape, dtype: str) -> Array:
    # 63 bits, so that the remainder favours no value noticeably.
    upper, lower = (xp.astype(random_bits(xp, key, shape), xp.int64) for key in (keys[:2], keys[2:]))
    return xp.astype(((upper >> 1) * (1 << 32) + lower) % count + start, getattr(xp, dtype))


def rand(
    *sizes: Size,
    size: Size | None = None,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform on [0, 1)."""
    shape, dtype, key = requested_shape("rand", sizes, size), floating_dtype("rand", dtype), next_key(generator)
    return generate(uniform_draw, key, dtype, device, requires_grad, shape=shape)


def randn(
    *sizes: Size,
    size: Size | None = None,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Standard normal."""
    shape, dtype = requested_shape("randn", sizes, size), floating_dtype("randn", dtype)
    return generate(normal_draw, next_key(generator) + next_key(generator), dtype, device, requires_grad, shape=shape)


def randint(
    low: int = 0,
    high: Size | None = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Integers from `low` up to but not including `high`. `randint(high, size)` starts from 0."""
    if size is None and isinstance(high, tuple | list):
        high, size = None, high
    if size is None:
        raise ArgumentError("randint needs a shape: randint(high, (2, 3)) or randint(low, high, (2, 3)).")
    start, stop = integers("randint", (0, low) if high is None else (low, high))
    if not 0 < stop - start < 1 << 63:
        raise ArgumentError(f"randint needs low < high, less than 2**63 apart, and got {start} and {stop}.")
    shape, dtype = checked_shape("randint", (size,)), dtypes.checked(dtype or dtypes.int64)
    for end in (start, stop - 1):
        as_number("randint", end, dtype)
    numbers = start, stop - start, *next_key(generator), *next_key(generator)
    return generate(_integer_draw, numbers, dtype, device, requires_grad, shape=shape)


# Distributions that tensors describe


# As in PyTorch, a draw belongs to the graph of what it was drawn from, and gives that a gradient of zero.
_drawn_from = Op(lambda xp, draw, source: xp.copy(draw), flat, flat, name="a random draw")


def randperm(
    n: int, *, generator: Generator | None = None, dtype: DTypeLike = None, device: DeviceLike = None
) -> Tensor:
    """The integers from 0 to `n - 1`, in random order."""
    keys = rand(integers("randperm", (n,)), generator=generator, dtype=dtypes.float64, device=device)
    return cast(argsort(keys), dtype or dtypes.int64)


def bernoulli(input: Tensor, *, generator: Generator | None = None) -> Tensor:
    """1 with each probability in `input`, and otherwise 0."""
    require_floating("bernoulli", input)
    require_all((input >= 0) & (input <= 1), "bernoulli's probabilities must be from 0 to 1.")
    chance = rand(input.shape, generator=generator, dtype=input.dtype, device=input.device)
    return _drawn_from(cast(chance < input, input.dtype), input)


def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normally distributed numbers, in the shape of `mean` and `std`, or of `size` when both are numbers."""
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if bool(tensors) == (size is not None):
        raise ArgumentError("normal takes either two numbers and size=, or a tensor for mean or std and no size.")
    if tensors:
        require_floating("normal", *tensors)
        size = broadcast_shapes("normal", *(x.shape for x in tensors))
        dtype, device = tensors[0].dtype, tensors[0].device
    if isinstance(std, Tensor):
        require_all(std >= 0, "normal's std must be at least 0.")
    elif not std >= 0:
        raise ArgumentError(f"normal's std must be at least 0, not {std}.")
    values = randn(size=size, generator=generator, dtype=dtype, device=device) * std + mean
    return reduce(_drawn_from, tensors, values.detach().requires_grad_(requires_grad))


def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Positions in a vector, or in each row of a matrix, drawn in proportion to the weights there."""
    require_ndim("multinomial", input, 1, 2)
    require_floating("multinomial", input)
    (count,), weights = integers("multinomial", (num_samples,)), cast(input.detach(), dtypes.float64)
    needed = 1 if replacement else count
    if count < 1 or needed > input.shape[-1]:
        raise ArgumentError(
            f"multinomial cannot draw {count} of {input.shape[-1]} categories. "
            "Draw at least one, and pass replacement=True to draw more than there are."
        )
    require_all(
        weights.isfinite() & (weights >= 0),
        "multinomial's weights must be finite and not negative; pass logits through softmax.",
    )
    require_all((weights > 0).sum(-1) >= needed, f"multinomial's rows must be positive in {needed} or more places.")
    shape = (*input.shape[:-1], count) if replacement else input.shape
    chance = rand(shape, generator=generator, dtype=dtypes.float64, device=input.device)
    if replacement:
        totals = weights.cumsum(-1)
        return searchsorted(totals, (1 - chance) * totals[..., -1:])
    # The order in which exponential clocks with these rates ring (Efraimidis and Spirakis, 2006).
    speeds = weights / -chance.clamp_min(2.0**-54).log()
    return speeds.argmax(-1, True) if count == 1 else topk(speeds, count).indices


rand_like = like_function(rand)
randn_like = like_function(randn)


def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    **options: Any,
) -> Tensor:
    """`randint`, with the shape, dtype and device of `input`."""
    require_tensor("randint_like", input)
    return randint(low, high, input.shape, dtype=dtype or input.dtype, device=device or input.device, **options)


_redrawn = Update(
    "a random fill",
    lambda xp, target, scale, shift, *keys, draw, **options: draw.forward(xp, *keys, **options) * scale + shift,
    reads_targets=False,
)


def _redraw(name: str, x: Tensor, draw: Op, keys: tuple[int, ...], scale: float, shift: float) -> Tensor:
    """One step that needs no memory besides `x`, which may be most of a model."""
    floating_dtype(name, x.dtype)
    target = empty(x.shape, dtype=x.dtype, device=x.device) if is_tracked(x) else x
    options = {"draw": draw, "shape": tuple(x.shape), "dtype": x.dtype.name}
    tapes.on[x._backend].write(_redrawn, [(target,)], (float(scale), float(shift), *keys), options)
    return x if target is x else assign(name, x, target)


def uniform_(self: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with numbers uniform between `a` and `b`."""
    if not a <= b:
        raise ArgumentError(f"uniform_ needs its lower bound first, and got {a} and {b}.")
    return _redraw("uniform_", self, uniform_draw, next_key(generator), b - a, a)


def normal_(self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with normally distributed numbers."""
    if not std >= 0:
        raise ArgumentError(f"normal_ needs std >= 0, not {std}.")
    return _redraw("normal_", self, normal_draw, next_key(generator) + next_key(generator), std, mean)


def bernoulli_(self: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with 1 at probability `p`, and otherwise 0."""
    chances = p.detach().expand(self.shape) if isinstance(p, Tensor) else full(self.shape, float(p), device=self.device)
    return assign("bernoulli_", self, chances.bernoulli(generator=generator))


def random_(self: Tensor, low: int, high: int | None = None, *, generator: Generator | None = None) -> Tensor:
    """Fill with the integers of `randint`."""
    values = randint(low, high, self.shape, generator=generator, dtype=self.dtype, device=self.device)
    return assign("random_", self, values)


class RandomMethods:
    __slots__ = ()

    bernoulli = bernoulli
    multinomial = multinomial
    uniform_ = uniform_
    normal_ = normal_
    bernoulli_ = bernoulli_
    random_ = random_
