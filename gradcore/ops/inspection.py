"""Facts about tensors and dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcore.core import dtypes
from gradcore.core.dimensions import checked_axis
from gradcore.core.errors import DTypeError
from gradcore.core.tensor import Tensor, method


@method()
def stride(self: Tensor, dim: int | None = None) -> Any:
    """The steps between neighbours along every dimension, or one, in elements of row-major storage."""
    strides = self._layout().strides
    return strides if dim is None else strides[checked_axis("stride", dim, self.ndim)]


def is_tensor(obj: object) -> bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


numel, is_floating_point = Tensor.numel, Tensor.is_floating_point

method("nelement")(numel)
method("ndimension")(Tensor.dim)
method("element_size")(lambda self: self.dtype.itemsize)
method("is_cuda")(property(lambda self: self.device.type == "cuda"))  # type: ignore[type-var]
method("__contains__")(lambda self, value: bool((self == value).any()))


class finfo:
    """The limits of a floating-point dtype: `eps`, `tiny`, `min`, `max` and `bits`."""

    def __init__(self, type: dtypes.dtype | None = None) -> None:
        dtype = dtypes.checked(type or dtypes.get_default_dtype())
        if not dtype.is_floating_point:
            raise DTypeError(f"finfo describes floating-point dtypes, not {dtype.name}. Use iinfo for integers.")
        limits = np.finfo(dtype.numpy)
        self.eps, self.tiny, self.min, self.max = map(float, (limits.eps, limits.tiny, limits.min, limits.max))
        self.bits = limits.bits


class iinfo:
    """The limits of an integer dtype: `min`, `max` and `bits`."""

    def __init__(self, type: dtypes.dtype) -> None:
        if dtypes.checked(type).category != 1:
            raise DTypeError(f"iinfo describes integer dtypes, not {type.name}. Use finfo for floating point.")
        limits = np.iinfo(type.numpy)
        self.min, self.max, self.bits = limits.min, limits.max, limits.bits
