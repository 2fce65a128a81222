"""A contraction as a job of our own, which needs no copy of its operands. tiles.cuh has the kernel."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from typing import NamedTuple

from gradcore.compiler.program import Access, Instruction, Loop
from gradcore.core.layout import Layout, dense
from gradcore_cuda.jobs import THREADS, USES_TF32, Job, ceil_div, index_types, temporary, written
from gradcore_cuda.loops import PACK, loop_jobs

_WARP, _SLAB = 32, 16
#: The rows and columns of a block's tile, the squarest first. Each has a square of `_WARP` for each warp.
_TILES = [(rows, THREADS * _WARP // rows) for rows in (128, 64, 256, 32)]
#: About as many of these blocks, with their many registers, as the largest GPUs run at once.
_RESIDENT_BLOCKS = 256
#: The depth is shared between blocks only while each keeps this much of it.
_LEAST_DEPTH = 16 * _SLAB


class Factor(NamedTuple):
    """An operand, with its layout in three parts. `outer` is the rows of the left one, or the columns of the right."""

    access: Access
    batch: Layout
    outer: Layout
    depth: Layout

    def runs_along_depth(self) -> bool:
        depth, outer = (abs(x.strides[-1]) or inf if x.shape else inf for x in (self.depth, self.outer))
        return depth < outer

    def width(self) -> int:
        """How many neighbours one load can take."""
        along, across = (self.depth, self.outer) if self.runs_along_depth() else (self.outer, self.depth)
        starts = self.access.layout.offset, self.access.advance
        others = *starts, *self.batch.strides, *across.strides, *along.strides[:-1]
        is_packed = along.strides[-1:] == (1,) and not any(n % PACK for n in (along.shape[-1], *others))
        return PACK if is_packed else 1


def _offset(flat: str, layout: Layout, index: str) -> str:
    """Where element `flat` of a layout lies."""
    terms = []
    for axis, (length, stride) in enumerate(zip(layout.shape, layout.strides, strict=True)):
        scale = prod(layout.shape[axis + 1 :])
        position = flat + f" / {scale}" * (scale > 1) + f" % {length}" * (axis > 0)
        terms += [f"{index}({position}) * {stride}"] * bool(stride)
    return " + ".join(terms) or "0"


def _total(partials: Access, result: Access) -> list[Job]:
    """Sum over the first axis."""
    shape, dtype = partials.layout.shape, result.buffer.dtype
    spread = result._replace(layout=Layout(shape, (0, 1), result.layout.offset))
    body = [Instruction("load", dtype, (), 0), Instruction("reduce", dtype, (0,), (1, "add"))]
    return loop_jobs(Loop(shape, (True, False), [partials, spread], [], body))


def tiled_jobs(factors: Sequence[Factor], result: Access, fits_tf32: bool) -> list[Job]:
    """`result` is dense."""
    a, b = factors
    count, rows, columns, depth, dtype = a.batch.size, a.outer.size, b.outer.size, a.depth.size, result.buffer.dtype
    tile = min(_TILES, key=lambda tile: ceil_div(rows, tile[0]) * ceil_div(columns, tile[1]))
    down, across = ceil_div(rows, tile[0]), ceil_div(columns, tile[1])
    tiles = count * down * across
    parts = 1 if 2 * tiles >= _RESIDENT_BLOCKS else max(min(_RESIDENT_BLOCKS // tiles, depth // _LEAST_DEPTH), 1)
    share = ceil_div(depth, parts * _SLAB) * _SLAB
    parts = ceil_div(depth, share)
    target = result if parts == 1 else temporary(dtype, (parts, result.layout.size))
    # A block's positions can pass the end of an axis, by less than a share or a tile.
    counter, index = index_types([a.access.layout, b.access.layout, target.layout, dense((2 * depth + THREADS,))])
    width = 1 if columns % PACK or target.layout.offset % PACK else PACK
    lines = [
        f"const {counter} left = job.block % {across} * {tile[1]}, top = job.block / {across} % {down} * {tile[0]};",
        f"const {counter} matrix = job.block / {down * across}, item = matrix % {count};",
        f"const {counter} start = matrix / {count} * {share};",
        f"const {counter} stop = start + {share} < {depth} ? start + {share} : {depth};",
    ]
    operands = []
    for slot, (name, x, side) in enumerate(zip("AB", factors, tile, strict=True)):
        shape = f"{side}, {x.outer.size}, {depth}, {int(x.runs_along_depth())}, {x.width()}"
        place = f"{_offset('i', x.outer, index)} + {_offset('k', x.depth, index)}"
        lines.append(f"using {name} = Slab<{dtype}, {shape}, {counter}>;")
        lines.append(f"const auto offset{slot} = []({counter} i, {counter} k) -> {index} {{ return {place}; }};")
        operands.append(f"p{slot} + ({_offset('item', x.batch, index)}), offset{slot}")
    arguments = f"{', '.join(operands)}, p2 + matrix * {rows * columns}, top, left, start, stop, job.words[3]"
    lines.append(f"multiply_tile<A, B, {rows}, {columns}, {width}>({arguments});")
    accesses = [a.access, b.access, written(target)]
    packed = [access for access, n in zip(accesses, (a.width(), b.width(), width), strict=True) if n > 1]
    job = Job("product", lines, accesses, tiles * parts, (1 if fits_tf32 else USES_TF32,), packed)
    return [job] if parts == 1 else [job, *_total(target, result)]
