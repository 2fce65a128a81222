"""Random tensors, random fills, and draws from distributions that tensors describe.

A seed gives the same numbers on every device, compiled or not.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from gradcore.core import dtypes
from gradcore.core.checks import (
    broadcast_shapes,
    checked_shape,
    integers,
    require_fraction,
    require_positive,
    require_range,
)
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
from gradcore.ops.create import (
    DTypeLike,
    Size,
    empty,
    empty_like,
    finfo,
    full,
    generate,
    iinfo,
    like_function,
    requested_shape,
    tensor,
)
from gradcore.ops.elementwise.gamma import quantile_slope
from gradcore.ops.elementwise.piecewise import flat
from gradcore.ops.inplace import assign, is_tracked
from gradcore.ops.operands import (
    Operand,
    as_number,
    check_all,
    host_values,
    require_all,
    require_floating,
    require_ndim,
    require_tensor,
)
from gradcore.ops.sort import argsort, bisect, topk


def floating_dtype(name: str, dtype: DTypeLike) -> dtypes.dtype:
    dtype = dtypes.checked(dtype or dtypes.get_default_dtype())
    if not dtype.is_floating_point:
        raise DTypeError(f"{name} makes floating-point tensors, not {dtype.name}.")
    return dtype


@op()
def uniform_draw(xp: Namespace, *key: Any, shape: Shape, dtype: str, most: float | None = None) -> Array:
    values = uniform(xp, key, shape, getattr(xp, dtype))
    return values if most is None else xp.minimum(values, most)


def _below_one(dtype: dtypes.dtype) -> dict[str, float]:
    """The option that keeps a uniform draw from rounding up to 1."""
    return {"most": 1 - finfo(dtype).eps / 2} if dtype.is_half else {}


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
    return generate(uniform_draw, key, dtype, device, requires_grad, shape=shape, **_below_one(dtype))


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
    n: int,
    *,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """The integers from 0 to `n - 1`, in random order."""
    keys = rand(integers("randperm", (n,)), generator=generator, dtype=dtypes.float64, device=device)
    return cast(argsort(keys), dtype or dtypes.int64).requires_grad_(requires_grad)


@op()
def _bernoulli(xp: Namespace, p: Array, *key: Any) -> Array:
    check_all(xp, (p >= 0) & (p <= 1), "bernoulli's probabilities must be from 0 to 1.")
    return xp.astype(uniform(xp, key, p.shape, p.dtype) < p, p.dtype)


def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """1 with each probability in `input`, and otherwise 0. Given `p`, `input` lends only its shape and dtype."""
    if p is not None:
        return bernoulli_(empty_like(input), p, generator=generator)
    require_floating("bernoulli", input)
    return _drawn_from(_bernoulli(input, *next_key(generator)), input)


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


def _checked_weights(xp: Namespace, weights: Array, needed: int) -> Array:
    usable = xp.isfinite(weights) & (weights >= 0)
    check_all(xp, usable, "multinomial's weights must be finite and not negative; pass logits through softmax.")
    enough = xp.sum(xp.astype(weights > 0, xp.int32), axis=-1, dtype=xp.int32) >= needed
    check_all(xp, enough, f"multinomial's rows must be positive in {needed} or more places.")
    return xp.astype(weights, xp.float64)


@op()
def _race(xp: Namespace, weights: Array, *key: Any, places: int) -> Array:
    """How soon exponential clocks with these rates ring (Efraimidis and Spirakis, 2006); for one place, the winner."""
    chance = xp.maximum(uniform(xp, key, weights.shape, xp.float64), 2.0**-54)
    speeds = _checked_weights(xp, weights, places) / -xp.log(chance)
    return xp.argmax(speeds, axis=-1, keepdims=True) if places == 1 else speeds


@op()
def _draws_by_weight(xp: Namespace, weights: Array, *key: Any, count: int) -> Array:
    totals = xp.cumulative_sum(_checked_weights(xp, weights, 1), axis=1)
    chance = uniform(xp, key, (weights.shape[0], count), xp.float64)
    return bisect.forward(xp, totals, (1 - chance) * totals[:, -1:], right=False)


def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Positions in a vector, or in each row of a matrix, drawn in proportion to the weights there."""
    require_ndim("multinomial", input, 1, 2)
    require_floating("multinomial", input)
    (count,), weights = integers("multinomial", (num_samples,)), input.detach()
    if count < 1 or (1 if replacement else count) > input.shape[-1]:
        raise ArgumentError(
            f"multinomial cannot draw {count} of {input.shape[-1]} categories. "
            "Draw at least one, and pass replacement=True to draw more than there are."
        )
    if not replacement:
        outcome = _race(weights, *next_key(generator), places=count)
        return outcome if count == 1 else topk(outcome, count).indices
    drawn = _draws_by_weight(weights if input.ndim == 2 else weights[None], *next_key(generator), count=count)
    return drawn if input.ndim == 2 else drawn[0]


#: A round accepts at least 95% of its candidates, so that all fail less than once in 10**10 draws.
_GAMMA_ROUNDS = 8


@op()
def _gamma_draw(xp: Namespace, shape: Array, *keys: Any) -> Array:
    """Marsaglia and Tsang's (2000) rejection method, with every round drawn at once."""
    alpha, rounds = xp.astype(shape, xp.float64), (_GAMMA_ROUNDS, *shape.shape)
    d = xp.where(alpha < 1, alpha + 1, alpha) - 1 / 3
    z = normal_draw.forward(xp, *keys[:4], shape=rounds, dtype="float64")
    root = 1 + z / xp.sqrt(9 * d)
    v = root * root * root
    accepted = xp.log(uniform(xp, keys[4:6], rounds, xp.float64)) < z * z / 2 + d * (1 - v + xp.log(v))
    chosen = xp.ones(shape.shape, dtype=xp.float64)
    for n in range(_GAMMA_ROUNDS):
        chosen = xp.where(accepted[n, ...], v[n, ...], chosen)
    shrink = xp.where(alpha < 1, (1 - uniform(xp, keys[6:], shape.shape, xp.float64)) ** (1 / alpha), 1.0)
    return xp.maximum(xp.astype(d * chosen * shrink, shape.dtype), float(xp.finfo(shape.dtype).smallest_normal))


@op()
def _gamma_sample(xp: Namespace, shape: Array, draw: Array) -> Array:
    return xp.copy(draw)


_gamma_sample.gradient("shape")(lambda xp, grad, shape, out: grad * quantile_slope(xp, shape, out))


def standard_gamma(concentration: Tensor, generator: Generator | None = None) -> Tensor:
    """Gamma-distributed numbers of scale 1, whose gradient is that of their quantile (Figurnov et al., 2018)."""
    require_floating("standard_gamma", concentration)
    keys = [word for _ in range(4) for word in next_key(generator)]
    return _gamma_sample(concentration, _gamma_draw(concentration, *keys))


def _counted_on_host(name: str, like: Tensor, generator: Generator | None, *parameters: Any) -> Tensor:
    """A draw that takes an unbounded number of rounds, from NumPy's method of that name."""
    counts = getattr(np.random.default_rng(next_key(generator)), name)(*parameters)
    return _drawn_from(tensor(np.asarray(counts), dtype=like.dtype, device=like.device), like)


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Counts of events that happen at each rate in `input`. It reads the rates."""
    require_floating("poisson", input)
    rates = host_values("poisson", input)
    if not ((rates >= 0) & (rates < 2.0**62)).all():
        raise ArgumentError("poisson's rates must be finite and not negative.")
    return _counted_on_host("poisson", input, generator, rates)


def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The successes in `count` trials, each of probability `prob`. It reads both."""
    require_floating("binomial", count, prob)
    broadcast_shapes("binomial", count.shape, prob.shape)
    trials, chances = host_values("binomial", count), host_values("binomial", prob)
    if not ((trials >= 0) & (trials < 2.0**62) & (chances >= 0) & (chances <= 1)).all():
        raise ArgumentError("binomial needs counts that are finite and not negative, and probabilities from 0 to 1.")
    return _counted_on_host("binomial", count.detach(), generator, trials.astype("int64"), chances)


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


def _redraw(
    name: str, x: Tensor, draw: Op, keys: tuple[int, ...], scale: float, shift: float, **limits: float
) -> Tensor:
    """One step that needs no memory besides `x`, which may be most of a model."""
    floating_dtype(name, x.dtype)
    target = empty(x.shape, dtype=x.dtype, device=x.device) if is_tracked(x) else x
    options = {"draw": draw, "shape": tuple(x.shape), "dtype": x.dtype.name, **limits}
    tapes.on[x._backend].write(_redrawn, [(target,)], (float(scale), float(shift), *keys), options)
    return x if target is x else assign(name, x, target)


def uniform_(
    self: Tensor, a: float = 0.0, b: float = 1.0, *, to: float | None = None, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers uniform between `a` and `b`. `to` is PyTorch's name for `b`."""
    b = b if to is None else to
    if not a <= b:
        raise ArgumentError(f"uniform_ needs its lower bound first, and got {a} and {b}.")
    return _redraw("uniform_", self, uniform_draw, next_key(generator), b - a, a, **_below_one(self.dtype))


def normal_(self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with normally distributed numbers."""
    if not std >= 0:
        raise ArgumentError(f"normal_ needs std >= 0, not {std}.")
    return _redraw("normal_", self, normal_draw, next_key(generator) + next_key(generator), std, mean)


def bernoulli_(self: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with 1 at probability `p`, and otherwise 0."""
    if not isinstance(p, Tensor):
        require_fraction("bernoulli_", "p", p)
    chances = p.detach().expand(self.shape) if isinstance(p, Tensor) else full(self.shape, float(p), device=self.device)
    return assign("bernoulli_", self, chances.bernoulli(generator=generator))


def random_(
    self: Tensor, low: int | None = None, high: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Fill with the integers of `randint`. With no bounds, from 0 to the last that the dtype holds exactly."""
    if low is None:
        exact = (
            2 / finfo(self.dtype).eps
            if self.dtype.is_floating_point
            else iinfo(self.dtype).max
            if self.dtype.category
            else 1
        )
        low, high = 0, high or min(int(exact) + 1, (1 << 63) - 1)
    values = randint(low, high, self.shape, generator=generator, dtype=self.dtype, device=self.device)
    return assign("random_", self, values)


def _waits(like: Tensor, generator: Generator | None) -> Tensor:
    """Exponential numbers of rate 1, none of them zero."""
    dtype = dtypes.float64 if like.dtype is dtypes.float64 else dtypes.float32
    chance = rand(like.shape, generator=generator, dtype=dtype, device=like.device)
    return -chance.clamp_min(finfo(dtype).eps / 4).log()


def exponential_(self: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with the waits between events that happen at the rate `lambd`."""
    floating_dtype("exponential_", self.dtype)
    require_positive("exponential_", "lambd", lambd, finite=False)
    return assign("exponential_", self, _waits(self, generator) / lambd)


def geometric_(self: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials, each of probability `p`, up to and including the first success."""
    require_positive("geometric_", "p", p)
    require_range("geometric_", "p", p, below=1)
    return assign("geometric_", self, (_waits(self, generator) / -math.log1p(-p)).ceil())


def cauchy_(self: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with Cauchy-distributed numbers."""
    require_positive("cauchy_", "sigma", sigma)
    return uniform_(self, -math.pi / 2, math.pi / 2, generator=generator).tan_().mul_(sigma).add_(median)


def log_normal_(self: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None) -> Tensor:
    """Fill with numbers whose logarithms are normally distributed."""
    return normal_(self, mean, std, generator=generator).exp_()


class RandomMethods:
    __slots__ = ()

    bernoulli = bernoulli
    multinomial = multinomial
    uniform_ = uniform_
    normal_ = normal_
    bernoulli_ = bernoulli_
    random_ = random_
    exponential_ = exponential_
    geometric_ = geometric_
    cauchy_ = cauchy_
    log_normal_ = log_normal_
