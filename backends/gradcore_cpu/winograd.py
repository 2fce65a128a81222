"""Finding the products that winograd.c does with fewer multiplications: those whose A is 3×3 windows at every pixel."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from gradcore.compiler.program import Access, Buffer, Contraction, Loop
from gradcore.core.layout import Layout, Shape, dense
from gradcore_cpu.contraction import LANES
from gradcore_cpu.transposes import dense_copy

# As in winograd.c and tile.h, at their widest.
_SIDE, _TILE_ROWS, _TILE_COLUMNS = 64, 6, 64
#: With fewer patches, or fewer products of channels for each channel, making the terms costs what they save.
_FEWEST_PATCHES, _FEWEST_USES = 48, 12
#: The filters' gradient has up to this many items however many threads there are, so its bits never vary.
_ITEMS, _PATCHES_IN_A_PART = 8, 256


class Call(NamedTuple):
    function: str
    accesses: list[Access]
    items: int
    #: Those of the C struct Plan.
    fields: list[int]


def _pieces(count: int, size: int) -> int:
    return -(-count // size)


def _temporary(*shape: int) -> Access:
    return Access(Buffer("temporary", "float32", shape), dense(shape))


def _count_patches(pixels: Shape, window: Shape, outputs: int) -> int:
    """How many patches cover the (images, rows, columns), or 0 if they would not pay."""
    patches = pixels[0] * _pieces(pixels[1], 2) * _pieces(pixels[2], 2)
    is_wide = min(window[2], outputs) >= LANES and window[2] * outputs >= _FEWEST_USES * (window[2] + outputs)
    is_large = patches >= _FEWEST_PATCHES and 3 * patches <= prod(pixels)
    return patches if window[:2] == (3, 3) and is_wide and is_large else 0


def plan(product: Contraction) -> tuple[list[Loop], list[Call]] | None:
    """The copies that put the operands' channels last, and then the calls. None if the product is of another kind."""
    (a, b, result), batch = product.accesses, product.batch
    shape, strides, outputs = a.layout.shape[batch:], a.layout.strides[batch:], b.layout.shape[-1]
    b = b._replace(layout=b.layout.index((0,) * batch))
    if prod(a.layout.shape[:batch]) > 1 or (len(shape), len(b.layout.shape), product.depth) != (6, 4, 3):
        return None
    # In the filters' gradient, pixels and windows have changed places.
    is_gradient = strides[1:3] != strides[3:5]
    if is_gradient:
        shape, strides = (*shape[3:], *shape[:3]), (*strides[3:], *strides[:3])
    patches, (images, height, width, _, _, inputs) = _count_patches(shape[:3], shape[3:], outputs), shape
    if not patches or strides[1:3] != strides[3:5] or a.buffer.dtype != "float32":
        return None
    copies = []

    def channels_last(x: Access) -> Access:
        if x.layout.strides[-1] != 1:
            copying, x = dense_copy(x, product)
            copies.append(copying)
        return x

    pixels = Layout((images, height + 2, width + 2, inputs), (*strides[:3], strides[5]), a.layout.offset)
    x, b = channels_last(a._replace(layout=pixels)), channels_last(b) if is_gradient else b
    blocks = _pieces(inputs, _SIDE) * _pieces(outputs, _SIDE)
    parts = min(_pieces(_ITEMS, blocks), _pieces(patches, _PATCHES_IN_A_PART))
    fields = [images, height, width, inputs, outputs, *x.layout.strides[:3], *b.layout.strides, parts]
    if is_gradient:
        sums = _temporary(parts * blocks, 16, _SIDE, _SIDE)
        first = Call("term_gradients", [x, b, sums], parts * blocks, fields)
        return copies, [first, Call("filter_gradients", [sums, result], inputs, fields)]
    terms = _temporary(_pieces(outputs, _TILE_COLUMNS), 16, inputs + 1, _TILE_COLUMNS)
    first = Call("filter_terms", [b, terms], inputs, fields)
    return copies, [first, Call("convolve", [x, terms, result], _pieces(patches, _TILE_ROWS), fields)]
