"""Whole training steps through the backend's launch plan. With `log`, a test also counts what was launched."""

import numpy as np
import pytest

import gradcore
from examples import california_housing
from gradcore import nn, optim
from gradcore.core.devices import backend_for
from gradcore.training import Trainer
from tests.cuda import machines
from tests.cuda.mock import machine
from tests.cuda.mock.native import EVERY_DEVICE


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, stride=2), nn.ReLU(), nn.Dropout(0.2), nn.Flatten(), nn.Linear(32, 4)),
    )


class Training:
    def __init__(self, device, build=california_housing.build_model, shape=(128, 8), classes=0, compiled=True):
        gradcore.manual_seed(0)
        self.device, self.shape, self.classes, self.rng = device, shape, classes, np.random.default_rng(0)
        self.model = model = build().to(device)
        self.optimizer = optimizer = optim.AdamW(model.parameters())
        loss_fn = nn.CrossEntropyLoss() if classes else nn.HuberLoss()

        def step(x, y):
            optimizer.zero_grad()
            loss = loss_fn(model(x), y)
            loss.backward()
            optimizer.step()
            return loss

        self.step = gradcore.compile(step) if compiled else step

    def batch(self):
        x = self.rng.normal(size=self.shape).astype("float32")
        y = x.reshape(len(x), -1)[:, : self.classes].argmax(1) if self.classes else x[:, :1] ** 2
        return [gradcore.tensor(array, device=self.device) for array in (x, y)]

    def losses(self, steps):
        """The rate changes at every step, and no loss is read until the end."""
        losses = []
        for number in range(steps):
            self.optimizer.param_groups[0]["lr"] = 0.01 / (1 + number % 3)
            losses.append(self.step(*self.batch()))
        return [loss.item() for loss in losses]


def classifier(device):
    return Training(device, lambda: nn.Linear(4, 3), (8, 4), 3)


def test_housing_trains(gpu):
    actual = Training(gpu).losses(30)
    np.testing.assert_allclose(actual, Training("cpu", compiled=False).losses(30), rtol=1e-4)
    assert actual[-1] < actual[0] / 2


@pytest.mark.slow
def test_a_convolutional_network_trains(gpu):
    def outcome(device, compiled):
        training = Training(device, convolutional, (32, 3, 10, 10), 4, compiled)
        return {"losses": training.losses(10)} | {name: x.numpy() for name, x in training.model.state_dict().items()}

    actual = outcome(gpu, compiled=True)
    for name, expected in outcome("cpu", compiled=False).items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-4, err_msg=name)


def test_a_step_is_one_graph_with_no_transfer_wait_or_growth(log, gpu):
    training = classifier(gpu)
    training.losses(3)
    batches, used = [training.batch() for _ in range(5)], machines.used_bytes(gpu)
    log.clear()
    for batch in batches:
        training.step(*batch)
    assert dict(log.counts) == {"graphs": 5, "kernels": 5}  # The kernel fills the frame.
    assert machines.used_bytes(gpu) == used


def test_a_whole_group_updates_in_one_launch(log):
    def launches(sizes):
        params = [nn.Parameter(gradcore.ones(size, device="cuda")) for size in sizes]
        for p in params:
            p.grad = gradcore.ones_like(p)
        params[-1].grad.tolist()
        log.clear()
        gradcore.compile(optim.AdamW(params, lr=0.5, weight_decay=0).step)()
        generated = [name for name, _ in log.launches if not name.startswith("cupy")]
        np.testing.assert_allclose(gradcore.cat(params).detach().numpy(), 0.5, rtol=1e-6)
        return len(generated)

    # The frame, the bias corrections, and the update.
    assert launches([5, 300]) == launches([1 << 14, *range(1, 60)]) == 3


def test_the_sticky_flag_protects_the_weights_until_a_value_is_read(gpu, tmp_path):
    training = classifier(gpu)
    training.losses(2)
    before, (x, y) = training.model.weight.tolist(), training.batch()
    for read in (training.model.bias.tolist, lambda: gradcore.save(training.model.state_dict(), tmp_path / "model")):
        for labels in (y + 3, y, y - 9):
            training.step(x, labels)
        with pytest.raises(gradcore.OutOfRangeError, match="label 5 is out of range"):
            read()
        assert training.model.weight.tolist() == before
    assert not list(tmp_path.iterdir())
    training.losses(1)
    assert training.model.weight.tolist() != before
    assert training.optimizer.state[training.model.weight]["step"].item() == 3


def test_a_failed_capture_warns_once_and_launches_the_same_kernels(log, gpu, monkeypatch):
    expected = classifier("cuda:0").losses(5)
    backend = backend_for(gpu)
    multiply = backend.cublas.multiply
    monkeypatch.setattr(backend.cublas, "multiply", lambda *call: (call[-1].synchronize(), multiply(*call)))
    monkeypatch.setattr(backend.gpu, "captures", True)
    log.clear()
    with (
        machines.new_programs(gpu),
        pytest.warns(gradcore.GradcoreWarning, match="one by one.*CaptureUnsupported") as warned,
    ):
        assert classifier(gpu).losses(5) == classifier(gpu).losses(5) == expected
    assert (len(warned), log.counts["captures"], log.counts["graphs"]) == (1, 1, 0)
    assert warned[0].filename == __file__


def test_products_are_true_float32_unless_tf32_is_asked_for(gpu):
    if backend_for(gpu).gpu.capability() < 80:
        pytest.skip("this GPU has no TF32")
    x = gradcore.full((256, 256), 1 + 2.0**-13, device=gpu)
    step, found = gradcore.compile(lambda: (x @ gradcore.eye(256, device=gpu)).mean()), {}
    for precision in ("high", "medium", "highest"):
        gradcore.set_float32_matmul_precision(precision)
        found[gradcore.get_float32_matmul_precision()] = {round(step().item(), 4) for _ in range(3)}
    assert found == {"high": {1.0}, "medium": {1.0}, "highest": {1.0001}}
    assert step.recordings == 1
    with pytest.raises(gradcore.ArgumentError, match="not 'low'"):
        gradcore.set_float32_matmul_precision("low")


def test_a_graph_follows_its_arena(gpu):
    training, arena = classifier(gpu), gradcore.Arena(1 << 16, device=gpu)
    losses = []
    for before in range(8):
        with arena.scope():
            neighbour = arena.zeros(1000 * before)
            losses += training.losses(3)
            assert not neighbour.any()
    assert losses == classifier(gpu).losses(24)
    assert arena.peak > 28_000


def test_a_step_that_does_not_fit_changes_nothing(gpu):
    training = classifier(gpu)
    training.losses(2)
    x, y = gradcore.ones(50_000, 4, device=gpu), gradcore.zeros(50_000, dtype=gradcore.int64, device=gpu)
    before = training.model.weight.tolist()
    with machines.room_for(1 << 16, gpu), gradcore.Arena(512, device=gpu).scope():
        with pytest.raises(gradcore.OutOfMemoryError, match="smaller batch"):
            training.step(x, y)
        assert training.model.weight.tolist() == before
        assert np.isfinite(training.losses(2)).all()


def test_dropped_steps_give_their_memory_back(gpu):
    def used_after(models):
        for _ in range(models):
            classifier(gpu).losses(3)
        return machines.used_bytes(gpu)

    # A program keeps the graphs of a few placings of its state.
    assert used_after(5) == used_after(5)


ROWS = np.random.default_rng(0).normal(size=(4000, 400)).astype("float32")


def fitted_weights(device):
    gradcore.manual_seed(0)
    model = nn.Linear(400, 2).to(device)
    trainer = Trainer(model, device=device, epochs=2, batch_size=200, compile=device != "cpu", seed=0)
    trainer.fit(ROWS, (ROWS[:, 0] > 0).astype("int64"), validation=0.1)
    return model.weight.detach().numpy()


@pytest.mark.slow
@pytest.mark.parametrize("room", [1 << 30, 4 << 20], ids=["fits", "too large"])
def test_a_trainer_fits_rows_whether_or_not_the_gpu_has_room_for_them(gpu, room):
    classifier(gpu).losses(1)  # cuBLAS takes its workspace.
    with machines.room_for(room, gpu):
        np.testing.assert_allclose(fitted_weights(gpu), fitted_weights("cpu"), atol=1e-5)


def test_rows_that_fit_nowhere_are_a_clear_error(log, gpu, monkeypatch):
    monkeypatch.setitem(machine.capacity, EVERY_DEVICE, machine.used(EVERY_DEVICE) + (1 << 20))
    with machines.room_for(4 << 20, gpu), pytest.raises(gradcore.OutOfMemoryError, match="nor in pinned memory"):
        fitted_weights(gpu)


def test_kernels_read_pinned_rows(gpu, monkeypatch):
    backend, rows = backend_for(gpu), np.arange(6000, dtype="float32").reshape(1000, 6)
    monkeypatch.setattr(backend, "has_room", lambda nbytes: False)
    held, index = gradcore.asarray(backend.hold(rows)), gradcore.tensor([999, 0, 5], device=gpu)
    np.testing.assert_array_equal(held.numpy(), rows)
    for gather in (held.__getitem__, gradcore.compile(lambda index: held[index])):
        np.testing.assert_array_equal(gather(index).numpy(), rows[[999, 0, 5]])
