"""Random draws from distributions that tensors describe."""

from __future__ import annotations

from collections.abc import Sequence

from gradcore.core import dtypes
from gradcore.core.devices import DeviceLike
from gradcore.core.dimensions import integers
from gradcore.core.errors import ArgumentError
from gradcore.core.random import Generator
from gradcore.core.tensor import Tensor, method
from gradcore.ops.conversion import cast
from gradcore.ops.creation import DTypeLike
from gradcore.ops.operands import Operand, broadcast_shapes, require_floating, require_ndim
from gradcore.ops.random import rand, randn
from gradcore.ops.rows import require_all
from gradcore.ops.sorting import argsort, searchsorted, topk


def randperm(
    n: int, *, generator: Generator | None = None, dtype: DTypeLike = None, device: DeviceLike = None
) -> Tensor:
    """The integers from 0 to `n - 1`, in random order."""
    keys = rand(integers("randperm", (n,)), generator=generator, dtype=dtypes.float64, device=device)
    return cast(argsort(keys), dtype or dtypes.int64)


@method()
def bernoulli(input: Tensor, *, generator: Generator | None = None) -> Tensor:
    """1 with each probability in `input`, and otherwise 0."""
    require_floating("bernoulli", input)
    require_all((input >= 0) & (input <= 1), "bernoulli's probabilities must be from 0 to 1.")
    return cast(rand(input.shape, generator=generator, dtype=input.dtype, device=input.device) < input, input.dtype)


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
    return values.detach().requires_grad_(requires_grad)


@method()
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
