# ruff: noqa: E402
import os
import pickle
import random
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import gradcore
from tests import needs

needs.module("sklearn")

from sklearn import neural_network
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

# scikit-learn 1.6.0 cannot import its checks without this, once array-api-compat is installed.
with mock.patch.dict(os.environ, SCIPY_ARRAY_API="1"):
    from sklearn.utils.estimator_checks import parametrize_with_checks

from gradcore.estimators import MLPClassifier, MLPRegressor
from gradcore.training import DivergenceError

X = np.random.default_rng(0).normal(size=(120, 3))
Y = 1000 + 100 * (X[:, 0] - 2 * X[:, 1])
LABELS = np.where(X[:, 0] > 0, "yes", "no")
FRAME = pd.DataFrame({"size": X[:, 0], "colour": np.where(X[:, 1] > 0, "red", "blue")})
PRICES = X[:, 0] + 5 * (X[:, 1] > 0)
SMALL = {"hidden_layer_sizes": (16,), "max_iter": 30, "learning_rate_init": 0.03, "random_state": 0}

each_kind = pytest.mark.parametrize(
    ("kind", "y"), [(MLPRegressor, Y), (MLPClassifier, LABELS)], ids=["amounts", "classes"]
)


def small(kind=MLPRegressor, **parameters):
    return kind(**SMALL | parameters)


def expected_failures(estimator):
    reason = "Unlike a weight, a repeated row moves the quantiles that scale the inputs, and gets its own dropout."
    return {f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")}


@pytest.mark.slow
@parametrize_with_checks(
    [MLPRegressor(max_iter=20), MLPClassifier(max_iter=20)], expected_failed_checks=expected_failures
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@each_kind
def test_it_learns_and_survives_pickle(kind, y):
    model = small(kind).fit(X, y)
    assert model.score(X, y) > 0.95
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict(X), model.predict(X))
    for each in (model, copy):
        each.partial_fit(X, y)
    np.testing.assert_array_equal(copy.coefs_[0], model.coefs_[0])


def test_a_short_fit_compiles_nothing(monkeypatch):
    monkeypatch.setattr(gradcore.CompiledFunction, "__call__", lambda *_: pytest.fail("Something was compiled."))
    small(hidden_layer_sizes=(128, 64), max_iter=2).fit(X, Y).predict(X)


def test_random_state_owns_all_randomness():
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2], gradcore.get_rng_state()

    def predictions(seed):
        return MLPRegressor(max_iter=2, early_stopping=True, random_state=seed).fit(X, Y).predict(X).tolist()

    before = states()
    first = predictions(1)
    assert predictions(None) != predictions(None)
    assert states() == before
    gradcore.manual_seed(5)
    assert predictions(1) == first != predictions(2)


@pytest.mark.slow
def test_a_parallel_search_over_a_pipeline_equals_a_serial_one():
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough"), small())
    search = GridSearchCV(pipeline, {"mlpregressor__learning_rate_init": [1e-6, 0.03]}, cv=2, error_score="raise")
    serial, parallel = (clone(search).set_params(n_jobs=jobs).fit(FRAME, PRICES) for jobs in (1, 2))
    assert parallel.best_params_ == {"mlpregressor__learning_rate_init": 0.03}
    assert parallel.best_score_ > 0.95
    np.testing.assert_allclose(*(each.cv_results_["mean_test_score"] for each in (serial, parallel)), rtol=1e-5)


@pytest.mark.parametrize(("kind", "y"), [(MLPRegressor, Y), (MLPClassifier, X[:, 0] > 0)], ids=["amounts", "classes"])
def test_cupy_in_gives_cupy_out(cupy, kind, y):
    expected = small(kind, max_iter=3).fit(X, y, np.arange(120.0))
    inputs, targets, weights = map(cupy.asarray, (X, y, np.arange(120.0)))
    model = small(kind, max_iter=3).fit(inputs, targets, weights)
    assert next(model.network_.parameters()).device.type == "cuda"
    for method in ("predict", "predict_proba")[: 1 + (kind is MLPClassifier)]:
        found = getattr(model, method)(inputs)
        assert isinstance(found, cupy.ndarray)
        np.testing.assert_allclose(found.get(), getattr(expected, method)(X), rtol=1e-4, atol=1e-6)
    assert isinstance(model.predict(X), np.ndarray)
    assert model.score(inputs, targets) == pytest.approx(expected.score(X, y), abs=1e-4)
    stored = pickle.dumps(model)
    np.testing.assert_array_equal(pickle.loads(stored).predict(X), model.predict(X))


def test_reordered_names_are_refused():
    for frame in (FRAME, FRAME.assign(colour=X[:, 1])):
        with pytest.raises(ValueError, match="same order"):
            small(max_iter=1).fit(frame, PRICES).predict(frame.iloc[:, ::-1])


def test_a_frame_with_text_and_gaps():
    model = small().fit(FRAME, PRICES)
    assert model.score(FRAME, PRICES) > 0.95
    assert "Categories: colour (2)." in model.notes_
    new = pd.DataFrame({"size": [0.0, 0.0, np.nan], "colour": ["red", "green", "green"]})
    with pytest.warns(gradcore.GradcoreWarning, match="in 2 rows, such as 'green'") as heard:
        found = model.predict(new)
    assert len(heard) == 1
    assert np.isfinite(found).all()
    assert found[0] == pytest.approx(model.predict(new[:1])[0])


def test_a_column_is_not_left_out_in_silence():
    frame = FRAME.assign(key=[f"K{row}" for row in range(120)], wait=pd.to_timedelta(X[:, 2], "h"))
    with pytest.warns(gradcore.GradcoreWarning, match=r"^Left out: key \(id\)\."):
        assert "Numbers: size, wait." in small(max_iter=1).fit(frame, PRICES).notes_


def test_a_gap_in_an_array_can_be_learned_from():
    gapped = np.where(X[:, :1] > 0, np.nan, X[:, 1:2])
    assert small(MLPClassifier).fit(gapped, LABELS).score(gapped, LABELS) > 0.95


def test_rows_count_by_their_weights():
    flat, y = np.zeros((100, 1)), np.arange(100) % 2
    assert small().fit(flat, y, 1 + 2 * y).predict(flat[:1]) == pytest.approx(0.75, abs=0.03)
    shares = small(MLPClassifier, class_weight={0: 1, 1: 3}).fit(flat, y).predict_proba(flat[:1])
    assert shares[0] == pytest.approx([0.25, 0.75], abs=0.03)


def test_a_row_of_weight_zero_is_absent():
    weighted = small().fit(np.r_[X, X * 50], np.r_[Y, -Y], np.repeat([1, 0], 120))
    np.testing.assert_array_equal(weighted.predict(X), small().fit(X, Y).predict(X))


@pytest.mark.parametrize(("loss", "centre"), [("squared_error", 3), ("poisson", 3), ("absolute_error", 1)])
def test_each_loss_finds_its_centre(loss, centre):
    flat, y = np.zeros((60, 1)), np.tile([1, 1, 1, 1, 11], 12)
    assert small(loss=loss, max_iter=60).fit(flat, y).predict(flat[:1]) == pytest.approx(centre, abs=0.15)


@pytest.mark.parametrize(
    "parameters",
    [
        {"batch_norm": True, "batch_size": 17, "max_iter": 8},
        {"dropout": 0.1, "activation": "tanh", "loss": "brier"},
        {"solver": "sgd", "learning_rate_init": 0.1, "learning_rate": "adaptive", "embed_numbers": True},
    ],
    ids=str,
)
def test_other_networks_learn(parameters):
    assert small(MLPClassifier, **parameters).fit(X, LABELS).score(X, LABELS) > 0.9


def test_several_targets_and_labels():
    assert small().fit(X, X[:, :2] * [1, 1e6]).score(X, X[:, :2] * [1, 1e6]) > 0.95
    assert small(MLPClassifier).fit(X, X > 0).score(X, X > 0) > 0.85


def test_validation_rows_stop_training_and_choose_the_epoch():
    model = small(n_iter_no_change=3).fit(X, Y, X_val=X, y_val=2000 - Y)
    assert model.n_iter_ == len(model.validation_scores_) == 4
    assert model.score(X, 2000 - Y) == pytest.approx(model.best_validation_score_, abs=1e-4)
    assert model.best_validation_score_ == model.validation_scores_[0]


def test_a_bag_that_trains_on_is_not_held_to_its_old_calibration():
    x, noise = np.random.default_rng(0).normal(size=(2, 100, 1))
    model = MLPRegressor(max_iter=2, batch_size=50, random_state=0).fit(x, noise[:, 0])
    model.network_.belief.fill_(0.25)  # As a fit to noise often ends.
    before = model.predict(x)
    model.set_params(learning_rate_init=1e-12).partial_fit(x, x[:, 0])
    np.testing.assert_allclose(model.predict(x), before, atol=1e-6)
    model.set_params(learning_rate_init=5e-3)
    for _ in range(12):
        model.partial_fit(x, x[:, 0])
    assert model.score(x, x[:, 0]) > 0.9


def test_a_bag_that_starts_warm_does_not_read_its_targets_in_the_means_of_levels():
    random = np.random.default_rng(0)
    frame, noise = pd.DataFrame({"shop": [f"shop {n // 3}" for n in range(360)]}), random.normal(size=360)
    model = MLPRegressor(max_iter=8, batch_size=120, random_state=0).fit(frame, noise)
    model.set_params(warm_start=True).fit(frame, noise)
    assert model.best_validation_score_ < 0.05
    assert model.score(frame, noise) < 0.1


@pytest.mark.parametrize("way", ["partial_fit", "X_val", "no early_stopping"])
def test_a_bag_that_meets_its_rows_again_does_not_read_their_targets_in_the_means(way):
    random = np.random.default_rng(0)
    frame, noise = pd.DataFrame({"shop": [f"shop {n // 3}" for n in range(360)]}), random.normal(size=360)
    model = MLPRegressor(max_iter=8, batch_size=120, random_state=0).fit(frame, noise)
    if way == "partial_fit":
        for _ in range(8):
            model.partial_fit(frame[::-1], noise[::-1])
    elif way == "X_val":
        model.set_params(warm_start=True).fit(frame[60:], noise[60:], X_val=frame[:60], y_val=noise[:60])
    else:
        model.set_params(warm_start=True, early_stopping=False).fit(frame, noise)
    assert model.score(frame, noise) < 0.1
    assert way != "X_val" or model.best_validation_score_ < 0.05


def test_warm_starts_go_on_where_the_last_fit_ended():
    options = {"shuffle": False, "learning_rate": "constant"}
    twice = small(max_iter=2, warm_start=True, **options).fit(X, Y).fit(X, Y)
    np.testing.assert_array_equal(twice.predict(X), small(max_iter=4, **options).fit(X, Y).predict(X))
    assert len(twice.loss_curve_) == 4


def test_partial_fit_learns_classes_that_come_apart():
    model = small(MLPClassifier)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, LABELS)
    for _ in range(10):
        for label in ("no", "yes"):
            model.partial_fit(X[label == LABELS], LABELS[label == LABELS], classes=["yes", "no"])
    assert model.score(X, LABELS) > 0.85
    with pytest.raises(ValueError, match="maybe"):
        model.partial_fit(X[:1], ["maybe"])


NOISY = np.random.default_rng(0).normal(size=(2200, 6))
COINS = NOISY[:, 0] + 1.5 * np.random.default_rng(1).normal(size=2200) > 0


@pytest.mark.parametrize(("rows", "max_iter"), [(60, None), (199, None), (199, 100), (200, 100)])
def test_few_rows_or_many_epochs_do_not_make_it_overconfident(rows, max_iter):
    # The true probabilities score 0.59, and training to the end scores over 1.5.
    model = MLPClassifier(max_iter=max_iter, random_state=0).fit(NOISY[:rows], COINS[:rows])
    assert log_loss(COINS[200:], model.predict_proba(NOISY[200:])) < 0.75


def test_balanced_classes_are_even_however_rare_one_is():
    flat, y = np.zeros((5000, 1)), np.arange(5000) < 10
    model = MLPClassifier((4,), class_weight="balanced", max_iter=10, random_state=0).fit(flat, y)
    assert model.predict_proba(flat[:1])[0, 1] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("class_weight", [{0: 1, 1: 3}, "balanced"])
def test_class_weights_hold_when_each_call_has_one_class(class_weight):
    model = small(MLPClassifier, class_weight=class_weight, solver="sgd", momentum=0, learning_rate_init=0.05)
    for label in [0, 0, 1, 0] * 25:
        model.partial_fit(np.zeros((16, 1)), [label] * 16, classes=[0, 1])
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(0.5, abs=0.05)


def test_partial_fit_learns_from_one_row_at_a_time():
    model, y = MLPRegressor((16,), random_state=0), 50_000 + 3000 * X[:, 0] - 2000 * X[:, 1]
    row = np.empty((1, 3))
    for n in [*range(120), *range(120)]:
        row[0] = 500 + 0.01 * X[n]
        model.partial_fit(row, y[n : n + 1])
    assert model.score(500 + 0.01 * X, y) > 0.9
    assert (len(model.loss_curve_), model._calls) == (240, [])


def test_partial_fit_learns_levels_and_a_spread_that_its_first_rows_lack():
    model = small()
    model.partial_fit(FRAME[:80], np.zeros(80))
    for _ in range(20):
        model.partial_fit(FRAME, 1000 * PRICES)
    assert model.score(FRAME, 1000 * PRICES) > 0.9
    model, red = small(), FRAME["colour"] == "red"
    with pytest.warns(gradcore.GradcoreWarning, match="Left out: colour"):
        model.partial_fit(FRAME[red][:8], PRICES[red][:8])
    assert "Categories: colour (2)." in model.partial_fit(FRAME, PRICES).notes_


@pytest.mark.parametrize("warm_start", [False, True])
def test_it_does_not_predict_after_training_has_failed(warm_start):
    model = small(solver="sgd", warm_start=warm_start).fit(X, Y)
    with pytest.raises(DivergenceError):
        model.set_params(learning_rate_init=1e6).fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert model.set_params(solver="adam", learning_rate_init=0.03).fit(X, Y).score(X, Y) > 0.95


def test_nor_after_a_refusal():
    model = small(MLPClassifier).fit(X, LABELS)
    with pytest.raises(gradcore.ArgumentError, match="class_weight"):
        model.set_params(class_weight="even").fit(X, LABELS)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_step_with_alpha_is_scikit_learns():
    shared = {"hidden_layer_sizes": (4,), "solver": "sgd", "momentum": 0, "alpha": 30.0, "batch_size": 120}
    y = (Y - Y.mean()) / Y.std()
    ours = MLPRegressor(**shared, weight_decay=0, learning_rate_init=0.1, random_state=0).partial_fit(X, y)
    inputs = ours._inputs.encode(X, warn=False).astype(float)
    theirs = neural_network.MLPRegressor(**shared, learning_rate_init=0.1).partial_fit(inputs, y)
    theirs.coefs_, theirs.intercepts_ = ([a.astype(float) for a in part] for part in (ours.coefs_, ours.intercepts_))
    for mine, other in zip(ours.partial_fit(X, y).coefs_, theirs.partial_fit(inputs, y).coefs_, strict=True):
        np.testing.assert_allclose(mine, other, atol=1e-5)


@pytest.mark.parametrize(
    "parameter",
    [
        {"solver": "lbfgs"},
        {"loss": "hinge"},
        {"max_iter": 0},
        {"random_state": "x"},
        {"dropout": 1},
        {"hidden_layer_sizes": (4, 0)},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(parameter):
    with pytest.raises(gradcore.ArgumentError, match=next(iter(parameter)).partition("_")[0]):
        small(**parameter).fit(X, Y)


def test_advice_about_a_column_names_no_flag_of_the_command_line():
    with pytest.warns(gradcore.GradcoreWarning, match=r"Left out: same \(constant\)\. To change[^-]*$"):
        MLPRegressor(max_iter=1).fit(FRAME.assign(same="a"), PRICES)
    with pytest.raises(gradcore.DataError, match=r"'01/02/2024' in row 1.*to datetimes[^-]*$"):
        MLPRegressor(max_iter=1).fit(FRAME.assign(day=["01/02/2024", "03/04/2024"] * 60), PRICES)


def test_durations_are_not_taken_for_numbers():
    with pytest.raises(gradcore.DataError, match="timedelta64"):
        MLPRegressor(max_iter=1).fit(X, pd.to_timedelta([np.nan, *Y[1:]], "s"))
