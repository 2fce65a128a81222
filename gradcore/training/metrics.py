"""Scores of a model's outputs, computed on the host in float64."""

from __future__ import annotations

import numpy as np

from gradcore.core.backend import HostArray

#: Whether each standard score improves as it grows.
HIGHER_IS_BETTER = {"loss": False, "log_loss": False, "rmse": False, "mae": False, "accuracy": True, "r2": True}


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
def binary(logits: HostArray, targets: HostArray, weights: HostArray | None = None) -> dict[str, float]:
    """Accuracy and log loss, where each output is a yes or no of its own."""
    logits, targets = (x.astype(np.float64).reshape(len(x), -1) for x in (logits, targets))
    losses = np.logaddexp(0, logits) - logits * targets
    return {
        "accuracy": float(np.average(((logits > 0) == (targets > 0.5)).mean(axis=1), weights=weights)),
        "log_loss": float(np.average(losses.mean(axis=1), weights=weights)),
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
        are_labels = targets.min() >= 0 and targets.max() < outputs.shape[1]
        return classification(outputs, targets, weights) if are_labels else {}
    if targets.dtype.kind == "f" and targets.shape == outputs.shape:
        return regression(outputs, targets, weights)
    return {}
