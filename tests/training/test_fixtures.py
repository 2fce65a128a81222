"""Folders that earlier versions left behind, killed in mid-epoch, still predict and resume."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gradcore.training.run_folder import FORMAT_VERSION
from tests import needs
from tests.training.commands import report, run

pytestmark = pytest.mark.usefixtures("eagerly", "no_pictures")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def expected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / f"fixtures/format-{request.param}", tmp_path / "old"))
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize(("name", "data"), [("table-run", "table.csv"), ("image-run", "images.npz --probabilities")])
def test_a_stored_run_predicts_and_resumes(expected, name, data):
    run(f"predict {name} {data} --out now.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv(f"{name}.csv"), rtol=1e-4)
    before = Path(name, "history.csv").read_text()
    found = report(f"train {data.split()[0]} --resume --out {name}")
    assert found["validation"] == pytest.approx(expected[name]["unbroken"], rel=1e-3)
    assert (found["epochs"], before.count("\n")) == (3, 2)
    assert Path(name, "history.csv").read_text().startswith(before)


def test_a_stored_sweep_goes_on(expected):
    result = run(f"{expected['sweep']['command']} --out sweep --json")
    assert "1 of 2 runs to train" in result.stderr
    assert "Resuming with a change" in result.stderr  # It began compiled, so the cell's checkpoint was read.
    assert json.loads(result.stdout).items() >= expected["sweep"]["unbroken"].items()


def test_pickled_estimators_predict_and_go_on(expected):
    needs.module("sklearn")
    table = pd.read_csv("table.csv")
    for estimator, target, now, later in pickle.loads(Path("estimators.pickle").read_bytes()):
        x, predict = table.drop(columns=target), getattr(estimator, "predict_proba", estimator.predict)
        np.testing.assert_allclose(predict(x), now, rtol=1e-4)
        estimator.partial_fit(x, table[target])
        np.testing.assert_allclose(predict(x), later, rtol=1e-4)


@pytest.mark.parametrize("expected", range(2, FORMAT_VERSION + 1), indirect=True)
def test_a_saved_estimator_predicts(expected):
    run("predict estimator-run table.csv --out now.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv("estimator-run.csv"), rtol=1e-4)
