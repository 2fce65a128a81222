"""Making a tensor after the pattern of another: `zeros_like(x)` and `x.new_zeros(size)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradcore.core.devices import DeviceLike
from gradcore.core.tensor import Tensor, method
from gradcore.ops import creation, random
from gradcore.ops.creation import DTypeLike
from gradcore.ops.operands import require_tensor


def _like(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    name = f"{make.__name__}_like"

    def like(input: Tensor, *args: Any, dtype: DTypeLike = None, device: DeviceLike = None, **options: Any) -> Tensor:
        require_tensor(name, input)
        return make(input.shape, *args, dtype=dtype or input.dtype, device=device or input.device, **options)

    like.__name__, like.__doc__ = name, f"`{make.__name__}`, with the shape, dtype and device of `input`."
    return like


def _add_new_method(make: Callable[..., Tensor]) -> None:
    def new(self: Tensor, *args: Any, dtype: DTypeLike = None, device: DeviceLike = None, **options: Any) -> Tensor:
        return make(*args, dtype=dtype or self.dtype, device=device or self.device, **options)

    new.__name__, new.__doc__ = f"new_{make.__name__}", f"`{make.__name__}`, with this tensor's dtype and device."
    method()(new)


empty_like = _like(creation.empty)
zeros_like = _like(creation.zeros)
ones_like = _like(creation.ones)
full_like = _like(creation.full)
rand_like = _like(random.rand)
randn_like = _like(random.randn)


def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    **options: Any,
) -> Tensor:
    """`randint`, with the shape, dtype and device of `input`."""
    require_tensor("randint_like", input)
    return random.randint(low, high, input.shape, dtype=dtype or input.dtype, device=device or input.device, **options)


for _make in (creation.empty, creation.zeros, creation.ones, creation.full, creation.tensor):
    _add_new_method(_make)
