"""A user's rows, made ready for training: checked once, on the device, and with a weight for each row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.devices import is_array
from gradcore.core.errors import DataError, DTypeError, ShapeError, needing_memory
from gradcore.core.tensor import Tensor
from gradcore.data.gather import held, row_major, selected
from gradcore.ops import asarray

#: An array or tensor, or a tuple of them for a model that is called as `model(*inputs)`.
Inputs: TypeAlias = Any


@dataclass(frozen=True)
class Rows:
    """Inputs with their targets: int64 labels of shape (N,), or floats shaped like the model's outputs."""

    inputs: Inputs
    targets: Any
    weights: Any = None

    def __len__(self) -> int:
        return int(self.targets.shape[0])


def placed(name: str, values: Any, like: Tensor) -> Tensor:
    """Rows on the device of `like`, and in its dtype if they are floats. What is there already is not copied."""
    if not isinstance(values, Tensor) and (isinstance(values, np.ndarray) or not is_array(values)):
        if isinstance(values, np.ma.MaskedArray) and values.mask.any():
            raise DataError(f"{name} have masked values. Fill them, or drop their rows.")
        values = np.asarray(values)
        if values.dtype.kind not in "biuf":
            raise DTypeError(
                f"{name} must be an array of numbers, not of {values.dtype}. Encode text as numbers, and convert a "
                "DataFrame of mixed dtypes with to_numpy(float)."
            )
        if values.dtype.kind == "f" or (values.dtype.kind == "u" and values.itemsize > 1):
            values = values.astype(like.dtype.numpy if values.dtype.kind == "f" else np.int64, copy=False)
    rows = asarray(values).detach()
    if not rows.ndim or not len(rows):
        raise ShapeError(f"{name} must have at least one row, and have the shape {rows.shape}.")
    rows = rows.to(like.dtype) if rows.is_floating_point() else rows
    return row_major(rows) if rows._backend is like._backend else held(rows.numpy(), like._backend)


def placed_inputs(inputs: Inputs, like: Tensor) -> list[Tensor]:
    with needing_memory(f"the inputs, as {like.dtype.name} on {like.device}", "Give fewer rows at a time."):
        parts = [placed("The inputs", part, like) for part in (inputs if isinstance(inputs, tuple) else (inputs,))]
    if len({len(part) for part in parts}) != 1:
        raise ShapeError(f"The inputs must have the same number of rows, not {[len(part) for part in parts]}.")
    return parts


def require_finite(name: str, inputs: list[Tensor]) -> None:
    for part in inputs:
        if len(bad := np.argwhere(~np.isfinite(part.numpy()))):
            raise DataError(f"Row {bad[0, 0]} of the {name} holds NaN or infinity. Fill it, or drop it.") from None


def row_weights(weights: Any, count: int) -> HostArray:
    """One checked weight for each row, on the host."""
    if weights is None:
        return np.ones(count)
    values = asarray(weights).numpy() if is_array(weights) else weights
    values = np.asarray(values, np.float64)
    if values.shape != (count,):
        raise ShapeError(f"sample_weight needs the shape ({count},), a weight for each row, not {values.shape}.")
    if not np.all(np.isfinite(values) & (values >= 0)) or not values.any():
        raise DataError("Sample weights must be finite, none negative, and not all zero.")
    return values


@dataclass(frozen=True)
class Examples:
    inputs: list[Tensor]
    targets: Tensor
    #: These stay on the host: the targets again, the rows' own weights, and those times their classes'.
    values: HostArray
    weights: HostArray
    loss_weights: HostArray

    def __len__(self) -> int:
        return len(self.targets)

    def select(self, rows: HostArray) -> Examples:
        with needing_memory("a copy of the rows", "Give the validation rows apart, which needs no copy."):
            *inputs, targets = (selected(column, rows) for column in (*self.inputs, self.targets))
        return Examples(inputs, targets, self.values[rows], self.weights[rows], self.loss_weights[rows])
