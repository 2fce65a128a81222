"""From integers to vectors."""

from __future__ import annotations

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.checks import refuse_options, require_sizes
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.tensor import Tensor
from gradcore.ops.conversion import cast
from gradcore.ops.index import checked_index, take_rows
from gradcore.ops.operands import require_floating, require_tensor


def padding_row(name: str, padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is None:
        return None
    if not -rows <= padding_idx < rows:
        raise ArgumentError(f"{name} has {rows} rows, so padding_idx must be below {rows}, not {padding_idx}.")
    return int(padding_idx % rows)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that the indices name. Row `padding_idx` gets no gradient."""
    refuse_options("embedding", max_norm=max_norm, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
    require_tensor("embedding", input)
    require_floating("embedding", weight)
    if weight.ndim != 2:
        raise ShapeError(f"embedding takes a weight of shape (rows, features), not {weight.shape}.")
    padding = padding_row("embedding", padding_idx, len(weight))
    index = checked_index(input, len(weight), "The embedding index")
    rows = take_rows(weight, index)
    return rows if padding is None else ops.where((index == padding)[..., None], rows.detach(), rows)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension of int64 zeros with a one at each label. By default, the largest label is the last."""
    require_tensor("one_hot", tensor)
    if num_classes == -1:
        num_classes = max(int(ops.amax(tensor)), 0) + 1
    require_sizes("one_hot", num_classes=num_classes)
    labels = checked_index(tensor, num_classes, "The class label")
    return cast(labels[..., None] == ops.arange(num_classes, device=tensor.device), dtypes.int64)
