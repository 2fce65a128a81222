"""Copies that put an operand in the order in which a kernel walks it."""

from __future__ import annotations

from dataclasses import replace

from gradcore.compiler.program import Access, Buffer, Instruction, Kernel, Loop, collapse, largest_divisor
from gradcore.core.layout import Layout, dense

#: The neighbours in the source that are copied together, each to a cache line of its own.
_BLOCK = 8
#: A smaller operand stays in the L1 cache, and a shorter body loses too little by running one element at a time.
_FEWEST_ELEMENTS, _FEWEST_INSTRUCTIONS = 1 << 13, 16


def dense_copy(source: Access, reader: Kernel) -> tuple[Loop, Access]:
    """The loop that makes a row-major copy, and that copy."""
    dtype, target = source.buffer.dtype, dense(source.layout.shape)
    shape, layouts = collapse(target.shape, [source.layout, target])
    if 1 in layouts[0].strides[:-1]:
        axis = layouts[0].strides.index(1)
        block = largest_divisor(shape[axis], _BLOCK)
        shape = (*shape[:axis], shape[axis] // block, *shape[axis + 1 :], block)
        layouts = [Layout(shape, (*s[:axis], s[axis] * block, *s[axis + 1 :], s[axis]), at) for _, s, at in layouts]
    copy = Buffer("temporary", dtype, target.shape)
    accesses = [Access(source.buffer, layouts[0]), Access(copy, layouts[1], True)]
    body = [Instruction("load", dtype, (), 0), Instruction("store", dtype, (0,), 1)]
    return Loop(shape, (False,) * len(shape), accesses, [], body, sources=reader.sources), Access(copy, target)


def _is_transposed(layout: Layout) -> bool:
    return abs(layout.strides[-1]) > 1 and 1 in layout.strides and not layout.repeats


def untangled(loop: Loop) -> list[Loop]:
    """An elementwise loop, after a copy of the transposed operand that keeps it from vectorising, if it has one."""
    transposed = [slot for slot, access in enumerate(loop.accesses) if _is_transposed(access.layout)]
    if len(transposed) != 1 or len(loop.body) < _FEWEST_INSTRUCTIONS:
        return [loop]
    accesses, slot = list(loop.accesses), transposed[0]
    gathers = any(step.op == "gather" for step in loop.body)
    if gathers or accesses[slot].writes or accesses[slot].layout.size < _FEWEST_ELEMENTS:
        return [loop]
    copying, accesses[slot] = dense_copy(accesses[slot], loop)
    shape, layouts = collapse(loop.shape, [*(access.layout for access in accesses), *loop.positions])
    accesses = [access._replace(layout=layout) for access, layout in zip(accesses, layouts, strict=False)]
    positions, reduced = layouts[len(accesses) :], (False,) * len(shape)
    return [copying, replace(loop, shape=shape, reduced=reduced, accesses=accesses, positions=positions)]
