"""The offset tables that contract.c and bfloat16.c multiply through."""

from __future__ import annotations

import ctypes
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.layout import Layout
from gradcore_cpu.pool import address

_NARROW = 13
_FEWEST_ROWS = 48
_MOST_DOTTED_ROWS, _DEPTH_PER_DOTTED_ROW = 8, 64
_MOST_SHARED = 1 << 16
#: Elements in the widest vector, to which the last panel of a packed B is filled up.
LANES = 16


class Offsets(NamedTuple):
    #: The fields of the C struct Plan.
    record: HostArray
    tables: list[HostArray]
    #: For each function of contract.c.
    items: dict[str, int]


def _offsets(layout: Layout, start: int, stop: int | None) -> HostArray:
    """The offset of each element along some axes, in row-major order."""
    offsets = np.zeros(1, np.int64)
    for size, stride in zip(layout.shape[start:stop], layout.strides[start:stop], strict=True):
        offsets = np.add.outer(offsets, np.arange(size) * stride).ravel()
    return offsets


@lru_cache(maxsize=64)
def plan(library: ctypes.CDLL, a: Layout, b: Layout, batch: int, depth: int, prepacked: bool = False) -> Offsets:
    tile_rows, tile_columns, packs_a = (ctypes.c_int64 * 3).in_dll(library, "traits")
    first_depth = len(a.shape) - depth
    # Any order of the depth axes gives the product. That of the larger packed operand lets it move by whole vectors.
    strides = a.strides[first_depth:] if packs_a and a.size > b.size else b.strides[batch:]
    order = sorted(range(depth), key=lambda axis: -abs(strides[axis]))
    a = a.permute([*range(first_depth), *(first_depth + axis for axis in order)])
    b = b.permute([*range(batch), *(batch + axis for axis in order), *range(batch + depth, len(b.shape))])
    tables = [_offsets(a, 0, batch), _offsets(a, batch, first_depth), _offsets(a, first_depth, None)]
    tables += [_offsets(b, 0, batch), _offsets(b, batch, batch + depth), _offsets(b, batch + depth, None)]
    matrices, rows, length, _, _, columns = map(len, tables)
    # Vectors run along the result's rows. If those are short, and A's columns lie along memory, use its columns.
    swapped = columns < _NARROW <= min(rows, length) // 4 and tables[1][1] == 1 and not (prepacked or packs_a)
    if swapped:
        tables, rows, columns = [tables[n] for n in (3, 5, 4, 0, 2, 1)], columns, rows
    is_thin = rows <= min(_MOST_DOTTED_ROWS, length // _DEPTH_PER_DOTTED_ROW) and not (swapped or prepacked)
    by_dots = is_thin and all(np.array_equal(tables[n], np.arange(length)) for n in (2, 4))
    # Rows stay with the core that the next loop gives them to. But threads that share out rows each read all of B.
    by_columns = columns > rows and (rows < _FEWEST_ROWS or length * columns > _MOST_SHARED)
    band = tile_columns if by_columns else tile_rows
    bands = -(-(columns if by_columns else rows) // band)
    fields = [rows, columns, length, band, bands, by_columns, swapped, prepacked, by_dots, *map(address, tables)]
    items = {"contract": matrices * bands, "pack_all": -(-columns // tile_columns), "redo_nans": rows}
    return Offsets(np.array(fields, np.int64), tables, items)
