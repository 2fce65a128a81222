"""Sharing a `Repeat` among threads by rows, so that they meet once and not at every kernel of every round."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from gradcore.compiler.program import Access, Buffer, Contraction, Kernel, Loop, Repeat, largest_divisor

#: A part with fewer rows would leave too much of a product's last tile empty.
_FEWEST_ROWS = 12
#: Every part reads all the weights. Larger ones stay in the caches only if the threads share out their columns.
_MOST_WEIGHT_BYTES = 384 << 10


class Part(NamedTuple):
    """A kernel's work on the first rows, and for each access, the elements from there to the next part."""

    kernel: Kernel
    gaps: list[int]


def _first_rows(access: Access, parts: int) -> tuple[Access, int]:
    (rows, *rest), strides = access.layout.shape, access.layout.strides
    return access._replace(layout=access.layout._replace(shape=(rows // parts, *rest))), rows // parts * strides[0]


def _part_of(kernel: Kernel, parts: int) -> Part | None:
    if isinstance(kernel, Loop) and not (kernel.shape[0] % parts or kernel.reduced[0] or kernel.positions):
        accesses, gaps = zip(*[_first_rows(access, parts) for access in kernel.accesses], strict=True)
        if all(step.op != "gather" for step in kernel.body):
            return Part(replace(kernel, shape=accesses[0].layout.shape, accesses=list(accesses)), list(gaps))
    if isinstance(kernel, Contraction) and not (kernel.batch or kernel.accesses[0].layout.shape[0] % parts):
        (a, gap), (result, result_gap) = (_first_rows(access, parts) for access in kernel.accesses[::2])
        return Part(replace(kernel, accesses=[a, kernel.accesses[1], result]), [gap, 0, result_gap])
    return None


def _are_independent(body: list[Part], parts: int) -> bool:
    """Whether all that is written can be cut into stretches that each belong to one part, in every round."""
    written = {access.buffer for part in body for access in part.kernel.accesses if access.writes}
    stretches: dict[Buffer, int] = {}
    for kernel, gaps in body:
        for access, gap in zip(kernel.accesses, gaps, strict=True):
            if access.buffer in written:
                shape, strides, offset = access.layout
                if gap <= 0 or stretches.setdefault(access.buffer, gap) != gap or min(strides) < 0:
                    return False
                reach = sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
                if access.advance % (gap * parts) or offset % (gap * parts) + reach >= gap:
                    return False
    return True


def in_parts(repeat: Repeat) -> tuple[list[Part], int]:
    """The body of the first part, and how many there are. No bit of the result depends on that."""
    products = [kernel.accesses for kernel in repeat.body if isinstance(kernel, Contraction)]
    if products and sum(b.layout.size * b.buffer.itemsize for _, b, _ in products) <= _MOST_WEIGHT_BYTES:
        rows = products[0][0].layout.shape[0]
        parts = largest_divisor(rows, rows // _FEWEST_ROWS)
        body = [part for kernel in repeat.body if (part := _part_of(kernel, parts))]
        if parts > 1 and len(body) == len(repeat.body) and _are_independent(body, parts):
            return body, parts
    return [Part(kernel, [0] * len(kernel.accesses)) for kernel in repeat.body], 1
