"""Joining a loop's last two axes where the last is too short for vectors, as in groups of a few channels."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from gradcore.compiler.program import Access, Buffer, Instruction, Loop, collapsed
from gradcore.core.layout import Layout, dense
from gradcore_cpu.contraction import LANES
from gradcore_cpu.transposes import dense_copy

#: An operand may be spread over those axes if the loop is still this many times its size.
#: Any number above 1 also leaves a reduction an outer axis to total along.
_FEWEST_USES = 16


def _finishing(partial: Access, total: Access, combine: str, loop: Loop) -> Loop:
    dtype, shape = total.buffer.dtype, total.layout.shape
    body = [Instruction("load", dtype, (), 0), Instruction("reduce", dtype, (0,), (1, combine))]
    return collapsed(Loop(shape, (), [partial, total], [], body, sources=loop.sources))


def with_long_rows(loop: Loop) -> list[Loop]:
    """The loop, after spreading out what it reads once a row, and before totalling what it leaves of each row."""
    if len(loop.shape) < 3 or loop.shape[-1] >= LANES or loop.reduced[-2] or loop.positions:
        return [loop]
    if any(step.op == "gather" for step in loop.body):
        return [loop]
    combines = dict(step.detail for step in loop.body if step.op == "reduce")
    before, accesses, after = [], list(loop.accesses), []
    for slot, access in enumerate(loop.accesses):
        shape, strides, _ = access.layout
        if strides[-2] == strides[-1] * shape[-1]:
            continue
        axes = [axis for axis in range(len(shape)) if strides[axis] or axis >= len(shape) - 2]
        own = access._replace(layout=access.layout.permute(axes))
        if own.layout.size * _FEWEST_USES > prod(shape) or (access.writes and (slot not in combines or strides[-1])):
            return [loop]
        if access.writes:
            spread = Access(Buffer("temporary", access.buffer.dtype, own.layout.shape), dense(own.layout.shape))
            after.append(_finishing(spread, own, combines[slot], loop))
        else:
            copying, spread = dense_copy(own, loop)
            before.append(copying)
        steps = dict(zip(axes, spread.layout.strides, strict=True))
        layout = Layout(shape, tuple(steps.get(axis, 0) for axis in range(len(shape))))
        accesses[slot] = Access(spread.buffer, layout, access.writes)
    return [*before, collapsed(replace(loop, accesses=accesses)), *after]
