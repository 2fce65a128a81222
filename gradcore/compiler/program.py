"""What the compiler hands to a backend: a list of kernels over numbered buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from gradcore.core.errors import OutOfRangeError
from gradcore.core.layout import Layout, Shape, dense
from gradcore.core.primitives import contraction_axes, out_of_range

Kind = Literal["argument", "state", "result", "scalars", "temporary", "shared"]


@dataclass(eq=False)
class Buffer:
    """Memory that kernels use. Arguments and results move from call to call; state and temporaries do not.

    No program has a "shared" one. That is what every round of a `Repeat` reads, while its body is being lowered.
    """

    kind: Kind
    dtype: str
    shape: Shape
    #: The position among the program's arguments, state or results.
    index: int = 0

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.itemsize


class Access(NamedTuple):
    buffer: Buffer
    layout: Layout
    writes: bool = False
    #: In a `Repeat`, the elements by which it moves from one round to the next.
    advance: int = 0

    @property
    def byte_offset(self) -> int:
        return self.layout.offset * self.buffer.itemsize


class Instruction(NamedTuple):
    """One value in a loop's body. `args` are positions of earlier instructions.

    | op       | detail                  | meaning                                                      |
    |----------|-------------------------|--------------------------------------------------------------|
    | const    | the number              |                                                              |
    | position | index into `positions`  | that layout's offset at this point of the loop               |
    | load     | index into `accesses`   |                                                              |
    | gather   | (access, stride, rows)  | a load `args[0]` rows further on, clamped into range         |
    | store    | index into `accesses`   | stores come last, so loads see the values from before        |
    | reduce   | (access, combining op)  | combine `args[0]` over the reduced axes, and store the total |
    | others   |                         | the array-API function of that name                          |
    """

    op: str
    dtype: str
    args: tuple[int, ...] = ()
    detail: Any = None


@dataclass
class _Work:
    #: For each primitive in it, the position of its step among those that were compiled.
    sources: Sequence[int] = field(default=(), kw_only=True, compare=False, repr=False)


@dataclass
class Loop(_Work):
    """Elementwise work and reductions over one index space. Every layout has its shape, of at least one axis."""

    shape: Shape
    reduced: tuple[bool, ...]
    accesses: list[Access]
    positions: list[Layout]
    body: list[Instruction]


@dataclass
class Contraction(_Work):
    """`Primitives.contract` of two strided operands into a dense result: accesses are a, b and the result.

    All have one dtype, unless the backend multiplies bfloat16. Then a and b may be that, and the result is float32.
    """

    accesses: list[Access]
    batch: int
    depth: int
    #: Whether both operands were widened from half precision, and so lose nothing in a format with fewer digits.
    from_halves: bool = False


@dataclass
class Scatter(_Work):
    """`Primitives.scatter`, in order of index: accesses are index (n), values (n, width) and result (rows, width).

    All are dense. An index out of range is skipped.
    """

    accesses: list[Access]
    combine: str


@dataclass
class Scan(_Work):
    """A running sum along the middle axis: accesses are the input and the result, dense (outer, length, inner)."""

    accesses: list[Access]


@dataclass
class Check(_Work):
    """Fault unless the two int64 scalars, an index's least and greatest values, lie in `low <= value < high`.

    A kernel that updates state which the step also reads comes after every check, and must not run after a fault.
    """

    accesses: list[Access]
    low: int
    high: int
    what: str

    def error(self, value: int) -> OutOfRangeError:
        return out_of_range(self.what, value, self.low, self.high)


@dataclass
class External(_Work):
    """`Primitives.external`: call `function` with the two dense accesses, as arrays of the backend's library."""

    accesses: list[Access]
    function: Callable[[Any, Any], None]


@dataclass
class Repeat(_Work):
    """`Primitives.recur`: run `body` for some rounds. Its layouts are those of the first round."""

    body: list[Kernel]
    rounds: int

    @property
    def accesses(self) -> list[Access]:
        return [access for kernel in self.body for access in kernel.accesses]


Kernel = Loop | Contraction | Scatter | Scan | Check | External | Repeat


@dataclass(eq=False)
class Program:
    """Kernels in an order that works. The scalars buffer holds `scalar_count` float64 values."""

    kernels: list[Kernel]
    results: list[Buffer]
    scalar_count: int
    #: Whether programs that differ from it only in their sizes are likely, so that kernels should leave those open.
    sizes_vary: bool = False


def described(kernel: Kernel) -> str:
    """Its kind and size, for a profile."""
    kind, shape = type(kernel).__name__.lower(), kernel.accesses[-1].layout.shape
    if isinstance(kernel, Loop):
        kind, shape = "reduction" if any(kernel.reduced) else kind, kernel.shape
    elif isinstance(kernel, Contraction):
        a, b, _ = (access.layout.shape for access in kernel.accesses)
        count, *sides = map(prod, contraction_axes(a, b, kernel.batch, kernel.depth))
        kind, shape = "product", (count, *sides) if count > 1 else tuple(sides)
    elif isinstance(kernel, Repeat):
        shape = (kernel.rounds,)
    return f"{kind} {'×'.join(map(str, shape))}".strip()


def split_reduction(loop: Loop, parts: int) -> list[Loop]:
    """Two loops for one: `parts` partial totals along the outermost reduced axis, then their total.

    `parts` must divide that axis. It gives a reduction with few results enough independent work to share out.
    """
    axis = loop.reduced.index(True)
    shape = (*loop.shape[:axis], parts, loop.shape[axis] // parts, *loop.shape[axis + 1 :])
    reduced = (*loop.reduced[:axis], False, *loop.reduced[axis:])
    kept = tuple(n for n, gone in zip(loop.shape, loop.reduced, strict=True) if not gone)
    partial_layout = dense((parts, *kept))

    def split(layout: Layout) -> Layout:
        strides = layout.strides
        return Layout(shape, (*strides[:axis], strides[axis] * shape[axis + 1], *strides[axis:]), layout.offset)

    remaining = iter(partial_layout.strides[1:])
    spread = [0 if gone else next(remaining) for gone in loop.reduced]
    spread.insert(axis, partial_layout.strides[0])
    first = replace(loop, shape=shape, reduced=reduced, positions=[split(layout) for layout in loop.positions])
    first.accesses = [access._replace(layout=split(access.layout)) for access in loop.accesses]
    second = Loop(partial_layout.shape, (True, *[False] * len(kept)), [], [], [], sources=loop.sources)
    totals = []
    for instruction in loop.body:
        if instruction.op == "reduce":
            slot, combine = instruction.detail
            partials, total = Buffer("temporary", instruction.dtype, partial_layout.shape), loop.accesses[slot]
            first.accesses[slot] = Access(partials, Layout(shape, tuple(spread)), True)
            strides = (0, *(s for s, gone in zip(total.layout.strides, loop.reduced, strict=True) if not gone))
            count = len(second.accesses)
            second.accesses.append(Access(partials, partial_layout))
            second.accesses.append(total._replace(layout=Layout(second.shape, strides, total.layout.offset)))
            totals.append(Instruction("reduce", instruction.dtype, (len(second.body),), (count + 1, combine)))
            second.body.append(Instruction("load", instruction.dtype, (), count))
    second.body += totals
    return [first, second]


def collapsed(loop: Loop) -> Loop:
    """Join neighbouring axes wherever every layout runs straight across them, and see which of those are reduced."""
    shape, layouts = loop.shape, [*(access.layout for access in loop.accesses), *loop.positions]
    ends = [
        axis
        for axis in range(len(shape))
        if axis == len(shape) - 1 or any(x.strides[axis] != x.strides[axis + 1] * shape[axis + 1] for x in layouts)
    ]
    joined = tuple(prod(shape[start + 1 : end + 1]) for start, end in zip([-1, *ends], ends, strict=False)) or (1,)
    layouts = [Layout(joined, tuple(x.strides[axis] for axis in ends) or (0,), x.offset) for x in layouts]
    accesses = [Access(x.buffer, layout, x.writes) for x, layout in zip(loop.accesses, layouts, strict=False)]
    totals = [layouts[step.detail[0]].strides for step in loop.body if step.op == "reduce"]
    reduced = tuple(bool(totals) and totals[0][axis] == 0 for axis in range(len(joined)))
    return Loop(joined, reduced, accesses, layouts[len(accesses) :], loop.body, sources=loop.sources)


def largest_divisor(n: int, limit: int) -> int:
    return next(d for d in range(max(min(n, limit), 1), 0, -1) if n % d == 0)


def buffers_of(kernels: Sequence[Kernel], kind: Kind, *, written: bool = False) -> list[Buffer]:
    accesses = (access for kernel in kernels for access in kernel.accesses if access.writes or not written)
    return list(dict.fromkeys(access.buffer for access in accesses if access.buffer.kind == kind))
