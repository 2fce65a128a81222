"""Matrix products, triangles, diagonals and `einsum`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gradcore.core.checks import broadcast_shapes, checked_shape, integers, require_count
from gradcore.core.devices import DeviceLike
from gradcore.core.dtypes import int64, promote_types
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError
from gradcore.core.history import view_of
from gradcore.core.op import Op, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.core.views import Diagonal
from gradcore.ops.autocasting import autocast_lowers, autocast_lowers_on_gpus, autocast_widens
from gradcore.ops.create import DTypeLike, tensor, zeros
from gradcore.ops.elementwise.arithmetic import times
from gradcore.ops.inplace import in_place
from gradcore.ops.movement import atleast_2d, cat, flatten, movedim, reshape, unsqueeze
from gradcore.ops.operands import (
    existing_axis,
    numpy_names,
    reflected,
    require_floating,
    require_matrices,
    require_ndim,
    require_tensor,
    unpacked,
)

_matmul = Op(lambda xp, a, b: a @ b, lambda xp, grad, b: grad @ b.mT, lambda xp, grad, a: a.mT @ grad, name="matmul")


@autocast_lowers
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product. Leading dimensions broadcast, and a vector counts as a row on the left or a column."""
    if type(input) is np.ndarray or type(other) is np.ndarray:  # type: ignore[comparison-overlap]
        own = input if isinstance(input, Tensor) else other
        require_tensor("matmul", own)
        input, other = (tensor(x, device=own.device) if type(x) is np.ndarray else x for x in (input, other))
        dtype = promote_types(input.dtype, other.dtype)  # As for `array @ tensor`, which comes by way of NumPy.
        input, other = input.to(dtype), other.to(dtype)
    require_tensor("matmul", input, other)
    if input.dtype is not other.dtype or input.dtype.category == 0:
        raise DTypeError(f"matmul got {input.dtype.name} and {other.dtype.name}. Convert both to one numeric dtype.")
    left, right = input._form.sizes, other._form.sizes
    if not left or not right or left[-1] != right[-min(len(right), 2)]:
        raise ShapeError(
            f"matmul cannot multiply {input.shape} by {other.shape}: the first's columns must match the second's rows."
        )
    batch = broadcast_shapes("matmul", left[:-2], right[:-2])
    shape = (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))
    if other.ndim == 1:
        other = unsqueeze(other, 1)
    if input.ndim == 1 or (input.ndim > 2 and other.ndim == 2):
        # One tall product is faster than many small ones, and its gradient needs no sum over the batch.
        input = reshape(input, prod(left[:-1]), left[-1])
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
    return autocast_lowers_on_gpus(product) if right == 1 else product


dot = _matmul_of("dot", "Multiplies two vectors.", 1, 1)
mv = _matmul_of("mv", "Multiplies a matrix by a vector.", 2, 1)
mm = _matmul_of("mm", "Multiplies two matrices.", 2, 2)
bmm = _matmul_of("bmm", "Multiplies two batches of matrices, pair by pair.", 3, 3)


vdot = _matmul_of("vdot", "Multiplies two vectors, as `dot` does.", 1, 1)


def _added(name: str, input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    require_tensor(name, input)
    product = times(name, product, alpha)
    return product + times(name, input.expand(product.shape), beta) if beta else product


@autocast_lowers
def addmm(input: Tensor, mat1: Any, mat2: Any, *_last: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * mat1 @ mat2`. With `beta=0`, a NaN in `input` does not show.

    As in older scripts, `beta` and `alpha` may come before `mat1`.
    """
    if _last:
        beta, alpha, (mat1, mat2) = mat1, mat2, _last
    return _added("addmm", input, mm(mat1, mat2), beta, alpha)


@autocast_lowers_on_gpus
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm`, for a matrix and a vector."""
    return _added("addmv", input, mv(mat, vec), beta, alpha)


def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm`, for the `outer` product of two vectors."""
    return _added("addr", input, outer(vec1, vec2), beta, alpha)


@autocast_lowers
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm`, for two batches of matrices."""
    return _added("baddbmm", input, bmm(batch1, batch2), beta, alpha)


@autocast_lowers
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm`, for the sum of the products of two batches of matrices."""
    return _added("addbmm", input, bmm(batch1, batch2).sum(0, dtype=batch1.dtype), beta, alpha)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of every element of one vector times every element of another."""
    require_ndim("outer", input, 1)
    require_ndim("outer", vec2, 1)
    return unsqueeze(input, 1) * vec2


ger = outer


@autocast_lowers
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Any] | Tensor = 2) -> Tensor:
    """Multiply, and sum over the last `dims` dimensions of `a` with the first of `b`, or over two lists of them."""
    require_tensor("tensordot", a, b)
    given: Any = dims.tolist() if isinstance(dims, Tensor) else dims
    if not isinstance(given, list | tuple):
        require_count("tensordot", "dims", given, least=0)
        given = [list(range(-given, 0)), list(range(given))]
    left, right = (integers("tensordot", [side]) for side in given)
    a, b = movedim(a, left, tuple(range(-len(left), 0))), movedim(b, right, tuple(range(len(right))))
    rows, columns = a.shape[: a.ndim - len(left)], b.shape[len(right) :]
    if len(left) != len(right):
        raise ShapeError(f"tensordot got the dimensions {left} and {right}. Name as many of each tensor.")
    depth = broadcast_shapes("tensordot", a.shape[len(rows) :], b.shape[: len(right)])
    a, b = a.expand(*rows, *depth), b.expand(*depth, *columns)
    return reshape(matmul(reshape(a, prod(rows), prod(depth)), reshape(b, prod(depth), prod(columns))), rows + columns)


def inner(input: Tensor, other: Tensor) -> Tensor:
    """Multiply, and sum over the last dimension of both."""
    require_tensor("inner", input, other)
    if not input.shape or not other.shape:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise ShapeError(f"inner got {input.shape} and {other.shape}, whose last sizes must be equal.")
    return tensordot(input, other, ([-1], [-1]))


def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a copy of `other` for each element of `input`, times that element."""
    require_tensor("kron", input, other)
    ndim = max(input.ndim, other.ndim)
    pairs = list(zip(*[(1,) * (ndim - x.ndim) + x.shape for x in (input, other)], strict=True))
    blocks = reshape(input, [n for size, _ in pairs for n in (size, 1)])
    within = reshape(other, [n for _, size in pairs for n in (1, size)])
    return reshape(blocks * within, [a * b for a, b in pairs])


@numpy_names
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross products of the vectors along `dim`; by default, along the first dimension of size 3."""
    require_tensor("cross", input, other)
    axis = existing_axis("cross", input, (*input.shape, 3).index(3) % max(input.ndim, 1) if dim is None else dim)
    if input.ndim != other.ndim or (input.shape[axis], other.shape[axis]) != (3, 3):
        raise ShapeError(f"cross got {input.shape} and {other.shape}. Both need size 3 in the same dimension.")
    return (input * other.roll(-1, axis) - input.roll(-1, axis) * other).roll(-1, axis)


def _rows(xp: Namespace, x: Array) -> Array:
    return x if x.ndim == 2 else xp.reshape(x, (prod(x.shape[:-1]), x.shape[-1]))


@op()
def _linear(xp: Namespace, x: Array, weight: Array, bias: Array | None) -> Array:
    product = xp.reshape(_rows(xp, x) @ weight.mT, (*x.shape[:-1], weight.shape[0]))
    return product if bias is None else product + bias


_linear.gradient("x")(lambda xp, grad, weight, x_shape: xp.reshape(_rows(xp, grad) @ weight, x_shape))
_linear.gradient("weight")(lambda xp, grad, x: _rows(xp, grad).mT @ _rows(xp, x))
_linear.gradient("bias")(lambda xp, grad: xp.sum(_rows(xp, grad), axis=0))


@autocast_lowers
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, over the last dimension."""
    require_floating("linear", input, weight, bias)
    sizes = weight._form.sizes
    if len(sizes) != 2 or input._form.sizes[-1:] != sizes[1:]:
        raise ShapeError(
            f"linear got an input {input.shape} and a weight {weight.shape}. "
            "The input's last dimension must equal in_features, the weight's second."
        )
    if bias is not None and bias.shape != sizes[:1]:
        raise ShapeError(f"linear got a bias {bias.shape} for a weight {weight.shape}; it needs {weight.shape[:1]}.")
    return _linear(input, weight, bias)


# Triangles and diagonals


def _within(xp: Namespace, x: Array, *, diagonal: int, upper: bool) -> Array:
    offset = xp.arange(x.shape[-1], dtype=xp.int64) - xp.arange(x.shape[-2], dtype=xp.int64)[:, None]
    return xp.where(offset >= diagonal if upper else offset <= diagonal, x, xp.zeros((), dtype=x.dtype))


_triangle = Op(
    _within, lambda xp, grad, diagonal, upper: _within(xp, grad, diagonal=diagonal, upper=upper), name="tril"
)


def _checked_triangle(name: str, x: Tensor, diagonal: int) -> Tensor:
    require_matrices(name, x)
    return _triangle(x, diagonal=integers(name, (diagonal,))[0], upper=name == "triu")


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros above a diagonal; positive ones lie above the main one."""
    return _checked_triangle("tril", input, diagonal)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros below a diagonal; positive ones lie above the main one."""
    return _checked_triangle("triu", input, diagonal)


def _triangle_indices(name: str, side: str) -> Callable[..., Tensor]:
    def indices(row: int, col: int, offset: int = 0, *, dtype: DTypeLike = None, device: DeviceLike = None) -> Tensor:
        rows, columns = checked_shape(name, (row, col))
        return tensor(np.stack(getattr(np, name)(rows, offset, columns)), dtype=dtype or int64, device=device)

    indices.__name__, indices.__doc__ = name, f"The rows, and under them the columns, of a matrix's {side} triangle."
    return indices


tril_indices, triu_indices = _triangle_indices("tril_indices", "lower"), _triangle_indices("triu_indices", "upper")


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal of two dimensions, as a new last one."""
    matrices, (offset,) = movedim(input, (dim1, dim2), (-2, -1)), integers("diagonal", (offset,))
    row, column = max(-offset, 0), max(offset, 0)
    size = max(min(matrices.shape[-2] - row, matrices.shape[-1] - column), 0)
    return view_of(matrices[..., row : row + size, column : column + size], Diagonal())


@op()
def _diag_embed(xp: Namespace, x: Array, *, offset: int) -> Array:
    places = xp.arange(x.shape[-1] + abs(offset), dtype=xp.int64)
    if offset:
        x = xp.concat([x, xp.zeros((*x.shape[:-1], abs(offset)), dtype=x.dtype)], axis=-1)
    spread = x[..., None] if offset >= 0 else x[..., None, :]
    return xp.where(places - places[:, None] == offset, spread, xp.zeros((), dtype=x.dtype))


@_diag_embed.gradient("x")
def _along_the_diagonal(xp: Namespace, grad: Array, offset: int) -> Array:
    size = grad.shape[-1] - abs(offset)
    return xp.diagonal(grad[..., :size, offset:] if offset >= 0 else grad[..., -offset:, :size])


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices in two new dimensions, which have the last dimension of `input` as a diagonal."""
    existing_axis("diag_embed", input, -1)
    matrices = _diag_embed(input, offset=integers("diag_embed", (offset,))[0])
    return matrices if (dim1, dim2) == (-2, -1) else movedim(matrices, (-2, -1), (dim1, dim2)).contiguous()


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy of a matrix's diagonal, or the matrix that has a vector as its diagonal."""
    require_ndim("diag", input, 1, 2)
    return input.diagonal(diagonal).clone() if input.ndim == 2 else diag_embed(input, diagonal)


def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix that has all the elements as a diagonal."""
    return diag_embed(flatten(input), offset)


def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix that has these along its diagonal, and zeros elsewhere. A vector is one row."""
    for x in tensors:
        require_ndim("block_diag", x, 0, 1, 2)
    blocks = atleast_2d(tensors)
    width, rows, start = sum(x.shape[1] for x in blocks), [], 0
    for x in blocks:
        rows.append(cat([x.new_zeros(len(x), start), x, x.new_zeros(len(x), width - start - x.shape[1])], 1))
        start += x.shape[1]
    return cat(rows) if rows else zeros(1, 0)


@autocast_widens
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    require_ndim("trace", input, 2)
    return diagonal(input).sum()


def fill_diagonal_(self: Tensor, fill_value: float) -> Tensor:
    """Set a matrix's main diagonal to one number."""
    require_ndim("fill_diagonal_", self, 2)
    diagonal(self).fill_(fill_value)
    return self


# Einstein's notation, as a chain of matrix products


#: A letter; or for a dimension under "...", its position counted from the right.
Label = str | int

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[Label]

    def size(self, labels: Sequence[Label]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: Sequence[Label]) -> Tensor:
        return self.tensor.permute([self.labels.index(label) for label in labels])

    def summed_to(self, kept: Collection[Label]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        total = self.tensor.sum(axes) if axes else self.tensor
        return _Term(total, [label for label in self.labels if label in kept])


def _labels(text: str, unnamed: int) -> list[Label]:
    before, dots, after = text.partition("...")
    return [*before, *(range(-unnamed, 0) if dots else ()), *after]


def _term(text: str, x: Tensor, sizes: dict[Label, int]) -> _Term:
    """An operand, stretched to the size that each label has, with a repeated label's diagonal taken."""
    labels = _labels(text, x.ndim - len(text.replace(".", "")))
    x = x.expand([sizes[label] for label in labels])
    for label in list(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            x = x.diagonal(0, first, second)
            labels = [*(other for axis, other in enumerate(labels) if axis not in (first, second)), label]
    return _Term(x, labels)


def _sizes(texts: Sequence[str], operands: Sequence[Tensor]) -> dict[Label, int]:
    sizes: dict[Label, int] = {}
    for text, x in zip(texts, operands, strict=True):
        labels = _labels(text, x.ndim - len(text.replace(".", "")))
        if len(labels) != x.ndim:
            raise ShapeError(f"einsum got the labels {text!r} for a tensor of shape {x.shape}. Give one per dimension.")
        for label, size in zip(labels, x.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = label if isinstance(label, str) else "..."
                raise ShapeError(f"einsum got the sizes {sizes[label]} and {size} for {name!r}. They must agree.")
    return sizes


def _contracted(a: _Term, b: _Term, needed: Collection[Label]) -> _Term:
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    depth = [label for label in a.labels if label not in needed]
    rows, columns = ([label for label in x.labels if label not in y.labels] for x, y in ((a, b), (b, a)))
    left = a.ordered(batch + rows + depth).reshape(*a.size(batch), prod(a.size(rows)), prod(a.size(depth)))
    right = b.ordered(batch + depth + columns).reshape(*a.size(batch), prod(a.size(depth)), prod(b.size(columns)))
    product = left @ right if depth else left * right
    return _Term(product.reshape(a.size(batch + rows) + b.size(columns)), batch + rows + columns)


@autocast_lowers
def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Multiply tensors, from left to right, and sum over the labels that the output lacks: `"ij,jk->ik"`.

    Of one tensor, with nothing to sum, it gives a view.
    """
    tensors = unpacked("einsum", operands)
    match = re.fullmatch(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?", str(equation).replace(" ", ""))
    if match is None or len(texts := match[1].split(",")) != len(tensors):
        raise ArgumentError(f'einsum got {equation!r} for {len(tensors)} tensors. Give each a term, as in "ij,jk->ik".')
    sizes = _sizes(texts, tensors)
    once = "".join(sorted(letter for letter in match[1] if letter.isalpha() and match[1].count(letter) == 1))
    output = _labels(f"...{once}" if match[2] is None else match[2], sum(isinstance(label, int) for label in sizes))
    if len(set(output) & set(sizes)) < len(output):
        raise ArgumentError(f"einsum got {equation!r}. Each label of the output must be in an input, and not repeat.")
    result, *rest = [_term(text, x, sizes) for text, x in zip(texts, tensors, strict=True)]
    while rest:
        result = _contracted(result, rest.pop(0), {*output, *(label for term in rest for label in term.labels)})
    total = result.summed_to(output).ordered(output)
    return total if len(tensors) == 1 else total.contiguous()


class LinalgMethods:
    __slots__ = ()

    matmul = __matmul__ = matmul
    __rmatmul__ = reflected(matmul)
    dot = dot
    mv = mv
    mm = mm
    bmm = bmm
    addmm = addmm
    vdot = vdot
    addmv = addmv
    addr = addr
    baddbmm = baddbmm
    addbmm = addbmm
    inner = inner
    kron = kron
    cross = cross
    diag_embed = diag_embed
    diagflat = diagflat
    outer = ger = outer
    tril = tril
    triu = triu
    diagonal = diagonal
    diag = diag
    trace = trace
    fill_diagonal_ = fill_diagonal_

    tril_ = in_place(tril)
    triu_ = in_place(triu)
    addmm_ = in_place(addmm)
    addmv_ = in_place(addmv)
    addr_ = in_place(addr)
    baddbmm_ = in_place(baddbmm)
    addbmm_ = in_place(addbmm)
