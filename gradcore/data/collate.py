"""Turning samples into the tensors of a batch."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.devices import backend_for
from gradcore.core.errors import ShapeError
from gradcore.core.tensor import Tensor
from gradcore.ops import asarray, stack, tensor


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples into tensors, keeping their lists, named tuples and dicts. Tuples become lists; text stays."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Mapping):
        return _like(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise ShapeError(f"Cannot stack samples of the lengths {sorted(lengths)}. Pad them in a collate_fn.")
        return _like(first, [default_collate(column) for column in zip(*batch, strict=True)])
    if isinstance(first, int | float):
        return tensor(list(batch), dtype=dtypes.float64 if isinstance(first, float) else None)
    if (arrays := _alike_arrays(batch)) is not None:
        return tensor(np.array(arrays), device="cpu")
    return stack([asarray(sample) for sample in batch])


def _alike_arrays(batch: Sequence[Any]) -> list[HostArray] | None:
    """The samples' values, if one copy on the host can stack them. That spares the tape an input for each."""
    host, kinds = backend_for("cpu"), set(map(type, batch))
    if all(issubclass(kind, np.ndarray | np.generic) for kind in kinds):
        arrays = list(batch)
    elif all(isinstance(x, Tensor) and x._form.backend is host and not x.requires_grad for x in batch):
        arrays = [x._read() for x in batch]
    else:
        return None
    return arrays if len({(x.shape, x.dtype) for x in arrays}) == 1 else None


def default_convert(data: Any) -> Any:
    """One sample, with tensors in place of its arrays. Tuples become lists."""
    if isinstance(data, np.ndarray | np.generic):
        return asarray(data) if data.dtype.kind in "biuf" else data
    if isinstance(data, Mapping):
        return _like(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _like(data, list(map(default_convert, data)))
    return data


def _like(sample: Any, parts: Any) -> Any:
    """A dict or list of parts, in the sample's own kind of container where that can be made."""
    if isinstance(sample, MutableMapping):
        (same := copy.copy(sample)).update(parts)
        return same
    return type(sample)(*parts) if hasattr(sample, "_fields") else parts
