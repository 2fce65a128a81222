"""Reading and writing along one dimension, at the places that an index tensor names."""

from __future__ import annotations

from gradcore.core.errors import DTypeError, ShapeError
from gradcore.core.layout import Shape, dense
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor, method
from gradcore.ops.arithmetic import add
from gradcore.ops.creation import full
from gradcore.ops.extremes import positions_along
from gradcore.ops.operands import Operand, require_ndim, require_tensor
from gradcore.ops.rows import checked_index, put_rows, take_rows
from gradcore.ops.shapes import broadcast_tensors, flatten, movedim, reshape
from gradcore.ops.splitting import existing_axis

_total_by_row = Op(
    lambda xp, values, index, *, rows: xp.scatter(index, values, rows),
    lambda xp, grad, index: xp.take(grad, index, axis=0),
    name="scatter_add",
)


@op()
def _flat_positions(xp: Namespace, index: Array, *, shape: Shape, axis: int) -> Array:
    strides = dense(shape).strides
    others = [positions_along(xp, index.shape, a) * strides[a] for a in range(index.ndim) if a != axis]
    return index * strides[axis] + sum(others)


def _places(name: str, x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Where each element of `index` points in the flattened `x`."""
    axis = existing_axis(name, x, dim)
    require_tensor(name, index)
    if index.ndim != x.ndim or any(index.shape[a] > x.shape[a] for a in range(x.ndim) if a != axis):
        raise ShapeError(
            f"{name} got an index {index.shape} for a tensor {x.shape}. It needs as many dimensions, "
            f"none larger except dimension {dim}; add a missing one with unsqueeze."
        )
    return _flat_positions(checked_index(index, x.shape[axis], f"{name}'s index"), shape=x.shape, axis=axis)


def _require_same_dtype(name: str, x: Tensor, source: Tensor) -> None:
    require_tensor(name, source)
    if source.dtype is not x.dtype:
        raise DTypeError(
            f"{name} cannot put {source.dtype.name} values in a {x.dtype.name} tensor. Convert with .to()."
        )


def _flat_source(name: str, x: Tensor, index: Tensor, source: Tensor) -> Tensor:
    _require_same_dtype(name, x, source)
    if source.ndim != index.ndim or any(n > size for n, size in zip(index.shape, source.shape, strict=True)):
        raise ShapeError(f"{name} got a source {source.shape}, which does not cover its index {index.shape}.")
    return flatten(source[tuple(map(slice, index.shape))])


@method()
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """For `dim=1`: `result[i, j] = input[i, index[i, j]]`."""
    places = _places("gather", input, dim, index)
    return take_rows(flatten(input), places)


@method()
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast; without `dim`, from the flattened tensor."""
    if dim is None:
        return gather(flatten(input), 0, flatten(indices))
    axis = existing_axis("take_along_dim", input, dim)
    require_ndim("take_along_dim", indices, input.ndim)
    shape = list(broadcast_tensors(input.narrow(axis, 0, 0), indices.narrow(axis, 0, 0))[0].shape)
    shape[axis] = -1
    return gather(input.expand(shape), axis, indices.expand(shape))


@method()
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Operand | None = None, *, value: float | None = None
) -> Tensor:
    """A copy with, for `dim=1`, `result[i, index[i, j]] = src[i, j]`. Where an index repeats, the last one wins."""
    places, source = flatten(_places("scatter", input, dim, index)), value if src is None else src
    if not isinstance(source, Tensor):
        source = full(index.shape, source, dtype=input.dtype, device=input.device)  # type: ignore[arg-type]
    return reshape(put_rows(flatten(input), places, _flat_source("scatter", input, index, source)), input.shape)


@method()
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy with, for `dim=1`, `result[i, index[i, j]] += src[i, j]`."""
    places = flatten(_places("scatter_add", input, dim, index))
    totals = _total_by_row(_flat_source("scatter_add", input, index, src), places, rows=input.numel())
    return input + reshape(totals, input.shape)


def _row_numbers(name: str, x: Tensor, axis: int, index: Tensor) -> Tensor:
    require_ndim(name, index, 0, 1)
    return checked_index(flatten(index), x.shape[axis], f"{name}'s index")


@method()
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    axis = existing_axis("index_select", input, dim)
    rows = take_rows(movedim(input, axis, 0), _row_numbers("index_select", input, axis, index))
    return movedim(rows, 0, axis).contiguous()


@method()
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """A copy with `alpha` times each slice of `source` added to the slice that `index` names."""
    axis = existing_axis("index_add", input, dim)
    rows = _row_numbers("index_add", input, axis, index)
    _require_same_dtype("index_add", input, source)
    wanted = (*input.shape[:axis], len(rows), *input.shape[axis + 1 :])
    if source.shape != wanted:
        raise ShapeError(f"index_add got a source {source.shape}; this tensor and index need {wanted}.")
    totals = _total_by_row(movedim(source, axis, 0), rows, rows=input.shape[axis])
    return add(input, movedim(totals, 0, axis), alpha=alpha)


@method()
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """A copy with `value` throughout the slices that `index` names."""
    axis = existing_axis("index_fill", input, dim)
    require_ndim("index_fill", index, 0, 1)
    rows = checked_index(flatten(index), input.shape[axis], "The index of index_fill", negative=True)
    named = _total_by_row(rows + 1, rows, rows=input.shape[axis]) > 0
    return input.masked_fill(reshape(named, len(named), *[1] * (input.ndim - axis - 1)), value)
