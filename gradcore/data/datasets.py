"""Data sets: anything with a length and rows."""

from __future__ import annotations

from typing import Any

from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.tensor import Tensor
from gradcore.ops.creation import asarray


class Dataset:
    """The base for a data set of your own: define `__getitem__` and `__len__`."""

    def __class_getitem__(cls, item: object) -> type:
        return cls

    def __getitem__(self, index: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")


class TensorDataset(Dataset):
    """Tensors or arrays whose rows belong together. Arrays are wrapped without a copy."""

    def __init__(self, *tensors: Any) -> None:
        if not tensors:
            raise ArgumentError("TensorDataset needs at least one tensor.")
        self.tensors: tuple[Tensor, ...] = tuple(map(asarray, tensors))
        if len({tensor.shape[:1] for tensor in self.tensors}) > 1 or not self.tensors[0].shape:
            shapes = ", ".join(str(tensor.shape) for tensor in self.tensors)
            raise ShapeError(f"TensorDataset needs the same number of rows in each tensor, and got {shapes}.")

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])
