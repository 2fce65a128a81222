"""Whatever a fit trains is saved, restored and resumed, however it is rebound, and modes stay the user's."""

import random

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim
from gradcore.nn import functional as F
from gradcore.training import Trainer

pytestmark = pytest.mark.usefixtures("no_pictures")

X = np.random.default_rng(0).normal(size=(12, 2))
Y = X @ np.array([[1.0], [-2.0]])


class Stop(Exception):
    pass


class Uncertain(nn.Module):
    """A loss with a parameter and a buffer."""

    def __init__(self):
        super().__init__()
        self.spread = nn.Parameter(gradcore.zeros(()))
        self.register_buffer("typical", gradcore.ones(()), persistent=False)

    def forward(self, outputs, targets):
        errors = (outputs - targets).square()
        if self.training:
            self.typical = 0.9 * self.typical + 0.1 * errors.detach().mean()
        return errors / self.typical * (-self.spread).exp() + self.spread


class Restless(nn.Module):
    """It rebinds a weight and its buffers in every way that it can."""

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 1)
        self.register_buffer("now", gradcore.zeros(3))
        self.register_buffer("before", self.now)
        self.register_buffer("late", None)
        self.register_buffer("growing", gradcore.zeros(1))
        self.register_buffer("repeated", gradcore.zeros(2))
        self.temperature, self.steps = 1.0, 0

    def forward(self, x):
        hidden = self.norm(self.first(x))
        if self.training:
            self.steps += 1
            self.first.weight.data = self.first.weight.data.clamp(-0.6, 0.6)
            self.before, self.now = self.now, hidden.detach()[0]
            self.late = self.now if self.steps > 4 else None
            self.growing = gradcore.cat([self.growing, self.now[:1]])
            self.repeated = self.now[:1].expand(2)
            hidden = hidden + 0.1 * (random.random() + np.random.normal() + self.before + self.growing.mean())
        return self.last(hidden / self.temperature)


class Rebinding(optim.Optimizer):
    def step(self):
        for p in self.param_groups[0]["params"]:
            if p.grad is not None:
                p.data = p.data - self.param_groups[0]["lr"] * p.grad


class Run:
    """Four epochs, of which the second is the best."""

    def __init__(self, target, optimizer, seed=0, stop=None):
        gradcore.manual_seed(seed), random.seed(seed), np.random.seed(seed)
        self.model, self.loss = Restless().double().to(target.device), Uncertain().double().to(target.device)
        self.shift = target.tensor(0.0, dtype=gradcore.float64, requires_grad=True)
        self.model.register_forward_hook(lambda _, inputs, outputs: outputs + self.shift)
        self.after, self.stop = {}, stop
        self.trainer = Trainer(
            self.model,
            self.loss,
            optimizer([*self.model.parameters(), *self.loss.parameters(), self.shift]),
            epochs=4,
            batch_size=4,
            metrics=lambda *_: {"score": abs(len(self.trainer.history) - 1)},
            monitor="score",
            maximize=False,
            callbacks=[self.after_epoch],
            seed=0,
            compile=target.compiled,
        )

    def after_epoch(self, trainer, record):
        if record["epoch"] == self.stop:
            raise Stop
        self.after[record["epoch"]] = self.values()
        self.model.last.bias.data = self.model.last.bias.data * 0.5
        self.model.temperature *= 0.9
        if record["epoch"] == 2:
            self.model.norm.eval().requires_grad_(False)

    def values(self):
        own = {"spread": self.loss.spread, "typical": self.loss.typical, "shift": self.shift}
        return {name: t.tolist() for name, t in (self.model.state_dict() | own).items()}

    def fit(self, out):
        history = self.trainer.fit(X, Y, validation=(X, Y), out=out, resume=True)
        return [record | {"seconds": 0} for record in history]


@pytest.fixture
def _saving_at_every_step(monkeypatch):
    for name, value in {"_STRETCH": 0, "_SAVE_EVERY": -1, "_SAVING_SHARE": -1}.items():
        monkeypatch.setattr(f"gradcore.training.fitting.{name}", value)


@pytest.mark.usefixtures("_saving_at_every_step")
@pytest.mark.parametrize(
    "optimizer", [lambda ps: optim.AdamW(ps, lr=0.05), lambda ps: Rebinding(ps, {"lr": 0.05})], ids=["AdamW", "own"]
)
def test_all_that_is_trained_is_saved_restored_and_resumed(target, optimizer, tmp_path):
    whole = Run(target, optimizer)
    history = whole.fit(tmp_path / "whole")
    assert whole.values() == whole.after[2] != whole.after[4]
    saved = gradcore.load(tmp_path / "whole/model.safetensors")
    assert {name: t.tolist() for name, t in saved.items()}.items() < whole.after[2].items()
    with pytest.raises(Stop):
        Run(target, optimizer, stop=3).fit(tmp_path / "broken")
    resumed = Run(target, optimizer, seed=1)
    assert resumed.fit(tmp_path / "broken") == history
    assert (resumed.after[4], resumed.values()) == (whole.after[4], whole.after[2])


def test_the_best_epoch_is_not_written_into_a_tensor_of_the_users():
    model, theirs = nn.Linear(2, 1), gradcore.full((1,), 7.0)
    trainer = Trainer(model, epochs=1, callbacks=[lambda *_: setattr(model.bias, "data", theirs)])
    trainer.fit(X, Y, validation=(X, Y))
    assert theirs.item() == 7 != model.bias.item()


def test_a_change_to_the_losss_weights_counts_from_the_next_epoch(target):
    labels, model = (X[:, 0] > 0).astype(int), nn.Linear(2, 2).double().to(target.device)
    loss, later = nn.CrossEntropyLoss(), target.tensor(np.array([1.0, 9.0]))
    options = {"epochs": 2, "compile": target.compiled, "callbacks": [lambda *_: setattr(loss, "weight", later)]}
    history = Trainer(model, loss, optim.SGD(model.parameters(), lr=0), **options).fit(
        X, labels, validation=(X, labels)
    )
    expected = F.cross_entropy(model(target.tensor(X)), target.tensor(labels), later).item()
    assert (history[1]["loss"], history[1]["val_loss"]) == pytest.approx((expected, expected), rel=1e-9)


def test_a_callback_that_replaces_the_optimizer_is_refused():
    model = nn.Linear(2, 1)
    with pytest.raises(gradcore.StateError, match="cannot replace"):
        Trainer(model, callbacks=[lambda t, _: setattr(t, "optimizer", optim.SGD(model.parameters()))]).fit(X, Y)


@pytest.mark.slow
@pytest.mark.usefixtures("_saving_at_every_step", "compiler")
def test_a_step_of_many_programs_resumes_bit_for_bit(tmp_path):
    class Varying(nn.Linear):
        def forward(self, x):
            for _ in range(gradcore.randint(11, ()).item() if self.training else 0):
                x = (1.1 * x + 0.3).tanh()
            return super().forward(x).exp().log1p()

    def fit(out, stop=None):
        def stopping(trainer, record):
            if record["epoch"] == stop:
                raise Stop

        gradcore.manual_seed(0)
        trainer = Trainer(Varying(2, 1), epochs=24, batch_size=3, seed=0, compile=True, callbacks=[stopping])
        return [record["loss"] for record in trainer.fit(X, Y, out=out, resume=True)], trainer.model.weight.tolist()

    with pytest.raises(Stop):
        fit(tmp_path / "broken", stop=9)
    assert fit(tmp_path / "broken") == fit(tmp_path / "whole")
    choices = gradcore.load(tmp_path / "whole/checkpoint.safetensors")["ranks"][0]["compiled"][0]
    assert len(choices["chosen"]) > 8


class Switching(nn.Linear):
    """Like layers that merge their weights for evaluation, it does its work in `train`."""

    share = 0.5

    def __init__(self):
        super().__init__(2, 1)
        self.seen = []

    def train(self, mode=True):
        self.share = 0.5 * mode
        return super().train(mode)

    def forward(self, x):
        self.seen.append((self.training, self.share))
        return super().forward(x)


@pytest.mark.parametrize("mode", [True, False])
def test_modes_change_through_train_and_come_back(target, mode):
    layer = Switching()
    model = nn.Sequential(layer).train(mode)
    options = {"epochs": 3, "device": target.device, "compile": target.compiled}
    trainer = Trainer(model, callbacks=[lambda *_: not model.eval()], **options)
    trainer.fit(X, Y, validation=(X, Y))
    trainer.predict(X)
    assert [share for training, share in layer.seen if training] == [0.5] * 3
    assert {share for training, share in layer.seen if not training} == {0}
    assert (model.training, layer.training, layer.share) == (mode, mode, 0.5 * mode)


def test_a_part_that_was_left_in_evaluation_mode_stays_so(target):
    trunk = nn.Sequential(nn.BatchNorm1d(2), Switching()).eval()
    trunk[1].train()
    model = nn.Sequential(trunk, nn.BatchNorm1d(1))
    Trainer(model, epochs=2, device=target.device, compile=target.compiled).fit(X, Y, validation=(X, Y))
    assert (trunk[0].running_mean.tolist(), model[1].running_var.item() != 1) == ([0, 0], True)
    assert trunk[1].seen.count((True, 0.5)) == 2
    assert [module.training for module in model.modules()] == [True, False, False, True, True]


def test_an_override_of_train_that_freezes_a_part_is_called_before_the_first_step():
    class Freezing(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)
            self[0].eval()
            return self

    model = Freezing(nn.BatchNorm1d(2), nn.Linear(2, 1))
    Trainer(model, epochs=2).fit(X, Y, validation=(X, Y))
    assert model[0].num_batches_tracked.item() == 0
