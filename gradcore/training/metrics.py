"""Scores of a model's outputs, computed on the host in float64."""

from __future__ import annotations

import numpy as np

from gradcore.core.backend import HostArray

#: The metrics that improve as they grow.
HIGHER_IS_BETTER = frozenset({"accuracy", "r2"})


def log_softmax(logits: HostArray) -> HostArray:
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


@np.errstate(all="ignore")
def classification(logits: HostArray, labels: HostArray, weights: HostArray | None = None) -> dict[str, float]:
    """Accuracy and log loss."""
    chosen = log_softmax(logits)[np.arange(len(labels)), labels]
    return {
        "accuracy": float(np.average(logits.argmax(axis=1) == labels, weights=weights)),
        "log_loss": float(np.average(-chosen, weights=weights)),
    }


@np.errstate(all="ignore")
def regression(predictions: HostArray, targets: HostArray, weights: HostArray | None = None) -> dict[str, float]:
    """RMSE, MAE and R², each averaged over the targets, as in scikit-learn."""
    targets = targets.astype(np.float64).reshape(len(targets), -1)
    errors = predictions.reshape(targets.shape) - targets
    squared = np.average(errors**2, axis=0, weights=weights)
    variance = np.average((targets - np.average(targets, axis=0, weights=weights)) ** 2, axis=0, weights=weights)
    return {
        "rmse": float(np.sqrt(squared).mean()),
        "mae": float(np.average(np.abs(errors), axis=0, weights=weights).mean()),
        "r2": float(np.where(variance > 0, 1 - squared / variance, squared == 0).mean()),
    }


def standard(outputs: HostArray, targets: HostArray, weights: HostArray | None = None) -> dict[str, float]:
    """The scores that fit: of classification for a label a row, of regression for floats, and otherwise none."""
    if targets.dtype.kind in "iu" and targets.ndim == 1 and outputs.ndim == 2:
        return classification(outputs, targets, weights)
    if targets.dtype.kind == "f" and targets.shape == outputs.shape:
        return regression(outputs, targets, weights)
    return {}
