"""Putting independent jobs in one launch. A small step's time is its number of launches.

Updates that nothing in the step reads wait until its end, which puts all of an optimizer's parameters in one launch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from gradcore.compiler.program import Access, Buffer
from gradcore.core.layout import Layout, dense
from gradcore.core.primitives import Array
from gradcore_cuda.jobs import Job, lasts
from gradcore_cuda.products import Product


@dataclass(eq=False)
class Callback:
    """An `External` whose two accesses are at fixed addresses."""

    accesses: list[Access]
    function: Callable[[Array, Array], None]


@dataclass(eq=False)
class Rounds:
    """A `Repeat`. It counts as touching the whole of each buffer."""

    accesses: list[Access]
    body: list[Step]
    count: int


Step = Job | Product | Callback | Rounds

#: A job whose temporaries are larger runs no earlier than it has to, since they would hold memory for longer.
_SMALL_BYTES = 1 << 20
#: Stands for the sticky flag, which checks write and updates read.
_FLAG = Access(Buffer("state", "int64", ()), dense(()))


def _overlap(a: Layout, b: Layout) -> bool:
    def imagined(layout: Layout) -> SimpleNamespace:
        # NumPy solves this from addresses alone, and reads no memory.
        place = {"shape": layout.shape, "strides": layout.strides, "data": ((1 << 40) + layout.offset, True)}
        return SimpleNamespace(__array_interface__={**place, "typestr": "|u1", "version": 3})

    try:
        return bool(np.shares_memory(imagined(a), imagined(b), max_work=1000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _needs(steps: Sequence[Step]) -> dict[Step, set[Step]]:
    """The earlier steps that each one must follow. Writes to separate parts of a buffer may go together."""
    readers: dict[Buffer, list[Step]] = defaultdict(list)
    writers: dict[Buffer, list[tuple[Step, Layout]]] = defaultdict(list)
    needs: dict[Step, set[Step]] = {}
    for step in steps:
        accesses = list(step.accesses)
        if isinstance(step, Job) and (step.kind == "check" or any(map(lasts, accesses))):
            accesses.append(_FLAG._replace(writes=step.kind == "check"))
        needs[step] = set()
        for buffer, layout, writes, _ in accesses:
            needs[step].update(earlier for earlier, part in writers[buffer] if not writes or _overlap(part, layout))
            needs[step].update(readers[buffer] if writes else ())
        for buffer, layout, writes, _ in accesses:
            if writes:
                writers[buffer].append((step, layout))
            else:
                readers[buffer].append(step)
    return needs


def _is_small(job: Job) -> bool:
    return sum(x.buffer.nbytes for x in job.accesses if x.writes and x.buffer.kind == "temporary") <= _SMALL_BYTES


def _deferred(steps: Sequence[Step], needs: dict[Step, set[Step]]) -> list[list[Job]]:
    """Updates and the small work that only they use, in batches. Each job is in the last batch that it can be in."""
    heights: dict[Step, int] = defaultdict(int)
    batches: dict[int, list[Job]] = defaultdict(list)
    held: set[Step] = set()
    for step in reversed(steps):
        can_wait = isinstance(step, Job) and step.kind == "elementwise" and step not in held
        if isinstance(step, Job) and can_wait and (step.blocks == 1 or any(map(lasts, step.accesses))):
            batches[heights[step]].append(step)
            for need in needs[step]:
                heights[need] = max(heights[need], heights[step] + 1)
        else:
            held |= needs[step]
    return [batches[height][::-1] for height in sorted(batches, reverse=True)]


def schedule(steps: Sequence[Step]) -> list[list[Job] | Product | Callback | Rounds]:
    """The same work, with each list of jobs as one launch."""
    needs = _needs(steps)
    deferred = _deferred(steps, needs)
    waiting = {job for batch in deferred for job in batch}
    ordered: list[list[Job] | Product | Callback | Rounds] = []
    position: dict[Step, int] = {}
    launch: list[Job] = []
    launch_at = -1
    for work in [*([step] if isinstance(step, Job) else step for step in steps if step not in waiting), *deferred]:
        if not isinstance(work, list):
            position[work] = len(ordered)
            ordered.append(work)
            continue
        if not work[0].shares_launches:
            position[work[0]] = len(ordered)
            ordered.append(work)
            continue
        is_ready = all(position[need] < launch_at for job in work for need in needs[job])
        if not (launch and is_ready and (launch is ordered[-1] or all(map(_is_small, work)))):
            launch, launch_at = [], len(ordered)
            ordered.append(launch)
        launch += work
        position |= dict.fromkeys(work, launch_at)
    return ordered
