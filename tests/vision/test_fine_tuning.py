"""`gradcore train --model resnet18`, from weights in a folder."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import gradcore
from gradcore import models
from gradcore.training import fitting
from gradcore.training.images import last_layer
from gradcore.training.images.problem import ImageProblem
from gradcore.training.metrics import log_softmax
from gradcore.training.settings import DataOptions
from tests.training.commands import records, run, write_table
from tests.vision.files import noise, write_pictures


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch, eagerly, no_pictures):
    monkeypatch.chdir(tmp_path)


def write_photos(count=12, shape=(3, 8, 8)):
    write_pictures(Path("photos"), noise(count, *shape), ["cat", "dog"] * (count // 2))


@pytest.mark.parametrize(
    ("shape", "size", "fitted", "zoom"),
    [((3, 300, 300), None, [3, 160, 160], 1), ((1, 28, 28), None, [1, 28, 28], 4), ((3, 8, 8), "40", [3, 40, 40], 1)],
)
def test_images_are_prepared_as_the_network_knows_them(shape, size, fitted, zoom):
    write_photos(shape=shape)
    problem = ImageProblem.read("photos", DataOptions(image_size=size), model="resnet18").problem
    assert (problem.shape, problem.zoom) == (fitted, zoom)
    assert np.mean(problem.mean) / 255 == pytest.approx(0.449)
    assert ImageProblem.from_state(json.loads(json.dumps(problem.state()))) == problem


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("photos --weights photos", "--weights is for --model resnet18"),
        ("table.csv --target y --weights photos", "--weights is for --model resnet18"),
        ("photos --model resnet18 --weights photos", "photos has no model.safetensors"),
        ("photos --model resnet18 --dropout 0.1", "Leave out --hidden and --dropout"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(line, message):
    write_photos()
    write_table("table.csv")
    assert message in run(f"train {line} --out run", status=2).output
    assert not Path("run/run.json").exists()


@pytest.mark.parametrize("width", [5, 200])
def test_the_last_layer_is_as_sure_as_the_features_allow(width):
    random, labels = np.random.default_rng(0), np.arange(600) % 3
    noise = 50 + random.normal(size=(600, width))

    def log_loss(features):
        weight, bias = last_layer.fitted(features[:90], labels[:90], 3, balanced=False)
        return -log_softmax(features[90:] @ weight.T + bias)[np.arange(510), labels[90:]].mean()

    assert log_loss(noise + 6 * np.eye(width)[labels]) < 0.05
    assert log_loss(noise) == pytest.approx(np.log(3), abs=0.1)


@pytest.mark.parametrize(("balanced", "shares"), [(False, [0.7, 0.2, 0.1]), (True, [1 / 3] * 3)])
def test_features_that_say_nothing_leave_the_shares_of_the_classes(balanced, shares):
    weight, bias = last_layer.fitted(np.ones((7, 4)), np.array([0] * 6 + [1]), 3, balanced)
    assert not weight.any()
    assert np.exp(log_softmax(bias[None]))[0] == pytest.approx(shares)


@pytest.mark.slow
def test_a_run_starts_from_the_weights_and_then_needs_them_no_more(monkeypatch):
    write_photos()
    Path("weights").mkdir()
    gradcore.save(start := models.resnet(18, 10).state_dict(), "weights/model.safetensors")
    line = "train photos --model resnet18 --weights weights --image-size 32 --epochs 2 --out"
    run(f"{line} whole")
    whole = gradcore.load("whole/model.safetensors")
    assert 0 < (whole["net.conv1.weight"] - start["conv1.weight"]).abs().max() < 2e-3
    assert gradcore.equal(whole["net.bn1.running_mean"], start["bn1.running_mean"])

    def stop_after(fit, end_epoch=fitting.Fit._end_epoch):
        end_epoch(fit)
        signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(fitting.Fit, "_end_epoch", stop_after)
        run(f"{line} broken", status=128 + signal.SIGTERM)
    shutil.rmtree("weights")
    monkeypatch.setattr("gradcore.models.residual.pretrained_file", None)
    run("train photos --resume --out broken")
    assert all(gradcore.equal(x, whole[key]) for key, x in gradcore.load("broken/model.safetensors").items())
    assert len(records(run("predict broken photos").stdout)) == 12
