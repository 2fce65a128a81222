"""CUDA C for a fused loop. Neighbouring threads always walk its innermost axis, so their accesses coalesce."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from gradcore.compiler.expressions import expression, identity, invariant, memory_type, offset, register_type, statement
from gradcore.compiler.program import Access, Instruction, Loop
from gradcore.core.layout import Layout, Shape, dense
from gradcore_cuda.jobs import (
    ENOUGH_BLOCKS,
    THREADS,
    Job,
    braced,
    ceil_div,
    footprint,
    index_types,
    itemsize,
    lasts,
    operator,
    temporary,
    written,
)

#: The elements in a vector load.
PACK = 4
#: A shorter loop waits on latency and not on bandwidth, so it is better off with four times the threads.
_SHORTEST_PACKED = 1 << 14
#: A reduction is split over blocks, at the price of a second job, once a thread would take more terms than this.
_MOST_TERMS = 32
_TOUCHING = ("load", "store", "reduce")


def _floor_power(n: int) -> int:
    return 1 << max(n.bit_length() - 1, 0)


class _Writer:
    """What elementwise loops and reductions print alike."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.indices = [f"i{axis}" for axis in range(len(loop.shape))]
        layouts = [dense(loop.shape), *loop.positions, *(access.layout for access in loop.accesses)]
        self.counter, self.index = index_types(layouts)
        self.opening = ["const bool live = !job.fault->subject;"] if any(map(lasts, loop.accesses)) else []

    def decode(self, flat: str, axes: Sequence[int], shape: Shape, names: Sequence[str]) -> list[str]:
        """The indices along `axes` that a flat position stands for."""
        lines, scale = [], 1
        for axis in reversed(axes):
            value = flat + (f" / {scale}" if scale > 1 else "") + ("" if axis == axes[0] else f" % {shape[axis]}")
            lines.append(f"const {self.index} {names[axis]} = {value};")
            scale *= shape[axis]
        return lines

    def guarded(self, slot: int, store: str) -> str:
        return f"if (live) {store}" if lasts(self.loop.accesses[slot]) else store

    def statement(self, position: int) -> str:
        step, line = self.loop.body[position], statement(self.loop, position, self.indices)
        return self.guarded(step.detail, line) if step.op == "store" else line


def _traffic(loop: Loop) -> int:
    touches = [step.detail if step.op != "reduce" else step.detail[0] for step in loop.body if step.op in _TOUCHING]
    gathered = [loop.accesses[step.detail[0]] for step in loop.body if step.op == "gather"]
    gathered_bytes = sum(min(x.layout.size * itemsize(x), x.buffer.nbytes) for x in gathered)
    return sum(footprint(loop.accesses[slot]) for slot in touches) + gathered_bytes


def _packable(access: Access) -> bool:
    *outer, inner = access.layout.strides
    return inner == 1 and not any(n % PACK for n in (access.layout.offset, access.advance, *outer))


def _packed_body(writer: _Writer) -> list[str]:
    """The work on the `PACK` elements from `pack * PACK` along the innermost axis."""
    loop, last = writer.loop, len(writer.indices) - 1
    steady = invariant(loop, last)
    before: list[str] = []
    lanes: list[str] = []
    loads: dict[int, str] = {}
    stores: dict[int, str] = {}
    for position, (op, dtype, args, slot) in enumerate(loop.body):
        if op not in ("load", "store") or not _packable(loop.accesses[slot]):
            (before if position in steady else lanes).append(writer.statement(position))
            continue
        access = loop.accesses[slot]
        kind = f"Pack<{memory_type(access.buffer.dtype)}>"
        place = f"(p{slot} + {offset(access.layout.strides, [*writer.indices[:-1], 'pack * PACK'])})"
        if op == "load":
            loads[slot] = f"{kind} pack{slot} = *(const {kind} *){place};"
            lanes.append(f"const {register_type(dtype)} v{position} = pack{slot}.at[lane];")
        else:
            loads.setdefault(slot, f"{kind} pack{slot};")
            lanes.append(f"pack{slot}.at[lane] = v{args[0]};")
            stores[slot] = writer.guarded(slot, f"*({kind} *){place} = pack{slot};")
    lanes.insert(0, f"const {writer.index} i{last} = pack * PACK + lane;")
    across = ["#pragma unroll", *braced("for (int lane = 0; lane < PACK; lane++)", lanes)]
    return [*loads.values(), *before, *across, *stores.values()]


def _elementwise(loop: Loop) -> Job:
    writer, shape = _Writer(loop), loop.shape
    if prod(shape) >= _SHORTEST_PACKED and shape[-1] % PACK == 0:
        shape, names = (*shape[:-1], shape[-1] // PACK), [*writer.indices[:-1], "pack"]
        body, packed = _packed_body(writer), list(filter(_packable, loop.accesses))
    else:
        packed = []
        names, body = writer.indices, [writer.statement(position) for position in range(len(loop.body))]
    lines = [
        f"const {writer.counter} item = item_of(job);",
        # The length is not in the source, so one function serves every parameter of a group.
        f"if (item >= job.words[{len(loop.accesses)}]) return;",
        *writer.opening,
        *writer.decode("item", range(len(shape)), shape, names),
        *body,
    ]
    return Job(
        "elementwise", lines, loop.accesses, ceil_div(prod(shape), THREADS), (prod(shape),), packed, _traffic(loop)
    )


def _team_size(along_rows: bool, results: int, terms: int) -> int:
    """The threads of a block that share one result."""
    if along_rows:
        return 1 if terms <= 8 else min(_floor_power(max(min(terms, 32), terms // 8)), THREADS)
    # Neighbouring threads take neighbouring results: a cache line's worth, or a sector's where blocks would be few.
    neighbours = min(_floor_power(2 * results - 1), 32 if results * terms >= 1 << 18 else 8)
    return min(_floor_power(terms // 4), THREADS // neighbours)


def _in_two_stages(loop: Loop, parts: int) -> tuple[Loop, Loop]:
    """The loop with its totals sent to `parts` rows of partial ones, and a loop that totals those."""
    kept = [axis for axis, gone in enumerate(loop.reduced) if not gone]
    shape = (parts, *(loop.shape[axis] for axis in kept))
    strides = dict(zip(kept, dense(shape).strides[1:], strict=True))
    spread = Layout(loop.shape, tuple(strides.get(axis, 0) for axis in range(len(loop.shape))))
    first, second = replace(loop, accesses=list(loop.accesses)), Loop(shape, (True, *[False] * len(kept)), [], [], [])
    for step in loop.body:
        if step.op == "reduce":
            (slot, combine), partials, count = step.detail, temporary(step.dtype, shape), len(second.accesses)
            total, first.accesses[slot] = loop.accesses[slot], written(partials)._replace(layout=spread)
            layout = total.layout.permute(kept).broadcast_to(shape)
            second.accesses += [partials, total._replace(layout=layout)]
            second.body += [
                Instruction("load", step.dtype, (), count),
                Instruction("reduce", step.dtype, (count,), (count + 1, combine)),
            ]
    return first, second


def _reduction(loop: Loop) -> list[Job]:
    gone = [axis for axis, reduced in enumerate(loop.reduced) if reduced]
    kept = [axis for axis, reduced in enumerate(loop.reduced) if not reduced]
    terms, results = (prod(loop.shape[axis] for axis in axes) for axes in (gone, kept))
    team = _team_size(loop.reduced[-1], results, terms)
    teams = THREADS // team
    tiles = ceil_div(results, teams)
    parts = min(terms // (8 * team), ceil_div(ENOUGH_BLOCKS, tiles)) if terms > _MOST_TERMS * team else 1
    later: list[Job] = []
    if parts > 1:
        loop, second = _in_two_stages(loop, parts)
        later = _reduction(second)
    # How far apart a team's threads are, and the teams' first threads.
    thread_gap, team_gap = (1, team) if loop.reduced[-1] else (teams, 1)
    writer, starts, body, totals, ends = _Writer(loop), [], [], [], []
    for position, (op, dtype, args, detail) in enumerate(loop.body):
        if op != "reduce":
            body.append(writer.statement(position))
            continue
        (slot, combine), name, kind = detail, f"total{position}", register_type(dtype)
        starts.append(f"{kind} {name} = {identity(combine, dtype)};")
        body.append(f"{name} = {expression(combine, dtype, [name, f'v{args[0]}'])};")
        totals.append(f"{name} = combine<{thread_gap}, {thread_gap * team}>({name}, {operator(combine, dtype, kind)});")
        place = offset(loop.accesses[slot].layout.strides, writer.indices) + f" + part * {results}" * (parts > 1)
        ends.append(writer.guarded(slot, f"p{slot}[{place}] = {name};"))
    counter = writer.counter
    walk = f"for ({counter} term = part * {team} + member; term < {terms}; term += {parts * team})"
    body = ["#pragma unroll 4", *braced(walk, [*writer.decode("term", gone, loop.shape, writer.indices), *body])]
    lines = [
        f"const {counter} part = job.block / {tiles}, tile = job.block % {tiles};",
        f"const {counter} member = threadIdx.x / {thread_gap} % {team};",
        f"const {counter} result = tile * {teams} + threadIdx.x / {team_gap} % {teams};",
        *writer.opening,
        *writer.decode("result", kept, loop.shape, writer.indices),
        *starts,
        *braced(f"if (result < {results})", body),
        *totals,
        *braced(f"if (result < {results} && member == 0)", ends),
    ]
    return [Job("reduce", lines, loop.accesses, tiles * parts, traffic=_traffic(loop)), *later]


def loop_jobs(loop: Loop) -> list[Job]:
    return _reduction(loop) if any(loop.reduced) else [_elementwise(loop)]


def copy_job(source: Access, target: Access) -> Job:
    """Copy the elements of `source`, in its order, to a dense `target`."""
    layout, dtype = source.layout.merged(), source.buffer.dtype
    layout = layout if layout.shape else layout.broadcast_to((1,))
    filled = dense(layout.shape)._replace(offset=target.layout.offset)
    accesses = [source._replace(layout=layout, writes=False), target._replace(layout=filled, writes=True)]
    body = [Instruction("load", dtype, (), 0), Instruction("store", dtype, (0,), 1)]
    return _elementwise(Loop(layout.shape, (False,) * len(layout.shape), accesses, [], body))
