"""The offset tables that contract.c multiplies through."""

from __future__ import annotations

import ctypes
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.layout import Layout
from gradcore_cpu.pool import address


class Plan(NamedTuple):
    #: The fields of the C struct of the same name.
    record: HostArray
    tables: list[HostArray]
    items: int


def _offsets(layout: Layout, start: int, stop: int | None) -> HostArray:
    """The offset of each element along some axes, in row-major order."""
    offsets = np.zeros(1, np.int64)
    for size, stride in zip(layout.shape[start:stop], layout.strides[start:stop], strict=True):
        offsets = np.add.outer(offsets, np.arange(size) * stride).ravel()
    return offsets


@lru_cache(maxsize=64)
def plan(library: ctypes.CDLL, a: Layout, b: Layout, batch: int, depth: int) -> Plan:
    first_depth = len(a.shape) - depth
    tables = [_offsets(a, 0, batch), _offsets(a, batch, first_depth), _offsets(a, first_depth, None)]
    tables += [_offsets(b, 0, batch), _offsets(b, batch, batch + depth), _offsets(b, batch + depth, None)]
    matrices, rows, length, _, _, columns = map(len, tables)
    # Threads that share out rows each pack all of B, so columns are shared out when they are the longer side.
    by_columns = columns > rows
    band = ctypes.c_int64.in_dll(library, "tile_columns" if by_columns else "tile_rows").value
    bands = -(-(columns if by_columns else rows) // band)
    record = np.array([rows, columns, length, band, bands, by_columns, *map(address, tables)], np.int64)
    return Plan(record, tables, matrices * bands)
