"""Sequences of different lengths: padded to one length, or packed with no padding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.checks import require_choice
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.tensor import Tensor
from gradcore.ops.create import full, tensor
from gradcore.ops.index import take_rows
from gradcore.ops.operands import require_tensor

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """A batch of sequences with no padding, as `pack_padded_sequence` makes it and a recurrent layer takes it.

    `data` has every sequence's first step, longest sequence first, then every second step, and so on. `batch_sizes`,
    which is on the CPU, counts the sequences at each step. `sorted_indices` gives each one's place in the user's
    batch and `unsorted_indices` the reverse; both are None if that was in order.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if unsorted_indices is None and sorted_indices is not None:
            unsorted_indices = ops.argsort(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *targets: Any, **options: Any) -> Self:
        """The sequences on another device, in another dtype, or both."""
        data = self.data.to(*targets, **options)
        if data is self.data:
            return self
        return type(self)(data, self.batch_sizes, *(x if x is None else x.to(data.device) for x in self[2:]))

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: int | None = None) -> Self:
        """The sequences on a GPU."""
        return self.to("cuda" if device is None else f"cuda:{device}")

    @property
    def is_cuda(self) -> bool:
        """Whether `data` is on a GPU."""
        return self.data.is_cuda

    def half(self) -> Self:
        """`to(float16)`."""
        return self.to(dtypes.float16)

    def float(self) -> Self:
        """`to(float32)`."""
        return self.to(dtypes.float32)

    def double(self) -> Self:
        """`to(float64)`."""
        return self.to(dtypes.float64)

    def long(self) -> Self:
        """`to(int64)`."""
        return self.to(dtypes.int64)

    def pin_memory(self) -> Self:
        """The sequences themselves, as for a tensor."""
        return self


def _rows_at(x: Tensor, places: HostArray) -> Tensor:
    return take_rows(x, tensor(places, dtype=dtypes.int64, device=x.device))


def reordered(x: Tensor, order: Tensor | None, dim: int = 1) -> Tensor:
    return x if order is None else ops.index_select(x, dim, order)


class Grid(NamedTuple):
    """Packed sequences as (time, batch, ...), still longest first."""

    padded: Tensor
    #: Which (time, batch) places hold a step.
    filled: HostArray

    @property
    def active(self) -> Tensor:
        return tensor(self.filled[..., None], device=self.padded.device)

    def packed(self, x: Tensor) -> Tensor:
        """The filled places of anything on this grid."""
        return _rows_at(x.flatten(0, 1), np.flatnonzero(self.filled))


def on_grid(sequence: PackedSequence, padding_value: float = 0.0, total_length: int = 0) -> Grid:
    data, sizes = sequence.data, sequence.batch_sizes.numpy()
    if sizes.ndim != 1 or not len(sizes) or sizes.sum() != len(data) or (np.diff(sizes) > 0).any() or sizes[-1] < 1:
        raise ShapeError(f"A PackedSequence's batch_sizes must not rise, and must add up to its {len(data)} rows.")
    filled = np.arange(sizes[0]) < np.pad(sizes, (0, max(total_length - len(sizes), 0)))[:, None]
    padding = full((1, *data.shape[1:]), padding_value, dtype=data.dtype, device=data.device)
    rows = _rows_at(ops.cat([data, padding]), np.where(filled.ravel(), filled.cumsum() - 1, len(data)))
    return Grid(rows.unflatten(0, filled.shape), filled)


def _lengths(name: str, lengths: Tensor | Sequence[int], batch: int, longest: int) -> HostArray:
    values = np.asarray(lengths.tolist() if isinstance(lengths, Tensor) else [int(n) for n in lengths], np.int64)
    if values.shape != (batch,):
        raise ShapeError(f"{name} got lengths of shape {values.shape} for a batch of {batch}. Check batch_first.")
    if not batch or values.min() < 1 or values.max() > longest:
        raise ShapeError(f"{name} needs lengths from 1 to the padded length, {longest}, and got {values.tolist()}.")
    return values


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drop the padding of (time, batch, ...). With `enforce_sorted`, the longest sequences must come first."""
    name = "pack_padded_sequence"
    require_tensor(name, input)
    if input.ndim < 2:
        raise ShapeError(f"{name} takes (time, batch, ...), not shape {input.shape}.")
    time, batch = input.shape[1::-1] if batch_first else input.shape[:2]
    counts = _lengths(name, lengths, batch, time)
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise ShapeError(f"{name} got lengths that are not in falling order. Pass enforce_sorted=False.")
    order = np.argsort(-counts, kind="stable")
    steps = np.arange(counts.max())[:, None]
    filled, places = steps < counts[order], order * time + steps if batch_first else steps * batch + order
    indices = [] if enforce_sorted else [tensor(x, device=input.device) for x in (order, np.argsort(order))]
    return PackedSequence(_rows_at(input.flatten(0, 1), places[filled]), tensor(filled.sum(1), device="cpu"), *indices)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The reverse of `pack_padded_sequence`: the padded batch in its first order, and its lengths on the CPU."""
    if not isinstance(sequence, PackedSequence):
        raise ArgumentError(f"pad_packed_sequence takes a PackedSequence, not a {type(sequence).__name__}.")
    if total_length is not None and total_length < (longest := len(sequence.batch_sizes)):
        raise ShapeError(f"pad_packed_sequence got total_length={total_length}, and a sequence of length {longest}.")
    grid, order = on_grid(sequence, padding_value, total_length or 0), sequence.unsorted_indices
    lengths = grid.filled.sum(0) if order is None else grid.filled.sum(0)[order.tolist()]
    padded = grid.padded.transpose(0, 1) if batch_first else grid.padded
    return reordered(padded, order, 0 if batch_first else 1), tensor(lengths, device="cpu")


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack tensors of (length, ...) into (longest, batch, ...), padded on the "right" or the "left"."""
    require_choice("pad_sequence", "padding_side", padding_side, "right", "left")
    sequences = list(sequences)
    require_tensor("pad_sequence", *sequences)
    if len({x.shape[1:] for x in sequences}) != 1 or not all(x.ndim for x in sequences):
        shapes = [tuple(x.shape) for x in sequences]
        raise ShapeError(f"pad_sequence needs tensors that differ only in their first dimension, and got {shapes}.")
    first, lengths = sequences[0], np.array([len(x) for x in sequences])[:, None]
    steps = np.arange(lengths.max()) - (lengths.max() - lengths if padding_side == "left" else 0)
    places = np.where((steps >= 0) & (steps < lengths), lengths.cumsum()[:, None] - lengths + steps, lengths.sum())
    places = places if batch_first else places.T
    padding = full((1, *first.shape[1:]), padding_value, dtype=first.dtype, device=first.device)
    rows = _rows_at(ops.cat([*(x.to(first.dtype) for x in sequences), padding]), places.ravel())
    return rows.reshape(*places.shape, *first.shape[1:])


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    """The reverse of `pad_sequence`."""
    rows = ops.unbind(padded_sequences, 0 if batch_first else 1)
    counts = lengths.tolist() if isinstance(lengths, Tensor) else lengths
    if len(counts) != len(rows):
        raise ShapeError(f"unpad_sequence got {len(counts)} lengths for a batch of {len(rows)}. Check batch_first.")
    return [row[: int(count)].clone() for row, count in zip(rows, counts, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack tensors of (length, ...)."""
    return pack_padded_sequence(pad_sequence(sequences), [len(x) for x in sequences], enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The reverse of `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
