"""Views that change a tensor's shape."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from gradcore.core.dimensions import checked_axis, integers
from gradcore.core.errors import ShapeError
from gradcore.core.history import view_of
from gradcore.core.layout import Shape
from gradcore.core.tensor import Tensor, method
from gradcore.core.views import Expand, Permute, Reshape
from gradcore.ops.conversion import clone
from gradcore.ops.operands import Dims, broadcast_shapes, checked_axes, numpy_names, require_ndim, require_tensor


def _resolved(name: str, x: Tensor, sizes: Sequence[int | Sequence[int]]) -> Shape:
    """The shape that a user asked for, with its -1 filled in."""
    require_tensor(name, x)
    asked = shape = integers(name, sizes)
    if asked.count(-1) == 1 and prod(asked) < 0:
        shape = tuple([x.numel() // -prod(asked) if n == -1 else n for n in asked])
    if prod(shape) != x.numel() or min(shape, default=0) < 0:
        raise ShapeError(f"{name} cannot arrange the {x.numel()} elements of shape {x.shape} as {asked}.")
    return shape


def _can_view(x: Tensor, shape: Shape) -> bool:
    return not x._form.views or x._layout().reshape(shape) is not None


@method()
def reshape(input: Tensor, *sizes: int | Sequence[int], shape: Sequence[int] = ()) -> Tensor:
    """The same elements in a new shape: a view where possible, else a copy. One size may be -1."""
    resolved = _resolved("reshape", input, sizes or shape)
    return view_of(input if _can_view(input, resolved) else clone(input), Reshape(resolved))


@method()
def view(self: Tensor, *shape: int | Sequence[int]) -> Tensor:
    """Like `reshape`, but never a copy."""
    resolved = _resolved("view", self, shape)
    if not _can_view(self, resolved):
        raise ShapeError(f"view cannot show this strided tensor of shape {self.shape} as {resolved}. Use reshape.")
    return view_of(self, Reshape(resolved))


@method()
def permute(input: Tensor, *each: int | Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """A view with the dimensions in another order."""
    require_tensor("permute", input)
    dims = integers("permute", each or dims)
    axes = tuple([checked_axis("permute", dim, input.ndim) for dim in dims])
    if sorted(axes) != list(range(input.ndim)):
        raise ShapeError(f"permute needs each dimension of shape {input.shape} once, not {dims}.")
    return view_of(input, Permute(axes))


@method("transpose", "swapaxes")
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped."""
    require_tensor("transpose", input)
    first, second = checked_axis("transpose", dim0, input.ndim), checked_axis("transpose", dim1, input.ndim)
    swap = {first: second, second: first}
    return view_of(input, Permute(tuple([swap.get(axis, axis) for axis in range(input.ndim)])))


@method()
def expand(self: Tensor, *sizes: int | Sequence[int]) -> Tensor:
    """A view that repeats dimensions of size 1. A size of -1 keeps that dimension."""
    asked = integers("expand", sizes)
    padded = (1,) * (len(asked) - self.ndim) + self.shape
    shape = tuple([have if want == -1 else want for want, have in zip(asked, padded, strict=False)])
    if len(asked) < self.ndim or any(n < 0 or have not in (1, n) for n, have in zip(shape, padded, strict=True)):
        raise ShapeError(f"expand cannot stretch {self.shape} to {asked}: only dimensions of size 1 can grow.")
    return view_of(self, Reshape(shape) if shape == padded else Expand(shape))


@method()
@numpy_names
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1."""
    require_tensor("unsqueeze", input)
    axis = checked_axis("unsqueeze", dim, input.ndim + 1)
    return view_of(input, Reshape((*input.shape[:axis], 1, *input.shape[axis:])))


@method()
@numpy_names
def squeeze(input: Tensor, dim: Dims = None) -> Tensor:
    """A view without the dimensions of size 1, or without those among `dim`."""
    require_tensor("squeeze", input)
    axes = checked_axes("squeeze", dim, input.ndim)
    return view_of(input, Reshape(tuple([n for axis, n in enumerate(input.shape) if n != 1 or axis not in axes])))


@method()
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`, both included."""
    require_tensor("flatten", input)
    start, end = checked_axis("flatten", start_dim, input.ndim), checked_axis("flatten", end_dim, input.ndim) + 1
    if start >= end:
        raise ShapeError(f"flatten got start_dim={start_dim} after end_dim={end_dim}, for shape {input.shape}.")
    return reshape(input, *input.shape[:start], prod(input.shape[start:end]), *input.shape[end:])


@method()
def ravel(input: Tensor) -> Tensor:
    """Every element, in one dense dimension."""
    return flatten(input).contiguous()


@method()
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several. One size may be -1."""
    require_tensor("unflatten", input)
    axis = checked_axis("unflatten", dim, input.ndim)
    return reshape(input, _resolved("unflatten", input, (*input.shape[:axis], *sizes, *input.shape[axis + 1 :])))


@method()
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with some dimensions in new places, and the others in their old order."""
    require_tensor("movedim", input)
    old, new = (
        [checked_axis("movedim", d, input.ndim) for d in integers("movedim", [x])] for x in (source, destination)
    )
    if not len(old) == len(new) == len(set(old)) == len(set(new)):
        raise ShapeError(f"movedim needs one distinct place for each dimension, and got {source} and {destination}.")
    moved, others = dict(zip(new, old, strict=True)), (axis for axis in range(input.ndim) if axis not in old)
    return permute(input, [moved[axis] if axis in moved else next(others) for axis in range(input.ndim)])


@method()
def t(input: Tensor) -> Tensor:
    """A view of a matrix with its rows and columns swapped."""
    require_ndim("t", input, 0, 1, 2)
    return transpose(input, 0, -1)


@method()
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """`expand`, as a function."""
    require_tensor("broadcast_to", input)
    return expand(input, size)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in the shape that they broadcast to."""
    require_tensor("broadcast_tensors", *tensors)
    shape = broadcast_shapes("broadcast_tensors", *(x.shape for x in tensors))
    return tuple([expand(x, shape) for x in tensors])


method("view_as")(lambda self, other: view(self, other.shape))
method("reshape_as")(lambda self, other: reshape(self, other.shape))
method("expand_as")(lambda self, other: expand(self, other.shape))
method("T")(property(lambda self: permute(self, list(reversed(range(self.ndim))))))  # type: ignore[type-var]
method("mT")(property(lambda self: transpose(self, -2, -1)))  # type: ignore[type-var]
