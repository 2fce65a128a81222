"""Which of a table's rows are trained on, which pick the best epoch, and which give the score."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, DataError
from gradcore.data import folds
from gradcore.data.splits import split_rows
from gradcore.data.tables import chronology
from gradcore.data.tables.levels import level_key
from gradcore.data.tables.table import Column, Table
from gradcore.data.tables.words import counted, quoted
from gradcore.models.bag import Roles
from gradcore.training.metrics import PARTS
from gradcore.training.problem import ScoredOn
from gradcore.training.settings import DataOptions
from gradcore.training.tables import defaults

_MOST_FOLDS = 20
#: The share of a table in time order that it is scored on, and the fewest rows of a table that is taken for one.
_LATEST, _FEWEST_IN_TIME = 0.2, 30


class Seats(NamedTuple):
    #: Positions among the rows that have a target.
    rows: HostArray
    #: None in a run of format 1, which has one network.
    seats: HostArray | None


class Division(NamedTuple):
    roles: Roles | None
    train: Seats
    validation: Seats
    scored: Seats
    scored_on: ScoredOn = "validation"
    #: For each scored row, which of a few parts it is in. Their scores' spread gives the standard error.
    parts: HostArray | None = None


def split_once(table: Table, strata: HostArray | None, count: int, options: DataOptions) -> Division:
    """As runs of format 1 are divided."""
    share = defaults.VALIDATION if options.validation is None else options.validation
    train, validation = (Seats(rows, None) for rows in split_rows(count, share, options.seed, strata))
    table.note(f"Training on {counted(len(train.rows), 'row')} and validating on {len(validation.rows):,}.")
    return Division(None, train, validation, validation)


class Divider:
    """For the rows of a table that have a target, which are at the positions `usable`."""

    def __init__(self, table: Table, usable: HostArray, targets: Sequence[Column], options: DataOptions) -> None:
        if options.folds is not None and options.validation is not None:
            raise ArgumentError("--folds scores every row in turn, and --validation sets some aside. Give one of them.")
        if options.folds is not None and not 2 <= options.folds <= _MOST_FOLDS:
            raise ArgumentError(
                f"--folds is from 2 to {_MOST_FOLDS}, not {options.folds}. For a single split, give --validation."
            )
        self._table, self._usable, self._options = table, usable, options
        self.group = None if options.group is None else table[options.group]
        self._time = table[options.time] if options.time else None
        if options.time is None and self.group is None and len(usable) >= _FEWEST_IN_TIME:
            self._time = chronology.time_column(table, [c for c in table.columns if c.name and c not in targets])
        for flag, column in (("--group", self.group), ("--time", self._time)):
            if column in targets:
                raise ArgumentError(f"{flag} names a target. Give it another column.")

    def divide(self, copies: HostArray, strata: HostArray, are_classes: bool) -> Division:
        options, groups = self._options, self._groups(copies)
        if (count := groups.max() + 1) < max(options.folds or 2, 2):
            what = "different rows" if self.group is None else f"groups in {quoted(self.group.name)}"
            raise DataError(f"{options.folds or 2} folds need as many {what}, and the table has only {count}.")
        roles = Roles(options.folds, options.folds) if options.folds else defaults.default_roles(len(groups), count)
        times = self._times()
        late = None if times is None else self._latest(times)
        if options.validation is not None:
            aside = self._set_aside(groups, strata if are_classes else None) if late is None else late
            return self._apart(roles._replace(crossed=0), groups, strata, aside, is_latest=late is not None)
        seats = folds.deal(groups, strata, roles.folds, options.seed)
        crossed = np.flatnonzero(seats < roles.crossed)
        self._table.note(
            f"Training on {counted(len(seats), 'row')} in {roles.folds} folds"
            + (f", of which {roles.crossed} are scored." if roles.crossed < roles.folds else ".")
        )
        scored, parts = Seats(crossed, seats[crossed]), seats[crossed] if roles.crossed >= PARTS else None
        if times is not None and late is not None:
            roles, seats = roles._replace(forecasts=True), seats + roles.folds * late
            rows = np.flatnonzero(late)[np.argsort(times[late], kind="stable")]
            scored, parts = Seats(rows, np.full(len(rows), roles.ahead)), np.arange(len(rows)) * PARTS // len(rows)
        watched = defaults.watched(crossed)
        train, validation = Seats(np.arange(len(seats)), seats), Seats(watched, seats[watched])
        return Division(roles, train, validation, scored, "latest" if roles.forecasts else "folds", parts)

    def _groups(self, copies: HostArray) -> HostArray:
        if repeats := len(copies) - int(copies.max()) - 1:
            self._table.note(f"Found {counted(repeats, 'repeated row')}. A row and its repeats stay in one fold.")
        if self.group is None:
            return copies
        keys = np.array([level_key(text) or None for text in self.group.texts.tolist()], object)
        named = pd.factorize(keys)[0][self.group.codes[self._usable]]
        self._table.note(
            f"The rows of each {quoted(self.group.name)} stay in one fold, so the score is for new ones. "
            "The model does not see that column."
            if self._time is None
            else f"The score goes by time, so a scored row's {quoted(self.group.name)} may have earlier rows that were "
            "trained on. The model does not see that column."
        )
        # A row that names no group is one of its own.
        return folds.joined_groups(copies, np.where(named < 0, named.max() + 1 + np.arange(len(named)), named))

    def _times(self) -> HostArray | None:
        return None if self._time is None else chronology.moments(self._table, self._time)[self._usable]

    def _latest(self, times: HostArray) -> HostArray | None:
        assert self._time is not None
        late, name = chronology.latest(times, self._options.validation or _LATEST), quoted(self._time.name)
        if not late.any():
            if self._options.time:
                raise DataError(f"Column {name} has only one time, so no rows are later than others.")
            return None
        first = self._usable[np.nanargmin(np.where(late, times, np.nan))]
        start = self._table.cite(self._time, np.arange(len(self._table)) == first)
        self._table.note(
            f"The rows are {'ordered by' if self._options.time else 'in the order of'} {name}, so the score is for the "
            f"latest {int(late.sum()):,}, from {start} on, "
            "by a network that has not seen them. To score rows of any time, pass --time ''."
        )
        return late

    def _set_aside(self, groups: HostArray, labels: HostArray | None) -> HostArray:
        assert self._options.validation is not None
        firsts = np.sort(np.unique(groups, return_index=True)[1])
        labels = None if labels is None or self.group is not None else labels[firsts]
        leaving = split_rows(len(firsts), self._options.validation, self._options.seed, labels)[1]
        return np.isin(groups, groups[firsts[leaving]])

    def _apart(self, roles: Roles, groups: HostArray, strata: HostArray, aside: HostArray, is_latest: bool) -> Division:
        train, held = np.flatnonzero(~aside), np.flatnonzero(aside)
        self._table.note(f"Training on {counted(len(train), 'row')} and validating on {len(held):,}.")
        # The folds then only keep each row's target out of its own level's mean.
        seats = folds.deal(groups, strata, roles.folds, self._options.seed)[train]
        validation = Seats(held, np.full(len(held), roles.new))
        return Division(roles, Seats(train, seats), validation, validation, "latest" if is_latest else "validation")
