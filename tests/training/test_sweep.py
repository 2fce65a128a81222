import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from gradcore.training import run_sweep
from gradcore.training.report import heatmap
from tests.training.commands import records, report, run

pytestmark = pytest.mark.usefixtures("table")
SWEEP = "sweep t.csv --target y --hidden 8,4 --epochs 2 --batch-size 8 --jobs 1 --out s"


def results(folder="s"):
    return [{**row, "seconds": ""} for row in records(Path(folder, "results.csv").read_text())]


def test_every_cell_is_trained_and_the_printed_command_trains_the_best_again(eagerly, no_pictures):
    found = report(f"{SWEEP} --drop kind --momentum 0.5 --optimizer adamw,sgd --lr 0.01,1e30 --weight-decay 0,0.1")
    rows = results()
    assert (len(rows), found["cells"], found["diverged"]) == (8, 8, 4)
    assert {row["status"] for row in rows if row["lr"] == "1e+30"} == {"diverged"}
    assert found["score"] == min(float(row["val_rmse"]) for row in rows if row["status"] == "ok")
    assert report(shlex.split(found["command"])[1:])["metrics"]["rmse"] == found["score"]


def test_a_sweep_grows_by_the_cells_and_seeds_that_it_lacks(eagerly, no_pictures):
    run(f"{SWEEP} --lr 0.01")
    (first,) = records(Path("s/results.csv").read_text())
    result = run("sweep t.csv --jobs 1 --out s --lr 0.01,0.02 --seeds 2 --json")
    assert "3 of 4 runs to train" in result.stderr
    rows, found = records(Path("s/results.csv").read_text()), json.loads(result.stdout)
    assert rows[0] == first
    assert rows[1]["val_rmse"] != first["val_rmse"]
    assert found["score"] == pytest.approx(np.array([float(r["val_rmse"]) for r in rows]).reshape(2, 2).mean(1).min())
    assert "--hidden 8,4" in found["command"]
    assert "epochs 3 (it was 2)" in run(f"{SWEEP} --epochs 3", 2).stderr
    assert "1 of 1 runs" in run(f"{SWEEP} --epochs 3 --lr 0.01 --overwrite").stderr


def test_cells_are_chosen_on_validation_rows_never_on_the_test_set(eagerly, no_pictures):
    labels = np.arange(40) % 2
    pixels = (labels[:, None, None] * 200 + np.arange(16).reshape(4, 4)).astype(np.uint8)
    np.savez("i.npz", x_train=pixels, y_train=labels, x_test=pixels, y_test=1 - labels)
    found = run_sweep("i.npz", "s", lr=[0, 0.05], jobs=1, model="mlp", hidden=(8,), epochs=5)
    assert found.rows[0]["test_loss"] < found.rows[1]["test_loss"]
    assert (found.best.lr, found.metric, found.scores[found.best]) == (0.05, "error", 0)


@pytest.mark.parametrize("axis", ["--optimizer adam,lion", "--lr 0.1,-1", "--schedule step,x", "--lr 1,x", "--seeds 0"])
def test_a_mistake_in_any_axis_shows_before_any_training(axis):
    run(f"{SWEEP} {axis}", 2)
    assert not Path("s").exists()


def test_a_sweep_in_which_all_diverge_says_so(eagerly):
    assert "Every cell diverged" in run(f"{SWEEP} --optimizer sgd --lr 1e12", 1).stderr
    assert Path("s/heatmap.png").read_bytes().startswith(b"\x89PNG")


def test_the_heat_map_has_a_panel_each_one_scale_values_and_marks(monkeypatch):
    figures = []
    monkeypatch.setattr("gradcore.training.report._save", lambda figure, path: figures.append(figure))
    cells = [(name, "cosine", lr, decay) for name in ("adam", "adamw") for lr in (0.1, 1) for decay in (0, 0.5)]
    heatmap(Path(), dict(zip(cells, [0.1, 0.2, 0.3, None, 0.4, 0.05, 0.6, 0.7], strict=True)), cells[5], "error")
    left, right, _ = figures[0].axes
    assert (left.get_title(), right.get_title()) == ("adam, cosine", "adamw, cosine")
    assert left.images[0].norm is right.images[0].norm
    shown = [{text.get_position(): text.get_text() for text in panel.texts} for panel in (left, right)]
    assert shown[0] == {(0, 0): "10", (1, 0): "20", (0, 1): "30", (1, 1): "diverged"}
    assert shown[1][1, 0] == "★5"
    assert [[round(box.get_x()) for box in panel.patches] for panel in (left, right)] == [[0], [1]]


@pytest.mark.slow
def test_more_cells_of_an_optimizer_compile_nothing_new(compiler, no_pictures, tmp_path, monkeypatch):
    monkeypatch.setenv("GRADCORE_CACHE", str(tmp_path / "cache"))
    run(f"{SWEEP} --optimizer adam,adamw --lr 0.01 --weight-decay 0.1")
    compiled = set(tmp_path.glob("cache/kernels/*"))
    run(f"{SWEEP} --optimizer adam,adamw --lr 0.01,0.02 --weight-decay 0,0.1 --schedule step,cosine")
    assert compiled and set(tmp_path.glob("cache/kernels/*")) == compiled


def test_lists_and_seeds_that_are_left_out_keep_their_latest_values(eagerly, no_pictures):
    run(f"{SWEEP} --lr 0.01 --optimizer sgd")
    run(f"{SWEEP} --lr 0.01,0.02 --seeds 2")
    before = results()
    assert "0 of 4 runs" in run("sweep t.csv --out s --resume").stderr
    assert results() == before
    assert {row["optimizer"] for row in before} == {"sgd"}
