"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from gradcore.core.errors import DTypeError, ShapeError
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor, method
from gradcore.ops.operands import broadcast_shapes, require_floating, require_ndim, require_tensor
from gradcore.ops.shapes import reshape, unsqueeze

_matmul = Op(lambda xp, a, b: a @ b, lambda xp, grad, b: grad @ b.mT, lambda xp, grad, a: a.mT @ grad, name="matmul")


@method("matmul", "__matmul__")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product. Leading dimensions broadcast, and a vector counts as a row on the left or a column."""
    require_tensor("matmul", input, other)
    if input.dtype is not other.dtype or input.dtype.category == 0:
        raise DTypeError(f"matmul got {input.dtype.name} and {other.dtype.name}. Convert both to one numeric dtype.")
    if not input.shape or not other.shape or input.shape[-1] != other.shape[-min(other.ndim, 2)]:
        raise ShapeError(
            f"matmul cannot multiply {input.shape} by {other.shape}: the first's columns must match the second's rows."
        )
    batch = broadcast_shapes("matmul", input.shape[:-2], other.shape[:-2])
    shape = (*batch, *input.shape[-2:-1], *(other.shape[-1:] if other.ndim > 1 else ()))
    if other.ndim == 1:
        other = unsqueeze(other, 1)
    if input.ndim == 1 or (input.ndim > 2 and other.ndim == 2):
        # One tall product is faster than many small ones, and its gradient needs no sum over the batch.
        input = reshape(input, prod(input.shape[:-1]), input.shape[-1])
    product = _matmul(input, other)
    return product if product.shape == shape else reshape(product, shape)


def _matmul_of(name: str, doc: str, left: int, right: int) -> Callable[[Tensor, Tensor], Tensor]:
    """`matmul` for operands of fixed ranks, with no broadcast."""

    def product(input: Tensor, other: Tensor) -> Tensor:
        require_tensor(name, input, other)
        if (input.ndim, other.ndim) != (left, right) or input.shape[:-2] != other.shape[:-2]:
            raise ShapeError(f"{name} got {input.shape} and {other.shape}. {doc} Use matmul for other shapes.")
        return matmul(input, other)

    product.__name__, product.__doc__ = name, doc
    return method()(product)


dot = _matmul_of("dot", "Multiplies two vectors.", 1, 1)
mv = _matmul_of("mv", "Multiplies a matrix by a vector.", 2, 1)
mm = _matmul_of("mm", "Multiplies two matrices.", 2, 2)
bmm = _matmul_of("bmm", "Multiplies two batches of matrices, pair by pair.", 3, 3)


@method()
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * mat1 @ mat2`. With `beta=0`, a NaN in `input` does not show."""
    product = mm(mat1, mat2) * alpha
    return product + input.expand(product.shape) * beta if beta else product


@method()
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of every element of one vector times every element of another."""
    require_ndim("outer", input, 1)
    require_ndim("outer", vec2, 1)
    return unsqueeze(input, 1) * vec2


def _rows(xp: Namespace, x: Array) -> Array:
    return x if x.ndim == 2 else xp.reshape(x, (prod(x.shape[:-1]), x.shape[-1]))


@op()
def _linear(xp: Namespace, x: Array, weight: Array, bias: Array | None) -> Array:
    product = xp.reshape(_rows(xp, x) @ weight.mT, (*x.shape[:-1], weight.shape[0]))
    return product if bias is None else product + bias


_linear.gradient("x")(lambda xp, grad, weight, x_shape: xp.reshape(_rows(xp, grad) @ weight, x_shape))
_linear.gradient("weight")(lambda xp, grad, x: _rows(xp, grad).mT @ _rows(xp, x))
_linear.gradient("bias")(lambda xp, grad: xp.sum(_rows(xp, grad), axis=0))


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, over the last dimension."""
    require_floating("linear", input, weight, bias)
    if weight.ndim != 2 or input.shape[-1:] != weight.shape[1:]:
        raise ShapeError(
            f"linear got an input {input.shape} and a weight {weight.shape}. "
            "The input's last dimension must equal in_features, the weight's second."
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ShapeError(f"linear got a bias {bias.shape} for a weight {weight.shape}; it needs {weight.shape[:1]}.")
    return _linear(input, weight, bias)
