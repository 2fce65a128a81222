"""Copies that put an operand in the order in which a kernel walks it."""

from __future__ import annotations

from dataclasses import replace

from gradcore.compiler.program import Access, Buffer, Instruction, Kernel, Loop, collapsed, largest_divisor
from gradcore.core.layout import Layout, dense

#: The neighbours in the source that are copied together, each to a cache line of its own.
_BLOCK = 8
#: A shorter body loses too little by running one element at a time.
_FEWEST_INSTRUCTIONS = 16


def _blocked(layout: Layout, axis: int) -> Layout:
    """With some neighbours along `axis` as a new last axis."""
    (shape, strides, offset), block = layout, largest_divisor(layout.shape[axis], _BLOCK)
    return Layout(
        (*shape[:axis], shape[axis] // block, *shape[axis + 1 :], block),
        (*strides[:axis], strides[axis] * block, *strides[axis + 1 :], strides[axis]),
        offset,
    )


def dense_copy(source: Access, reader: Kernel) -> tuple[Loop, Access]:
    """The loop that makes a row-major copy, and that copy."""
    dtype, shape = source.buffer.dtype, source.layout.shape
    copy = Access(Buffer("temporary", dtype, shape), dense(shape))
    body = [Instruction("load", dtype, (), 0), Instruction("store", dtype, (0,), 1)]
    loop = collapsed(Loop(shape, (), [source, copy._replace(writes=True)], [], body, sources=reader.sources))
    if _is_transposed(layout := loop.accesses[0].layout):
        accesses = [x._replace(layout=_blocked(x.layout, layout.strides.index(1))) for x in loop.accesses]
        loop = collapsed(replace(loop, shape=accesses[0].layout.shape, accesses=accesses))
    return loop, copy


def _is_transposed(layout: Layout) -> bool:
    return abs(layout.strides[-1]) > 1 and 1 in layout.strides and not layout.repeats


def untangled(loop: Loop) -> list[Loop]:
    """A loop, after a copy of the transposed operand that keeps it from vectorising, if it has one."""
    transposed = [slot for slot, access in enumerate(loop.accesses) if _is_transposed(access.layout)]
    if len(transposed) != 1 or len(loop.body) < _FEWEST_INSTRUCTIONS:
        return [loop]
    accesses, slot = list(loop.accesses), transposed[0]
    if accesses[slot].writes or any(step.op == "gather" for step in loop.body):
        return [loop]
    copying, accesses[slot] = dense_copy(accesses[slot], loop)
    return [copying, collapsed(replace(loop, accesses=accesses))]
