"""What the regressor and the classifier share: fitting, continuing, and running the network."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from gradcore import nn
from gradcore.core import devices
from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError
from gradcore.core.random import Generator
from gradcore.core.tape import op_by_op
from gradcore.data.splits import split_rows
from gradcore.estimators.inputs import ArrayInputs, FrameInputs, checked, home_of, is_mixed, on_host
from gradcore.estimators.parameters import Parameters
from gradcore.optim import Optimizer
from gradcore.training import Trainer
from gradcore.training.examples import Loss, Rows, row_weights
from gradcore.training.tables.defaults import default_recipe

#: With fewer rows, `early_stopping="auto"` sets none aside.
_ENOUGH_TO_VALIDATE = 200


class Perceptron(Parameters, BaseEstimator):  # type: ignore[misc]
    #: Each gives a loss for every row.
    _LOSSES: ClassVar[Mapping[str, Loss]]

    n_outputs_: int

    def _checked_targets(self, y: Any) -> HostArray:
        raise NotImplementedError

    def _learn_targets(self, y: HostArray, rows: HostArray) -> None:
        """Set `n_outputs_`, and whatever `_encoded` needs."""
        raise NotImplementedError

    def _encoded(self, y: HostArray) -> HostArray:
        raise NotImplementedError

    def _score(self, outputs: HostArray, rows: Rows) -> float:
        """What `score` gives, from the network's outputs and encoded targets."""
        raise NotImplementedError

    def _strata(self, y: HostArray) -> HostArray | None:
        return None

    def _training_weights(self, y: HostArray, weights: HostArray) -> HostArray:
        return weights

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train anew, or with `warm_start` go on. Validation rows choose the best epoch, in place of a split."""
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ArgumentError("Validation rows need both X_val and y_val.")
        given = None if X_val is None else Rows(X_val, y_val, sample_weight_val)
        return self._fit(Rows(X, y, sample_weight), given, fresh=not (self.warm_start and self._fitted), partial=False)

    @property
    def _fitted(self) -> bool:
        return hasattr(self, "network_")

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _checked(self, rows: Rows, *, reset: bool) -> Rows:
        as_table = is_mixed(rows.inputs) if reset else isinstance(self._inputs, FrameInputs)
        X = checked(self, rows.inputs, reset=reset, as_table=as_table)
        if rows.targets is None:
            raise ArgumentError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = self._checked_targets(on_host(rows.targets))
        check_consistent_length(X, y)
        return Rows(X, y, row_weights(rows.weights, len(y)))

    def _fit(self, given: Rows, held_out: Rows | None, *, fresh: bool, partial: bool) -> Self:
        self._check_parameters(self._LOSSES)
        if fresh and self._fitted:
            # Should this fit fail, no network is left that takes other inputs.
            delattr(self, "network_")
        rows = self._checked(given, reset=fresh)
        if fresh:
            self._seed, self._fits = _seed(self.random_state), 0
        train, aside = np.flatnonzero(rows.weights), None
        if held_out is None and not partial and self._sets_rows_aside(len(train)):
            # The seed is the same at every warm start, so that no validation row has been trained on.
            parts = split_rows(len(train), self.validation_fraction, self._seed, self._strata(rows.targets[train]))
            train, aside = (train[part] for part in parts)
        if fresh:
            self._inputs: ArrayInputs | FrameInputs
            self._inputs = (FrameInputs if is_mixed(rows.inputs) else ArrayInputs)(rows.inputs, train)
            self._learn_targets(rows.targets, train)
        inputs, targets = self._inputs.encode(rows.inputs, warn=not fresh), self._encoded(rows.targets)
        if held_out is not None:
            held_out = self._checked(held_out, reset=False)
            X_val = self._inputs.encode(held_out.inputs, warn=False)
            held_out = Rows(X_val, self._encoded(held_out.targets), held_out.weights)
        elif aside is not None:
            held_out = Rows(inputs[aside], targets[aside], rows.weights[aside])
        if fresh:
            self._begin(inputs, train, home_of(given.inputs).device)
        weights = self._training_weights(rows.targets[train], rows.weights[train])
        self._train(Rows(inputs[train], targets[train], weights), held_out, partial)
        return self

    def _sets_rows_aside(self, rows: int) -> bool:
        if self.early_stopping == "auto":
            return self.max_iter is None and rows >= _ENOUGH_TO_VALIDATE
        return bool(self.early_stopping)

    def _begin(self, inputs: HostArray, rows: HostArray, home: devices.device) -> None:
        with Generator().manual_seed(self._seed + 1).use(), op_by_op():
            network = self._new_network(inputs, rows, self._inputs.cardinalities, self.n_outputs_)
        self.network_ = network.float().to(devices.best_available() if self.device == "auto" else self.device or home)
        self._optimizer: Optimizer | None = None
        self.loss_curve_: list[float] = []
        self.notes_ = list(self._inputs.notes)

    def _train(self, rows: Rows, held_out: Rows | None, partial: bool) -> None:
        batch_size = None if self.batch_size == "auto" else int(self.batch_size)
        recipe = default_recipe(len(rows), batch_size=batch_size)
        patience = self.n_iter_no_change or (10 if self.early_stopping is True else None)
        self._optimizer = self._optimizer_for(self.network_, self._optimizer)
        self._fits += 1
        trainer = Trainer(
            self.network_,
            self._penalized(self._loss_function(), self.network_, min(recipe.batch_size, len(rows))),
            self._optimizer,
            epochs=1 if partial else self.max_iter or recipe.epochs,
            batch_size=recipe.batch_size,
            schedule="constant" if partial else self._schedule(),
            shuffle=self.shuffle,
            metrics=lambda outputs, _: {"score": self._score(outputs, held_out)} if held_out else {},
            patience=patience,
            min_delta=self.tol,
            seed=self._seed + 1 + self._fits,
            progress=bool(self.verbose),
        )
        validation = None if held_out is None else (held_out.inputs, held_out.targets, held_out.weights)
        history = trainer.fit(rows.inputs, rows.targets, sample_weight=rows.weights, validation=validation)
        self.loss_curve_ += [record["loss"] for record in history]
        self.n_iter_, self.loss_, self.best_loss_ = len(history), self.loss_curve_[-1], min(self.loss_curve_)
        scores = [record["val_score"] for record in history] if held_out else None
        self.validation_scores_ = scores
        self.best_validation_score_ = scores[trainer.best_epoch - 1] if scores and trainer.best_epoch else None

    def _loss_function(self) -> Loss:
        return self._LOSSES[self.loss]

    def _outputs(self, X: Any) -> HostArray:
        check_is_fitted(self)
        X = checked(self, X, reset=False, as_table=isinstance(self._inputs, FrameInputs))
        # In float64, a row's prediction does not depend on the rows that come with it.
        return Trainer(copy.deepcopy(self.network_).double()).predict(self._inputs.encode(X, warn=True))

    @property
    def coefs_(self) -> list[HostArray]:
        """Copies of the linear layers' weights, as (inputs, outputs). The first layer's inputs are encoded rows."""
        return [layer.weight.detach().cpu().numpy().T.copy() for layer in self._linear_layers()]

    @property
    def intercepts_(self) -> list[HostArray]:
        """Copies of their biases."""
        return [layer.bias.detach().cpu().numpy().copy() for layer in self._linear_layers()]

    def _linear_layers(self) -> list[Any]:
        return [layer for layer in self.network_ if isinstance(layer, nn.Linear)]


def _seed(random_state: Any) -> int:
    """None draws from the operating system, where scikit-learn would draw from NumPy's global generator."""
    if not isinstance(random_state, int | np.integer | np.random.RandomState | None):
        raise ArgumentError(f"random_state is an integer, a RandomState or None, not {random_state!r}.")
    state = random_state if isinstance(random_state, np.random.RandomState) else np.random.RandomState(random_state)
    return int(state.randint(2**31 - 1))
