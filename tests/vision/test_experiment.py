import csv
from dataclasses import replace

import numpy as np
import pytest

from examples import decoupled_weight_decay as example
from tests.vision.files import noise

RUN = example.Run(8, 2, epochs=3)
TINY = replace(
    example.SCALES["small"],
    train=32,
    validation=16,
    batch_size=16,
    rates=(0.1, 1e30),
    decays=(0.01,),
    grid=RUN,
    long=RUN,
    restart_period=1,
    seeds=2,
)


@pytest.fixture
def source(tmp_path):
    images, labels = noise(60, 8, 8), np.arange(60) % 2
    np.savez(tmp_path / "all.npz", x_train=images[:50], y_train=labels[:50], x_test=images[50:], y_test=labels[50:])
    return str(tmp_path / "all.npz")


def test_the_subset_is_shrunk_and_validates_on_other_images(source, tmp_path):
    assert example.write_subset(TINY, source, tmp_path / "part.npz") == (10, 1, 4, 4)
    with np.load(source) as whole, np.load(tmp_path / "part.npz") as part:
        assert part["x_test"][3, 0, 1, 2] == round(whole["x_test"][3, 2:4, 4:6].mean())
        assert len({image.tobytes() for image in (*part["x_train"], *part["x_val"])}) == 48


@pytest.mark.parametrize(("scale", "cosine", "restarts"), [("small", 30, 2 + 4 + 8 + 16), ("paper", 1800, 1500)])
def test_runs_with_restarts_end_with_a_period(scale, cosine, restarts):
    assert [example.SCALES[scale].long_run(name).epochs for name in ("cosine", "restarts")] == [cosine, restarts]


@pytest.mark.slow
def test_the_experiment_runs_and_then_has_nothing_left_to_train(source, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GRADCORE_COMPILE", "0")
    out = tmp_path / "out"
    example.run(TINY, source, out, "cpu")
    printed = capsys.readouterr().out
    assert printed.startswith("26 runs, which will take about")
    assert "| AdamW | 0.01 | 0.01 |" in printed
    assert "| SGD with L2 | 0.1 | 0.01 |" in printed
    for picture in ("adam/heatmap.png", "sgd/heatmap.png", "restarts.png"):
        assert (out / picture).read_bytes().startswith(b"\x89PNG")
    with (out / "long-sgdw-restarts/results.csv").open(encoding="utf-8-sig") as file:
        assert [float(row["weight_decay"]) for row in csv.DictReader(file)] == pytest.approx([0.01 * 6**0.5] * 2)

    results = {path: path.stat().st_mtime_ns for path in out.glob("*/cells/*.json")}
    example.run(TINY, source, out, "cpu")
    assert len(results) == 26
    assert results == {path: path.stat().st_mtime_ns for path in out.glob("*/cells/*.json")}
