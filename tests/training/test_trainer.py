import copy
import functools
import math
import multiprocessing
import subprocess
import sys

import numpy as np
import pytest
import threadpoolctl

import gradcore
from gradcore import models, nn, optim
from gradcore.nn import functional as F
from gradcore.training import DivergenceError, Trainer, environment

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(23, 4))
Y = X @ RANDOM.normal(size=(4, 1))
LABELS = X[:, :3].argmax(axis=1)
WEIGHTS = RANDOM.uniform(0.1, 3, 23)


def network(outputs=1, *middle):
    return nn.Sequential(nn.Linear(4, 6), *middle, nn.Tanh(), nn.Linear(6, outputs)).double()


def weights_of(model):
    return np.concatenate([t.numpy().ravel() for t in model.state_dict().values()])


def by_hand(model, loss, targets, *, clip=None):
    """Two epochs of batches of 5, 5, 5, 5 and 3 rows, under a cosine. Gives each epoch's mean loss."""
    optimizer = optim.AdamW(model.parameters(), lr=0.05)
    schedule, means = optim.lr_scheduler.CosineAnnealingLR(optimizer, 10), [0, 0]
    for step in range(10):
        rows = slice(step % 5 * 5, step % 5 * 5 + 5)
        optimizer.zero_grad()
        value = loss(model(gradcore.tensor(X[rows])), gradcore.tensor(targets[rows]), rows)
        value.backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        schedule.step()
        means[step // 5] += value.item() * len(X[rows]) / len(X)
    return means


def as_by_hand(model, loss=None, **options):
    optimizer = optim.AdamW(model.parameters(), lr=0.05)
    return Trainer(model, loss, optimizer, epochs=2, batch_size=5, shuffle=False, schedule="cosine", **options)


def test_it_trains_as_a_loop_does_on_every_target(target):
    model = network()
    twin = copy.deepcopy(model)
    means = by_hand(twin, lambda p, t, rows: F.mse_loss(p, t), Y, clip=0.5)
    trainer = as_by_hand(model.to(target.device), clip_norm=0.5, compile=target.compiled)
    history = trainer.fit(X, Y)
    assert trainer.compiled == target.compiled
    np.testing.assert_allclose(weights_of(model), weights_of(twin), rtol=1e-9)
    np.testing.assert_allclose([record["loss"] for record in history], means, rtol=1e-9)
    np.testing.assert_allclose(trainer.predict(X), twin(gradcore.tensor(X)).detach().numpy(), rtol=1e-8)


def weighted_mean(losses, weights, rows):
    return (losses.reshape(-1) * gradcore.tensor(weights[rows] / weights.mean())).mean()


def with_a_reduction(p, t, reduction="mean"):
    return F.cross_entropy(p, t, CLASS_WEIGHTS, reduction=reduction)


class Ignoring(nn.Module):
    ignore_index = -100

    def forward(self, p, t):
        return F.cross_entropy(p, t)


CLASS_WEIGHTS = gradcore.tensor(np.array([1.0, 5.0, 0.5]))
BALANCED = (23 / 3 / np.bincount(LABELS))[LABELS]
IGNORING = np.where(np.arange(23) % 4, LABELS, -100)
#: The Trainer's loss, the targets, the arguments of fit, and the same loss for one batch.
LOSSES = {
    "flat targets": (None, Y[:, 0], {}, lambda p, t, rows: F.mse_loss(p[:, 0], t)),
    "labels": (None, LABELS, {}, lambda p, t, rows: F.cross_entropy(p, t)),
    "ignored labels": (F.cross_entropy, IGNORING, {}, lambda p, t, rows: F.cross_entropy(p, t)),
    "a function": (F.huber_loss, Y, {}, lambda p, t, rows: F.huber_loss(p, t)),
    "its own mean": (lambda p, t: (p - t).abs().mean(), Y, {}, lambda p, t, rows: F.l1_loss(p, t)),
    "the loss's weights": (
        nn.CrossEntropyLoss(CLASS_WEIGHTS),
        LABELS,
        {},
        lambda p, t, rows: F.cross_entropy(p, t, CLASS_WEIGHTS),
    ),
    "sample weights": (
        None,
        Y,
        {"sample_weight": WEIGHTS},
        lambda p, t, rows: weighted_mean((p - t) ** 2, WEIGHTS, rows),
    ),
    "balanced classes": (
        None,
        LABELS,
        {"class_weight": "balanced"},
        lambda p, t, rows: weighted_mean(F.cross_entropy(p, t, reduction="none"), BALANCED, rows),
    ),
}


@pytest.mark.parametrize("accumulate", [1, 2, 5])
@pytest.mark.parametrize("name", LOSSES)
def test_losses_weights_and_pieces_give_the_whole_batchs_step(name, accumulate):
    loss, targets, arguments, of_batch = LOSSES[name]
    model = network(3 if targets.dtype.kind == "i" else 1)
    twin = copy.deepcopy(model)
    by_hand(twin, of_batch, targets)
    as_by_hand(model, loss, accumulate=accumulate).fit(X, targets, **arguments)
    np.testing.assert_allclose(weights_of(model), weights_of(twin), rtol=1e-9)


#: Each of these is right for a whole batch, and is no sum over its parts.
INDIVISIBLE = {
    "ignored labels": (lambda p, t: F.cross_entropy(p, t), IGNORING),
    "one ignored label": (lambda p, t: F.cross_entropy(p, t), np.append(LABELS[1:], -100)),
    "a partial": (functools.partial(F.cross_entropy, ignore_index=1), LABELS),
    "a module": (Ignoring(), IGNORING),
    "weighted labels": (with_a_reduction, LABELS),
    "a root": (lambda p, t: F.mse_loss(p, t).sqrt(), Y),
    "a sum": (lambda p, t: (p - t).abs().sum().reshape(1), Y),
    "rows that are compared": (lambda p, t: (p - p.mean() - t).square(), Y),
}


@pytest.mark.parametrize("name", INDIVISIBLE)
def test_a_loss_of_the_whole_batch_gives_the_loops_step_and_is_refused_in_pieces(name):
    loss, targets = INDIVISIBLE[name]
    model = network(3 if targets.dtype.kind == "i" else 1)
    with pytest.raises(gradcore.ArgumentError, match="does not add up from parts"):
        as_by_hand(model, loss, accumulate=2).fit(X, targets)
    twin = copy.deepcopy(model)
    by_hand(twin, lambda p, t, rows: loss(p, t).mean(), targets)
    as_by_hand(model, loss).fit(X, targets)
    np.testing.assert_allclose(weights_of(model), weights_of(twin), rtol=1e-9)


def test_batch_norm_sees_a_short_batch_as_a_loop_shows_it(target):
    model = network(1, nn.BatchNorm1d(6))
    model[0].bias.requires_grad = False  # Its gradient is only rounding, which Adam would magnify.
    twin = copy.deepcopy(model)
    by_hand(twin, lambda p, t, rows: F.mse_loss(p, t), Y)
    as_by_hand(model.to(target.device), compile=target.compiled).fit(X, Y)
    np.testing.assert_allclose(weights_of(model), weights_of(twin), rtol=1e-8)


def test_a_part_that_the_optimizer_lacks_does_not_swell_the_clipped_norm():
    model = network()
    twin, rows = copy.deepcopy(model), gradcore.tensor(X)
    optimizer = optim.SGD(twin[-1].parameters(), lr=0.1)
    for _ in range(4):
        twin.zero_grad()
        F.mse_loss(twin(rows), gradcore.tensor(Y)).backward()
        nn.utils.clip_grad_norm_(twin.parameters(), 0.1)
        optimizer.step()
    Trainer(model, None, optim.SGD(model[-1].parameters(), lr=0.1), epochs=4, clip_norm=0.1).fit(X, Y)
    np.testing.assert_allclose(weights_of(model), weights_of(twin), rtol=1e-9)


@pytest.mark.parametrize(("batch_size", "accumulate"), [(20, 1), (100, 4), (1000, 1)])
@pytest.mark.parametrize("compiled", [False, True])
def test_balanced_classes_are_even_at_any_batch_size(compiled, batch_size, accumulate, request):
    if compiled:
        request.getfixturevalue("compiler")
    model, flat, labels = nn.Linear(1, 2), np.zeros((1250, 1)), np.arange(1250) < 7
    model.load_state_dict({"bias": np.array([1.0, -1.0])}, strict=False)
    options = {"epochs": 24, "batch_size": batch_size, "accumulate": accumulate, "schedule": "cosine", "seed": 0}
    trainer = Trainer(model, None, optim.SGD(model.parameters(), lr=batch_size / 1000), compile=compiled, **options)
    trainer.fit(flat, labels, class_weight="balanced", validation=0.2)
    assert model.bias.softmax(0)[1].item() == pytest.approx(0.5, abs=0.02)


def test_a_class_without_weight_in_the_loss_still_counts_in_the_accuracy():
    loss = nn.CrossEntropyLoss(gradcore.tensor(np.array([0.0, 1.0])))
    assert Trainer(passing_through(2), loss).evaluate([[0.0, 1.0]] * 3, [0, 1, -100])["accuracy"] == 0.5


def test_a_model_that_overwrites_its_inputs_leaves_the_data_alone():
    model, rows = nn.Sequential(nn.LeakyReLU(0.5, inplace=True), nn.Linear(4, 1)).double(), X.copy()
    trainer = Trainer(model, epochs=2)
    trainer.fit(rows, Y, validation=(rows, Y))
    assert (trainer.predict(rows) == trainer.predict(rows)).all()
    assert (rows == X).all()


def test_a_model_that_samples_in_evaluation_draws_anew_for_each_prediction():
    model = network()
    model.register_forward_hook(lambda _, inputs, outputs: outputs + gradcore.randn_like(outputs))
    assert (Trainer(model).predict(X) != Trainer(model).predict(X)).all()


def test_a_model_that_squeezes_trains_on_a_lone_last_row():
    model = network()
    model.register_forward_hook(lambda _, inputs, outputs: outputs.squeeze())
    assert len(Trainer(model, epochs=1, batch_size=11).fit(X, Y[:, 0])) == 1


def test_a_lack_of_memory_is_put_down_to_what_needed_it():
    def greedy(in_training):
        model = network()
        model.register_forward_pre_hook(
            lambda _, inputs: np.empty(1 << 60, "B") if model.training == in_training and len(inputs[0]) > 8 else None
        )
        return Trainer(model)

    with pytest.raises(gradcore.OutOfMemoryError, match=r"a training step on 23 rows.*accumulate"):
        greedy(True).fit(X, Y)
    with pytest.raises(gradcore.OutOfMemoryError, match="running the model on 23 rows"):
        greedy(False).predict(X)
    with pytest.raises(gradcore.OutOfMemoryError, match=r"the inputs, as float64.*fewer rows"):
        greedy(False).predict(np.broadcast_to(np.float32(0), (1 << 55, 4)))


class Spy(nn.Module):
    """Notes the first column of each batch that it trains on."""

    def __init__(self):
        super().__init__()
        self.line, self.seen = nn.Linear(1, 2), []

    def forward(self, x):
        if self.training:
            self.seen += x.numpy()[:, 0].astype(int).tolist()
        return self.line(x)


def test_a_split_is_seeded_stratified_and_never_trained_on():
    def epochs(seed):
        spy, rows = Spy(), np.arange(40.0)
        Trainer(spy, epochs=2, batch_size=8, seed=seed).fit(rows[:, None], rows < 10, validation=0.2)
        return spy.seen[:32], spy.seen[32:]

    first, second = epochs(1)
    assert first != second
    assert sorted(first) == sorted(second) == sorted(set(first))
    assert sum(row < 10 for row in first) == 8
    assert epochs(1) == (first, second)
    assert set(epochs(2)[0]) != set(first)


@pytest.mark.parametrize("accumulate", [1, 3])
def test_a_model_sees_each_row_once_an_epoch(accumulate):
    spy, rows = Spy(), np.arange(17.0)
    Trainer(spy, epochs=1, batch_size=8, accumulate=accumulate).fit(rows[:, None], rows < 10)
    assert sorted(spy.seen) == rows.tolist()


def test_a_seed_leaves_the_global_generator_alone():
    model = network(1, nn.Dropout(0.5))
    twin, before = copy.deepcopy(model), gradcore.get_rng_state()
    for each in (model, twin):
        Trainer(each, epochs=2, batch_size=5, seed=3).fit(X, Y, validation=0.2)
    assert gradcore.get_rng_state() == before
    assert (weights_of(model) == weights_of(twin)).all()


@pytest.mark.parametrize("accumulate", [1, 4])
def test_batch_norm_never_meets_a_lone_row(accumulate):
    model = network(1, nn.BatchNorm1d(6))
    trainer = Trainer(model, epochs=2, batch_size=4, accumulate=accumulate)
    trainer.fit(X[:9], Y[:9])
    assert np.isfinite(weights_of(model)).all()
    assert trainer.predict(X[:1]).shape == (1, 1)


def scripted(scores, **options):
    """Fits with these validation scores. Gives the Trainer, and the weights that each epoch ended with."""
    model, snapshots = network(1, nn.BatchNorm1d(6)), []
    trainer = Trainer(
        model,
        epochs=len(scores),
        metrics=lambda outputs, targets: {"score": scores[len(snapshots)]},
        callbacks=[lambda trainer, record: snapshots.append(weights_of(model)), *options.pop("callbacks", ())],
        **{"monitor": "score", "maximize": False} | options,
    )
    return trainer, snapshots


@pytest.mark.parametrize(
    ("scores", "options", "epochs", "kept"),
    [
        ([9, 8, 7, 6, 5, 4, 3, 2, 3, 3], {"patience": 5}, 10, 8),
        ([3, 1, 2, 2, 0], {"patience": 2}, 4, 2),
        ([3, 2.9, 2.8, 0], {"patience": 2, "min_delta": 0.5}, 3, 3),
        ([1, 3, 2], {"maximize": True}, 3, 2),
        ([1, 3, 2], {"restore_best": False}, 3, 3),
        ([math.nan, 2, math.nan], {}, 3, 2),
        ([1, 2, 0], {"callbacks": [lambda trainer, record: record["epoch"] == 2]}, 2, 1),
    ],
)
def test_the_best_weights_and_buffers_come_back_however_training_ends(scores, options, epochs, kept):
    trainer, snapshots = scripted(scores, **options)
    assert len(trainer.fit(X, Y, validation=0.2)) == epochs
    assert [n for n, w in enumerate(snapshots, 1) if (w == weights_of(trainer.model)).all()] == [kept]


def test_they_come_back_after_an_interruption_too():
    def interrupt(trainer, record):
        if record["epoch"] == 3:
            raise KeyboardInterrupt

    trainer, snapshots = scripted([2, 1, 3, 0], callbacks=[interrupt])
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(X, Y, validation=0.2)
    assert (weights_of(trainer.model) == snapshots[1]).all()


def test_divergence_is_named_and_leaves_finite_weights(tmp_path):
    model = nn.Linear(4, 1)
    trainer = Trainer(model, None, optim.SGD(model.parameters(), lr=1000), batch_size=8, patience=5)
    with pytest.raises(DivergenceError, match=r"diverged in epoch 2, at batch \d of 3.*checkpoint"):
        trainer.fit(X, Y, validation=0.1, out=tmp_path)
    assert np.isfinite(weights_of(model)).all()
    assert np.isfinite(gradcore.load(tmp_path / "checkpoint.safetensors")["model"]["weight"].numpy()).all()


@pytest.mark.parametrize("validation", [None, 0.3])
def test_nan_in_the_data_is_not_called_divergence(validation):
    holed = X.copy()
    holed[20, 2] = math.nan
    with pytest.raises(gradcore.DataError, match="Row 20 of the inputs"):
        Trainer(network(), seed=0).fit(holed, Y, validation=validation)
    with pytest.raises(gradcore.DataError, match="Row 20 of the validation inputs"):
        Trainer(network()).fit(X, Y, validation=(holed, Y))


@pytest.mark.parametrize("label", [3, -1])
def test_a_bad_label_is_refused_before_any_step(device, label):
    model = network(3).to(device)
    before = weights_of(model)
    with pytest.raises(gradcore.OutOfRangeError, match=f"label {label}"):
        Trainer(model, batch_size=2, shuffle=False).fit(X, np.append(LABELS[1:], label))
    assert (weights_of(model) == before).all()


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"epochs": 0}, {}, "epochs"),
        ({"schedule": "linear"}, {}, "no schedule 'linear'"),
        ({"loss": nn.MSELoss(reduction="sum")}, {}, "averages"),
        ({"loss": nn.CrossEntropyLoss()}, {"targets": LABELS}, "two or more classes"),
        ({"optimizer": optim.SGD([nn.Parameter(gradcore.ones(1))], lr=1)}, {}, "none of this model's"),
        ({"monitor": "accuracy"}, {"validation": 0.2}, "no 'accuracy' to monitor.*rmse"),
        ({"monitor": "f1", "metrics": lambda *_: {"f1": 1}}, {"validation": 0.2}, "maximize=True"),
        ({"loss": lambda p, t: (p - t).abs().mean()}, {"sample_weight": WEIGHTS}, "value for each row"),
        ({}, {"targets": Y[1:]}, "23 rows of inputs, and 22"),
        ({}, {"targets": X}, "broadcast|shape"),
        ({}, {"targets": Y * math.inf}, "target in row 0"),
        ({}, {"targets": ["a"] * 23}, "numbers"),
        ({}, {"inputs": X[:0], "targets": Y[:0]}, "at least one row"),
        ({}, {"sample_weight": WEIGHTS[:, None]}, r"shape \(23,\)"),
        ({}, {"sample_weight": -WEIGHTS}, "negative"),
        ({}, {"class_weight": "balanced"}, "one label"),
        ({}, {"validation": 5}, "share of the rows"),
    ],
)
def test_mistakes_are_named_before_a_folder_is_made(tmp_path, options, arguments, message):
    with pytest.raises(gradcore.GradcoreError, match=message):
        Trainer(network(), **options).fit(**{"inputs": X, "targets": Y, "out": tmp_path / "run"} | arguments)
    assert not (tmp_path / "run").exists()


def passing_through(width):
    model = nn.Linear(width, width, bias=False).double()
    model.load_state_dict({"weight": gradcore.tensor(np.eye(width))})
    return model


LN3 = math.log(3)
YES_OR_NO = {"loss": math.log(16 / 3) / 2, "accuracy": 0.5, "log_loss": math.log(16 / 3) / 2}


@pytest.mark.parametrize(
    ("loss", "outputs", "targets", "scores"),
    [
        (None, [[1.0], [6.0]], [0.0, 4.0], {"loss": 2.5, "rmse": 2.5**0.5, "mae": 1.5, "r2": 0.375}),
        (None, [[0, LN3], [0, LN3]], [1, 0], YES_OR_NO),
        (nn.BCEWithLogitsLoss(), [[LN3], [LN3]], [1, 0], YES_OR_NO),
        (F.binary_cross_entropy, [[0.75], [0.75]], [True, False], YES_OR_NO),
        (nn.CrossEntropyLoss(), [[0.0, 0.0]], [[0.5, 0.5]], {"loss": math.log(2)}),
    ],
)
def test_the_scores_suit_the_loss(loss, outputs, targets, scores):
    assert Trainer(passing_through(len(outputs[0])), loss).evaluate(outputs, targets) == pytest.approx(scores)


def test_a_model_may_take_several_inputs_and_keeps_its_mode():
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.line, self.table = nn.Linear(4, 1), nn.Embedding(3, 1)

        def forward(self, numbers, codes):
            return self.line(numbers) + self.table(codes)

    model = Pair().eval()
    trainer = Trainer(model, None, optim.AdamW(model.parameters(), lr=0.2), epochs=80, schedule="cosine")
    trainer.fit((X, LABELS), Y[:, 0] + LABELS)
    assert trainer.evaluate((X, LABELS), Y[:, 0] + LABELS)["r2"] > 0.98
    assert not model.training
    assert trainer.optimizer.param_groups[0]["lr"] == 0.2


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [1, 1, 1, 1, 1]),
        ("step", [1, 0.1, 0.01, 0.001, 0.001]),
        ("cosine", [(1 + math.cos(math.pi * n / 5)) / 2 for n in range(1, 6)]),
        (lambda optimizer, steps: optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps), [0.8, 0.6, 0.4, 0.2, 0]),
        (lambda o, steps: optim.lr_scheduler.ReduceLROnPlateau(o, patience=1, threshold=0.9), [1, 1, 1, 0.1, 0.1]),
    ],
)
def test_schedules(schedule, rates):
    history = Trainer(network(), epochs=5, batch_size=12, schedule=schedule).fit(X, Y)
    assert [record["lr"] * 1000 for record in history] == pytest.approx(rates)


def test_it_compiles_only_what_repays_it(compiler, capsys):
    for epochs, compiled in ((2, False), (100, True)):
        trainer = Trainer(network(), epochs=epochs, batch_size=1, callbacks=[lambda *_: True])
        trainer.fit(X, Y)
        assert trainer.compiled == compiled
    assert capsys.readouterr() == ("", "")


def test_a_model_that_reads_values_is_compiled_and_sees_every_batch(compiler):
    trainer = Trainer(Spy(), epochs=1000, batch_size=1, callbacks=[lambda *_: True])
    trainer.fit(X[:, :1], LABELS % 2)
    assert (trainer.compiled, len(trainer.model.seen)) == (True, 23)


@pytest.mark.parametrize(("options", "size"), [({}, 16), ({"accumulate": 2}, 8)])
def test_a_large_network_predicts_a_batch_at_a_time(options, size):
    model, sizes = models.shake_shake(8, 32), []
    images = RANDOM.normal(size=(32, 3, 32, 32)).astype(np.float32)
    with gradcore.no_grad():
        expected = model.eval()(gradcore.tensor(images[-2:])).numpy()
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    outputs = Trainer(model, batch_size=16, **options).predict(images)
    assert sizes == [2, *[size] * (32 // size)]  # The first call measures the model.
    np.testing.assert_allclose(outputs[-2:], expected, atol=1e-5)


PREDICTING = """
import resource
import numpy as np
from gradcore import models
from gradcore.training import Trainer

trainer, images = Trainer(models.shake_shake(26, 32), batch_size=8), np.ones((96, 3, 32, 32), np.float32)
for rows in (0, 24, 96):
    if rows:
        trainer.predict(images[:rows])
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB on Linux")
def test_predicting_takes_the_memory_of_a_batch_however_many_rows_there_are():
    done = subprocess.run([sys.executable, "-c", PREDICTING], capture_output=True, text=True, check=True)
    before, few, many = map(int, done.stdout.split())
    # All the activations of these 96 images are 3 GiB.
    assert few - before < 150
    assert many - few < 50


def blas_threads():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}


def test_small_work_gets_one_blas_thread_and_the_limit_is_restored(monkeypatch):
    if not blas_threads():
        pytest.skip("this BLAS has no thread limit")
    during = []
    with threadpoolctl.threadpool_limits(2, user_api="blas"):
        Trainer(network(), epochs=1, callbacks=[lambda *_: during.append(environment._blas().info())]).fit(X, Y)
        assert {pool["num_threads"] for pool in during[0]} == {1}
        assert blas_threads() == {2}
        for allowed, expected in ((1, 1), (32, 2)):
            monkeypatch.setattr(environment, "get_num_threads", lambda allowed=allowed: allowed)
            assert environment.blas_threads(1e12) == expected


FORKING = """
import multiprocessing, sys
import numpy as np
import gradcore
from gradcore.training import Trainer

def fit(_):
    gradcore.manual_seed(0)
    model, x = gradcore.nn.Linear(512, 512), np.eye(512, dtype="f")
    trainer = Trainer(model, epochs=2, batch_size=512, compile=True)
    return trainer.fit(x, x)[-1]["loss"], trainer.compiled

gradcore.set_num_threads(2)
first = fit(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(fit, range(2)) == [first, first] and first[1]
assert "cupy" not in sys.modules
"""


@pytest.mark.slow
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")
def test_forked_workers_train_after_their_parent_has_and_cuda_stays_unstarted(compiler):
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=300)


@pytest.mark.parametrize(
    "given",
    [
        {"loss": "mse"},
        {"loss": nn.MSELoss},
        {"optimizer": "adam"},
        {"optimizer": optim.AdamW},
        {"metrics": ["accuracy"]},
        {"metrics": lambda outputs, targets: 1.0},
        {"callbacks": print},
    ],
)
def test_an_argument_in_another_librarys_form_is_named(given):
    with pytest.raises(gradcore.GradcoreError, match=f"^{min(given)} "):
        Trainer(network(), **given).fit(X, Y, validation=0.2)


@pytest.mark.parametrize(
    ("validation", "message"),
    [((X[:, :3], LABELS), "linear got"), ((X, LABELS + 0.5), "whole"), ((np.ma.masked_less(X, 0), LABELS), "masked")],
)
def test_unfit_validation_rows_are_refused_before_the_folder_is_touched(tmp_path, validation, message):
    with pytest.raises(gradcore.GradcoreError, match=message):
        Trainer(network(3)).fit(X, LABELS, validation=validation, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
