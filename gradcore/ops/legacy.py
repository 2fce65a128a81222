"""The typed constructors of older PyTorch scripts, such as `LongTensor([1, 2])`."""

from __future__ import annotations

from typing import Any

from gradcore.core import dtypes
from gradcore.core.form import Size
from gradcore.core.tensor import Tensor, method
from gradcore.ops.conversion import cast
from gradcore.ops.creation import tensor, zeros


class _TensorType(type):
    dtype: dtypes.dtype

    def __call__(cls, *data: Any) -> Tensor:
        if len(data) == 1 and not isinstance(data[0], Size | int):
            return tensor(data[0], dtype=cls.dtype)
        return zeros(*data or (0,), dtype=cls.dtype)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype


def _tensor_type(name: str, dtype: dtypes.dtype) -> _TensorType:
    return _TensorType(name, (), {"dtype": dtype, "__doc__": f"Makes a {dtype.name} tensor, of some data or sizes."})


BoolTensor = _tensor_type("BoolTensor", dtypes.bool_)
IntTensor = _tensor_type("IntTensor", dtypes.int32)
LongTensor = _tensor_type("LongTensor", dtypes.int64)
FloatTensor = _tensor_type("FloatTensor", dtypes.float32)
DoubleTensor = _tensor_type("DoubleTensor", dtypes.float64)


@method("type")
def _type(self: Tensor, dtype: dtypes.dtype | _TensorType, non_blocking: bool = False) -> Tensor:
    """The tensor in another dtype."""
    return cast(self, dtype.dtype if isinstance(dtype, _TensorType) else dtype)
