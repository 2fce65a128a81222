"""NumPy's functions and the array API's, on tensors. It is what `x.__array_namespace__()` gives.

NumPy 2 has the standard's names and arguments, so one set of functions serves both. Each is a few tensor ops.
Those that go element by element are here, and the others come from the files beside this one.
"""

from __future__ import annotations

import math
from typing import Any

from gradcore import ops
from gradcore.arrays import linalg as linalg
from gradcore.arrays.creation import *  # noqa: F403
from gradcore.arrays.creation import isdtype
from gradcore.arrays.linalg import cross, matmul, matrix_transpose, outer, tensordot, vecdot  # noqa: F401
from gradcore.arrays.operands import as_tensor, elementwise, on_operands, on_tensors, operands, tensors
from gradcore.arrays.products import *  # noqa: F403
from gradcore.arrays.reductions import *  # noqa: F403
from gradcore.arrays.shapes import *  # noqa: F403
from gradcore.core import devices, dtypes
from gradcore.core.devices import DeviceLike
from gradcore.ops import Tensor

__array_api_version__ = "2024.12"
e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None
globals().update(dtypes.DTYPES)

_SAME_NAME = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift
    bitwise_xor ceil conj copysign cos cosh deg2rad divide exp exp2 expm1 fix float_power floor floor_divide fmax fmin
    fmod greater greater_equal hypot isfinite isinf isnan less less_equal log log1p log2 log10 logaddexp logaddexp2
    logical_and logical_not logical_or logical_xor maximum minimum multiply negative not_equal positive pow rad2deg
    real reciprocal remainder sign signbit sin sinc sinh sqrt square subtract tan tanh trunc
    arccos arccosh arcsin arcsinh arctan arctan2 arctanh
"""
_OTHER_NAME = {
    "absolute": "abs",
    "bitwise_invert": "bitwise_not",
    "conjugate": "conj",
    "degrees": "rad2deg",
    "equal": "eq",
    "fabs": "abs",
    "invert": "bitwise_not",
    "power": "pow",
    "radians": "deg2rad",
    "rint": "round",
}
for _name in (*_SAME_NAME.split(), *_OTHER_NAME):
    globals()[_name] = elementwise(getattr(ops, _OTHER_NAME.get(_name, _name)))

where = on_operands(ops.where)
copy = on_tensors(ops.clone)
imag = on_tensors(ops.zeros_like)
cbrt = on_tensors(lambda x: x.sign() * x.abs() ** (1 / 3))
heaviside = on_tensors(lambda x, at_zero: ops.where(x == 0, at_zero, x.sign().clamp(min=0)))
ldexp = on_tensors(lambda x, exponent: x * 2**exponent)
divmod = on_tensors(lambda a, b: (a.detach() // b.detach(), a % b))
modf = on_tensors(lambda x: (x - x.trunc(), x.trunc()))


def round(x: Any, decimals: int = 0) -> Tensor:
    return ops.round(as_tensor(x), decimals=decimals)


around = round


def clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    x, low, high = operands(x, min if a_min is None else a_min, max if a_max is None else a_max)
    return x.clone() if low is None and high is None else ops.clamp(x, low, high)


def nan_to_num(x: Any, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    return ops.nan_to_num(as_tensor(x), nan, posinf, neginf)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    chosen, *choices = tensors(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        chosen = where(condition, choice, chosen)
    return chosen


class __array_namespace_info__:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> devices.device:
        return devices.backend_for(None).device

    def devices(self) -> list[Any]:
        return [devices.device("cpu"), *[devices.device("cuda", n) for n in range(devices.package("cuda").count())]]

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, Any]:
        return {"real floating": dtypes.get_default_dtype(), "integral": dtypes.int64, "indexing": dtypes.int64}

    def dtypes(self, *, device: DeviceLike = None, kind: Any = None) -> dict[str, Any]:
        standard = {name: dtype for name, dtype in dtypes.DTYPES.items() if name not in ("float16", "bfloat16")}
        return {name: dtype for name, dtype in standard.items() if kind is None or isdtype(dtype, kind)}
