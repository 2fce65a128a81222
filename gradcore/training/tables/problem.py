"""Predicting some columns of a table from the others."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, DataError
from gradcore.data.splits import split_rows
from gradcore.data.tables.encoder import Encoder
from gradcore.data.tables.format import Expected, Format, Habits
from gradcore.data.tables.layout import fill_groups
from gradcore.data.tables.reading import Source, digest, located, read_table
from gradcore.data.tables.table import Column, Table
from gradcore.data.tables.targets import Label, Quantity, is_classification, read_quantity
from gradcore.data.tables.words import counted, listed, quoted
from gradcore.models import mlp
from gradcore.models.tabular import Bends, Ensemble, JointClasses, RowEmbedding
from gradcore.nn import Module, Sequential
from gradcore.training import metrics
from gradcore.training.examples import Rows
from gradcore.training.problem import Columns, Data, Problem, Queries, fingerprint
from gradcore.training.settings import DataOptions, TrainingRecipe
from gradcore.training.tables.defaults import MEMBERS, VALIDATION, boost_for, default_bends, default_recipe


@dataclass(frozen=True, kw_only=True)
class TableProblem(Problem):
    encoder: Encoder
    bends: Bends
    #: The targets. One of the two is empty.
    quantities: Sequence[Quantity]
    labels: Sequence[Label]

    #: The training file's columns, for a later file that has no header.
    names: Sequence[str]
    habits: Habits

    @classmethod
    def accepts(cls, source: str) -> bool:
        return not Path(source).is_dir()

    @classmethod
    def read(cls, source: Source, options: DataOptions, learned: Self | None = None) -> Data:
        for flag, given in (("--augment", options.augment), ("--image-size", options.image_size)):
            if given:
                raise ArgumentError(f"{flag} is for images, and this data is a table. Leave it out.")
        source, usual_target = located(source)
        targets = options.target or usual_target
        # A resumed run must read its file as it did at first. Only its words show how one of format 1 did.
        first_format = learned is not None and learned.habits.first_format
        known = learned._words if learned and first_format else {}
        table = read_table(source, Expected(targets, known, Habits(first_format=first_format)), options)
        columns = _target_columns(table, targets)
        dropped = {column for name in options.drop for column in table.all_named(name)}
        table.number_twins([name for name, count in Counter(c.name for c in table.columns).items() if count > 1])
        fill_groups(table, [column for column in table.columns if column not in dropped and column.name])
        labels = learned.labels if learned else _labels(table, columns, options.task)
        values = _target_values(table, columns, labels)

        train, validation = _split(table, values, options, stratified=bool(labels))

        encoder = learned.encoder if learned else _encoder(table, columns, dropped, train, values, options)
        inputs = encoder.encode(table)
        bends = default_bends(inputs[:, : encoder.quantities], train)
        if learned and first_format and not math.isclose(bends.rise, learned.bends.rise):
            table.note("The version that began this run took other rows for data, so it will not end as it would have.")
        problem = learned or cls(
            encoder=encoder,
            bends=bends,
            quantities=[] if labels else [Quantity.fit(c.name, values[train, at]) for at, c in enumerate(columns)],
            labels=labels,
            names=[column.name for column in table.columns[: _filled_width(table)]],
            habits=_habits(table),
        )
        return Data(
            problem=problem,
            train=Rows(inputs[train], problem._encoded(values[train])),
            validation=Rows(inputs[validation], problem._encoded(values[validation])),
            recipe=default_recipe(len(train), loss="cross-entropy" if labels else "mse"),
            fingerprint=fingerprint(digest(source, table)),
            notes=[*table.notes, problem._described()],
        )

    @property
    def _target_names(self) -> list[str]:
        return [target.name for target in self.quantities] or [label.name for label in self.labels]

    @property
    def _words(self) -> dict[str, Sequence[str]]:
        """Each column's name, with its levels or classes."""
        classes = {label.name: label.classes for label in self.labels}
        return dict.fromkeys(self.names, ()) | self.encoder.levels | classes

    def _encoded(self, values: HostArray) -> HostArray:
        if self.quantities:
            return np.stack([target.encode(values[:, at]) for at, target in enumerate(self.quantities)], axis=1)
        return (values if len(self.labels) > 1 else values[:, 0]).astype(np.int64)

    def _described(self) -> str:
        if self.quantities:
            names = listed(quoted(target.name) for target in self.quantities)
            return f"Predicting the quantity in {names}. For classes, pass --task classification."
        names = listed(f"{quoted(label.name)} ({listed(label.classes, 10)})" for label in self.labels)
        numbered = all(text.isdecimal() for label in self.labels for text in label.classes)
        return f"Predicting the class in {names}.{' For a quantity, pass --task regression.' * numbered}"

    def read_queries(self, source: Source, options: DataOptions) -> Queries:
        habits = self.habits
        header = habits.header and options.header
        format = replace(options, header=header, missing=(*habits.missing, *options.missing))
        expected = Expected(self.encoder.names, self.encoder.levels, habits, keeps_gaps=True)
        table = read_table(located(source)[0], expected, format)
        if not header:
            self._name_by_position(table)
        table.number_twins([name for name in self.names if f"{name} (2)" in self.names])
        whole = [name for name, levels in self.encoder.levels.items() if "" not in levels]
        fill_groups(table, [table[name] for name in dict.fromkeys([*whole, *habits.grouped]) if name in table])
        inputs = self.encoder.encode(table)
        ids = {name: table[name] for name in self.encoder.ids if name in table}
        for column in ids.values():
            table.require_sure_letters(column, np.ones(len(table), bool))
        places = table.row_numbers - table.first_row if header else table.row_numbers - table.row_numbers[0]
        if places[-1] >= len(table):
            table.note(
                "A row that is not data gets an empty line, so that the predictions line up with the file's rows."
            )
        names = {name: column.cells().tolist() for name, column in ids.items()}
        return Queries(inputs, names, table.notes, places)

    def _name_by_position(self, table: Table) -> None:
        targets = self._target_names
        layouts = {
            len(names): names for names in (list(self.names), [name for name in self.names if name not in targets])
        }
        # An empty last column may be a gap in every row, or only a separator at the end of each line.
        fitting = [names for width, names in layouts.items() if _filled_width(table) <= width <= len(table.columns)]
        if not fitting or fitting[0][: len(fitting[-1])] != fitting[-1]:
            raise DataError(
                f"The table has no header and {counted(len(table.columns), 'column')}"
                f"{', of which the last is empty' if fitting else ''}. The training table had {max(layouts)}, or "
                f"{min(layouts)} without the target. Give the same columns in the same order, and write a gap as NA."
            )
        del table.columns[len(fitting[0]) :]
        for column, name in zip(table.columns, fitting[0], strict=True):
            column.name = name
        table.number_twins(())

    def state(self) -> dict[str, Any]:
        return {**asdict(self), "encoder": self.encoder.state(), "bends": self.bends._asdict()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        if "habits" not in state:
            older = {name: state[name] for name in ("header", "missing", "decimal")}
            state = {name: state[name] for name in state.keys() - older} | {"habits": older | {"first_format": True}}
        habits: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in state["habits"].items()}
        parts: dict[str, Any] = {
            "habits": Habits(**habits),
            "encoder": Encoder.from_state(state["encoder"]),
            "bends": Bends(**state["bends"]),
            "quantities": [Quantity(**target) for target in state["quantities"]],
            "labels": [Label(**target) for target in state["labels"]],
        }
        return cls(**{**state, **parts})

    def build_model(self, recipe: TrainingRecipe) -> Module:
        if recipe.model == "ensemble":
            return Ensemble([self._network(recipe) for _ in range(MEMBERS)])
        if recipe.model != "mlp":
            raise ArgumentError(f"A table is trained with --model mlp or ensemble, not {recipe.model!r}.")
        return self._network(recipe)

    def _network(self, recipe: TrainingRecipe) -> Module:
        counts = [len(label.classes) for label in self.labels]
        outputs = len(self.quantities) or max(counts) * len(counts)
        first = RowEmbedding(
            self.encoder.quantities, self.encoder.cardinalities, self.bends, boost_for(recipe.optimizer)
        )
        network = Sequential(first, *mlp(first.out_features, outputs, recipe.hidden, dropout=recipe.dropout))
        return network.append(JointClasses(counts)) if len(counts) > 1 else network

    def _logits(self, outputs: HostArray) -> list[HostArray]:
        outputs = outputs.reshape(*outputs.shape[:2], -1)
        return [outputs[:, : len(label.classes), at] for at, label in enumerate(self.labels)]

    def _amounts(self, outputs: HostArray) -> HostArray:
        return np.stack([target.decode(outputs[:, at]) for at, target in enumerate(self.quantities)], axis=1)

    def decode(self, outputs: HostArray, probabilities: bool) -> Columns:
        suffixes = [f"_{name}" for name in self._target_names] if len(self._target_names) > 1 else [""]
        if self.quantities:
            if probabilities:
                raise ArgumentError("This model predicts a quantity, so it has no class probabilities.")
            return {f"prediction{end}": part for end, part in zip(suffixes, self._amounts(outputs).T, strict=True)}
        columns: dict[str, Any] = {}
        for suffix, label, logits in zip(suffixes, self.labels, self._logits(outputs), strict=True):
            columns[f"prediction{suffix}"] = [label.classes[code] for code in logits.argmax(axis=1).tolist()]
            if probabilities:
                shares = zip(label.classes, np.exp(metrics.log_softmax(logits)).T, strict=True)
                columns |= {f"probability{suffix}_{name}": share for name, share in shares}
        return columns

    def metrics(self, outputs: HostArray, targets: HostArray) -> dict[str, float]:
        if self.quantities:
            return metrics.regression(self._amounts(outputs), self._amounts(targets))
        each = list(map(metrics.classification, self._logits(outputs), targets.reshape(len(targets), -1).T))
        return {name: float(np.mean([scores[name] for scores in each])) for name in each[0]}


def _habits(table: Table) -> Habits:
    """What the user said, and what the file showed. Which sheet it was says nothing about another file."""
    marks = table.settled_marks or table.decimal_marks
    said = {field.name: getattr(table.format, field.name) for field in fields(Format)}
    return replace(
        Habits(**said),
        sheet=None,
        sep=table.origin.separator,
        decimal=table.format.decimal or (min(marks) if len(marks) == 1 else None),
        encoding=table.origin.encoding,
        encoding_is_guessed=table.origin.encoding_is_guessed,
        grouped=tuple(table.grouped),
    )


def _filled_width(table: Table) -> int:
    """The number of columns up to the last that is not blank."""
    numbered = reversed(list(enumerate(table.columns, 1)))
    return next((width for width, column in numbered if not column.is_text or (column.values != "").any()), 0)


def _target_columns(table: Table, names: Sequence[str]) -> list[Column]:
    if not names:
        choices = listed((quoted(column.name) for column in table.columns if column.name), 30)
        raise ArgumentError(f"Name the column to predict with --target. The columns are {choices}.")
    return list(dict.fromkeys(table[name] for name in names))


def _labels(table: Table, columns: Sequence[Column], task: str | None) -> list[Label]:
    return [Label.fit(table, column) for column in columns] if is_classification(table, columns, task) else []


def _target_values(table: Table, columns: Sequence[Column], labels: Sequence[Label]) -> HostArray:
    """A column of amounts or of class codes for each target, with NaN for a gap."""
    if not labels:
        return np.stack([read_quantity(table, column) for column in columns], axis=1)
    codes = np.stack([label.read(table[label.name]) for label in labels], axis=1)
    _report_marked_gaps(table, columns, codes)
    return codes


def _report_marked_gaps(table: Table, columns: Sequence[Column], codes: HostArray) -> None:
    for column, gaps in zip(columns, np.isnan(codes).T, strict=True):
        if column.is_text and (marked := gaps & (column.values != "")[column.codes]).any():
            table.note(
                f"The target {quoted(column.name)} has {table.cite(column, marked)}, which counts as no value. "
                "If it is a class, give it another name."
            )


def _split(table: Table, values: HostArray, options: DataOptions, *, stratified: bool) -> tuple[HostArray, HostArray]:
    """The training and validation rows, among those that have every target."""
    usable = np.flatnonzero(~np.isnan(values).any(axis=1))
    share = VALIDATION if options.validation is None else options.validation
    train, validation = split_rows(len(usable), share, options.seed, values[usable, 0] if stratified else None)
    unusable = f" Set aside {counted(len(table) - len(usable), 'row')} with no target." * (len(usable) < len(table))
    table.note(f"Training on {counted(len(train), 'row')} and validating on {len(validation):,}.{unusable}")
    return usable[train], usable[validation]


def _encoder(
    table: Table,
    targets: Sequence[Column],
    dropped: set[Column],
    rows: HostArray,
    values: HostArray,
    options: DataOptions,
) -> Encoder:
    categorical, numeric = ({table[name] for name in names} for names in (options.categorical, options.numeric))
    for clash, reason in (
        (dropped.intersection(targets), "a target and also dropped"),
        ((categorical | numeric).intersection(targets), "a target, whose kind --task sets"),
        (categorical & numeric, "given as both --categorical and --numeric"),
    ):
        if clash:
            raise ArgumentError(f"Column {min(quoted(column.name) for column in clash)} is {reason}.")
    columns = [column for column in table.columns if column not in dropped and column not in targets]
    return Encoder.fit(table, columns, rows, categorical=categorical, numeric=numeric, targets=values)
