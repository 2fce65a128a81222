"""Putting features on a common scale, and labels into columns."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError, ShapeError
from gradcore.core.tensor import Tensor
from gradcore.nn import Module
from gradcore.ops import asarray, tensor


class _Scaler(Module):
    """`(x - offset) / scale`, by column."""

    offset: Tensor
    scale: Tensor

    def __init__(self, x: Any) -> None:
        super().__init__()
        x = asarray(x)
        values = x.numpy().astype(np.float64)
        if not values.ndim or np.isinf(values).any() or np.isnan(values).all(axis=0).any():
            raise DataError(f"{type(self).__name__} needs rows with a number in every column, and no infinities.")
        offset, scale = self._statistics(values)
        constant = np.nanmin(values, axis=0) == np.nanmax(values, axis=0)
        dtype = dtypes.get_default_dtype()
        self.register_buffer("offset", tensor(offset, dtype=dtype, device=x.device))
        self.register_buffer("scale", tensor(np.where(constant, 1.0, scale), dtype=dtype, device=x.device))

    def _statistics(self, values: HostArray) -> tuple[HostArray, HostArray]:
        raise NotImplementedError

    def forward(self, x: Any) -> Tensor:
        return ((self._fitting(x) - self.offset) / self.scale).to(self.scale.dtype)

    def inverse(self, x: Any) -> Tensor:
        """Scaled values in their original units."""
        return self._fitting(x) * self.scale + self.offset

    def _fitting(self, x: Any) -> Tensor:
        rows, columns = asarray(x), self.scale.shape
        if rows.shape[rows.ndim - len(columns) :] != columns:
            raise ShapeError(f"{type(self).__name__} was made for rows of shape {columns}, and got {rows.shape}.")
        return rows


class StandardScaler(_Scaler):
    """A module that gives each column the mean 0 and the variance 1 that it would have in `x`.

    It passes over NaN in `x`, and only shifts a constant column. Its statistics are buffers, so as a model's first
    layer it is moved and saved with the model.
    """

    def _statistics(self, values: HostArray) -> tuple[HostArray, HostArray]:
        return np.nanmean(values, axis=0), np.nanstd(values, axis=0)


class MinMaxScaler(_Scaler):
    """Like `StandardScaler`, but it maps each column's range in `x` to 0 to 1."""

    def _statistics(self, values: HostArray) -> tuple[HostArray, HostArray]:
        return np.nanmin(values, axis=0), np.nanmax(values, axis=0) - np.nanmin(values, axis=0)


def one_hot(labels: Any, levels: Any = None) -> tuple[Tensor, list[Any]]:
    """A column of zeros and ones for each level, and the levels: by default, the distinct labels in order.

    Labels may be text. One that is not among `levels` gets a row of zeros.
    """
    values = np.asarray(labels)
    if values.ndim != 1:
        raise ShapeError(f"one_hot takes one label for each row, not an array of shape {values.shape}.")
    known = np.unique(values) if levels is None else np.asarray(levels)
    device = labels.device if isinstance(labels, Tensor) else None
    return tensor(values[:, None] == known, dtype=dtypes.get_default_dtype(), device=device), known.tolist()
