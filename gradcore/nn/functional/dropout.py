"""Dropout."""

from __future__ import annotations

from typing import Any

from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.random import next_key, random_bits
from gradcore.core.tensor import Tensor
from gradcore.nn.checks import require_fraction
from gradcore.ops.operands import require_floating


@op(keeps=["kept"])
def _dropout(xp: Namespace, x: Array, *, key: tuple[Any, Any], p: float, scale: float) -> tuple[Array, Array]:
    kept = random_bits(xp, key, x.shape) >= min(round(p * 2**32), 2**32 - 1)
    return x * (xp.astype(kept, x.dtype) * scale), kept


_dropout.gradient("x")(lambda xp, grad, kept, scale: grad * (xp.astype(kept, grad.dtype) * scale))


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p` and scale the rest by 1/(1−p)."""
    require_floating("dropout", input)
    require_fraction("dropout", "p", p)
    if not training or p == 0:
        return input
    return _dropout(input, key=next_key(), p=float(p), scale=0.0 if p == 1 else 1 / (1 - float(p)))
