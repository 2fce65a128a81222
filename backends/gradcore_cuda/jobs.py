"""A job: one generated device function, and the blocks that run it. A launch does one or more."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Final

from gradcore.compiler.expressions import expression, memory_type
from gradcore.compiler.program import Access, Buffer
from gradcore.core.layout import Layout, Shape, dense

#: In every block, so that any jobs can share a launch.
THREADS = 256
#: About as many blocks as the largest GPUs run at once.
ENOUGH_BLOCKS = 1024
#: Among a job's numbers, it stands for whether float32 products may use TF32, which can change between calls.
USES_TF32: Final = None


def moves(buffer: Buffer) -> bool:
    """Whether its address changes from call to call, which a graph cannot follow."""
    return buffer.kind in ("argument", "result")


def lasts(access: Access) -> bool:
    """Whether it changes a tensor that outlives the step, and so must obey the sticky flag."""
    return access.writes and access.buffer.kind in ("state", "argument")


def itemsize(access: Access) -> int:
    return access.buffer.itemsize


def _span(layout: Layout) -> int:
    return 1 + sum((n - 1) * abs(stride) for n, stride in zip(layout.shape, layout.strides, strict=True))


def footprint(access: Access) -> int:
    """The bytes that it touches. An element counts once, however often a broadcast or a window repeats it."""
    layout = access.layout
    unrepeated = prod(n for n, stride in zip(layout.shape, layout.strides, strict=True) if stride)
    return min(unrepeated, _span(layout)) * itemsize(access)


def index_types(layouts: Iterable[Layout]) -> tuple[str, str]:
    """For flat positions, and for offsets. 64-bit division is many times slower, so it is kept for large tensors."""
    reach = max(max(x.size, _span(x) + abs(x.offset)) for x in layouts)
    return ("uint32", "int32") if reach < 1 << 31 else ("int64", "int64")


def temporary(dtype: str, shape: Shape) -> Access:
    return Access(Buffer("temporary", dtype, shape), dense(shape))


def written(access: Access) -> Access:
    return access._replace(writes=True)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def braced(header: str, body: Iterable[str]) -> list[str]:
    return [f"{header} {{", *(f"    {line}" for line in body), "}"]


def named_by_content(stem: str, lines: Iterable[str]) -> str:
    return f"{stem}_{hashlib.sha256(' '.join(lines).encode()).hexdigest()[:10]}"


def operator(combine: str, dtype: str, element: str) -> str:
    return f"[]({element} a, {element} b) -> {element} {{ return {expression(combine, dtype, ['a', 'b'])}; }}"


def _pointer(slot: int, accesses: Sequence[Access]) -> str:
    access = accesses[slot]
    element = ("" if access.writes else "const ") + memory_type(access.buffer.dtype)
    others = [other for other in (*accesses[:slot], *accesses[slot + 1 :]) if other.buffer is access.buffer]
    aliased = any(access.writes or other.writes for other in others)
    place = f"fixed<{element}>(job, {slot})"
    if moves(access.buffer):
        place = f"moving<{element}>(job, {slot}) + {access.layout.offset}"
    if access.advance:
        place += f" + job.round * {access.advance}LL"
    return f"{element} *{'' if aliased else '__restrict__ '}p{slot} = {place};"


@dataclass(eq=False)
class Job:
    kind: str
    #: Statements in which access n is the pointer `pn`. They hold no address, so like jobs share a function.
    lines: list[str]
    accesses: list[Access]
    blocks: int
    #: What follows the addresses in `job.words`. Text is what an index is called, and is sent as a number.
    numbers: tuple[int | str | None, ...] = ()
    #: The accesses that move several elements at a time, and so need their buffers to be aligned.
    packed: list[Access] = field(default_factory=list)
    #: The bytes that it reads and writes, if those are not simply its accesses' footprints.
    traffic: int | None = None

    @property
    def shares_launches(self) -> bool:
        """A product does not, since the others would have to reserve as many registers and as much shared memory."""
        return self.kind != "product"

    @cached_property
    def body(self) -> list[str]:
        return [*(_pointer(slot, self.accesses) for slot in range(len(self.accesses))), *self.lines]

    @cached_property
    def function(self) -> str:
        return named_by_content(self.kind, self.body)

    def definition(self) -> str:
        return "\n".join(braced(f"INLINE void {self.function}(const Job &job)", self.body))
