"""Columns that alone give the target away, as one does that was filled in afterwards."""

from __future__ import annotations

import numpy as np
import pandas as pd

from gradcore.core.backend import HostArray
from gradcore.data.tables.encoder import Encoder
from gradcore.data.tables.features import Category

_FEWEST_ROWS, _MOST_ROWS = 30, 4000
#: Guesses from such a column leave at most this share of the errors that blind guesses make.
_LEFT_OF_CLASSES, _LEFT_OF_AMOUNTS = 0.05, 0.01


def _left_unexplained(values: HostArray, target: HostArray, is_category: bool, are_classes: bool) -> float:
    """Each row's target is guessed to be that of its neighbour in the column's order."""
    order = np.argsort(values, kind="stable")
    values, target = values[order], target[order]
    if are_classes:
        errors, blind = target[1:] != target[:-1], 1 - np.sum((np.bincount(target.astype(int)) / len(target)) ** 2)
    else:
        errors, blind = np.diff(target) ** 2, 2 * target.var()
    # The edge between two levels says nothing, and nor does a column whose levels mostly stand alone.
    alike = values[1:] == values[:-1]
    if alike.mean() > (0.5 if is_category else 0.8):
        errors = errors[alike]
    elif is_category:
        return 1.0
    elif are_classes:  # Even classes that lie wholly apart have edges between them.
        return float((errors.sum() - len(np.unique(target)) + 1) / (len(errors) * blind))
    return float(errors.mean() / blind)


def giveaways(encoder: Encoder, inputs: HostArray, target: HostArray, are_classes: bool) -> list[str]:
    """Their names. The rows must be in random order, and hold no copies."""
    inputs, target = inputs[:_MOST_ROWS], target[:_MOST_ROWS]
    if len(target) < _FEWEST_ROWS or len(np.unique(target)) < 2:
        return []
    # Ranks, so that a long tail does not hide that one column is the logarithm of the other.
    target = target if are_classes else pd.Series(target).rank().to_numpy()
    most = _LEFT_OF_CLASSES if are_classes else _LEFT_OF_AMOUNTS
    return [
        feature.name
        for feature, span in zip(encoder.features, encoder.spans.values(), strict=True)
        if any(
            _left_unexplained(part, target, isinstance(feature, Category), are_classes) <= most
            for part in inputs[:, span].T
        )
    ]
