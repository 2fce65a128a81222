"""What the regressor and the classifier share: fitting, continuing, and running the network."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from gradcore import nn
from gradcore.core import devices
from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, StateError
from gradcore.core.random import Generator
from gradcore.core.tape import op_by_op
from gradcore.data import folds
from gradcore.data.splits import split_rows
from gradcore.estimators.inputs import ArrayInputs, FrameInputs, checked, home_of, is_mixed, joined, names_of, on_host
from gradcore.estimators.parameters import Parameters
from gradcore.estimators.seating import Seating
from gradcore.models.bag import Bag, Linears, Roles, seated
from gradcore.optim import Optimizer
from gradcore.training import DivergenceError, Trainer
from gradcore.training.examples import Rows, row_weights
from gradcore.training.objective import Loss
from gradcore.training.run_folder import RunFolder
from gradcore.training.settings import TrainingRecipe
from gradcore.training.tables import defaults
from gradcore.training.tables.calibration import calibrate
from gradcore.training.tables.fitted import FittedProblem
from gradcore.training.tables.networks import Blueprint

#: With fewer rows, `early_stopping="auto"` cannot spare any, and looks for overfitting in a trial. The second number
#: holds if `max_iter` is given, which should not be overruled by the luck of a few validation rows.
_ENOUGH_TO_VALIDATE, _ENOUGH_TO_OVERRULE = 200, 2000
#: A trial needs this many rows, and sets this share of them aside.
_ENOUGH_FOR_A_TRIAL, _TRIAL_SHARE = 20, 0.25
#: It has overfitted if its validation loss has risen by this share: at its end, or this many epochs after the best.
_CLEAR_RISE, _TRIAL_PATIENCE = 0.15, 30
#: `partial_fit` settles its scales on this many rows, or on up to the second number while all targets are equal.
_ENOUGH_TO_SCALE, _MOST_KEPT = 64, 1024


class Perceptron(Parameters, BaseEstimator):  # type: ignore[misc]
    #: Each gives a loss for every row.
    _LOSSES: ClassVar[Mapping[str, Loss]]

    n_outputs_: int
    #: False from the start of training until it has ended well.
    _usable = True
    #: The calls of `partial_fit` so far, until the scales are settled, and how many rows those come from.
    _calls: Sequence[Rows] = ()
    _scaled_by = 0
    #: The number and the total weight of the rows that have been trained on.
    _seen = (0, 0.0)
    #: Only for a bag that has the levels' means.
    _seating: Seating | None = None
    #: For `save`: what the network was built from, the targets' names, and what `predict --interval` needs.
    _built_from: Blueprint | None = None
    _target_names: Sequence[str] = ()
    _intervals: Sequence[Mapping[str, Any]] = ()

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

    def _classes(self) -> int:
        """Their number, if the outputs are the logits of one label."""
        return 0

    def _is_proper(self) -> bool:
        """Whether the loss asks for the mean or for true probabilities, which is what calibration gives."""
        raise NotImplementedError

    def _stored_targets(self, names: Sequence[str]) -> dict[str, Any]:
        """The fields of a `FittedProblem` that describe them."""
        raise NotImplementedError

    def _count_classes(self, rows: Rows) -> None:
        """Take note of encoded rows that are about to be trained on."""

    def _class_weights(self, targets: HostArray) -> HostArray | float:
        return 1.0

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
        fresh, self._calls = not (self.warm_start and self._fitted), ()
        with self._starting(fresh):
            self._fit(self._checked(Rows(X, y, sample_weight), reset=fresh), given, home_of(X).device, fresh)
        self._target_names = names_of(y)
        return self

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a run folder, which `gradcore predict` and `gradcore.training.load_run` open."""
        self._require_usable()
        if self._built_from is None:
            raise StateError("This estimator was fitted by a version that had no save(). Fit it again first.")
        names = getattr(self, "feature_names_in_", None)
        columns = [str(n) for n in range(1, self.n_features_in_ + 1)] if names is None else list(map(str.strip, names))
        encoder, order = self._inputs.as_encoder(columns)
        targets = self._stored_targets([name for name in self._target_names if name not in columns])
        problem = FittedProblem.of(encoder, order, columns, names is not None, self._built_from, self.network_, targets)
        problem.write(RunFolder(path, overwrite=overwrite), self.network_, self._intervals)

    def _partial_fit(self, given: Rows) -> Self:
        """A few rows make poor scales. So each time that the rows have doubled, it all starts again with new ones."""
        fresh = not self._fitted
        with self._starting(fresh):
            rows = self._checked(given, reset=fresh)
            if not fresh:
                self._encoded(rows.targets)  # What does not fit is refused before it is kept.
            settled = not (fresh or self._calls)
            calls, due = [] if settled else [*self._calls, copy.deepcopy(rows)], [rows]
            if fresh or (calls and sum(map(len, calls)) >= 2 * self._scaled_by):
                every, due = joined(calls), calls
                self._begin(every, np.flatnonzero(every.weights), home_of(given.inputs).device)
                alike = (every.targets == every.targets[0]).all()
                calls = calls if len(every) < (_MOST_KEPT if alike else _ENOUGH_TO_SCALE) else []
                self._scaled_by = len(every)
            self._calls = calls
            for each in due:
                encoded = self._seated_again(self._encoded_rows(each, warn=settled))
                self._train(_chosen(encoded, np.flatnonzero(each.weights)), None, partial=True)
        return self

    @contextmanager
    def _starting(self, fresh: bool) -> Iterator[None]:
        """A new fit that fails leaves no network, neither the last one nor an untrained one."""
        self._check_parameters(self._LOSSES)
        if fresh:
            self._seed, self._calls = _seed(self.random_state), ()
        try:
            yield
        except BaseException:
            if fresh and self._fitted:
                delattr(self, "network_")
            raise

    @property
    def _fitted(self) -> bool:
        return hasattr(self, "network_")

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted and self._usable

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

    def _encoded_rows(self, rows: Rows, *, warn: bool) -> Rows:
        return Rows(self._inputs.encode(rows.inputs, warn=warn), self._encoded(rows.targets), rows.weights)

    def _seated_again(self, encoded: Rows) -> Rows:
        return self._seating.seat(encoded) if self._seating else encoded

    def _fit(self, rows: Rows, held_out: Rows | None, home: devices.device, fresh: bool) -> None:
        train, aside = np.flatnonzero(rows.weights), None
        in_folds = self._wants_bag if fresh else isinstance(self.network_, Bag) and self.early_stopping == "auto"
        if in_folds and held_out is None and len(train) >= _ENOUGH_FOR_A_TRIAL:
            self._fit_bag(rows, train, home, fresh)
            return
        if held_out is None and self._sets_rows_aside(len(train)):
            # The seed is the same at every warm start, so that no validation row has been trained on.
            parts = split_rows(len(train), self.validation_fraction, self._seed, self._strata(rows.targets[train]))
            train, aside = (train[part] for part in parts)
        encoded = self._begin(rows, train, home) if fresh else self._seated_again(self._encoded_rows(rows, warn=True))
        if held_out is not None:
            held_out = self._seated_again(self._encoded_rows(self._checked(held_out, reset=False), warn=False))
        elif aside is not None:
            held_out = _chosen(encoded, aside)
        self._train(_chosen(encoded, train), held_out, partial=False)

    def _fit_bag(self, rows: Rows, train: HostArray, home: devices.device, fresh: bool) -> None:
        """A warm start deals and counts its rows too. Any that were counted before would meet their own targets."""
        encoded = self._learn_scales(rows, train) if fresh else self._encoded_rows(rows, warn=True)
        chosen = _chosen(encoded, train)
        groups = folds.copies(chosen.inputs)
        groups = groups if groups.max() else np.arange(len(groups))
        if fresh:
            self._build(encoded, train, home, defaults.default_roles(len(train), int(groups.max()) + 1))
        bag = cast(Bag, self.network_)
        seats = folds.deal(groups, folds.strata_of(chosen.targets, bool(bag.classes)), bag.roles.folds, self._seed)
        if bag.level_means is not None:
            self._seating = Seating(chosen, seats, bag.roles.new)
        chosen = Rows(seated(chosen.inputs, seats), chosen.targets, chosen.weights)
        bag.count(chosen.inputs, chosen.targets)
        unseen = _chosen(chosen, defaults.watched(np.flatnonzero(seats < bag.roles.crossed)))
        self._train(chosen, unseen, partial=False)
        outputs = Trainer(bag).predict(unseen.inputs)
        if self._is_proper():
            outputs = calibrate(bag, outputs, unseen.targets, self._weighted(unseen).weights)
        self._intervals = self._intervals_from(unseen, outputs)

    def _intervals_from(self, unseen: Rows, outputs: HostArray) -> Sequence[Mapping[str, Any]]:
        return ()

    def _sets_rows_aside(self, rows: int) -> bool:
        if self.early_stopping != "auto":
            return bool(self.early_stopping)
        if self.max_iter is None:
            return rows >= _ENOUGH_TO_VALIDATE
        return rows >= _ENOUGH_TO_OVERRULE and not self.warm_start

    def _begin(self, rows: Rows, train: HostArray, home: devices.device) -> Rows:
        encoded = self._learn_scales(rows, train)
        self._build(encoded, train, home, None)
        return encoded

    def _learn_scales(self, rows: Rows, train: HostArray) -> Rows:
        """From some of the rows. Gives all of them, encoded."""
        self._inputs: ArrayInputs | FrameInputs
        self._inputs = (FrameInputs if is_mixed(rows.inputs) else ArrayInputs)(rows.inputs, train)
        self._usable, self.notes_ = False, list(self._inputs.notes)
        self._learn_targets(rows.targets, train)
        return self._encoded_rows(rows, warn=False)

    def _build(self, encoded: Rows, train: HostArray, home: devices.device, roles: Roles | None) -> None:
        shape = self._inputs.cardinalities, self.n_outputs_, self._classes()
        self._built_from = blueprint = self._blueprint(encoded.inputs, train, *shape, roles)
        with Generator().manual_seed(self._seed + 1).use(), op_by_op():
            network = blueprint.bag(roles, 1) if roles else blueprint.single()
        self.network_ = network.float().to(devices.best_available() if self.device == "auto" else self.device or home)
        self._optimizer: Optimizer | None = None
        self._fits, self._seen, self._seating = 0, (0, 0.0), None
        self.loss_curve_: list[float] = []

    def _recipe(self, rows: int) -> TrainingRecipe:
        roles = self.network_.roles if isinstance(self.network_, Bag) else None
        batch_size = None if self.batch_size == "auto" else int(self.batch_size)
        return defaults.default_recipe(rows, roles, classes=bool(self._classes()), batch_size=batch_size)

    def _trainer(
        self, network: nn.Module, earlier: Optimizer | None, rows: int, scale: float, **options: Any
    ) -> Trainer:
        recipe = self._recipe(rows)
        patience = 10 if self.early_stopping is True else None if self.max_iter else recipe.patience
        usual: dict[str, Any] = {
            "epochs": self.max_iter or recipe.epochs,
            "batch_size": recipe.batch_size,
            "schedule": self._schedule(),
            "shuffle": self.shuffle,
            "patience": self.n_iter_no_change or patience,
            "average": recipe.average,
            "min_delta": self.tol,
            "seed": self._seed + 1 + self._fits,
            "progress": bool(self.verbose),
        }
        loss = self._penalized(self._loss_function(), scale, network, min(recipe.batch_size, rows))
        return Trainer(network, loss, self._optimizer_for(network, earlier, recipe), **usual | options)

    def _epochs_by_trial(self, rows: Rows) -> int | None:
        """The best epoch of a copy of the network that trains on most of the rows, if it goes on to overfit."""
        if self.early_stopping != "auto" or self.warm_start or len(rows) < _ENOUGH_FOR_A_TRIAL:
            return None
        strata = self._strata(rows.targets)
        if strata is not None and len(np.unique(strata)) > len(rows) * (1 - _TRIAL_SHARE):
            return None
        kept, aside = (_chosen(rows, part) for part in split_rows(len(rows), _TRIAL_SHARE, self._seed, strata))
        if not (kept.weights.any() and aside.weights.any()):
            return None
        network = copy.deepcopy(self.network_)

        def has_overfitted(trial: Trainer, patience: int) -> bool:
            losses = [record["val_loss"] for record in trial.history]
            best = min(losses)
            # A loss that has fallen to nearly nothing can wander by a large share of itself.
            clear = _CLEAR_RISE * max(abs(best), (losses[0] - best) / 2)
            return len(losses) > losses.index(best) + patience and losses[-1] - best > clear

        options: dict[str, Any] = {"patience": None, "progress": False, "metrics": lambda *_: {}}
        options["callbacks"] = [lambda trial, _: has_overfitted(trial, _TRIAL_PATIENCE)]
        trial = self._trainer(network, None, len(rows), 1.0, **options)
        trial.fit(kept.inputs, kept.targets, sample_weight=kept.weights, validation=_as_tuple(aside))
        return trial.best_epoch if has_overfitted(trial, 0) else None

    def _weighted(self, rows: Rows) -> Rows:
        return Rows(rows.inputs, rows.targets, rows.weights * self._class_weights(rows.targets))

    def _train(self, rows: Rows, held_out: Rows | None, partial: bool) -> None:
        self._count_classes(rows)
        rows = self._weighted(rows)
        self._seen = self._seen[0] + len(rows), self._seen[1] + float(rows.weights.sum())
        if partial and not rows.weights.any():
            return
        if self._fits and isinstance(self.network_, Bag):
            with op_by_op():
                self.network_.absorb_belief()
        self._fits += 1
        self._usable, self._intervals, scale = False, (), 1.0
        options: dict[str, Any] = (
            {"metrics": lambda outputs, _: {"score": self._score(outputs, held_out)}} if held_out else {}
        )
        if partial:
            options |= {"epochs": 1, "schedule": "constant", "average": 0}
            # The Trainer measures weights against one call's rows, where a lone row's would count for nothing.
            scale = float(rows.weights.mean()) * self._seen[0] / self._seen[1]
        elif held_out is None and (epochs := self._epochs_by_trial(rows)):
            options["epochs"] = epochs
        # Should training fail, the moments are dropped, since they may no longer be finite.
        trainer, self._optimizer = self._trainer(self.network_, self._optimizer, len(rows), scale, **options), None
        validation = None if held_out is None else _as_tuple(self._weighted(held_out))
        before = copy.deepcopy(self.network_.state_dict())
        try:
            history = trainer.fit(rows.inputs, rows.targets, sample_weight=rows.weights, validation=validation)
        except DivergenceError:
            self.network_.load_state_dict(before)
            raise
        self._optimizer, self._usable = trainer.optimizer, True
        self.loss_curve_ += [record["loss"] for record in history]
        self.n_iter_, self.loss_, self.best_loss_ = len(history), self.loss_curve_[-1], min(self.loss_curve_)
        scores = [record["val_score"] for record in history] if held_out else None
        self.validation_scores_ = scores
        self.best_validation_score_ = scores[trainer.best_epoch - 1] if scores and trainer.best_epoch else None

    def _loss_function(self) -> Loss:
        return self._LOSSES[self.loss]

    def _require_usable(self) -> None:
        check_is_fitted(
            self, msg=None if self._usable else "The latest training of this %(name)s failed. Fit it again."
        )

    def _outputs(self, X: Any) -> HostArray:
        self._require_usable()
        X = checked(self, X, reset=False, as_table=isinstance(self._inputs, FrameInputs))
        # In float64, a row's prediction does not depend on the rows that come with it.
        return Trainer(copy.deepcopy(self.network_).double()).predict(self._inputs.encode(X, warn=True))

    @property
    def coefs_(self) -> list[HostArray]:
        """Copies of the linear layers' weights, as (inputs, outputs). Of a bag, they are its first member's."""
        return [weight.T.copy() for weight, _ in self._linear_layers()]

    @property
    def intercepts_(self) -> list[HostArray]:
        """Copies of their biases."""
        return [bias.flatten() for _, bias in self._linear_layers()]

    def _linear_layers(self) -> Iterator[list[HostArray]]:
        for layer in self.network_.modules():
            if isinstance(layer, nn.Linear | Linears):
                parts = [part.detach().cpu().numpy() for part in layer.parameters()]
                yield [part[0] for part in parts] if isinstance(layer, Linears) else parts


def _chosen(rows: Rows, positions: HostArray) -> Rows:
    return Rows(*(part[positions] for part in _as_tuple(rows)))


def _as_tuple(rows: Rows) -> tuple[Any, Any, Any]:
    return rows.inputs, rows.targets, rows.weights


def _seed(random_state: Any) -> int:
    """None draws from the operating system, where scikit-learn would draw from NumPy's global generator."""
    if not isinstance(random_state, int | np.integer | np.random.RandomState | None):
        raise ArgumentError(f"random_state is an integer, a RandomState or None, not {random_state!r}.")
    state = random_state if isinstance(random_state, np.random.RandomState) else np.random.RandomState(random_state)
    return int(state.randint(2**31 - 1))
