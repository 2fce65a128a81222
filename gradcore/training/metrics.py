"""Scores of a model's outputs, computed on the host in float64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradcore.core.backend import HostArray

#: Whether each standard score improves as it grows.
HIGHER_IS_BETTER = {"loss": False, "log_loss": False, "rmse": False, "mae": False, "accuracy": True, "r2": True}
#: The parts of the rows whose scores give a standard error.
PARTS = 5
#: The label of a class that the model does not know. The losses of classes ignore it.
UNKNOWN_CLASS = -100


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


class Outcome(NamedTuple):
    """One target of some rows: amounts, or else logits and the positions of the true classes."""

    name: str
    classes: Sequence[str]
    predicted: HostArray
    actual: HostArray

    def of(self, rows: HostArray) -> Outcome:
        return self._replace(predicted=self.predicted[rows], actual=self.actual[rows])

    def scores(self) -> dict[str, float]:
        """A row of an unknown class is a mistake, and has no log loss."""
        if not self.classes:
            return regression(self.predicted, self.actual)
        known = self.actual != UNKNOWN_CLASS
        if not known.any():
            return {"accuracy": 0.0, "log_loss": np.nan}
        found = classification(self.predicted[known], self.actual[known])
        return found | {"accuracy": found["accuracy"] * float(known.mean())}

    def losses(self) -> HostArray:
        """Each row's squared error or log loss."""
        if self.classes:
            return np.asarray(-log_softmax(self.predicted)[np.arange(len(self.actual)), self.actual])
        return np.asarray((self.predicted - self.actual) ** 2)

    def guessed(self) -> Outcome:
        """Had every row been given the mean of these rows, or their classes' shares."""
        if not self.classes:
            return self._replace(predicted=np.full(len(self.actual), self.actual.mean()))
        counts = np.bincount(self.actual[self.actual != UNKNOWN_CLASS], minlength=len(self.classes))
        return self._replace(predicted=np.broadcast_to(np.log(counts + 1e-12), self.predicted.shape))


def mean_scores(outcomes: Sequence[Outcome]) -> dict[str, float]:
    each = [outcome.scores() for outcome in outcomes]
    return {name: float(np.mean([scores[name] for scores in each])) for name in each[0]}


class Assessment(NamedTuple):
    metrics: dict[str, float]
    #: The standard error of each.
    spread: dict[str, float]
    #: The scores of always guessing the mean or the commonest class.
    baseline: dict[str, float]


def assess(outcomes: Sequence[Outcome], parts: HostArray | None = None) -> Assessment:
    """`parts` says which rows go together. By default every fifth does."""
    parts = np.arange(len(outcomes[0].actual)) % PARTS if parts is None else parts
    each = [mean_scores([outcome.of(parts == part) for outcome in outcomes]) for part in np.unique(parts)]
    spread = {
        name: float(np.std([scores[name] for scores in each]) / (len(each) - 1) ** 0.5) if len(each) > 1 else np.nan
        for name in each[0]
    }
    return Assessment(mean_scores(outcomes), spread, mean_scores([outcome.guessed() for outcome in outcomes]))
