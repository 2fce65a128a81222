"""The MNIST classifier, the autoencoder and the character-level GPT."""

import inspect
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import gradcore
from examples import autoencoder, char_gpt, mnist
from tests import needs

pytestmark = pytest.mark.usefixtures("compiler")


@pytest.fixture
def patterns(tmp_path):
    """A file like mnist.npz, with one random pattern for each label."""
    labels = np.arange(1280) % 10
    images = 255 * np.random.default_rng(0).integers(2, size=(10, 28, 28), dtype="uint8")[labels]
    np.savez(tmp_path / "patterns.npz", x_train=images, y_train=labels, x_test=images[:20], y_test=labels[:20])
    return str(tmp_path / "patterns.npz")


def test_classifier_learns(patterns, capsys):
    mnist.main(["--data", patterns, "--epochs", "2", "--device", "cpu"])
    assert "test accuracy 100.00%" in capsys.readouterr().out


@pytest.mark.slow
def test_classifier_reaches_its_accuracy():
    assert mnist.train(needs.data("mnist.npz")) >= 0.977


def test_autoencoder_learns_and_draws(patterns, tmp_path, capsys):
    picture = tmp_path / "digits.png"
    autoencoder.main(["--data", patterns, "--epochs", "20", "--picture", str(picture), "--device", "cpu"])
    # The mean image alone has an error of 0.22.
    assert float(capsys.readouterr().out.split()[-1]) < 0.05
    assert picture.read_bytes().startswith(b"\x89PNG")


SMALL = ["--context", "8", "--layers", "1", "--heads", "1", "--device", "cpu"]


def test_gpt_learns_a_text_and_continues_it(tmp_path, capsys):
    (tmp_path / "text").write_bytes("déjà vu\r\n".encode("utf-8-sig") + "de\u0301ja\u0300 vu\r\n".encode() * 30)
    options = ["--steps", "150", "--lr", "0.02", "--prompt", "dé", "--sample", "13"]
    char_gpt.main(["--data", str(tmp_path / "text"), *options, *SMALL])
    assert capsys.readouterr().out.endswith("déjà vu\ndéjà vu\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_gpt_reads_a_text_however_it_was_saved(tmp_path, encoding):
    text = "Le café était déjà fermé quand Hélène arriva près de la rivière.\n" * 9
    (tmp_path / "text").write_text(text, encoding, newline="\r\n")
    assert char_gpt.read_text(tmp_path / "text")[0] == text


def test_gpt_prints_its_sample_in_an_ascii_locale(tmp_path):
    (tmp_path / "text").write_text("туман" * 30, "utf-8")
    command = [sys.executable, char_gpt.__file__, "--data", tmp_path / "text", "--steps", "1", "--sample", "1", *SMALL]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii", "GRADCORE_COMPILE": "0"}
    done = subprocess.run(command, env=ascii_only, capture_output=True, check=True, timeout=120)
    assert done.stdout.decode().splitlines()[-1][0] == "т"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "has 0 characters"),
        (bytes(range(256)), "again as UTF-8"),
        ("Вечером был туман. ".encode("cp1251") * 9, "again as UTF-8"),
        (b"ab" * 99, "lacks: ['z']"),
    ],
    ids=["empty", "binary", "another code page", "prompt"],
)
def test_gpt_explains_unusable_input(tmp_path, capsys, text, message):
    (tmp_path / "text").write_bytes(text)
    with pytest.raises(SystemExit, match="2"):
        char_gpt.main(["--data", str(tmp_path / "text"), "--prompt", "z", *SMALL])
    assert message in capsys.readouterr().err


def decay_groups(model, weight_decay):
    matrices, vectors = ([p for p in model.parameters() if p.ndim == ndim] for ndim in (2, 1))
    return [{"params": matrices, "weight_decay": weight_decay}, {"params": vectors, "weight_decay": 0.0}]


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-4), pytest.param("float64", 1e-9, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("compiled", [pytest.param(False, marks=pytest.mark.slow), True], ids=["op by op", "compiled"])
def test_gpt_follows_pytorch(torch, monkeypatch, compiled, dtype, tolerance):
    # PyTorch runs the example's own source, with the imports changed.
    source = re.sub(r"optim\.(?=decay_groups)", "", inspect.getsource(char_gpt))
    ported = {"__name__": "ported", "decay_groups": decay_groups}
    exec(source.replace("gradcore", "torch"), ported)
    if not compiled:
        monkeypatch.setenv("GRADCORE_COMPILE", "0")
    torch.manual_seed(0)
    ours = char_gpt.GPT(13, context=12, layers=2, heads=2).to(getattr(gradcore, dtype))
    theirs = ported["GPT"](13, context=12, layers=2, heads=2).to(getattr(torch, dtype))
    ours.load_state_dict(theirs.state_dict())
    batches = np.random.default_rng(0).integers(3, size=(100, 4, 13)).cumsum(-1) % 13
    expected = [loss.item() for loss in ported["fit"](theirs, torch.tensor(batches), 100, 2e-3)]
    actual = [loss.item() for loss in char_gpt.fit(ours, gradcore.tensor(batches), 100, 2e-3)]
    np.testing.assert_allclose(actual, expected, rtol=tolerance)
    assert actual[-1] < actual[0] / 2
