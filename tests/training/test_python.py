"""A fit runs the user's Python at every step, compiled or not."""

import itertools
import random

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim
from gradcore.nn import functional as F
from gradcore.training import Trainer

X = np.random.default_rng(0).normal(size=(20, 2))
Y = X @ np.array([[1.0], [-2.0]])
#: Of two epochs, in batches of 4.
STEPS = 10


class Hooked(nn.Module):
    """A line, with `hook(self, outputs)` after it in training."""

    def __init__(self, hook=lambda self, outputs: outputs):
        super().__init__()
        self.line, self.hook = nn.Linear(2, 1), hook
        nn.init.ones_(self.line.weight)
        nn.init.zeros_(self.line.bias)
        self.register_buffer("mean", gradcore.zeros(()))
        self.double()

    def forward(self, x):
        return self.hook(self, self.line(x)) if self.training else self.line(x)


@pytest.fixture
def fit(target):
    def fit(model, loss=None, optimizer=None, callbacks=(), **arguments):
        optimizer = optimizer or optim.SGD(model.parameters(), lr=0.0)
        options = {"epochs": 2, "batch_size": 4, "shuffle": False, "device": target.device, "compile": target.compiled}
        trainer = Trainer(model, loss, optimizer, callbacks=callbacks, **options)
        history = trainer.fit(X, Y, **arguments)
        assert trainer.compiled == target.compiled
        return [record["loss"] for record in history]

    return fit


def losses_with(shifts):
    """Each epoch's loss, if the weights stay and each step's outputs are shifted."""
    errors = np.tile(X.sum(1) - Y[:, 0], 2) + np.repeat(shifts, 4)
    return pytest.approx((errors**2).reshape(2, -1).mean(1).tolist(), rel=1e-9)


DRAWS = {
    "random": lambda: random.Random(0).random,
    "numpy": lambda: np.random.default_rng(0).normal,
    "an iterator": lambda: itertools.count().__next__,
}


@pytest.mark.parametrize("source", DRAWS.values(), ids=DRAWS)
def test_a_draw_is_new_at_each_step(fit, source):
    draw, again = source(), source()
    assert fit(Hooked(lambda self, outputs: outputs + draw())) == losses_with([again() for _ in range(STEPS)])


def test_an_optimizer_may_step_at_every_fourth_call(fit):
    class Seldom(optim.SGD):
        calls = 0

        def step(self):
            self.calls += 1
            if self.calls % 4 == 0:
                super().step()

    model, rows, expected = Hooked(), np.c_[X, np.ones(20)], np.array([1.0, 1.0, 0.0])
    fit(model, optimizer=Seldom(model.parameters(), lr=0.1))
    for batch in (slice(12, 16), slice(8, 12)):
        expected -= 0.1 * 2 * rows[batch].T @ (rows[batch] @ expected - Y[batch, 0]) / 4
    assert [*model.line.weight.tolist()[0], model.line.bias.item()] == pytest.approx(expected, rel=1e-9)


def test_counters_and_lists_see_every_step(fit):
    seen = {"positive": 0, "rows": 0, "sums": []}

    def count(self, outputs):
        seen["positive"] += (outputs > 0).sum()
        seen["rows"] += len(outputs)
        seen["sums"].append(outputs.detach().sum())
        return outputs

    fit(Hooked(count))
    assert (seen["positive"].item(), seen["rows"]) == (2 * (X.sum(1) > 0).sum(), 40)
    assert [total.item() for total in seen["sums"]] == pytest.approx(np.tile(X.reshape(5, -1).sum(1), 2), rel=1e-9)


def test_a_setting_has_its_present_value_however_it_is_read(fit):
    class Base(Hooked):
        shift, array = 0.0, np.zeros(1)

        def inherited(self):
            return Base.shift

    class Shifted(Base):
        def forward(self, x):
            return self.line(x) + super().inherited() + helper() + type(self).shift + self.array[0]

    def helper():
        return Base.shift

    def change(trainer, record):
        Base.shift = Base.array[0] = 0.25

    assert fit(Shifted(), callbacks=[change]) == losses_with([0] * 5 + [1] * 5)


@pytest.mark.parametrize("wrap", [lambda loss: loss, gradcore.compile], ids=["plain", "compiled"])
def test_a_loss_module_shares_its_state_with_its_owner(fit, wrap):
    class Shifted(nn.MSELoss):
        shift, calls = 0.0, 0

        def forward(self, outputs, targets):
            self.calls += self.training
            return F.mse_loss(outputs + self.shift, targets, reduction=self.reduction)

    loss = Shifted()
    losses = fit(Hooked(), wrap(loss), callbacks=[lambda *_: setattr(loss, "shift", 1.0)], sample_weight=np.ones(20))
    assert losses == losses_with([0] * 5 + [1] * 5)
    assert (loss.calls, loss.reduction) == (STEPS, "mean")


def test_a_large_dict_of_averages_follows_every_step(fit):
    averages = dict.fromkeys(range(265), 0.0)

    def average(self, outputs):
        for key in averages:
            averages[key] = 0.5 * averages[key] + 0.5 * self.line.weight.detach()
        return outputs

    fit(Hooked(average))
    assert {value.sum().item() for value in averages.values()} == {2 * (1 - 0.5**STEPS)}


def following(fails_at=None):
    steps = itertools.count(1)

    def follow(self, outputs):
        self.mean = 0.5 * self.mean + 0.5
        if next(steps) == fails_at:
            raise KeyError("the user's own")
        return outputs

    return Hooked(follow)


def test_a_buffer_that_is_assigned_survives_an_error_later_in_the_step(fit, tmp_path):
    model = following(fails_at=7)
    with pytest.raises(KeyError, match="own"):
        fit(model)
    gradcore.save(model.state_dict(), tmp_path / "saved")
    assert gradcore.load(tmp_path / "saved")["mean"].item() == 1 - 0.5**7
    assert fit(model) == losses_with([0] * STEPS)


def test_a_buffer_that_is_assigned_is_in_the_best_epoch_and_in_the_folder(fit, tmp_path, no_pictures):
    fit(model := following(), validation=(X, Y), out=tmp_path)
    assert model.mean.item() == gradcore.load(tmp_path / "model.safetensors")["mean"].item() == 1 - 0.5**5


def test_a_buffer_may_grow(fit):
    def grow(self, outputs):
        self.mean = gradcore.cat([self.mean.reshape(-1), outputs.detach()[0]])
        return outputs

    fit(model := Hooked(grow), validation=(X, Y))
    assert model.mean.tolist() == pytest.approx([0, *X[::4].sum(1)], rel=1e-9)


def test_a_tensor_as_a_fill_value_and_a_large_topk_work_in_a_step(fit):
    def shift(self, outputs):
        largest = gradcore.arange(50_000, device=outputs.device).to(outputs.dtype).topk(2).values
        return outputs + gradcore.full((1,), largest[0] - largest[1], dtype=outputs.dtype, device=outputs.device)

    assert fit(Hooked(shift)) == losses_with([1] * STEPS)
