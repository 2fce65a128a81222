"""`MLPClassifier`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets, is_multilabel, unique_labels
from sklearn.utils.validation import check_array, column_or_1d

from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, DataError
from gradcore.core.tensor import Tensor
from gradcore.data.tables.table import as_text
from gradcore.data.tables.targets import Label
from gradcore.estimators.base import Perceptron
from gradcore.estimators.inputs import home_of, on_host, target_names
from gradcore.nn import functional as F
from gradcore.training import metrics
from gradcore.training.examples import Rows
from gradcore.training.objective import Loss, balancing


def _brier(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.softmax(1) - F.one_hot(labels, logits.shape[1]).movedim(-1, 1)).square().sum(1)


def _columns(codes: HostArray) -> HostArray:
    return codes.reshape(len(codes), -1).astype(np.int64).T


_MULTILABEL_LOSSES: dict[str, Loss] = {
    "log_loss": partial(F.binary_cross_entropy_with_logits, reduction="none"),
    "brier": lambda logits, marks: (logits.sigmoid() - marks).square(),
}


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, Perceptron):  # type: ignore[misc]
    """A perceptron for classes, or for several labels a row. It scales its inputs itself, and takes gaps as NaN.

    `loss` is "log_loss" or "brier". `class_weight` is "balanced", or a dict from classes to weights, and
    applies to validation rows too. `help(gradcore.estimators)` has the rest.
    """

    _: KW_ONLY
    loss: str = "log_loss"
    class_weight: str | Mapping[Any, float] | None = None

    _LOSSES: ClassVar[Mapping[str, Loss]] = {"log_loss": partial(F.cross_entropy, reduction="none"), "brier": _brier}

    #: For each column of labels, the weight of each class in the rows that have been trained on.
    _totals = np.zeros(())

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch at `learning_rate_init`. The first call names all `classes`."""
        announced = None if classes is None else unique_labels(on_host(classes))
        if announced is None and not self._fitted:
            raise ArgumentError("classes must be passed on the first call to partial_fit.")
        if announced is not None and self._fitted and not np.array_equal(announced, self.classes_):
            raise ArgumentError(f"classes={announced} is not the same as in the first call: {self.classes_}.")
        self._announced = self.classes_ if self._fitted else announced
        try:
            return self._partial_fit(Rows(X, y, sample_weight))
        finally:
            del self._announced

    def predict(self, X: Any) -> Any:
        """The likeliest class, or for several labels a 0 or 1 for each. Numbers come back on the device of `X`."""
        codes = self._chosen(self._outputs(X))
        labels = codes.astype(np.int64) if self._multilabel else self.classes_[codes]
        return home_of(X).from_host(labels) if labels.dtype.kind in "biuf" else labels

    def predict_proba(self, X: Any) -> Any:
        """A probability for each of `classes_`."""
        return home_of(X).from_host(np.exp(self._logarithms(self._outputs(X))))

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithms of those."""
        return home_of(X).from_host(self._logarithms(self._outputs(X)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted right."""
        return float(accuracy_score(on_host(y), on_host(self.predict(X)), sample_weight=on_host(sample_weight)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _chosen(self, logits: HostArray) -> HostArray:
        return np.asarray(logits > 0 if self._multilabel else logits.argmax(axis=1))

    def _logarithms(self, logits: HostArray) -> HostArray:
        return np.asarray(-np.logaddexp(0, -logits)) if self._multilabel else metrics.log_softmax(logits)

    def _checked_targets(self, y: Any) -> HostArray:
        y = check_array(y.toarray() if sparse.issparse(y) else y, ensure_2d=False, dtype=None, input_name="y")
        y = y if is_multilabel(y) else column_or_1d(y, warn=True)
        check_classification_targets(y)
        return np.asarray(y)

    def _learn_targets(self, y: HostArray, rows: HostArray) -> None:
        announced = getattr(self, "_announced", None)
        self.classes_: HostArray = unique_labels(y) if announced is None else announced
        self._multilabel, self.n_outputs_ = y.ndim == 2, len(self.classes_)
        self._totals = np.zeros(())
        if self.n_outputs_ < 2:
            raise DataError(f"y has only one class, {self.classes_.tolist()[0]!r}. A classifier needs two or more.")

    def _encoded(self, y: HostArray) -> HostArray:
        if y.shape[1:] != ((self.n_outputs_,) if self._multilabel else ()):
            raise DataError(f"y has the shape {y.shape}, which does not fit the classes {self.classes_}.")
        if self._multilabel:
            return (y > 0).astype(np.float32)
        if len(new := np.setdiff1d(y, self.classes_)):
            raise DataError(f"y has the classes {new}, which are not among those of the first fit: {self.classes_}.")
        return np.asarray(np.searchsorted(self.classes_, y))

    def _strata(self, y: HostArray) -> HostArray | None:
        return y if y.ndim == 1 else None

    def _classes(self) -> int:
        return 0 if self._multilabel else self.n_outputs_

    def _is_proper(self) -> bool:
        return not self._multilabel

    def _stored_targets(self, names: Sequence[str]) -> dict[str, Any]:
        if self._multilabel:
            labels = [Label(name, ["0", "1"]) for name in target_names(names, self.n_outputs_)]
        else:
            labels = [Label(target_names(names, 1)[0], list(map(as_text, self.classes_.tolist())))]
        return {"quantities": [], "labels": labels}

    def _count_classes(self, rows: Rows) -> None:
        classes = 2 if self._multilabel else self.n_outputs_
        self._totals = self._totals + [np.bincount(column, rows.weights, classes) for column in _columns(rows.targets)]

    def _class_weights(self, targets: HostArray) -> HostArray | float:
        """They go by all the classes and all the rows so far, of which one call may have only a few."""
        wanted: Any = self.class_weight
        if wanted is None:
            return 1.0
        if wanted == "balanced":
            tables = list(map(balancing, self._totals))
        else:
            classes, each = (np.arange(2), wanted) if self._multilabel else (self.classes_, [wanted])
            if (
                not isinstance(each, list)
                or len(each) != len(self._totals)
                or not all(isinstance(x, Mapping) for x in each)
            ):
                raise ArgumentError(
                    f'class_weight is "balanced" or a dict, or for several labels a dict for each, not {wanted!r}.'
                )
            tables = [compute_class_weight(dict(weights), classes=classes, y=classes) for weights in each]
        factors = [table[column] for table, column in zip(tables, _columns(targets), strict=True)]
        return np.asarray(np.prod(factors, axis=0))

    def _loss_function(self) -> Loss:
        return (_MULTILABEL_LOSSES if self._multilabel else self._LOSSES)[self.loss]

    def _score(self, outputs: HostArray, rows: Rows) -> float:
        right = (self._chosen(outputs) == rows.targets).reshape(len(rows), -1).all(axis=1)
        return float(np.average(right, weights=rows.weights))
