"""From the bytes in a file to arrays and tensors."""

from __future__ import annotations

import numpy as np

from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.devices import backend_for
from gradcore.core.storage import holding
from gradcore.core.tensor import Tensor, over

#: For a dtype that gradcore lacks, one that holds all its values.
_WIDENED = {"uint16": "int32", "uint32": "int64"}


def vector(dtype: str, content: bytes | bytearray) -> HostArray:
    held = np.dtype(dtype) if dtype in _WIDENED else dtypes.named(dtype).numpy
    return np.require(np.frombuffer(content, held), requirements=("ALIGNED", "WRITEABLE"))


def taken_over(array: HostArray) -> Tensor:
    """A tensor on the CPU, to which the array now belongs."""
    return over(holding(array.astype(_WIDENED.get(array.dtype.name, array.dtype), copy=False)), backend_for("cpu"))
