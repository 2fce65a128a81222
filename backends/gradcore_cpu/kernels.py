"""A program as C functions, and the calls to them in order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import isqrt, prod
from typing import NamedTuple

from gradcore.compiler.expressions import PRELUDE, expression, memory_type
from gradcore.compiler.program import (
    Access,
    Buffer,
    Contraction,
    External,
    Kernel,
    Loop,
    Program,
    Repeat,
    Scan,
    Scatter,
    largest_divisor,
    split_reduction,
)
from gradcore.core.layout import dense
from gradcore.core.primitives import contraction_axes
from gradcore_cpu import winograd
from gradcore_cpu.contraction import LANES
from gradcore_cpu.loops import loop_source, total_type
from gradcore_cpu.repeats import in_parts
from gradcore_cpu.short_rows import with_long_rows
from gradcore_cpu.sizes import Named, Sizes
from gradcore_cpu.toolchain import read_source
from gradcore_cpu.transposes import untangled

#: The simple operations that take as long as handing a part to one thread.
_HANDOVER = 1 << 13
#: The multiply-adds of a tiled product that cost as much as one such operation.
_PRODUCT_SPEEDUP = 8
#: A large reduction with fewer items than this is split, however many threads there are, so its bits never vary.
_FEWEST_ITEMS = 8
#: A loop over fewer elements does not repay copies of its operands.
_FEWEST_REARRANGED = 1 << 13
_COSTS = {"divide": 3, "sqrt": 3, "gather": 4, "const": 0} | dict.fromkeys(("exp", "expm1", "log", "log1p", "tanh"), 12)
_COSTS |= dict.fromkeys(("pow", "sin", "cos", "tan", "atan", "remainder", "floor_divide"), 100)


class Launch(NamedTuple):
    kernel: Kernel
    #: The generated function, one of a library of products, "repeat" or "external".
    function: str
    #: What its pointers lead to.
    accesses: list[Access]
    items: int
    most_threads: int
    #: What its last pointer leads to, if its source leaves its sizes open.
    sizes: Sizes | None = None
    #: For a product: whether B goes through "pack_all".
    prepacked: bool = False
    #: For a repeat: what each round launches.
    body: Sequence[Launch] = ()
    #: In a repeat that is split by rows: for each access, the elements from one part to the next.
    gaps: Sequence[int] = ()
    #: For a function of winograd.c: its plan.
    windows: Sequence[int] = ()


def flattened(launches: Sequence[Launch]) -> Iterator[Launch]:
    for launch in launches:
        yield launch
        yield from launch.body


def source_of(functions: Mapping[str, str]) -> str:
    """A library with these names for these bodies."""
    signature = "int {}(char *const *p, int64 begin, int64 end)"
    defined = (f"{signature.format(name)} {{\n{body}\n    return 0;\n}}\n" for body, name in functions.items())
    return "\n".join([read_source("prelude.h"), PRELUDE, read_source("indexed.h"), *defined])


class Generated(NamedTuple):
    #: Function names by body: kernels that differ only in their addresses share one.
    functions: dict[str, str]
    launches: list[Launch]

    def listing(self) -> str:
        calls = _calls(self.launches, "//   ")
        return "\n".join([source_of(self.functions), "// The step calls, in order:", *calls, ""])


def _calls(launches: Sequence[Launch], margin: str) -> Iterator[str]:
    for launch in launches:
        if isinstance(launch.kernel, Repeat):
            yield f"{margin}repeat {launch.kernel.rounds} times:"
            yield from _calls(launch.body, margin + "  ")
        else:
            yield f"{margin}{launch.function} -> {launch.accesses[-1].layout.shape}"


def work(kernel: Kernel) -> int:
    """In simple operations."""
    if isinstance(kernel, Loop):
        return prod(kernel.shape) * sum(_COSTS.get(step.op, 1) for step in kernel.body)
    if isinstance(kernel, Contraction):
        a, b, _ = (access.layout.shape for access in kernel.accesses)
        return prod(map(prod, contraction_axes(a, b, kernel.batch, kernel.depth))) // _PRODUCT_SPEEDUP
    if isinstance(kernel, Repeat):
        return kernel.rounds * sum(map(work, kernel.body))
    return sum(access.layout.size for access in kernel.accesses)


def _useful_threads(kernel: Kernel) -> int:
    """The n that minimises work / n + n * handover."""
    return max(isqrt(work(kernel) // _HANDOVER), 1)


def _shareable(kernel: Kernel) -> list[Kernel]:
    if isinstance(kernel, Loop) and any(kernel.reduced) and _useful_threads(kernel) > 1:
        parts = largest_divisor(kernel.shape[kernel.reduced.index(True)], _FEWEST_ITEMS)
        if parts > 1 and loop_source(kernel)[1] < _FEWEST_ITEMS:
            return list(split_reduction(kernel, parts))
    return [kernel]


def _body(kernel: Kernel, sizes: Sizes | None) -> tuple[list[str], int]:
    if isinstance(kernel, Loop):
        return loop_source(kernel if sizes is None else sizes.of(kernel))

    def size(value: int) -> str:
        return f"{value}LL" if sizes is None else f"{Named(value, sizes)}"

    dtype, shape = kernel.accesses[-1].buffer.dtype, kernel.accesses[-1].layout.shape
    if isinstance(kernel, Scatter):
        combined, count = expression(kernel.combine, dtype, ["old", "value"]), kernel.accesses[0].layout.size
        return [f"SCATTER({memory_type(dtype)}, {combined}, {', '.join(map(size, (count, *shape)))})"], shape[1]
    if isinstance(kernel, Scan):
        outer, length, inner = shape
        return [f"SCAN({memory_type(dtype)}, {total_type('add', dtype)}, {size(length)}, {size(inner)})"], outer * inner
    return ["CHECK"], 1


class _Generator:
    def __init__(self, sizes_vary: bool) -> None:
        self.functions: dict[str, str] = {}
        self._sizes_vary = sizes_vary

    def launches(self, kernel: Kernel) -> list[Launch]:
        if isinstance(kernel, Repeat):
            return self._repeat(kernel)
        if isinstance(kernel, Contraction) and (found := winograd.plan(kernel)):
            (copies, calls), threads = found, _useful_threads(kernel)
            products = [Launch(kernel, x.function, x.accesses, x.items, threads, windows=x.fields) for x in calls]
            redo = Launch(kernel, "redo_nans", kernel.accesses, 0, isqrt(kernel.accesses[2].layout.size // _HANDOVER))
            return [*map(self._launch, copies), *products, redo]
        kernels: Sequence[Kernel] = [kernel]
        if isinstance(kernel, Loop) and not self._sizes_vary and prod(kernel.shape) >= _FEWEST_REARRANGED:
            kernels = [each for loop in untangled(kernel) for each in with_long_rows(loop)]
        return [self._launch(part) for each in kernels for part in _shareable(each)]

    def _launch(self, kernel: Kernel) -> Launch:
        name, items = ("external", 1) if isinstance(kernel, External) else ("contract", 0)
        sizes = Sizes() if self._sizes_vary and isinstance(kernel, Loop | Scatter | Scan) else None
        if not isinstance(kernel, Contraction | External):
            lines, items = _body(kernel, sizes)
            lines = lines if sizes is None else [*sizes.declarations(len(kernel.accesses)), *lines]
            body = "\n".join(f"    {line}" for line in lines)
            name = self.functions.setdefault(body, f"kernel{len(self.functions)}")
        return Launch(kernel, name, kernel.accesses, int(items), _useful_threads(kernel), sizes)

    def _repeat(self, repeat: Repeat) -> list[Launch]:
        """The repeat, after the packing of each weight that all its rounds share."""
        (kernels, parts), written = in_parts(repeat), {access.buffer for access in repeat.accesses if access.writes}
        packing, body = [], []
        for kernel, gaps in kernels:
            launch = self._launch(kernel)._replace(gaps=gaps)
            if isinstance(kernel, Contraction) and not kernel.batch:
                a, b, result = kernel.accesses
                if not b.advance and b.buffer not in written:
                    depth, columns = prod(b.layout.shape[: kernel.depth]), prod(b.layout.shape[kernel.depth :])
                    shape = depth, -(-columns // LANES) * LANES
                    packed = Access(Buffer("temporary", b.buffer.dtype, shape), dense(shape))
                    threads = max(isqrt(b.layout.size // _HANDOVER), 1)
                    owned = replace(kernel, sources=repeat.sources)
                    packing.append(Launch(owned, "pack_all", [b, packed], 0, threads, prepacked=True))
                    launch = launch._replace(accesses=[a, packed, result], prepacked=True)
            body.append(launch._replace(most_threads=1) if parts > 1 else launch)
        accesses = [access for launch in body for access in launch.accesses]
        return [*packing, Launch(repeat, "repeat", accesses, parts, _useful_threads(repeat), body=body)]


def generate(program: Program) -> Generated:
    generator = _Generator(program.sizes_vary)
    return Generated(generator.functions, [each for kernel in program.kernels for each in generator.launches(kernel)])
