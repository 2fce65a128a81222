"""From integers to vectors."""

from __future__ import annotations

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.checks import refuse_options, require_choice, require_sizes
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.op import Op
from gradcore.core.tensor import Tensor
from gradcore.ops.conversion import cast
from gradcore.ops.index import checked_index, take_rows
from gradcore.ops.operands import require_all, require_floating, require_tensor

BAG_MODES = ("mean", "sum", "max")


def padding_row(name: str, padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is None:
        return None
    if not -rows <= padding_idx < rows:
        raise ArgumentError(f"{name} has {rows} rows, so padding_idx must be below {rows}, not {padding_idx}.")
    return int(padding_idx % rows)


_scaled_gradient = Op(lambda xp, x, scale: xp.copy(x), lambda xp, grad, scale: grad * scale, name="embedding")


def _rows(
    name: str, input: Tensor, weight: Tensor, max_norm: float | None, norm_type: float, by_frequency: bool
) -> Tensor:
    require_tensor(name, input)
    require_floating(name, weight)
    if weight.ndim != 2:
        raise ShapeError(f"{name} takes a weight of shape (rows, features), not {weight.shape}.")
    index = checked_index(input, len(weight), "The embedding index")
    if max_norm is None and not by_frequency:
        return take_rows(weight, index)
    uses = weight.new_zeros(len(weight)).index_add(0, index.flatten(), weight.new_ones(index.numel()))[:, None]
    if max_norm is not None:
        lengths = ops.norm(weight.detach(), norm_type, 1, keepdim=True)
        weight.detach().mul_(ops.where((uses > 0) & (lengths > max_norm), max_norm / (lengths + 1e-7), 1.0))
    rows = take_rows(weight, index)
    return _scaled_gradient(rows, 1 / take_rows(uses, index)) if by_frequency else rows


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that the indices name. Row `padding_idx` gets no gradient.

    With `max_norm`, those rows are first shortened to it, in place. The gradient is dense, even with `sparse`.
    """
    rows = _rows("embedding", input, weight, max_norm, norm_type, scale_grad_by_freq)
    padding = padding_row("embedding", padding_idx, len(weight))
    return rows if padding is None else ops.where((input == padding)[..., None], rows.detach(), rows)


def _bag_numbers(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index, and the number of bags. An index past the last bag's end has that number."""
    if input.ndim == 2 and offsets is None:
        return ops.arange(len(input), device=input.device).repeat_interleave(input.shape[1]), len(input)
    if input.ndim != 1 or not isinstance(offsets, Tensor) or offsets.ndim != 1:
        raise ShapeError(
            "embedding_bag takes a matrix of indices and no offsets, or a vector of them and a vector of offsets, "
            f"not {input.shape} and {getattr(offsets, 'shape', offsets)}."
        )
    starts = checked_index(offsets, len(input) + 1, "The offset")
    require_all(ops.cat([starts[:1] == 0, starts[1:] >= starts[:-1]]), "Offsets must start at 0, and never fall.")
    opened = starts.new_zeros(len(input) + 1).index_add(0, starts, ops.ones_like(starts))
    return opened[:-1].cumsum(0) - 1, len(starts) - include_last_offset


def _largest_in_bags(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """The first of equal values takes the gradient, and an empty bag gives zeros."""
    places, position = bags[:, None].expand(rows.shape), ops.arange(len(rows), device=rows.device)[:, None]
    largest = rows.new_zeros(count, rows.shape[1]).scatter_reduce(0, places, rows.detach(), "amax", include_self=False)
    found = ops.where(rows < largest[bags], len(rows), position)
    first = ops.full_like(largest, len(rows), dtype=dtypes.int64).scatter_reduce(0, places, found, "amin")
    return ops.cat([rows, rows.new_zeros(1, rows.shape[1])]).gather(0, first)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "mean", "sum" or "max" of the embeddings in each bag, without those of `padding_idx`.

    A bag is a row of a matrix of indices, or the part of a vector of them that starts at one of `offsets`.
    """
    name = "embedding_bag"
    require_choice(name, "mode", mode, *BAG_MODES)
    # For some rows, PyTorch divides by the count of another.
    refuse_options(name, scale_grad_by_freq=scale_grad_by_freq)
    rows = _rows(name, input, weight, max_norm, norm_type, by_frequency=False)
    bags, count = _bag_numbers(input, offsets, include_last_offset)
    if per_sample_weights is not None:
        require_floating(name, weight, per_sample_weights)
        if mode != "sum" or per_sample_weights.shape != input.shape:
            raise ArgumentError(f"{name} takes per_sample_weights only in 'sum' mode, and in the shape {input.shape}.")
        rows = rows * per_sample_weights[..., None]
    if (padding := padding_row(name, padding_idx, len(weight))) is not None:
        bags = ops.where(input.flatten() == padding, count, bags)
    rows = rows.flatten(0, -2)
    # One more bag takes whatever belongs to none.
    if mode == "max":
        return _largest_in_bags(rows, bags, count + 1)[:count]
    totals = rows.new_zeros(count + 1, rows.shape[1]).index_add(0, bags, rows)[:count]
    if mode == "sum":
        return totals
    return totals / rows.new_zeros(count + 1).index_add(0, bags, rows.new_ones(len(rows)))[:count, None].clamp(min=1)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension of int64 zeros with a one at each label. By default, the largest label is the last."""
    require_tensor("one_hot", tensor)
    if num_classes == -1:
        num_classes = max(int(ops.amax(tensor)), 0) + 1
    require_sizes("one_hot", num_classes=num_classes)
    labels = checked_index(tensor, num_classes, "The class label")
    return cast(labels[..., None] == ops.arange(num_classes, device=tensor.device), dtypes.int64)
