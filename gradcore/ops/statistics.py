"""Counts, histograms and covariances."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gradcore.core import dtypes
from gradcore.core.checks import require_count
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError
from gradcore.core.tensor import Tensor
from gradcore.ops.conversion import cast
from gradcore.ops.create import arange
from gradcore.ops.index import total_by_row
from gradcore.ops.movement import atleast_2d
from gradcore.ops.operands import as_floating, host_values, require_all, require_floating, require_ndim
from gradcore.ops.sort import searchsorted


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs, or the sum of its `weights`."""
    require_ndim("bincount", input, 1)
    if input.dtype.category != 1:
        raise DTypeError(f"bincount counts integers, not {input.dtype.name}. Convert with .long().")
    values = host_values("bincount", input)
    if values.min(initial=0) < 0:
        raise ArgumentError(f"bincount counts integers from 0 up, and got {values.min()}.")
    if weights is not None and weights.shape != input.shape:
        raise ShapeError(f"bincount got weights {weights.shape} for {len(input)} integers. Give one for each.")
    if weights is None or not values.size:
        weights = input.new_ones(input.shape, dtype=dtypes.int64)
    elif not weights.dtype.is_floating_point:
        weights = cast(weights, dtypes.float64)
    size = max(int(values.max()) + 1 if values.size else 0, minlength)
    return weights.new_zeros(size).index_add(0, input, weights)


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


def _span(name: str, x: Tensor, ends: Sequence[float] | None, margin: float) -> tuple[float, float]:
    """The ends that were asked for, or else those of the data, which it then reads."""
    if ends is None:
        ends = (x.min().item(), x.max().item()) if x.numel() else (0.0, 1.0)
    low, high = map(float, ends)
    if not 0 <= high - low < float("inf"):
        raise ArgumentError(f"{name} needs a finite range with its low end first, not {low} to {high}.")
    return (low - margin, high + margin) if low == high else (low, high)


def _binned(x: Tensor, bins: Tensor, count: int, low: Tensor | float, high: Tensor | float, weights: Tensor) -> Tensor:
    inside = (x >= low) & (x <= high)
    return total_by_row(weights.where(inside, 0), bins.where(inside, 0).clamp(0, count - 1), rows=count)


def _equal_edges(low: Tensor, high: Tensor, bins: int) -> Tensor:
    """Each is measured from the nearer end and rounded as in PyTorch, which decides the bin of an element on it."""
    require_count("histogram", "bins", bins)
    width, places = (high - low) / bins, arange(bins + 1, device=low.device)
    return (low + width * places).where(places < (bins + 1) // 2, high - width * (bins - places))


def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """The counts in `bins` equal parts from `min` to `max`; if those are equal, of the elements' own range."""
    require_floating("histc", input)
    require_count("histc", "bins", bins)
    x = input.detach().flatten()
    low, high = _span("histc", x, None if min == max else (min, max), 1.0)
    return _binned(x, ((x - low) * bins / (high - low)).nan_to_num().long(), bins, low, high, x.new_ones(x.shape))


def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The `(hist, bin_edges)` for a number of equal bins, or for a vector of edges. The last bin has both its edges."""
    require_floating("histogram", input, weight)
    if weight is not None and weight.shape != input.shape:
        raise ShapeError(f"histogram got weights {weight.shape} for elements {input.shape}. Give one for each.")
    x = input.detach().flatten()
    if isinstance(bins, Tensor):
        require_ndim("histogram", bins, 1)
        edges = bins.detach().clone()
    else:
        low, high = x.new_tensor(_span("histogram", x, range, 0.5))
        edges = _equal_edges(low, high, bins)
    require_count("histogram", "bins", len(edges) - 1)
    weights = x.new_ones(x.shape) if weight is None else weight.detach().flatten()
    totals = _binned(x, searchsorted(edges, x, right=True) - 1, len(edges) - 1, edges[0], edges[-1], weights)
    return Histogram(totals / totals.sum() / edges.diff() if density else totals, edges)


def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariances between rows. `fweights` says how often each column was seen, and `aweights` its weight."""
    require_ndim("cov", input, 0, 1, 2)
    x = atleast_2d(as_floating("cov", input))
    weights = x.new_ones(x.shape[1])
    for given in (fweights, aweights):
        if given is not None:
            require_ndim("cov", given, 0, 1)
            if given.numel() != len(weights):
                raise ShapeError(f"cov got {given.numel()} weights for {len(weights)} columns. Give one for each.")
            require_all(given >= 0, "cov's weights must not be negative.")
            weights = weights * cast(given, x.dtype)
    total: Tensor = weights.sum()
    centred = x - (x * weights).sum(1, keepdim=True) / total
    lost: Tensor | float = (
        correction if aweights is None else correction * (weights * cast(aweights, x.dtype)).sum() / total
    )
    products: Tensor = centred @ (centred * weights).mT
    return (products / (total - lost).clamp_min(0)).squeeze()


def corrcoef(input: Tensor) -> Tensor:
    """Pearson's correlations between rows."""
    covariances = cov(input)
    if not covariances.shape:
        return covariances / covariances
    deviations = covariances.diagonal().sqrt()
    return (covariances / deviations[:, None] / deviations).clamp(-1, 1)


class StatisticsMethods:
    __slots__ = ()

    bincount = bincount
    histc = histc
    histogram = histogram
    cov = cov
    corrcoef = corrcoef
