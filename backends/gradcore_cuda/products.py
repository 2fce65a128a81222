"""A contraction as a cuBLAS call. An operand that is not a stack of plain matrices is first copied into one.

For a convolution's windows that copy would be im2col, which repeats each element. A large one is left to tiles.py.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, prod
from typing import NamedTuple

from gradcore.compiler.program import Access, Contraction
from gradcore.core.backend import CannotCompile
from gradcore.core.layout import Shape, dense
from gradcore.core.primitives import contraction_axes
from gradcore_cuda.jobs import Job, footprint, itemsize, moves, temporary, written
from gradcore_cuda.loops import copy_job
from gradcore_cuda.tiles import Factor, tiled_jobs

#: The largest copy that may repeat elements. One this small stays in the cache, and spares NVRTC a long kernel.
LARGEST_UNFOLDING = 1 << 20


class Matrices(NamedTuple):
    """How a stack of matrices lies in memory, in elements."""

    #: Whether a column's elements are neighbours, and not a row's.
    transposed: bool
    leading: int
    stride: int


@dataclass(eq=False)
class Product:
    """`c = a @ b`. The layouts of a, b and c have three axes, and each fits `as_matrices`."""

    accesses: list[Access]
    #: Whether TF32 holds its operands exactly.
    fits_tf32: bool = False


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
    #: The axes of its batch, its rows and its columns.
    groups: tuple[range, ...]

    def extents(self) -> Shape:
        return tuple(prod(self.access.layout.shape[axis] for axis in group) for group in self.groups)

    def in_place(self) -> Access | None:
        layout = self.access.layout.reshape(self.extents())
        access = None if layout is None else self.access._replace(layout=layout)
        return access if access is not None and as_matrices(access) else None

    def copy_bytes(self) -> int:
        return self.access.layout.size * itemsize(self.access)

    def unfolds(self) -> bool:
        return self.in_place() is None and self.copy_bytes() > max(footprint(self.access), LARGEST_UNFOLDING)

    def copied(self) -> tuple[Job, _Operand]:
        """The copy keeps the group with the nearest neighbours innermost, so that it reads as well as it writes."""
        layout, (count, rows, columns) = self.access.layout, self.extents()
        down, across = (
            min((abs(layout.strides[axis]) or inf for axis in group if layout.shape[axis] > 1), default=inf)
            for group in self.groups[1:]
        )
        order = (0, 2, 1) if down < across else (0, 1, 2)
        source = layout.permute([axis for group in order for axis in self.groups[group]])
        copy = temporary(self.access.buffer.dtype, tuple((count, rows, columns)[group] for group in order))
        matrices = copy._replace(layout=copy.layout.permute(order))
        return copy_job(self.access._replace(layout=source), copy), _grouped(matrices, 1, 1, 1)

    def as_factor(self, is_left: bool) -> Factor:
        batch, rows, columns = (self.access.layout.permute(group).merged() for group in self.groups)
        return Factor(self.access, batch, *((rows, columns) if is_left else (columns, rows)))


def _grouped(access: Access, *counts: int) -> _Operand:
    ends = itertools.accumulate(counts, initial=0)
    return _Operand(access, tuple(itertools.starmap(range, itertools.pairwise(ends))))


def _in_tiles(operands: list[_Operand], result: Access, fits_tf32: bool) -> Iterator[Job]:
    factors = []
    for side, operand in enumerate(operands):
        # Every block reads the smaller operand, such as a convolution's filters, so it should lie in order.
        is_smaller = operand.copy_bytes() < operands[1 - side].copy_bytes() and not operand.unfolds()
        if is_smaller and operand.as_factor(side == 0).width() == 1 and operand.in_place() is None:
            job, operand = operand.copied()
            yield job
        factors.append(operand.as_factor(side == 0))
    yield from tiled_jobs(factors, result, fits_tf32)


def _by_cublas(operands: list[_Operand], result: Access, fits_tf32: bool) -> Iterator[Job | Product]:
    """Its addresses do not follow the frame, so arguments and results go through temporaries."""
    accesses = []
    for operand in operands:
        access = operand.in_place()
        if access is None:
            job, copy = operand.copied()
            access = copy.access
            yield job
        accesses.append(access)
    shape = *accesses[0].layout.shape[:2], accesses[1].layout.shape[2]
    if max(*shape, accesses[0].layout.shape[2]) >= 1 << 31:
        raise CannotCompile("a side of one of its matrices has 2**31 elements or more, which cuBLAS does not take")
    result = result._replace(layout=dense(shape)._replace(offset=result.layout.offset))
    staged = temporary(result.buffer.dtype, shape) if moves(result.buffer) else result
    yield Product([*accesses, written(staged)], fits_tf32)
    if staged is not result:
        yield copy_job(staged, result)


def product_steps(contraction: Contraction) -> Iterator[Job | Product]:
    a, b, result = contraction.accesses
    batch, rows, depth, columns = map(
        len, contraction_axes(a.layout.shape, b.layout.shape, contraction.batch, contraction.depth)
    )
    operands = [_grouped(a, batch, rows, depth), _grouped(b, batch, depth, columns)]
    multiply = _in_tiles if any(operand.unfolds() for operand in operands) else _by_cublas
    return multiply(operands, result, contraction.from_halves)
