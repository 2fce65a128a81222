"""Predicting some columns of a table from the others."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, DataError
from gradcore.core.random import Generator
from gradcore.data import folds
from gradcore.data.samplers import shuffled
from gradcore.data.tables.encoder import Encoder
from gradcore.data.tables.format import Expected, Format, Habits
from gradcore.data.tables.layout import fill_groups
from gradcore.data.tables.leaks import giveaways
from gradcore.data.tables.reading import Source, digest, located, read_table
from gradcore.data.tables.table import Column, Table
from gradcore.data.tables.targets import Label, Quantity, has_no_label, is_classification, read_quantity
from gradcore.data.tables.words import counted, listed, quoted
from gradcore.models.bag import Bag, Roles, seated
from gradcore.models.tabular import Bends, Ensemble, JointClasses
from gradcore.nn import Module, Sequential
from gradcore.training import metrics
from gradcore.training.examples import Inputs, Rows
from gradcore.training.problem import Columns, Data, Note, Problem, Queries, fingerprint
from gradcore.training.settings import DataOptions, TrainingRecipe
from gradcore.training.tables import defaults
from gradcore.training.tables.calibration import Intervals, calibrate, fitted_intervals
from gradcore.training.tables.division import Divider, Seats, split_once
from gradcore.training.tables.networks import Blueprint
from gradcore.training.tables.queries import Reader


@dataclass(frozen=True, kw_only=True)
class TableProblem(Problem):
    encoder: Encoder
    bends: Bends
    #: The targets. One of the two is empty.
    quantities: Sequence[Quantity]
    labels: Sequence[Label]
    #: None for a single network.
    roles: Roles | None = None

    #: The training file's columns, for a later file that has no header.
    names: Sequence[str]
    habits: Habits

    @classmethod
    def accepts(cls, source: str) -> bool:
        return not Path(source).is_dir()

    @classmethod
    def read(cls, source: Source, options: DataOptions, learned: Self | None = None, model: str | None = None) -> Data:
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
        usable = _with_targets(table, values)

        def encoded(table: Table, rows: HostArray) -> tuple[Encoder, HostArray]:
            encoder = learned.encoder if learned else _encoder(table, columns, dropped, rows, values, options)
            inputs = encoder.encode(table)
            return encoder, inputs if len(usable) == len(table) else inputs[usable]

        if first_format:
            division = split_once(table, values[usable, 0] if labels else None, len(usable), options)
            (encoder, inputs), leaks = encoded(table, usable), []
        else:
            divider = Divider(table, usable, columns, options)
            dropped |= {divider.group} if divider.group else set()
            # Validation rows have no say in the encoding, but it takes an encoding to tell which rows are copies.
            is_split = options.validation is not None
            encoder, inputs = encoded(replace(table, notes=[]) if is_split else table, usable)
            copies = folds.copies(inputs)
            division = divider.divide(copies, folds.strata_of(values[usable], bool(labels)), bool(labels))
            leaks = _leaks(encoder, inputs, copies, columns, values[usable], bool(labels))
            if is_split:
                encoder, inputs = encoded(table, usable[division.train.rows])

        train, values = division.train.rows, values[usable]
        bends = defaults.default_bends(inputs[:, : encoder.quantities], train, bagged=not first_format)
        if learned and first_format and not math.isclose(bends.rise, learned.bends.rise):
            table.note("The version that began this run took other rows for data, so it will not end as it would have.")
        problem = learned or cls(
            encoder=encoder,
            bends=bends,
            quantities=[] if labels else [Quantity.fit(c.name, values[train, at]) for at, c in enumerate(columns)],
            labels=labels,
            roles=division.roles,
            names=[column.name for column in table.columns[: table.filled_width]],
            habits=_habits(table),
        )

        def rows_of(part: Seats) -> Rows:
            chosen = inputs[part.rows]
            return Rows(
                chosen if part.seats is None else seated(chosen, part.seats), problem._encoded(values[part.rows])
            )

        return Data(
            problem=problem,
            train=rows_of(division.train),
            validation=rows_of(division.validation),
            scored=None if division.scored is division.validation else rows_of(division.scored),
            parts=division.parts,
            scored_on=division.scored_on,
            cite=functools.partial(_cited, table, usable[division.scored.rows], [*encoder.ids, *encoder.names]),
            recipe=defaults.default_recipe(len(train), problem.roles, classes=bool(labels)),
            fingerprint=fingerprint(digest(source, table)),
            notes=[*table.notes, problem._described(), *leaks],
            warnings=leaks,
        )

    @property
    def _target_names(self) -> list[str]:
        return [target.name for target in self.quantities] or [label.name for label in self.labels]

    @property
    def _suffixes(self) -> list[str]:
        return [f"_{name}" for name in self._target_names] if len(self._target_names) > 1 else [""]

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

    # Later files

    @property
    def _reader(self) -> Reader:
        return Reader(self.encoder, self.habits, self.names, self._target_names)

    def read_queries(self, source: Source, options: DataOptions) -> Queries:
        return self._reader.queries(self._reader.table(source, options))

    def query_pieces(self, source: Source, options: DataOptions) -> Iterator[Queries]:
        return self._reader.query_pieces(source, options)

    def read_labelled(self, source: Source, options: DataOptions, note: Note) -> Rows:
        table = self._reader.table(source, options, labelled=True)
        columns = [table[name] for name in self._target_names]
        values = _target_values(table, columns, self.labels)
        for column, codes in zip(columns, values.T, strict=True) if self.labels else ():
            if (unknown := np.isnan(codes) & ~has_no_label(column)).any():
                codes[unknown] = metrics.UNKNOWN_CLASS
                table.note(
                    f"The target has a class that training did not in {counted(int(unknown.sum()), 'row')}, such as "
                    f"{table.cite(column, unknown)}. These count as mistakes, and have no log loss."
                )
        usable = _with_targets(table, values)
        rows = Rows(self.encoder.encode(table)[usable], self._encoded(values[usable]))
        for line in table.notes:
            note(line)
        return rows

    # Storing

    def state(self) -> dict[str, Any]:
        parts = {"encoder": self.encoder.state(), "bends": self.bends._asdict()}
        return {**asdict(self), **parts, "roles": self.roles and self.roles._asdict()}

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
            "roles": state.get("roles") and Roles(**state["roles"]),
        }
        return cls(**{**state, **parts})

    # The model

    def build_model(self, recipe: TrainingRecipe) -> Module:
        if recipe.model not in ("mlp", "ensemble"):
            raise ArgumentError(f"A table is trained with --model mlp or ensemble, not {recipe.model!r}.")
        counts = [len(label.classes) for label in self.labels]
        blueprint = Blueprint(
            *(self.encoder.quantities, self.encoder.cardinalities, self.bends),
            outputs=len(self.quantities) or max(counts) * len(counts),
            classes=counts[0] if len(counts) == 1 else 0,
            hidden=recipe.hidden,
            activation=defaults.ACTIVATION if self.roles else "relu",
            dropout=recipe.dropout,
            boost=defaults.boost_for(recipe.optimizer, recipe.lr, bagged=bool(self.roles)),
        )
        copies = defaults.copies_for(recipe.model, self.roles)
        if self.roles:
            bag = blueprint.bag(self.roles, copies)
            return Sequential(bag, JointClasses(counts)) if len(counts) > 1 else bag
        networks = [blueprint.single() for _ in range(copies)]
        for network in networks if len(counts) > 1 else ():
            network.append(JointClasses(counts))
        return Ensemble(networks) if copies > 1 else networks[0]

    def prepare(self, model: Module, train: Rows) -> None:
        for part in model.modules():
            if isinstance(part, Bag):
                part.count(train.inputs, train.targets)

    def calibrate(self, model: Module, predict: Callable[[Inputs], HostArray], validation: Rows) -> bool:
        if isinstance(model, Bag):
            calibrate(model, predict(validation.inputs), validation.targets)
        return isinstance(model, Bag)

    # Its outputs

    def _logits(self, outputs: HostArray) -> list[HostArray]:
        outputs = outputs.reshape(*outputs.shape[:2], -1)
        return [outputs[:, : len(label.classes), at] for at, label in enumerate(self.labels)]

    def _amounts(self, outputs: HostArray) -> list[HostArray]:
        return [target.decode(part) for target, part in zip(self.quantities, outputs.T, strict=True)]

    def decode(self, outputs: HostArray, probabilities: bool) -> Columns:
        if self.quantities:
            if probabilities:
                raise ArgumentError("This model predicts a quantity, so it has no class probabilities.")
            return {f"prediction{end}": part for end, part in zip(self._suffixes, self._amounts(outputs), strict=True)}
        columns: dict[str, Any] = {}
        for suffix, label, logits in zip(self._suffixes, self.labels, self._logits(outputs), strict=True):
            columns[f"prediction{suffix}"] = [label.classes[code] for code in logits.argmax(axis=1).tolist()]
            if probabilities:
                shares = zip(label.classes, np.exp(metrics.log_softmax(logits)).T, strict=True)
                columns |= {f"probability{suffix}_{name}": share for name, share in shares}
        return columns

    def typed_classes(self) -> Mapping[str, Mapping[str, Any]]:
        typed = ((suffix, label.typed()) for suffix, label in zip(self._suffixes, self.labels, strict=False))
        return {f"prediction{suffix}": values for suffix, values in typed if values}

    def outcomes(self, outputs: HostArray, targets: HostArray) -> list[metrics.Outcome]:
        actual = targets.reshape(len(targets), -1).T
        if self.quantities:
            each = zip(self.quantities, self._amounts(outputs), actual, strict=True)
            return [metrics.Outcome(target.name, (), amounts, target.unscaled(true)) for target, amounts, true in each]
        pairs = zip(self._logits(outputs), actual, strict=True)
        return [
            metrics.Outcome(label.name, label.classes, *pair) for label, pair in zip(self.labels, pairs, strict=True)
        ]

    def spans(self) -> Mapping[str, slice]:
        return self.encoder.spans

    def intervals(self, model: Module, rows: Rows, outputs: HostArray) -> list[dict[str, Any]]:
        return (
            fitted_intervals(model, self.quantities, self.encoder.cardinalities, rows, outputs)
            if self.quantities
            else []
        )

    def bounds(self, inputs: Inputs, outputs: HostArray, intervals: Any, coverage: float) -> Columns:
        if not self.quantities:
            return super().bounds(inputs, outputs, intervals, coverage)
        if intervals is None:
            raise DataError(
                "This run has no intervals.json. gradcore train writes it at its end, also with --resume, and an "
                "estimator that was fitted in folds saves it."
            )
        columns: dict[str, Any] = {}
        for end, target, amounts, own in zip(
            self._suffixes, self.quantities, self._amounts(outputs), intervals, strict=True
        ):
            half = Intervals(**own).half_widths(inputs, amounts, coverage)
            columns |= {f"lower{end}": target.floored(amounts - half), f"upper{end}": amounts + half}
        return columns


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


def _cited(table: Table, scored: HostArray, names: Sequence[str], positions: HostArray) -> Columns:
    rows = scored[positions]
    cells = {name: table[name].cells(rows).tolist() for name in names if name in table}
    return {"row" if "row" not in cells else "": table.row_numbers[rows].tolist(), **cells}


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


def _with_targets(table: Table, values: HostArray) -> HostArray:
    usable = np.flatnonzero(~np.isnan(values).any(axis=1))
    if not len(usable):
        raise DataError("No row has a value for every target.")
    if len(usable) < len(table):
        table.note(f"Set aside {counted(len(table) - len(usable), 'row')} with no target.")
    return usable


def _leaks(
    encoder: Encoder, inputs: HostArray, copies: HostArray, targets: Sequence[Column], values: HostArray, classes: bool
) -> list[str]:
    rows = defaults.watched(np.unique(copies, return_index=True)[1])
    rows = rows[shuffled(len(rows), Generator().manual_seed(0))]
    return [
        f"{'Column' if len(names) == 1 else 'Each of'} {listed(map(quoted, names))} alone gives "
        f"{quoted(target.name)} away. If it is not known when you predict, leave it out with --drop."
        for target, own in zip(targets, values[rows].T, strict=True)
        if (names := giveaways(encoder, inputs[rows], own, classes))
    ]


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
