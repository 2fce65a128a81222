"""`MLPRegressor`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_array

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError, ShapeError
from gradcore.core.tensor import Tensor
from gradcore.data.tables.targets import Quantity
from gradcore.estimators.base import Perceptron
from gradcore.estimators.inputs import home_of, on_host, target_names
from gradcore.nn import functional as F
from gradcore.training import metrics
from gradcore.training.examples import Rows
from gradcore.training.objective import Loss
from gradcore.training.tables.calibration import fitted_intervals


def _squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """Halved as in scikit-learn, so that `alpha`, `tol` and SGD's rate mean the same."""
    return F.mse_loss(outputs, targets, reduction="none") / 2


def _poisson(logarithms: Tensor, counts: Tensor) -> Tensor:
    return logarithms.exp() - counts * logarithms


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, Perceptron):  # type: ignore[misc]
    """A perceptron for one or more quantities. It scales its inputs and targets itself, and takes gaps as NaN.

    `loss` is "squared_error", which is halved as in scikit-learn, "absolute_error", "huber" or "poisson". It applies
    to standardized targets, or for Poisson to targets divided by their mean. `help(gradcore.estimators)` has the rest.
    """

    _: KW_ONLY
    loss: str = "squared_error"

    _LOSSES: ClassVar[Mapping[str, Loss]] = {
        "squared_error": _squared_error,
        "absolute_error": partial(F.l1_loss, reduction="none"),
        "huber": partial(F.huber_loss, reduction="none"),
        "poisson": _poisson,
    }

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch at `learning_rate_init`. The first rows set the scales: see docs/estimators.md."""
        return self._partial_fit(Rows(X, y, sample_weight))

    def predict(self, X: Any) -> Any:
        """The targets in their own units, on the device of `X`."""
        outputs = self._outputs(X)
        amounts = np.stack([target.decode(part) for target, part in zip(self._quantities, outputs.T, strict=True)], 1)
        return home_of(X).from_host(amounts[:, 0] if self.n_outputs_ == 1 else amounts)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets."""
        return float(r2_score(on_host(y), on_host(self.predict(X)), sample_weight=on_host(sample_weight)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _checked_targets(self, y: Any) -> HostArray:
        if (dtype := np.asarray(y).dtype).kind in "mM":
            raise DataError(f"y holds {dtype}. Convert it to numbers in the unit that predictions should have.")
        values: HostArray = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y", estimator=self)
        if self.loss == "poisson" and values.min() < 0:
            raise DataError(f"The Poisson loss is for counts and rates, and y has {values.min()}. Use another loss.")
        return values.reshape(len(values), -1)

    def _learn_targets(self, y: HostArray, rows: HostArray) -> None:
        self.n_outputs_, self._logarithmic = y.shape[1], self.loss == "poisson"
        self._targets = [Quantity.fit("y", column) for column in y[rows].T]
        if self._logarithmic:
            self._targets = [Quantity("y", 0.0, target.mean or 1.0) for target in self._targets]

    def _encoded(self, y: HostArray) -> HostArray:
        if y.shape[1] != self.n_outputs_:
            raise ShapeError(f"y has {y.shape[1]} targets, and the first fit had {self.n_outputs_}.")
        if self._logarithmic != (self.loss == "poisson"):
            raise DataError("Training cannot go on after a change to or from the Poisson loss. Fit anew.")
        # Later rows may show that a target can be negative after all.
        self._targets = [
            replace(t, floor=None) if low < 0 else t for t, low in zip(self._targets, y.min(0), strict=True)
        ]
        return np.stack([target.encode(column) for target, column in zip(self._targets, y.T, strict=True)], axis=1)

    @property
    def _quantities(self) -> list[Quantity]:
        """The targets as they decode the network's outputs. Pickles keep `_logarithmic` apart from them."""
        return [replace(target, logarithmic=self._logarithmic) for target in self._targets]

    def _score(self, outputs: HostArray, rows: Rows) -> float:
        return metrics.regression(np.exp(outputs) if self._logarithmic else outputs, rows.targets, rows.weights)["r2"]

    def _is_proper(self) -> bool:
        return self.loss == "squared_error"

    def _intervals_from(self, unseen: Rows, outputs: HostArray) -> Sequence[Mapping[str, Any]]:
        return fitted_intervals(self.network_, self._quantities, self._inputs.cardinalities, unseen, outputs)

    def _stored_targets(self, names: Sequence[str]) -> dict[str, Any]:
        named = zip(self._quantities, target_names(names, self.n_outputs_), strict=True)
        return {"quantities": [replace(target, name=name) for target, name in named], "labels": []}
