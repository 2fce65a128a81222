"""Tensors that a module trains."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, Self, cast

from gradcore.ops import Tensor
from gradcore.ops.operands import require_tensor


class Parameter(Tensor):
    """A tensor that modules register and optimizers update. No arena can be rewound over it.

    It shares the memory of `data`, even if that is a view.
    """

    __slots__ = ()

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        require_tensor("Parameter", data)
        self._set(data._storage, data._form)
        self.requires_grad = requires_grad
        self._make_permanent()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """As in PyTorch, the copy has memory of its own, and no gradient."""
        restore, state, _ = self.__reduce__()
        memo[id(self)] = twin = restore(*state)
        vars(twin).update(deepcopy(vars(self), memo))
        return cast(Self, twin)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
