"""From what an estimator is given to the rows that its network takes."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import validate_data

from gradcore.core import devices
from gradcore.core.backend import Backend, HostArray
from gradcore.core.errors import DataError, GradcoreWarning
from gradcore.data.tables import limits
from gradcore.data.tables.encoder import Encoder
from gradcore.data.tables.features import Number
from gradcore.data.tables.format import Format
from gradcore.data.tables.reading import read_table
from gradcore.data.tables.scaling import robust_scale, scaled
from gradcore.data.tables.table import Table
from gradcore.training.examples import Rows


def home_of(data: Any) -> Backend:
    """The backend of the GPU that an array is on, and otherwise the CPU's."""
    if devices.is_array(data) and (backend := devices.backend_of(data)).device.type in devices.kinds():
        return backend
    return devices.backend_for("cpu")


def on_host(data: Any) -> Any:
    home = home_of(data)
    return data if home is devices.backend_for("cpu") else home.to_host(home.accept(data))


def is_mixed(data: Any) -> bool:
    """Whether this is a DataFrame with text, categories or dates."""
    return isinstance(data, pd.DataFrame) and any(dtype.kind not in "biuf" for dtype in data.dtypes)


def checked(estimator: Any, data: Any, *, reset: bool, as_table: bool) -> Any:
    """A DataFrame or a dense array, after scikit-learn's checks of the columns' names and number."""
    data = on_host(data)
    if as_table:
        validate_data(estimator, data, reset=reset, skip_check_array=True)
        return data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
    floats = [np.float64, np.float32]
    data = validate_data(estimator, data, reset=reset, dtype=floats, accept_sparse="csr", ensure_all_finite="allow-nan")
    if sparse.issparse(data):
        limits.require_at_most(limits.CELLS, data.shape[0] * data.shape[1], "cells")
        return data.toarray()
    return data


def names_of(y: Any) -> list[str]:
    names = y.columns if isinstance(y, pd.DataFrame) else [getattr(y, "name", None)]
    return [name for name in names if isinstance(name, str) and name]


def target_names(known: Sequence[str], count: int) -> Sequence[str]:
    return known if len(set(known)) == count else ["target"] if count == 1 else [f"target{n + 1}" for n in range(count)]


def joined(parts: Sequence[Rows]) -> Rows:
    """Checked rows, end to end. A column that any part declares as categories stays so."""
    inputs: Any = [part.inputs for part in parts]
    if isinstance(inputs[0], pd.DataFrame):
        frames = [frame.set_axis(inputs[0].columns, axis=1) for frame in inputs]
        declared = {name: "category" for frame in frames for name, dtype in frame.dtypes.items() if dtype == "category"}
        inputs = pd.concat(frames, ignore_index=True).astype(declared)
    else:
        inputs = np.concatenate(inputs)
    return Rows(inputs, np.concatenate([part.targets for part in parts]), np.concatenate([p.weights for p in parts]))


class ArrayInputs:
    """Every column is a quantity. One that had gaps in training gets a second, which marks them."""

    cardinalities: Sequence[int] = ()
    notes: Sequence[str] = ()

    def __init__(self, data: HostArray, rows: HostArray) -> None:
        self._center, self._spread = robust_scale(data[rows[:: len(rows) // 100_000 + 1]])
        self._gapped = np.flatnonzero(np.isnan(data)[rows].any(axis=0))

    def encode(self, data: HostArray, *, warn: bool) -> HostArray:
        parts = [scaled(data, self._center, self._spread), np.isnan(data[:, self._gapped])]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def as_encoder(self, names: Sequence[str]) -> tuple[Encoder, list[int] | None]:
        """What reads a file's columns alike, and the order that its results must be put in."""
        scales = zip(names, self._center.tolist(), self._spread.tolist(), strict=True)
        encoder = Encoder([Number(name, scale, at in self._gapped, "", ()) for at, (name, *scale) in enumerate(scales)])
        starts = [span.start for span in encoder.spans.values()]
        return encoder, [*starts, *(starts[at] + 1 for at in self._gapped)]


def _without_flags(message: str) -> str:
    """A message about a table ends in advice for the command line, which an estimator's user cannot follow."""
    sentences = re.split(r"(?<=\.) ", message)
    facts = list(takewhile(lambda sentence: not re.search(r"(^| )--[a-z]", sentence), sentences))
    advice = "To change how a column is read, convert it in X: to numbers, to datetimes, or to the dtype category."
    return " ".join(facts if facts == sentences else [*facts, advice])


@contextmanager
def _reworded(table: Table) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(_without_flags(str(error))) from None
    table.notes[:] = map(_without_flags, table.notes)


class FrameInputs:
    """The columns have the types that `gradcore train` would give them, but the dtype `category` is believed."""

    def __init__(self, frame: pd.DataFrame, rows: HostArray) -> None:
        self._names = list(frame.columns)  # An Index would tie a pickle to one version of pandas.
        table = self._table(frame)
        declared = [c for c, dtype in zip(table.columns, frame.dtypes, strict=True) if dtype == "category"]
        with _reworded(table):
            self._encoder = Encoder.fit(table, table.columns, rows, categorical=declared)
        self.cardinalities, self.notes = self._encoder.cardinalities, table.notes
        if surprises := [note for note in self.notes if not note.startswith(("Numbers:", "Dates:", "Categories:"))]:
            warnings.warn(" ".join(surprises), GradcoreWarning, stacklevel=4)

    def as_encoder(self, names: Sequence[str]) -> tuple[Encoder, list[int] | None]:
        renamed = dict(zip((str(name).strip() for name in self._names), names, strict=True))
        features = [replace(feature, name=renamed[feature.name]) for feature in self._encoder.features]
        return Encoder(features, [renamed[name] for name in self._encoder.ids]), None

    def _table(self, frame: pd.DataFrame) -> Table:
        table = read_table(frame.set_axis(self._names, axis=1), (), Format())
        table.notes.clear()
        return table

    def encode(self, frame: pd.DataFrame, *, warn: bool) -> HostArray:
        table = self._table(frame)
        with _reworded(table):
            inputs = self._encoder.encode(table)
        if warn and (news := [note for note in table.notes if note not in self.notes]):
            warnings.warn(" ".join(news), GradcoreWarning, stacklevel=4)
        return inputs
