"""A contraction as cuBLAS calls. An operand that is not a stack of plain matrices is first copied into one.

For a convolution's windows that copy is im2col. It is made a piece at a time, so its memory is bounded.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, prod
from typing import NamedTuple

import numpy as np

from gradcore.compiler.program import Access, Contraction
from gradcore.core.backend import CannotCompile
from gradcore.core.layout import Shape, dense
from gradcore.core.primitives import contraction_axes
from gradcore_cuda.jobs import Job, ceil_div, moves, temporary
from gradcore_cuda.loops import copy_job

#: The most that the copy of one operand takes at a time.
WORKSPACE_BYTES = 128 << 20


class Matrices(NamedTuple):
    """How a stack of matrices lies in memory, in elements."""

    #: Whether a column's elements are neighbours, and not a row's.
    transposed: bool
    leading: int
    stride: int


@dataclass(eq=False)
class Product:
    """`c = a @ b`, or `c += a @ b`. The layouts of a, b and c have three axes, and each fits `as_matrices`."""

    accesses: list[Access]
    accumulates: bool


def as_matrices(access: Access) -> Matrices | None:
    """None unless cuBLAS can use the memory where it is."""
    (count, rows, columns), (stride, down, across) = access.layout.shape, access.layout.strides
    if moves(access.buffer) or (count > 1 and stride < 0):
        return None
    for transposed, lines, length, between, within in (
        (False, rows, columns, down, across),
        (True, columns, rows, across, down),
    ):
        leading = between if lines > 1 else length
        if (within == 1 or length == 1) and length <= leading < 1 << 31:
            return Matrices(transposed, leading, stride if count > 1 else 0)
    return None


class _Operand(NamedTuple):
    access: Access
    #: Its batch, row and column axes, as numbers that the three operands share.
    groups: tuple[Shape, Shape, Shape]

    def place_of(self, axis: int) -> int:
        return sum(self.groups, ()).index(axis)

    def length(self, axis: int) -> int:
        return self.access.layout.shape[self.place_of(axis)]

    def extents(self) -> Shape:
        return tuple(prod(map(self.length, group)) for group in self.groups)

    def in_place(self) -> Access | None:
        layout = self.access.layout.reshape(self.extents())
        access = None if layout is None else self.access._replace(layout=layout)
        return access if access is not None and as_matrices(access) else None

    def copies_transposed(self) -> bool:
        """A copy keeps the group with the nearest neighbours innermost, so that it reads as well as it writes."""
        strides = self.access.layout.strides
        down, across = (
            min((abs(strides[self.place_of(axis)]) or inf for axis in group if self.length(axis) > 1), default=inf)
            for group in self.groups[1:]
        )
        return down < across

    def copy_order(self) -> Shape:
        batch, rows, columns = self.groups
        return batch + (columns + rows if self.copies_transposed() else rows + columns)

    def cut(self, axis: int, part: slice) -> _Operand:
        if not any(axis in group for group in self.groups):
            return self
        layout = self.access.layout.index((*[slice(None)] * self.place_of(axis), part))
        return self._replace(access=self.access._replace(layout=layout))


def _pieces(operands: list[_Operand], accumulates: bool) -> Iterator[tuple[list[_Operand], bool]]:
    """Cut along the outermost axis of an operand's copy until every copy fits the workspace."""
    for operand in operands[:2]:
        nbytes = operand.access.layout.size * np.dtype(operand.access.buffer.dtype).itemsize
        if nbytes > WORKSPACE_BYTES and operand.in_place() is None:
            axis = next(axis for axis in operand.copy_order() if operand.length(axis) > 1)
            length, is_depth = operand.length(axis), axis in operands[0].groups[2]
            most = max(WORKSPACE_BYTES // (nbytes // length), 1)
            step = ceil_div(length, ceil_div(length, most))
            for start in range(0, length, step):
                parts = [whole.cut(axis, slice(start, start + step)) for whole in operands]
                yield from _pieces(parts, accumulates or (is_depth and start > 0))
            return
    yield operands, accumulates


def _copied(operand: _Operand) -> tuple[Job, Access]:
    source, (count, rows, columns) = operand.access, operand.extents()
    copy = temporary(source.buffer.dtype, (count, rows, columns))
    ordered = source.layout.permute([operand.place_of(axis) for axis in operand.copy_order()])
    layout = dense((count, columns, rows)).permute((0, 2, 1)) if operand.copies_transposed() else copy.layout
    return copy_job(source._replace(layout=ordered), copy), copy._replace(layout=layout)


def product_steps(contraction: Contraction) -> Iterator[Job | Product]:
    """The contraction's result must be at a fixed address."""
    a, b, c = contraction.accesses
    extents = contraction_axes(a.layout.shape, b.layout.shape, contraction.batch, contraction.depth)
    if max(map(prod, extents)) >= 1 << 31:
        raise CannotCompile("a side of one of its matrices has 2**31 elements or more, which cuBLAS does not take")
    numbers = iter(range(sum(map(len, extents))))
    batch, rows, depth, columns = (tuple(next(numbers) for _ in group) for group in extents)
    whole = [_Operand(a, (batch, rows, depth)), _Operand(b, (batch, depth, columns))]
    # The latest copy of each operand, which the next piece may be able to use again.
    latest: dict[int, tuple[_Operand, Access]] = {}
    for operands, accumulates in _pieces([*whole, _Operand(c, (batch, rows, columns))], False):
        accesses = []
        for side, operand in enumerate(operands):
            if side not in latest or latest[side][0] != operand:
                access = operand.in_place()
                if access is None:
                    job, access = _copied(operand)
                    yield job
                latest[side] = operand, access
            accesses.append(latest[side][1])
        yield Product(accesses, accumulates)
