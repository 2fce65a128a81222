"""From a table's columns to a model's inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.tables import inference
from gradcore.data.tables.features import Category, Date, Feature, Number
from gradcore.data.tables.table import Column, Table
from gradcore.data.tables.words import counted, listed, name_key, quoted, suggestion

_KINDS: dict[str, type[Feature]] = {"number": Number, "date": Date, "category": Category}


@dataclass(frozen=True)
class Encoder:
    """An encoded row is the scaled quantities, then one code for each category."""

    features: Sequence[Feature]
    #: The columns that name the rows.
    ids: Sequence[str] = ()

    @classmethod
    def fit(
        cls,
        table: Table,
        columns: Sequence[Column],
        rows: HostArray,
        *,
        categorical: Collection[Column] = (),
        numeric: Collection[Column] = (),
        targets: HostArray | None = None,
    ) -> Encoder:
        """Learn from some rows of some columns, and add what was decided to the table's notes."""
        decided: dict[Column, Feature | str] = {}
        for column in columns:
            if not column.name:
                decided[column] = "no name"
            elif table[column.name] is not column:
                decided[column] = "a copy"
            elif column in categorical:
                decided[column] = inference.as_category(table, column, rows, forced=True)
            elif column in numeric:
                decided[column] = inference.as_number(table, column, rows)
            else:
                decided[column] = inference.infer(table, column, rows, targets)
        features = [feature for feature in decided.values() if not isinstance(feature, str)]
        left_out = [
            f"{column.name or f'column {table.columns.index(column) + 1}'} ({reason})"
            for column, reason in decided.items()
            if isinstance(reason, str) and (column.name or (column.texts != "").any())
        ]
        if not features:
            raise DataError(
                f"No column is left to learn from in {counted(len(rows), 'training row')}"
                f"{': ' if left_out else ''}{listed(left_out)}. "
                "--numeric or --categorical keeps a column."
            )
        for heading, kind in (("Numbers", Number), ("Dates", Date), ("Categories", Category)):
            if names := [_described(feature) for feature in features if isinstance(feature, kind)]:
                table.note(f"{heading}: {listed(names, 30)}.")
        if left_out:
            table.note(f"Left out: {listed(left_out, 30)}. --numeric or --categorical keeps a column.")
        numbers = [column for column, feature in decided.items() if isinstance(feature, Number)]
        for marker in filter(None, (inference.suspected_marker(column, rows) for column in numbers)):
            table.note(f"{marker} is frequent and far below the rest. If it marks gaps, pass --missing={marker}.")
        ids = [column.name for column, reason in decided.items() if reason == inference.ID]
        # By name, so that the order of a file's columns does not change the model.
        return cls(sorted(features, key=lambda feature: (isinstance(feature, Category), name_key(feature.name))), ids)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def levels(self) -> dict[str, Sequence[str]]:
        return {feature.name: feature.levels for feature in self.features if isinstance(feature, Category)}

    @property
    def quantities(self) -> int:
        return sum(feature.width for feature in self.features if not isinstance(feature, Category))

    @property
    def cardinalities(self) -> list[int]:
        return [len(feature.levels) + 1 for feature in self.features if isinstance(feature, Category)]

    @property
    def spans(self) -> dict[str, slice]:
        """Where each column lies in an encoded row."""
        ends = accumulate((feature.width for feature in self.features), initial=0)
        return {name: slice(*span) for name, span in zip(self.names, pairwise(ends), strict=True)}

    def encode(self, table: Table) -> HostArray:
        """A float32 row for each of the table's, with columns matched by name."""
        # Where the model has both `x` and `X`, one column cannot stand for the two.
        known = {table[name]: name for name in self.names if name in table}
        known |= {table[name]: name for name in self.names if name in table and table[name].name == name}
        if absent := [name for name in self.names if name not in known.values()]:
            others = [column.name for column in table.columns if column.name and column not in known]
            hint = f" {suggestion(absent[0], others).replace('The columns', 'Its other columns')}" if others else ""
            needed, reading = listed(map(quoted, absent)), "".join(f" {note}" for note in table.notes[:1])
            raise DataError(f"The model needs {needed}, which the table does not have.{hint}{reading}")
        inputs = np.empty((len(table), sum(feature.width for feature in self.features)), np.float32)
        for position, values in enumerate(part for feature in self.features for part in feature.encode(table)):
            inputs[:, position] = values
        return inputs

    def state(self) -> dict[str, Any]:
        features = [{"kind": type(feature).__name__.lower(), **asdict(feature)} for feature in self.features]
        return {"features": features, "ids": list(self.ids)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Encoder:
        fields = [dict(feature) for feature in state["features"]]
        return cls([_KINDS[field.pop("kind")](**field) for field in fields], state["ids"])


def _described(feature: Feature) -> str:
    if isinstance(feature, Category):
        return f"{feature.name} ({len(feature.levels)})"
    detail = feature.unit if isinstance(feature, Number) else feature.order
    return f"{feature.name} ({detail})" if detail else feature.name
