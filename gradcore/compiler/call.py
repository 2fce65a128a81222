"""The arguments of one call to a compiled function."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from gradcore.compiler.trees import describe
from gradcore.core import dtypes
from gradcore.core.context import context
from gradcore.core.errors import DTypeError
from gradcore.core.primitives import Array
from gradcore.core.tensor import Tensor


class _ByIdentity:
    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.value is self.value


def is_parameter(tensor: Tensor) -> bool:
    """A parameter passed as an argument is state like any other: an optimizer may hold it too."""
    return tensor._storage.permanent and tensor._requires_grad and tensor._node is None


class Call:
    """`key` is equal for calls that one recording can serve; `tensors` are the arguments that may differ."""

    __slots__ = ("args", "arrays", "key", "kwargs", "tensors")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.tensors: list[Tensor] = []
        self.arrays: list[Array] = []
        key: list[Hashable] = [(context.grad_enabled, context.generator, dtypes.get_default_dtype())]
        for name, value in (*enumerate(args), *kwargs.items()) if kwargs else enumerate(args):
            is_batch = type(value) is Tensor and not value._requires_grad
            key.append((name, self._tensor(value) if is_batch else describe(value, self._leaf)))
        self.key: tuple[Any, ...] = tuple(key)

    def _leaf(self, value: Any) -> Hashable:
        if isinstance(value, Tensor):
            return _ByIdentity(value) if is_parameter(value) else self._tensor(value)
        if isinstance(value, np.ndarray):
            raise DTypeError("A compiled function takes tensors, not NumPy arrays. Wrap them with gradcore.asarray.")
        if isinstance(value, float):
            return float, repr(value)
        try:
            hash(value)
        except TypeError:
            return _ByIdentity(value)
        return id(type(value)), value

    def _tensor(self, tensor: Tensor) -> Hashable:
        for position, earlier in enumerate(self.tensors):
            if earlier is tensor:
                return "the same as", position
        array = tensor._read()
        self.tensors.append(tensor)
        self.arrays.append(array)
        history = tensor._requires_grad, tensor._node is None, tensor._severed is None
        grad = tensor._grad is not None and self._tensor(tensor._grad)
        return tensor.shape, tensor.dtype, tensor._backend, getattr(array, "strides", None), history, grad

    def difference(self, key: tuple[Any, ...]) -> str:
        """How this call differs from the one that had `key`."""
        if self.key[0] != key[0]:
            return "the grad mode, generator or default dtype"
        changed = (name for name, described in self.key[1:] if (name, described) not in key[1:])
        return next((f"the value, shape or dtype of argument {name}" for name in changed), "the number of arguments")
