"""Moving elements: views that reshape or split, and copies that join, reverse or repeat.

A view shares memory with its source, on every backend. One that repeats elements cannot be written to.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from itertools import accumulate, pairwise
from math import prod
from typing import Any

from gradcore.core import checks, dtypes
from gradcore.core.checks import Dims, checked_axes, checked_axis, checked_shape, integers
from gradcore.core.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from gradcore.core.form import Size
from gradcore.core.history import Edge, GradNode, seen, view_of
from gradcore.core.layout import Layout, Shape
from gradcore.core.op import Made, Op
from gradcore.core.primitives import Array, Namespace, out_of_range
from gradcore.core.tensor import Tensor
from gradcore.core.views import Expand, Index, Permute, Reshape, Windows
from gradcore.ops.conversion import cast, clone
from gradcore.ops.operands import existing_axis, is_at_hand, numpy_names, require_ndim, require_tensor, unpacked


def _resolved(name: str, x: Tensor, sizes: Sequence[int | Sequence[int]]) -> Shape:
    """The shape that a user asked for, with its -1 filled in."""
    require_tensor(name, x)
    asked = shape = integers(name, sizes)
    count = prod(x.shape)
    if asked.count(-1) == 1 and prod(asked) < 0:
        shape = tuple([count // -prod(asked) if n == -1 else n for n in asked])
    if prod(shape) != count or min(shape, default=0) < 0:
        raise ShapeError(f"{name} cannot arrange the {count} elements of shape {x.shape} as {asked}.")
    return shape


_reshaped = lru_cache(maxsize=1024)(Layout.reshape)


def _can_view(x: Tensor, shape: Shape) -> bool:
    return not x._form.views or _reshaped(x._form.layout, shape) is not None


def _in_shape(x: Tensor, shape: Shape) -> Tensor:
    return view_of(x if _can_view(x, shape) else clone(x), Reshape(shape))


def reshape(input: Tensor, *sizes: int | Sequence[int], shape: Sequence[int] = ()) -> Tensor:
    """The same elements in a new shape: a view where possible, else a copy. One size may be -1."""
    return _in_shape(input, _resolved("reshape", input, sizes or shape))


def view(self: Tensor, *shape: int | Sequence[int], size: Sequence[int] = ()) -> Tensor:
    """Like `reshape`, but never a copy."""
    resolved = _resolved("view", self, shape or size)
    if not _can_view(self, resolved):
        raise ShapeError(f"view cannot show this strided tensor of shape {self.shape} as {resolved}. Use reshape.")
    return view_of(self, Reshape(resolved))


def permute(input: Tensor, *each: int | Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """A view with the dimensions in another order."""
    require_tensor("permute", input)
    dims = integers("permute", each or dims)
    axes = tuple([checked_axis("permute", dim, input.ndim) for dim in dims])
    if sorted(axes) != list(range(input.ndim)):
        raise ShapeError(f"permute needs each dimension of shape {input.shape} once, not {dims}.")
    return view_of(input, Permute(axes))


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped."""
    require_tensor("transpose", input)
    first, second = checked_axis("transpose", dim0, input.ndim), checked_axis("transpose", dim1, input.ndim)
    swap = {first: second, second: first}
    return view_of(input, Permute(tuple([swap.get(axis, axis) for axis in range(input.ndim)])))


def expand(self: Tensor, *sizes: int | Sequence[int]) -> Tensor:
    """A view that repeats dimensions of size 1. A size of -1 keeps that dimension."""
    asked = integers("expand", sizes)
    padded = (1,) * (len(asked) - self.ndim) + self.shape
    shape = tuple([have if want == -1 else want for want, have in zip(asked, padded, strict=False)])
    if len(asked) < self.ndim or any(n < 0 or have not in (1, n) for n, have in zip(shape, padded, strict=True)):
        raise ShapeError(f"expand cannot stretch {self.shape} to {asked}: only dimensions of size 1 can grow.")
    return view_of(self, Reshape(shape) if shape == padded else Expand(shape))


@numpy_names
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1."""
    require_tensor("unsqueeze", input)
    sizes = input._form.sizes
    axis = checked_axis("unsqueeze", dim, len(sizes) + 1)
    return view_of(input, Reshape((*sizes[:axis], 1, *sizes[axis:])))


@numpy_names
def squeeze(input: Tensor, dim: Dims = None) -> Tensor:
    """A view without the dimensions of size 1, or without those among `dim`."""
    require_tensor("squeeze", input)
    axes = checked_axes("squeeze", dim, input.ndim, empty_is_all=False)
    return view_of(input, Reshape(tuple([n for axis, n in enumerate(input.shape) if n != 1 or axis not in axes])))


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`, both included."""
    require_tensor("flatten", input)
    start, end = checked_axis("flatten", start_dim, input.ndim), checked_axis("flatten", end_dim, input.ndim) + 1
    if start >= end:
        raise ShapeError(f"flatten got start_dim={start_dim} after end_dim={end_dim}, for shape {input.shape}.")
    if (sizes := input._form.sizes) and start + 1 == end:
        return input
    return _in_shape(input, (*sizes[:start], prod(sizes[start:end]), *sizes[end:]))


def ravel(input: Tensor) -> Tensor:
    """Every element, in one dense dimension."""
    return flatten(input).contiguous()


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several. One size may be -1."""
    require_tensor("unflatten", input)
    axis = checked_axis("unflatten", dim, input.ndim)
    return reshape(input, _resolved("unflatten", input, (*input.shape[:axis], *sizes, *input.shape[axis + 1 :])))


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


swapaxes = swapdims = transpose
moveaxis = movedim


def t(input: Tensor) -> Tensor:
    """A view of a matrix with its rows and columns swapped."""
    require_ndim("t", input, 0, 1, 2)
    return transpose(input, 0, -1)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """`expand`, as a function."""
    require_tensor("broadcast_to", input)
    return expand(input, size)


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape that tensors of these shapes broadcast to."""
    return Size(checks.broadcast_shapes("broadcast_shapes", *[checked_shape("broadcast_shapes", [x]) for x in shapes]))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in the shape that they broadcast to."""
    require_tensor("broadcast_tensors", *tensors)
    shape = checks.broadcast_shapes("broadcast_tensors", *(x.shape for x in tensors))
    return tuple([expand(x, shape) for x in tensors])


def _at_least(ndim: int, doc: str) -> Callable[..., Any]:
    name = f"atleast_{ndim}d"

    def lifted(x: Tensor) -> Tensor:
        if x.ndim >= ndim:
            return x
        leading = (1,) * (min(ndim, 2) - x.ndim)
        return reshape(x, (*leading, *x.shape, 1)[:ndim])

    def function(*tensors: Tensor | Sequence[Tensor]) -> Any:
        results = tuple(map(lifted, unpacked(name, tensors)))
        return results[0] if len(tensors) == 1 and isinstance(tensors[0], Tensor) else results

    function.__name__, function.__doc__ = name, doc
    return function


atleast_1d = _at_least(1, "A view of each tensor, in which a 0-d one is a vector.")
atleast_2d = _at_least(2, "A view of each tensor, in which a vector is a row.")
atleast_3d = _at_least(3, "A view of each tensor, in which a matrix has a last dimension of 1, and a vector is a row.")


# Views of a tensor's parts


def part(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    return view_of(x, Index((*map(range, x._form.sizes[:axis]), range(start, stop) if start < stop else range(0))))


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` positions along `dim`, from `start`."""
    axis, (start, length) = existing_axis("narrow", input, dim), integers("narrow", (start, length))
    size = input.shape[axis]
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise OutOfRangeError(f"narrow cannot take {length} positions from {start} in a dimension of size {size}.")
    return part(input, axis, first, first + length)


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one position along `dim`, without that dimension."""
    axis, (index,) = existing_axis("select", input, dim), integers("select", (index,))
    if not -input.shape[axis] <= index < input.shape[axis]:
        raise out_of_range(f"For dimension {axis}, index", index, -input.shape[axis], input.shape[axis])
    return view_of(input, Index((*map(range, input.shape[:axis]), index)))


@numpy_names
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each position along `dim`."""
    axis = existing_axis("unbind", input, dim)
    return tuple([select(input, axis, index) for index in range(input.shape[axis])])


@numpy_names
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views along `dim` of the given sizes, or all of one size but perhaps the last."""
    axis = existing_axis("split", tensor, dim)
    size, sizes = tensor.shape[axis], checked_shape("split", (split_size_or_sections,))
    if not isinstance(split_size_or_sections, list | tuple) and sizes[0]:
        sizes = tuple([min(sizes[0], size - start) for start in range(0, max(size, 1), sizes[0])])
    if sum(sizes) != size:
        raise ShapeError(f"split got sizes {sizes}, which must add up to {size}, dimension {dim} of {tensor.shape}.")
    return tuple([part(tensor, axis, *ends) for ends in pairwise(accumulate(sizes, initial=0))])


@numpy_names
def _split_method(self: Tensor, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """The function `split`, under the method's name for the sizes."""
    return split(self, split_size, dim)


@numpy_names
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views along `dim`, all of one size but perhaps the last."""
    size, (chunks,) = input.shape[existing_axis("chunk", input, dim)], integers("chunk", (chunks,))
    if chunks < 1:
        raise ArgumentError(f"chunk needs at least 1 chunk, not {chunks}.")
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


@numpy_names
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views along `dim` of the given sizes."""
    return split(input, list(split_sizes), dim)


@numpy_names
def tensor_split(input: Tensor, indices_or_sections: int | Sequence[int] | Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Views along `dim`: so many of nearly one size, or those between some positions."""
    axis = existing_axis("tensor_split", input, dim)
    cuts = indices_or_sections.tolist() if isinstance(indices_or_sections, Tensor) else indices_or_sections
    size, numbers = input.shape[axis], integers("tensor_split", (cuts,))
    if not isinstance(cuts, list | tuple):
        checks.require_count("tensor_split", "sections", cuts)
        each, larger = divmod(size, numbers[0])
        numbers = tuple([n * each + min(n, larger) for n in range(1, numbers[0])])
    return tuple([part(input, axis, *slice(*ends).indices(size)[:2]) for ends in pairwise((0, *numbers, size))])


def _even_split(name: str, dim: int, least: int, doc: str) -> Callable[..., tuple[Tensor, ...]]:
    def function(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
        require_tensor(name, input)
        if input.ndim < least:
            raise ShapeError(f"{name} needs at least {least} dimensions, and got shape {input.shape}.")
        pieces = tensor_split(input, indices_or_sections, min(dim, input.ndim - 1))
        if isinstance(indices_or_sections, int) and pieces[0].shape != pieces[-1].shape:
            raise ShapeError(f"{name} cannot cut {input.shape} into {len(pieces)} equal parts. Use tensor_split.")
        return pieces

    function.__name__, function.__doc__ = name, f"`tensor_split` {doc}. A number of sections must divide it."
    return function


vsplit = _even_split("vsplit", 0, 2, "along dimension 0")
hsplit = _even_split("hsplit", 1, 1, "along dimension 1, or along a vector")
dsplit = _even_split("dsplit", 2, 3, "along dimension 2")


# Joining


class _JoinNode(GradNode):
    __slots__ = ("axis", "picks")

    def __init__(self, name: str, edges: Sequence[Edge | None], axis: int, picks: Sequence[int | range]) -> None:
        """`picks` says where each part lies along the result's `axis`."""
        super().__init__(name, edges)
        self.axis, self.picks = axis, picks

    def backward(self, grad: Tensor) -> Sequence[Tensor | None]:
        whole = tuple(map(range, grad.shape[: self.axis]))
        return [seen(grad, Index((*whole, pick))) for pick in self.picks]


class _Cat(Op):
    def node(self, inputs: Sequence[Any], options: Mapping[str, Any], edges: list[Edge | None], made: Made) -> GradNode:
        ends = accumulate([x._form.sizes[options["axis"]] for x in inputs], initial=0)
        return _JoinNode(self.name, edges, options["axis"], [range(*span) or range(0) for span in pairwise(ends)])


class _Stack(Op):
    def node(self, inputs: Sequence[Any], options: Mapping[str, Any], edges: list[Edge | None], made: Made) -> GradNode:
        return _JoinNode(self.name, edges, options["axis"], range(len(inputs)))


def _stacked(xp: Namespace, *parts: Array, axis: int) -> Array:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return xp.concat([xp.reshape(x, shape) for x in parts], axis=axis)


_cat = _Cat(lambda xp, *parts, axis: xp.concat(parts, axis=axis), name="cat", differentiable=True)
_stack = _Stack(_stacked, name="stack", differentiable=True)
_AT_ONCE: dict[Op, Op] = {join: Op(join.forward, name=join.name, defers=False) for join in (_cat, _stack)}
#: To join more samples than this, noting each on the tape would take longer than copying it.
_MOST_NOTED_SAMPLES = 8


def _joined(join: Op, parts: Sequence[Tensor], axis: int) -> Tensor:
    is_batch = len(parts) > _MOST_NOTED_SAMPLES and all(is_at_hand(x) and not x.requires_grad for x in parts)
    return (_AT_ONCE[join] if is_batch else join)(*parts, axis=axis)


def _alike(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """In one dtype."""
    kinds = dict.fromkeys([x.dtype for x in tensors])
    dtype = reduce(dtypes.promote_types, kinds)
    return tensors if len(kinds) == 1 else [cast(x, dtype) for x in tensors]


def _listed(name: str, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not isinstance(tensors, list | tuple):
        raise DTypeError(f"{name} takes a list or tuple of tensors, not {type(tensors).__name__}: {name}([a, b]).")
    if not tensors:
        raise ArgumentError(f"{name} needs at least one tensor.")
    require_tensor(name, *tensors)
    return tensors


@numpy_names
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along a dimension that they have."""
    tensors = _alike(_listed("cat", tensors))
    # Scripts start a growing result from tensor([]), which PyTorch lets join any shape.
    parts = [x for x in tensors if x.shape != (0,)] or tensors
    first = parts[0]._form.sizes
    axis = checked_axis("cat", dim, len(first))
    for sizes in dict.fromkeys([x._form.sizes for x in parts]):
        if not sizes:
            raise ShapeError("cat cannot join 0-d tensors. Use stack.")
        if len(sizes) != len(first) or sizes[:axis] + sizes[axis + 1 :] != first[:axis] + first[axis + 1 :]:
            raise ShapeError(f"cat got shapes {first} and {sizes}, which may differ only in dimension {dim}.")
    return _joined(_cat, parts, axis)


concat = concatenate = cat


@numpy_names
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    for x in _listed("stack", tensors):
        if x.shape != tensors[0].shape:
            raise ShapeError(f"stack needs tensors of one shape, and got {tensors[0].shape} and {x.shape}.")
    return _joined(_stack, _alike(tensors), checked_axis("stack", dim, tensors[0].ndim + 1))


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join matrices side by side, or vectors end to end."""
    parts = atleast_1d(_listed("hstack", tensors))
    return cat(parts, min(parts[0].ndim - 1, 1))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join matrices top to bottom. A vector is one row."""
    return cat(atleast_2d(_listed("vstack", tensors)))


row_stack = vstack


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join matrices as the layers of a third dimension."""
    return cat(atleast_3d(_listed("dstack", tensors)), 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join matrices side by side. A vector is one column."""
    return cat([x if x.ndim > 1 else reshape(x, x.numel(), 1) for x in _listed("column_stack", tensors)], 1)


# Copies with the elements reversed, rotated or repeated


_flip = Op(
    lambda xp, x, *, axes: xp.copy(xp.flip(x, axis=axes)), lambda xp, grad, axes: xp.flip(grad, axis=axes), name="flip"
)


def flip(input: Tensor, *each: int | Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """A copy with the order reversed along some dimensions."""
    require_tensor("flip", input)
    dims = integers("flip", each or (dims,))
    axes = checked_axes("flip", dims, input.ndim)
    return _flip(input, axes=axes) if dims and axes else clone(input)


def flipud(input: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
    return flip(input, existing_axis("flipud", input, 0))


def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
    return flip(input, existing_axis("fliplr", input, 1))


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned `k` times by a right angle, from the first of two dimensions towards the second."""
    require_tensor("rot90", input)
    if len(checked_axes("rot90", dims, input.ndim, empty_is_all=False)) != 2:
        raise ShapeError(f"rot90 needs two dimensions of shape {input.shape} to turn in, not {dims}.")
    (first, second), turns = dims, integers("rot90", (k,))[0] % 4
    flipped = flip(input, [(), (second,), (first, second), (first,)][turns])
    return transpose(flipped, first, second) if turns % 2 else flipped


def _reversed(self: Tensor) -> Tensor:
    return flip(self, 0)


def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    """Move elements along `dims`, those that fall off the end coming in at the start; without `dims`, flattened."""
    if dims is None:
        return reshape(roll(flatten(input), shifts, 0), input.shape)
    shifts, dims = integers("roll", (shifts,)), integers("roll", (dims,))
    if len(shifts) != len(dims) or not dims:
        raise ArgumentError(f"roll needs one shift for each dimension, and got shifts={shifts} and dims={dims}.")
    for shift, dim in zip(shifts, dims, strict=True):
        axis = existing_axis("roll", input, dim)
        size = input.shape[axis]
        cut = -shift % max(size, 1)
        input = cat([part(input, axis, cut, size), part(input, axis, 0, cut)], axis)
    return input


def repeat(self: Tensor, *repeats: int | Sequence[int]) -> Tensor:
    """Copies of the whole tensor, so many along each dimension."""
    counts = checked_shape("repeat", repeats)
    if len(counts) < self.ndim:
        raise ShapeError(f"repeat got {counts} for a tensor of shape {self.shape}. Give a count for every dimension.")
    pairs = list(zip(counts, (1,) * (len(counts) - self.ndim) + self.shape, strict=True))
    spaced = reshape(self, [n for _, size in pairs for n in (1, size)])
    return reshape(clone(expand(spaced, [n for pair in pairs for n in pair])), [count * size for count, size in pairs])


def tile(input: Tensor, *dims: int | Sequence[int]) -> Tensor:
    """`repeat`, where leading counts of 1 may be left out."""
    require_tensor("tile", input)
    counts = checked_shape("tile", dims)
    return repeat(input, (1,) * (input.ndim - len(counts)) + counts)


def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows that slide along a dimension, which then counts them. A new last one runs within each."""
    if not self.shape:
        return unfold(reshape(self, 1), dimension, size, step)[0]
    axis, (size, step) = checked_axis("unfold", dimension, self.ndim), integers("unfold", (size, step))
    if not 0 < size <= self.shape[axis] or step < 1:
        raise ArgumentError(f"unfold needs size from 1 to {self.shape[axis]} and step >= 1, not {size} and {step}.")
    return view_of(self, Windows(axis, size, step))


def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str | None = "ij") -> tuple[Tensor, ...]:
    """The coordinates of a grid with these vectors as its sides. With "xy", the first two dimensions swap."""
    if indexing not in ("ij", "xy", None):
        raise ArgumentError(f'meshgrid takes indexing="ij" or "xy", not {indexing!r}.')
    sides = unpacked("meshgrid", tensors)
    for side in sides:
        require_ndim("meshgrid", side, 0, 1)
    grids = broadcast_tensors(*[reshape(x, x.numel(), *[1] * (len(sides) - n - 1)) for n, x in enumerate(sides)])
    return tuple([grid.transpose(0, 1) for grid in grids]) if indexing == "xy" and len(grids) > 1 else grids


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to pick one element from every vector."""
    for side in _listed("cartesian_prod", tensors):
        require_ndim("cartesian_prod", side, 1)
    return tensors[0] if len(tensors) == 1 else stack([flatten(grid) for grid in meshgrid(*tensors)], 1)


class MovementMethods:
    __slots__ = ()

    reshape = reshape
    view = view
    permute = permute
    transpose = swapaxes = swapdims = transpose
    expand = expand
    unsqueeze = unsqueeze
    squeeze = squeeze
    flatten = flatten
    ravel = ravel
    unflatten = unflatten
    movedim = moveaxis = movedim
    t = t
    broadcast_to = broadcast_to
    narrow = narrow
    select = select
    unbind = unbind
    split = _split_method
    chunk = chunk
    split_with_sizes = split_with_sizes
    tensor_split = tensor_split
    vsplit = vsplit
    hsplit = hsplit
    dsplit = dsplit
    flip = flip
    flipud = flipud
    fliplr = fliplr
    rot90 = rot90
    __reversed__ = _reversed
    roll = roll
    repeat = repeat
    tile = tile
    unfold = unfold
