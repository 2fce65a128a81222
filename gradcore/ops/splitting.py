"""Views of a tensor's parts."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

from gradcore.core.dimensions import checked_axis, checked_shape, integers
from gradcore.core.errors import ArgumentError, OutOfRangeError, ShapeError
from gradcore.core.history import view_of
from gradcore.core.primitives import out_of_range
from gradcore.core.tensor import Tensor, method
from gradcore.core.views import Index
from gradcore.ops.operands import require_tensor


def existing_axis(name: str, x: Tensor, dim: int) -> int:
    """`checked_axis`, for an op that has no meaning on a 0-d tensor."""
    require_tensor(name, x)
    if not x.shape:
        raise ShapeError(f"{name} needs a tensor with at least one dimension. Add one with unsqueeze(0).")
    return checked_axis(name, dim, x.ndim)


def part(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    return view_of(x, Index((*map(range, x.shape[:axis]), range(start, stop) if start < stop else range(0))))


@method()
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` positions along `dim`, from `start`."""
    axis, (start, length) = existing_axis("narrow", input, dim), integers("narrow", (start, length))
    size = input.shape[axis]
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise OutOfRangeError(f"narrow cannot take {length} positions from {start} in a dimension of size {size}.")
    return part(input, axis, first, first + length)


@method()
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one position along `dim`, without that dimension."""
    axis, (index,) = existing_axis("select", input, dim), integers("select", (index,))
    if not -input.shape[axis] <= index < input.shape[axis]:
        raise out_of_range(f"For dimension {axis}, index", index, -input.shape[axis], input.shape[axis])
    return view_of(input, Index((*map(range, input.shape[:axis]), index)))


@method()
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each position along `dim`."""
    axis = existing_axis("unbind", input, dim)
    return tuple([select(input, axis, index) for index in range(input.shape[axis])])


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views along `dim` of the given sizes, or all of one size but perhaps the last."""
    axis = existing_axis("split", tensor, dim)
    size, sizes = tensor.shape[axis], checked_shape("split", (split_size_or_sections,))
    if not isinstance(split_size_or_sections, list | tuple) and sizes[0]:
        sizes = tuple([min(sizes[0], size - start) for start in range(0, max(size, 1), sizes[0])])
    if sum(sizes) != size:
        raise ShapeError(f"split got sizes {sizes}, which must add up to {size}, dimension {dim} of {tensor.shape}.")
    return tuple([part(tensor, axis, *ends) for ends in pairwise(accumulate(sizes, initial=0))])


@method("split")
def _split_method(self: Tensor, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    return split(self, split_size, dim)


@method()
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views along `dim`, all of one size but perhaps the last."""
    size, (chunks,) = input.shape[existing_axis("chunk", input, dim)], integers("chunk", (chunks,))
    if chunks < 1:
        raise ArgumentError(f"chunk needs at least 1 chunk, not {chunks}.")
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)
