"""Knowing a row again when a bag trains on. In any seat but its own, it would meet its target in the levels' means."""

from __future__ import annotations

import numpy as np
import pandas as pd

from gradcore.core.backend import HostArray
from gradcore.models.bag import seated
from gradcore.training.examples import Rows


def _fingerprints(rows: Rows) -> HostArray:
    cells = np.column_stack([rows.inputs, rows.targets]).astype(np.float32) + np.float32(0)  # Without -0.0.
    return np.asarray(pd.util.hash_pandas_object(pd.DataFrame(cells), index=False))


class Seating:
    """The seats of the encoded rows that a bag has counted, and the seat that any other row gets."""

    def __init__(self, rows: Rows, seats: HostArray, new: int) -> None:
        self._fingerprints, firsts = np.unique(_fingerprints(rows), return_index=True)
        self._seats, self._new = seats[firsts].astype(np.uint8), new

    def seat(self, rows: Rows) -> Rows:
        sought = _fingerprints(rows)
        nearest = np.searchsorted(self._fingerprints[:-1], sought)
        seats = np.where(self._fingerprints[nearest] == sought, self._seats[nearest], self._new)
        return Rows(seated(rows.inputs, seats), rows.targets, rows.weights)
