"""A pretrained network's new last layer, solved for directly.

A random one sends large, meaningless gradients into the trained layers, and a short run ends before that is mended.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.training.metrics import log_softmax

#: Ridge penalties, as multiples of the features' mean squared singular value.
_PENALTIES = np.logspace(-2, 1.5, 8)
#: Factors from the regression's outputs to logits.
_SCALES = np.logspace(0, 2, 21)


def fitted(features: HostArray, labels: HostArray, classes: int, balanced: bool) -> tuple[HostArray, HostArray]:
    """The weight and bias of a ridge regression on one-hot labels, scaled to give logits.

    The penalty and the scale are those with the least leave-one-out log loss. `balanced` favours no class for its size.
    """
    count, centre = len(labels), features.mean(axis=0, dtype=np.float64)
    one_hot = (labels[:, None] == np.arange(classes)).astype(np.float64)
    log_shares = np.log((one_hot.sum(axis=0) + 1) / (count + classes))
    targets = one_hot - one_hot.mean(axis=0)
    # Against hard labels, classes that are easy to tell apart would ask for an endless scale.
    smoothed = (count * one_hot + 1 / classes) / (count + 1)
    u, singular, vh = np.linalg.svd(features - centre, full_matrices=False)
    along, squares = u.T @ targets, singular**2

    def trials() -> Iterator[tuple[float, float, float]]:
        for penalty in _PENALTIES * (squares.mean() or 1):
            kept = squares / (squares + penalty)
            leverage = u**2 @ kept + 1 / count
            left_out = targets - (targets - u @ (kept[:, None] * along)) / (1 - leverage)[:, None]
            for scale in _SCALES:
                yield -(smoothed * log_softmax(scale * left_out + log_shares)).sum(), penalty, scale

    _, penalty, scale = min(trials())
    weight = scale * (along.T * (singular / (squares + penalty))) @ vh
    return weight, (0 if balanced else log_shares) - weight @ centre
