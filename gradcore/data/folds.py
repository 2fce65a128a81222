"""Dividing rows into folds, so that no row is scored by a model that has in effect seen it."""

from __future__ import annotations

import heapq

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.random import Generator
from gradcore.data.samplers import shuffled

#: Equal rows are copies if chance would give such a row a twin less often than this.
_CHANCE_OF_A_TWIN = 0.02
#: Nor are they copies if they make up more than this share of the table.
_COMMON = 0.05


def _renumbered(values: HostArray) -> HostArray:
    return np.asarray(np.unique(values, return_inverse=True)[1].ravel())


def copies(inputs: HostArray) -> HostArray:
    """A number for each row, which only copies of a row share.

    In a table of a few coarse columns, equal rows are different people, and new rows will be equal to them too.
    """
    count = len(inputs)
    rows = np.ascontiguousarray(inputs + np.float32(0))  # Without -0.0, equal values have equal bytes.
    groups = _renumbered(rows.view(f"V{rows[0].nbytes}"))
    sizes = np.bincount(groups)[groups]
    if not len(repeated := np.flatnonzero(sizes > 1)):
        return groups
    log_twins = np.full(len(repeated), np.log(count))
    for column in rows.T:
        values = _renumbered(column)
        log_twins += np.log(np.bincount(values)[values[repeated]] / count)
    natural = repeated[(log_twins > np.log(_CHANCE_OF_A_TWIN)) | (sizes[repeated] > max(_COMMON * count, 4))]
    groups[natural] = count + natural
    return _renumbered(groups)


def joined_groups(first: HostArray, second: HostArray) -> HostArray:
    """The finest groups that keep both of two groupings together."""
    groups = first
    while True:
        before = groups
        for grouping in (second, first):
            least = np.full(grouping.max() + 1, groups.max())
            np.minimum.at(least, grouping, groups)
            groups = least[grouping]
        if np.array_equal(groups, before):
            return _renumbered(groups)


def deal(groups: HostArray, strata: HostArray, folds: int, seed: int) -> HostArray:
    """Each row's fold. Groups stay whole, and the folds get about equal shares of each stretch of `strata`."""
    sizes = np.bincount(groups)
    order = shuffled(len(sizes), Generator().manual_seed(seed))
    # Large groups go first, or the last of them would leave the folds uneven.
    large = np.where(sizes > len(groups) / (20 * folds), sizes, 0) * (sizes > 1)
    order = order[np.lexsort(((np.bincount(groups, strata) / sizes)[order], -large[order]))]
    loads, dealt = [(0, turn, turn) for turn in range(folds)], []
    for turn, size in enumerate(sizes[order].tolist(), folds):
        load, _, fold = loads[0]
        heapq.heapreplace(loads, (load + size, turn, fold))
        dealt.append(fold)
    return np.asarray(np.array(dealt)[np.argsort(order)][groups])


def strata_of(targets: HostArray, are_classes: bool) -> HostArray:
    """The first target's classes, or its tenths."""
    first = targets.reshape(len(targets), -1)[:, 0]
    return first if are_classes else np.searchsorted(np.quantile(first, np.linspace(0.1, 0.9, 9)), first)
