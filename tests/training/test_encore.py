"""A step that has none of the user's Python in it is played again without ours, and nobody can tell."""

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim
from gradcore.core.encore import Encore
from gradcore.training import Trainer, evaluation
from gradcore.training.step import Stepper

X = np.random.default_rng(0).normal(size=(42, 3)).astype("float32")
#: In three epochs, of ten whole batches and a short one.
STEPS = 33


@pytest.fixture
def fit(target, monkeypatch):
    """Gives the trained state, and how many steps ran their Python."""
    run_piece, calls = Stepper._run_piece, []
    monkeypatch.setattr(Stepper, "_run_piece", lambda *args: (calls.append(1), run_piece(*args))[1])

    def fit(change=lambda model, optimizer: None, **options):
        calls.clear()
        gradcore.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Dropout(0.3), nn.Linear(5, 1)).to(target.device)
        optimizer = optim.AdamW([{"params": model[:2].parameters()}, {"params": model[2:].parameters()}], lr=0.05)
        change(model, optimizer)
        options = {"epochs": 3, "batch_size": 4, "schedule": "cosine", "compile": target.compiled, **options}
        Trainer(model, nn.HuberLoss(), optimizer, **options).fit(X, X.sum(1, keepdims=True))
        return [x.tolist() for x in model.state_dict().values()], len(calls)

    return fit


def add_hook(model, optimizer):
    model.register_forward_hook(lambda *_: None)


def meddle(trainer, record):
    trainer.model[2].p /= 2
    trainer.model[0].weight.data = trainer.model[0].weight.data.clamp(-0.3, 0.3)
    trainer.optimizer.param_groups[1]["weight_decay"] *= 5


@pytest.mark.parametrize("options", [{}, {"callbacks": [meddle]}, {"clip_norm": 0.1, "schedule": "constant"}])
def test_the_bits_are_those_of_running_the_python(fit, target, options):
    (found, few), (expected, every) = fit(**options), fit(add_hook, **options)
    assert (found, every) == (expected, STEPS)
    assert few <= 10 or not target.compiled


def test_many_chunks_are_predicted_as_by_running_the_python(target, monkeypatch):
    forward, calls = evaluation.Predictor._forward, []
    monkeypatch.setattr(evaluation.Predictor, "_forward", lambda *args: (calls.append(1), forward(*args))[1])
    monkeypatch.setattr(evaluation, "_CHUNK_BYTES", 0)
    monkeypatch.setattr(evaluation, "_COMPILATION", 0)
    model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(3, 2), nn.Dropout(0.3)).to(target.device)
    trainer, rows = Trainer(model, batch_size=2, compile=target.compiled), X[:41].copy()
    found, few = trainer.predict(rows), len(calls)
    add_hook(model, None)
    np.testing.assert_array_equal(found, trainer.predict(rows))
    np.testing.assert_array_equal(rows, X[:41])
    assert len(calls) - few == 21
    assert few <= 3 or not target.compiled


def wrap(owner, name):
    inner = getattr(owner, name)
    setattr(owner, name, lambda *args: inner(*args))


@pytest.mark.parametrize(
    "change",
    [
        lambda model, optimizer: model[0].weight.register_hook(lambda grad: None),
        lambda model, optimizer: wrap(model[2], "forward"),
        lambda model, optimizer: wrap(optimizer, "step"),
        lambda model, optimizer: model.append(type("Mine", (nn.Identity,), {})()),
    ],
    ids=["gradient hook", "forward", "step", "subclass"],
)
def test_any_python_of_the_users_keeps_every_step(fit, change):
    assert fit(change)[1] == STEPS


def test_a_schedule_of_the_users_keeps_every_step(fit):
    assert fit(schedule=lambda optimizer, steps: optim.lr_scheduler.LambdaLR(optimizer, lambda n: 1.0))[1] == STEPS


@pytest.mark.parametrize(
    "step",
    [
        lambda x, n: x.add_(n * 2.0),
        lambda x, n: x.add_(gradcore.tensor(n)),
        lambda x, n: x.add_(n if n > 3 else 1.0),
        lambda x, n: x.add_(n).add_(x.item()),
        lambda x, n: x.add_(n).add_(x[x > 4].sum()),
        lambda x, n: x.add_(n).add_(gradcore.rand(1, generator=gradcore.Generator().manual_seed(int(n)))),
    ],
    ids=["derived number", "new array", "unused setting", "read", "op that cannot wait", "other generator"],
)
def test_a_step_that_is_more_than_its_tape_is_not_skipped(step):
    found, expected = gradcore.zeros(1), gradcore.zeros(1)
    encore = Encore(found._backend)
    for n in map(float, range(7)):
        encore.run(lambda n=n: step(found, n), [n])
        step(expected, n)
        assert found.item() == pytest.approx(expected.item())
