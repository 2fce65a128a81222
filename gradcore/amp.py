"""Mixed precision: `autocast` runs products in half precision, and `GradScaler` keeps small gradients alive."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar, cast

import numpy as np

from gradcore.core import devices, dtypes
from gradcore.core.checks import require_choice, require_count, require_positive
from gradcore.core.errors import ArgumentError, DTypeError, StateError, warn
from gradcore.core.op import op, update_each
from gradcore.core.primitives import Array, Namespace
from gradcore.core.steps import Update
from gradcore.core.tensor import Tensor
from gradcore.ops.autocasting import autocasting, call_converted
from gradcore.ops.create import full

__all__ = [
    "GradScaler",
    "autocast",
    "custom_bwd",
    "custom_fwd",
    "get_autocast_dtype",
    "is_autocast_available",
    "is_autocast_enabled",
]

F = TypeVar("F", bound=Callable[..., Any])

_SERVED = ("cpu", "cuda")
#: Scripts name PyTorch's other accelerators too, which are never present.
_USUAL_DTYPES = {"cpu": dtypes.bfloat16} | dict.fromkeys(("cuda", "mps", "xpu"), dtypes.float16)
_LARGEST_SCALE = float(np.finfo(np.float32).max)


def _device_type(owner: str, device: object) -> str:
    kind = str(device).partition(":")[0]
    require_choice(owner, "the device's type", kind, *_USUAL_DTYPES)
    return kind


def _is_present(owner: str, kind: str) -> bool:
    if kind not in _SERVED or (kind != "cpu" and not devices.package(kind).count()):
        warn(f'{owner} is off, because there is no "{kind}" device.')
        return False
    return True


def is_autocast_available(device_type: str) -> bool:
    """Whether `autocast` serves that type of device."""
    return device_type in _SERVED


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is inside an `autocast` for that type of device."""
    return _device_type("is_autocast_enabled", device_type) in autocasting.dtypes


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """The dtype that `autocast` gives products on that type of device, or would give them."""
    kind = _device_type("get_autocast_dtype", device_type)
    return autocasting.dtypes.get(kind, _USUAL_DTYPES[kind])


class autocast:
    """In a `with` block or a decorated function, run products in half precision and losses in float32.

    It governs this thread's tensors on "cpu", where `dtype` is bfloat16 by default, or on "cuda", where it is float16.
    Parameters and their gradients keep their own dtype, and float64 is left alone. `cache_enabled` changes nothing.
    """

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self.device = _device_type("autocast", device_type)
        self.fast_dtype = get_autocast_dtype(self.device) if dtype is None else dtypes.checked(dtype)
        if enabled and not (self.fast_dtype.is_half or self.fast_dtype is dtypes.float32):
            raise DTypeError(f"autocast takes float16 or bfloat16, not {self.fast_dtype.name}.")
        self._enabled = enabled and self.fast_dtype.is_half and _is_present("autocast", self.device)
        self._before: list[Mapping[str, dtypes.dtype]] = []

    def __enter__(self) -> Self:
        self._before.append(autocasting.dtypes)
        others = {kind: dtype for kind, dtype in autocasting.dtypes.items() if kind != self.device}
        autocasting.dtypes = others | {self.device: self.fast_dtype} if self._enabled else others
        return self

    def __exit__(self, *exception: object) -> None:
        autocasting.dtypes = self._before.pop()

    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def inside(*args: Any, **options: Any) -> Any:
            with autocast(self.device, self.fast_dtype, self._enabled):  # Each call's own, since threads may share it.
                return function(*args, **options)

        return cast(F, inside)


def custom_fwd(fwd: Any = None, *, device_type: str, cast_inputs: dtypes.dtype | None = None) -> Any:
    """Decorate an `autograd.Function`'s `forward`, for `custom_bwd`.

    With `cast_inputs`, inside `autocast` it gets its floating-point tensors in that dtype, and runs with autocast off.
    """
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **options: Any) -> Any:
        enabled = is_autocast_enabled(device_type)
        ctx._autocast = get_autocast_dtype(device_type), enabled and cast_inputs is None
        if enabled and cast_inputs is not None:
            return call_converted(fwd, (ctx, *args), options, {device_type: cast_inputs})
        return fwd(ctx, *args, **options)

    return forward


def custom_bwd(bwd: Any = None, *, device_type: str) -> Any:
    """Decorate an `autograd.Function`'s `backward`, to run under the autocast that its `custom_fwd` did."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *args: Any, **options: Any) -> Any:
        with autocast(device_type, *ctx._autocast):
            return bwd(ctx, *args, **options)

    return backward


@op()
def _all_finite(xp: Namespace, *grads: Array) -> Array:
    finite = xp.ones((), dtype=xp.bool)
    for grad in grads:
        finite = finite & xp.all(xp.isfinite(grad))
    return finite


_unscale = Update("unscale_", lambda xp, grad, inverse: grad * inverse, elementwise=True)


@dataclass
class _Unscaled:
    """What has happened to an optimizer's gradients since the last `update`."""

    #: For each device, whether they are all finite.
    finite: list[Tensor]
    stepped: bool = False


class GradScaler:
    """Multiplies the loss by a scale, so that small float16 gradients do not round to zero.

    A step is `scaler.scale(loss).backward()`, `scaler.step(optimizer)`, `scaler.update()`. If a gradient overflows, the
    step is skipped and the scale shrinks by `backoff_factor`. After `growth_interval` good steps in a row, it grows by
    `growth_factor`. Without `enabled`, or without its device, it only passes the calls on.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        kind = _device_type("GradScaler", device)
        self._enabled = enabled and _is_present("GradScaler", kind)
        require_positive("GradScaler", "init_scale", init_scale)
        self._scale, self._good_steps = float(np.float32(init_scale)), 0
        self.set_growth_factor(growth_factor)
        self.set_backoff_factor(backoff_factor)
        self.set_growth_interval(growth_interval)
        self._unscaled: dict[int, _Unscaled] = {}

    def scale(self, outputs: Any) -> Any:
        """A tensor times the scale, or a list or tuple of them."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, list | tuple):
            return type(outputs)(map(self.scale, outputs))
        if not isinstance(outputs, Tensor):
            raise DTypeError(f"GradScaler.scale takes a tensor or a list of them, not a {type(outputs).__name__}.")
        scale = full((), self._scale, dtype=dtypes.float32, device=outputs.device)
        if outputs.dtype.is_half and outputs.ndim:  # The scale itself may be too large for float16.
            return (outputs.float() * scale).to(outputs.dtype)
        return outputs * scale

    def unscale_(self, optimizer: Any) -> None:
        """Divide the gradients by the scale now, so that they can be clipped. Otherwise `step` does it."""
        if not self._enabled:
            return
        if id(optimizer) in self._unscaled:
            raise StateError("GradScaler has unscaled this optimizer's gradients already. Call update() first.")
        by_device = defaultdict(list)
        for grad in [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]:
            if grad.dtype is dtypes.float16:
                raise ArgumentError("GradScaler cannot unscale float16 gradients. Keep the parameters in float32.")
            by_device[grad.device].append(grad)
        self._unscaled[id(optimizer)] = _Unscaled([_all_finite(*grads) for grads in by_device.values()])
        for grads in by_device.values():
            update_each(_unscale, [(grad,) for grad in grads], 1 / self._scale if self._scale else math.inf)

    def step(self, optimizer: Any, *args: Any, **options: Any) -> Any:
        """`optimizer.step()` on the unscaled gradients, unless one of them is not finite."""
        if not self._enabled:
            return optimizer.step(*args, **options)
        if "closure" in options or any(map(callable, args)):
            raise ArgumentError("GradScaler.step takes no closure, whose gradients it could not unscale.")
        if id(optimizer) not in self._unscaled:
            self.unscale_(optimizer)
        unscaled = self._unscaled[id(optimizer)]
        if unscaled.stepped:
            raise StateError("GradScaler has stepped this optimizer already. Call update() first.")
        unscaled.stepped = True
        return optimizer.step(*args, **options) if all(unscaled.finite) else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Choose the next step's scale, once every optimizer has stepped."""
        if not self._enabled:
            return
        if new_scale is not None:
            require_positive("GradScaler.update", "new_scale", new_scale)
            self._scale = float(new_scale)
        elif not self._unscaled:
            raise StateError("GradScaler.update has no step to learn from. Call scaler.step(optimizer) first.")
        elif not all(all(unscaled.finite) for unscaled in self._unscaled.values()):
            self._scale, self._good_steps = self._scale * self._backoff_factor, 0
        elif self._good_steps + 1 < self._growth_interval:
            self._good_steps += 1
        else:
            grown, self._good_steps = self._scale * self._growth_factor, 0
            self._scale = grown if grown <= _LARGEST_SCALE else self._scale
        self._scale, self._unscaled = float(np.float32(self._scale)), {}

    def is_enabled(self) -> bool:
        """Whether it scales at all."""
        return self._enabled

    def get_scale(self) -> float:
        """The scale, which is 1 if it is not enabled."""
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """What the scale grows by."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """A number above 1."""
        if not new_factor > 1:
            raise ArgumentError(f"GradScaler needs growth_factor to be above 1, not {new_factor!r}.")
        self._growth_factor = float(new_factor)

    def get_backoff_factor(self) -> float:
        """What the scale shrinks by."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """A number between 0 and 1."""
        if not 0 < new_factor < 1:
            raise ArgumentError(f"GradScaler needs backoff_factor to be between 0 and 1, not {new_factor!r}.")
        self._backoff_factor = float(new_factor)

    def get_growth_interval(self) -> int:
        """The good steps after which the scale grows."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """A whole number, at least 1."""
        require_count("GradScaler", "growth_interval", new_interval)
        self._growth_interval = int(new_interval)

    def state_dict(self) -> dict[str, Any]:
        """The scale and settings under PyTorch's keys, or nothing if it is not enabled."""
        if not self._enabled:
            return {}
        settings = {name: getattr(self, f"_{name}") for name in ("growth_factor", "backoff_factor", "growth_interval")}
        return {"scale": self._scale, **settings, "_growth_tracker": self._good_steps}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take what `state_dict` gave, in gradcore or in PyTorch."""
        if not self._enabled:
            return
        if missing := sorted(self.state_dict().keys() - state_dict.keys()):
            raise StateError(f"GradScaler's state has no {', '.join(missing)}. One that is not enabled saves nothing.")
        self.set_growth_factor(state_dict["growth_factor"])
        self.set_backoff_factor(state_dict["backoff_factor"])
        self.set_growth_interval(state_dict["growth_interval"])
        self._scale, self._good_steps = float(state_dict["scale"]), int(state_dict["_growth_tracker"])
