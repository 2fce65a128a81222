"""Run folders, through `Trainer.fit`. Real kills are in test_kills.py."""

import json
import os
import shutil
import signal

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim
from gradcore.training import Trainer, fitting
from gradcore.training.step import Stepper
from tests.training.commands import contents

X = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
Y = X.sum(axis=1)


@pytest.fixture(autouse=True)
def _one_step_at_a_time(monkeypatch, no_pictures):
    monkeypatch.setattr(fitting, "_STRETCH", 0)


def fit(out, *, x=X, width=6, optimizer=optim.AdamW, lr=0.02, resume=False, overwrite=False, **options):
    # Batch norm would leave a bias only rounding errors for gradients, which Adam magnifies differently on each device.
    model = nn.Sequential(nn.Linear(4, width, bias=False), nn.BatchNorm1d(width), nn.Dropout(0.3), nn.Linear(width, 1))
    model.to(options.pop("device", "cpu"))
    options = {"epochs": 3, "batch_size": 5, "schedule": "cosine"} | options
    trainer = Trainer(model, None, optimizer(model.parameters(), lr=lr), **options)
    history = trainer.fit(x, Y, validation=0.2, out=out, resume=resume, overwrite=overwrite)
    return [{**record, "seconds": 0} for record in history], [t.tolist() for t in model.state_dict().values()]


def interrupted(out, step, **options):
    """Ctrl-C during a step, of the 15 that there are."""
    run, steps = Stepper.run, iter(range(1, 100))

    def counting(*args):
        if next(steps) == step:
            signal.raise_signal(signal.SIGINT)
        run(*args)

    gradcore.manual_seed(0)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stepper, "run", counting)
        fit(out, **options)
    assert signal.signal(signal.SIGINT, usual) is signal.default_int_handler
    gradcore.manual_seed(1)  # The resumed run starts from other weights, and would draw another seed.
    return out


def test_a_run_resumes_mid_epoch_bit_for_bit(tmp_path, target):
    options = {"device": target.device, "compile": target.compiled}
    whole = fit(tmp_path / "whole", **options)
    broken = interrupted(tmp_path / "broken", 8, **options)
    position = gradcore.load(broken / "checkpoint.safetensors")["position"]
    assert (len(position["history"]), position["batch"]) == (1, 3)
    assert fit(broken, resume=True, **options) == whole
    for name in ("run.json", "model.safetensors", "history.csv"):
        assert contents(broken)[name] == contents(tmp_path / "whole")[name]


@pytest.mark.parametrize(
    ("step", "options"),
    [
        (1, {"schedule": "one-cycle"}),
        (5, {"schedule": "step", "optimizer": optim.RMSprop}),
        (7, {"schedule": "restarts", "optimizer": optim.Adagrad, "accumulate": 2, "clip_norm": 1}),
        (12, {"schedule": lambda o, steps: optim.lr_scheduler.ReduceLROnPlateau(o, patience=0, threshold=0.9)}),
        (12, {"epochs": 9, "patience": 3, "min_delta": 100}),
        (14, {"restore_best": False}),
        (15, {}),
    ],
)
def test_so_it_does_wherever_it_stops_and_whatever_its_state(tmp_path, step, options):
    whole = fit(None, **options)
    assert fit(interrupted(tmp_path, step, **options), resume=True, **options) == whole
    assert fit(tmp_path, resume=True, **options) == whole


def test_a_run_that_began_eagerly_stays_so(tmp_path, compiler):
    whole = fit(None, compile=False)
    assert fit(interrupted(tmp_path, 8, compile=False), resume=True, compile=True) == whole


def test_a_run_keeps_its_blas_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    with monkeypatch.context() as patch:
        patch.setattr("gradcore.training.environment.blas_threads", lambda work: 2)
        interrupted(tmp_path, 8)
    fit(tmp_path, resume=True)
    assert gradcore.load(tmp_path / "checkpoint.safetensors")["environment"]["threads"] == 2


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_run_moves_between_devices_with_a_notice(gpu, tmp_path, first, second):
    whole, _ = fit(None)
    interrupted(tmp_path, 8, device=first)
    with pytest.warns(gradcore.GradcoreWarning, match=f"change of device {first}.* to {second}"):
        history, _ = fit(tmp_path, resume=True, device=second)
    assert history[-1] == pytest.approx(whole[-1], rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resume": False}, "already holds a run"),
        ({"overwrite": True}, "not both"),
        ({"x": X + (np.arange(120).reshape(30, 4) == 7)}, "other data"),
        ({"width": 7}, "another model"),
        ({"lr": 0.1}, r"lr of group 0 0.1 \(it was 0.02\)"),
        ({"epochs": 4}, r"epochs 4 \(it was 3\)"),
        ({"optimizer": optim.Adam}, "optimizer 'Adam'"),
        ({"resume": False, "overwrite": True, "monitor": "typo"}, "typo"),
    ],
)
def test_a_refusal_leaves_the_run_as_it_was(tmp_path, options, message):
    before = contents(interrupted(tmp_path, 8))
    with pytest.raises(gradcore.GradcoreError, match=message):
        fit(tmp_path, **{"resume": True} | options)
    assert contents(tmp_path) == before


def test_overwriting_replaces_only_the_runs_own_files(tmp_path):
    fit(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    assert len(fit(tmp_path, epochs=1, overwrite=True)[0]) == 1
    assert (tmp_path / "history.csv").read_text().count("\n") == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"


def flipped(content):
    return content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]


@pytest.mark.parametrize("name", ["run.json", "checkpoint.safetensors"])
@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[: len(b) // 2], flipped, lambda b: b"[1]", None])
def test_a_damaged_or_missing_file_is_named(tmp_path, name, damage):
    path = interrupted(tmp_path, 8) / name
    if damage is None:
        path.unlink()
    else:
        path.write_bytes(damage(path.read_bytes()))
    before = contents(tmp_path)
    with pytest.raises(gradcore.DataError, match=name):
        fit(tmp_path, resume=True)
    assert contents(tmp_path) == before


def test_another_runs_checkpoint_and_a_later_format_are_refused(tmp_path):
    ours, theirs = interrupted(tmp_path / "ours", 8), interrupted(tmp_path / "theirs", 8, lr=0.5)
    shutil.copy(theirs / "checkpoint.safetensors", ours)
    with pytest.raises(gradcore.DataError, match="not the checkpoint of this run"):
        fit(ours, resume=True)
    (ours / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(gradcore.DataError, match="format version 99"):
        fit(ours, resume=True)


def test_the_settings_of_layers_and_of_the_loss_must_stay(tmp_path):
    def begin(share, delta):
        model = nn.Sequential(nn.Dropout(share), nn.Linear(4, 1))
        Trainer(model, nn.HuberLoss(delta=delta), epochs=1).fit(X, Y, out=tmp_path, resume=True)

    begin(0.1, 1.0)
    with pytest.raises(gradcore.GradcoreError, match=r"delta of the loss 2 .* p of layer 0 0.5 \(it was 0.1\)"):
        begin(0.5, 2)
