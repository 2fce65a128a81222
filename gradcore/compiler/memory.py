"""Packing a step's temporaries into one stretch of an arena, by lifetime."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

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
    buffers = sorted(lifetimes, key=lambda buffer: -buffer.nbytes)
    first, last = np.array([lifetimes[buffer] for buffer in buffers], np.int64).reshape(-1, 2).T
    starts, ends = np.zeros((2, len(buffers)), np.int64)
    for n, buffer in enumerate(buffers):
        size = -(-buffer.nbytes // alignment) * alignment
        live = np.flatnonzero((first[:n] <= last[n]) & (last[:n] >= first[n]))
        live = live[starts[live].argsort()]
        # Where the gap before each live buffer begins, and then the open end.
        gaps = np.maximum.accumulate(np.append(0, ends[live]))
        starts[n] = gaps[np.append(gaps[:-1] + size <= starts[live], True).argmax()]
        ends[n] = starts[n] + size
    return dict(zip(buffers, starts.tolist(), strict=True)), int(ends.max(initial=0))
