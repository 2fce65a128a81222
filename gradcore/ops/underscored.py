"""The in-place forms of other methods: `x.add_(y)` is `x[...] = x.add(y)`."""

from __future__ import annotations

from typing import Any

from gradcore.core.errors import AutogradError
from gradcore.core.history import edge_of
from gradcore.core.tensor import Tensor, method
from gradcore.ops.inplace import update

_NAMES = """
    abs add addcdiv addcmul ceil clamp clamp_max clamp_min clip cos div exp floor index_add lerp log masked_fill mul
    nan_to_num neg pow reciprocal relu round rsqrt scatter scatter_add sigmoid sign sin sqrt square sub tanh tril triu
    index_fill floor_divide remainder bitwise_and bitwise_or bitwise_xor
"""
_OPERATORS = {
    "add": "__iadd__",
    "sub": "__isub__",
    "mul": "__imul__",
    "div": "__itruediv__",
    "floor_divide": "__ifloordiv__",
    "remainder": "__imod__",
    "pow": "__ipow__",
    "bitwise_and": "__iand__",
    "bitwise_or": "__ior__",
    "bitwise_xor": "__ixor__",
}


def _add_in_place(plain: str) -> None:
    name = f"{plain}_"

    def change(self: Tensor, *args: Any, **options: Any) -> Tensor:
        return update(name, self, getattr(Tensor, plain), *args, **options)

    change.__name__, change.__doc__ = name, f"`{plain}`, in place."
    method(name, *([_OPERATORS[plain]] if plain in _OPERATORS else []))(change)


def _add_reshaping(plain: str) -> None:
    name = f"{plain}_"

    def change(self: Tensor, *args: Any, **options: Any) -> Tensor:
        if edge_of(self) is not None:
            raise AutogradError(f"{name} cannot reshape a tensor that requires gradients. Use x = x.{plain}(...).")
        self.data = getattr(self, plain)(*args, **options)
        return self

    change.__name__, change.__doc__ = name, f"`{plain}`, on this tensor itself."
    method()(change)


for _name in _NAMES.split():
    _add_in_place(_name)
for _name in ("squeeze", "unsqueeze"):
    _add_reshaping(_name)
