"""Functions of one element."""

from __future__ import annotations

from collections.abc import Callable

from gradcore.core.op import Op
from gradcore.core.primitives import Formula
from gradcore.core.tensor import Tensor, method
from gradcore.ops.operands import as_floating


def _real_function(name: str, doc: str, forward: Formula, gradient: Formula) -> Callable[[Tensor], Tensor]:
    """A function and Tensor method that computes in floating point."""
    formula = Op(forward, gradient, name=name)

    def function(input: Tensor) -> Tensor:
        return formula(as_floating(name, input))

    function.__name__, function.__doc__ = name, doc
    return method()(function)


exp = _real_function("exp", "e to the power x.", lambda xp, x: xp.exp(x), lambda xp, grad, out: grad * out)
log = _real_function("log", "The natural logarithm.", lambda xp, x: xp.log(x), lambda xp, grad, x: grad / x)
sqrt = _real_function("sqrt", "The square root.", lambda xp, x: xp.sqrt(x), lambda xp, grad, out: grad / (2 * out))
tanh = _real_function(
    "tanh", "The hyperbolic tangent.", lambda xp, x: xp.tanh(x), lambda xp, grad, out: grad * (1 - out * out)
)
relu = _real_function(
    "relu", "max(x, 0).", lambda xp, x: xp.maximum(x, 0.0), lambda xp, grad, out: xp.keep(out > 0, grad)
)
