"""Packing a step's temporaries into one stretch of an arena, by lifetime."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gradcore.compiler.program import Access, Buffer


def plan_memory(steps: Sequence[Iterable[Access]], alignment: int) -> tuple[dict[Buffer, int], int]:
    """Byte offsets for the temporaries of steps that run one after another, and the bytes that they span.

    The largest are placed first, each in the lowest gap among those that are live at the same time.
    """
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    for now, accesses in enumerate(steps):
        for access in accesses:
            if access.buffer.kind == "temporary":
                lifetimes[access.buffer] = lifetimes.get(access.buffer, (now, now))[0], now
    offsets: dict[Buffer, int] = {}
    # For each step, the byte ranges in use during it.
    taken: list[list[tuple[int, int]]] = [[] for _ in steps]
    total = 0
    for buffer in sorted(lifetimes, key=lambda buffer: -buffer.nbytes):
        first, last = lifetimes[buffer]
        size, offset = -(-buffer.nbytes // alignment) * alignment, 0
        for start, end in sorted(set().union(*taken[first : last + 1])):
            if offset + size <= start:
                break
            offset = max(offset, end)
        offsets[buffer], total = offset, max(total, offset + size)
        for ranges in taken[first : last + 1]:
            ranges.append((offset, offset + size))
    return offsets, total
