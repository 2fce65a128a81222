"""The command line, `load_run` and the estimators share one stored model, and a long file comes in pieces."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gradcore.core.errors import ArgumentError, DataError, GradcoreWarning
from gradcore.data.tables import limits
from gradcore.training import load_run
from gradcore.training.settings import DataOptions
from tests import needs
from tests.tabular.samples import homes
from tests.training.commands import run

pytestmark = pytest.mark.usefixtures("eagerly", "no_pictures")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def printed(line):
    return pd.read_csv(io.StringIO(run(line).stdout))


@pytest.mark.parametrize(("target", "flag"), [("Price", {"interval": 0.8}), ("Garden", {"probabilities": True})])
def test_a_run_predicts_on_a_frame_as_on_its_file(target, flag):
    (frame := homes().set_axis(range(80, 0, -2))).to_csv("t.csv", index=False)
    run(f"train t.csv --target {target} --epochs 1 --hidden 4 --out run")
    expected = printed(f"predict run t.csv {'--interval 0.8' if 'interval' in flag else '--probabilities'}")
    model = load_run(Path("run"))
    pd.testing.assert_frame_equal(model.predict(frame, **flag), expected.set_axis(frame.index), rtol=1e-5)
    pd.testing.assert_frame_equal(model.predict(Path("t.csv"), sep=",", **flag), expected)
    with pytest.warns(GradcoreWarning, match="'Oslo'"):
        model.predict(frame.assign(City="Oslo"))
    with pytest.raises(ArgumentError, match="no option 'target'"):
        model.predict(frame, target="Price")


FRAME = homes(60).drop(columns="Order ID")
NUMBERS = FRAME[["Floor area", "Balance"]]


@pytest.mark.parametrize(
    ("kind", "options", "x", "y"),
    [
        ("MLPRegressor", {}, FRAME.drop(columns="Price"), FRAME.Price),
        ("MLPRegressor", {}, NUMBERS, np.c_[FRAME.Price, FRAME.Balance]),
        (
            "MLPRegressor",
            {"loss": "poisson", "batch_norm": True, "activation": "tanh"},
            NUMBERS.to_numpy(),
            FRAME.Price,
        ),
        ("MLPClassifier", {"loss": "brier"}, FRAME.drop(columns="City"), FRAME.City),
        ("MLPClassifier", {"hidden_layer_sizes": (3,)}, NUMBERS.to_numpy(), np.arange(60) % 3 * 5),
        ("MLPClassifier", {}, NUMBERS, np.c_[FRAME.Garden, FRAME.Balance > 0].astype(int)),
    ],
)
def test_a_saved_estimator_predicts_on_the_command_line(kind, options, x, y):
    needs.module("sklearn")
    estimator = getattr(needs.module("gradcore.estimators"), kind)(max_iter=2, random_state=0, **options).fit(x, y)
    estimator.save("run")
    pd.DataFrame(x).to_csv("t.csv", index=False, header=isinstance(x, pd.DataFrame), na_rep="NA")
    for found in (printed("predict run t.csv"), load_run("run").predict(x)):
        expected = pd.DataFrame(estimator.predict(x), columns=found.columns)
        pd.testing.assert_frame_equal(found, expected, rtol=1e-4, check_dtype=False)
    assert "saved by an estimator" in run("train t.csv --resume --out run", 2).stderr
    if kind == "MLPRegressor" and not options:
        assert len(printed("predict run t.csv --interval 0.9").columns) == 3 * estimator.n_outputs_


def long_table(rows=1500):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": [f"K{row}" for row in range(rows)],
            "shop": np.array(["north", "south", "west"])[np.arange(rows) // 70 % 3],
            "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, rows), "D"),
            "weight": random.integers(1000, 9000, rows) / 1000,
            "y": random.normal(size=rows).round(2),
        }
    )


@pytest.fixture
def problem(read, monkeypatch):
    found = read.train(long_table().to_csv(index=False, date_format="%d/%m/%Y")).problem
    monkeypatch.setattr(limits, "CELLS_AT_A_TIME", 3000)
    return found


def in_pieces(problem, path, **options):
    pieces = list(problem.query_pieces(path, DataOptions(**options)))
    assert len(pieces) > 1
    return pieces


def assert_pieces_make_the_whole(problem, path, **options):
    pieces, whole = in_pieces(problem, path, **options), problem.read_queries(path, DataOptions(**options))
    np.testing.assert_array_equal(np.concatenate([piece.inputs for piece in pieces]), whole.inputs)
    np.testing.assert_array_equal(np.concatenate([piece.places for piece in pieces]), whole.places)
    assert [name for piece in pieces for name in piece.names["id"]] == whole.names["id"]


def test_pieces_of_a_sheet_with_labels_to_fill_down_gaps_and_a_total(problem):
    frame = long_table().assign(shop=lambda f: f.shop.where(f.index % 70 == 0))
    lines = frame.to_csv(index=False, lineterminator="\r\n").splitlines(keepends=True)
    lines[590:620] = ["\r\n"] * 30
    Path("t.csv").write_text("".join([*lines, "Total,,,9,9\r\n", *[",,,,\r\n"] * 1000]), newline="")
    assert_pieces_make_the_whole(problem, "t.csv", fill_down=True)


def test_a_saved_estimator_orders_its_inputs_alike_whole_and_in_pieces(monkeypatch):
    needs.module("sklearn")
    from gradcore.estimators import MLPRegressor

    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 2)).round(4), columns=["a", "b"])
    frame.loc[::7, "a"] = np.nan
    frame.to_csv("t.csv", index=False)
    MLPRegressor(hidden_layer_sizes=(2,), max_iter=1).fit(frame[:15], frame.b[:15].to_numpy()).save("run")
    monkeypatch.setattr(limits, "CELLS_AT_A_TIME", 1000)
    problem = load_run("run")._problem
    assert problem.order == [0, 2, 1]
    pieces = np.concatenate([piece.inputs for piece in in_pieces(problem, "t.csv")])
    np.testing.assert_array_equal(problem.read_queries("t.csv", DataOptions()).inputs, pieces)


def test_pieces_of_parquet(problem):
    needs.module("pyarrow")
    long_table().to_parquet("t.parquet")
    assert_pieces_make_the_whole(problem, "t.parquet")


def test_what_an_early_piece_shows_holds_for_the_later_ones(problem):
    frame = long_table().assign(sold=lambda f: f.sold.where(f.index < 50, "2024-02-03"))
    frame.loc[0, "weight"] = 0.25
    frame.to_csv("t.csv", index=False, date_format="%m/%d/%Y", sep=";", decimal=",", float_format="%.3f")
    assert_pieces_make_the_whole(problem, "t.csv")


def test_a_late_piece_that_contradicts_the_earlier_ones_stops_it(problem):
    frame = long_table().assign(sold=lambda f: f.sold.where(f.index > 1400, "2024-02-03"))
    frame.to_csv("t.csv", index=False, date_format="%m/%d/%Y")
    with pytest.raises(DataError, match="'sold' needs --dates month-first"):
        in_pieces(problem, "t.csv")
    assert_pieces_make_the_whole(problem, "t.csv", dates="month-first")


def test_pieces_are_written_as_one_file_with_each_note_once(monkeypatch):
    long_table().to_csv("t.csv", index=False)
    run("train t.csv --target y --epochs 1 --hidden 2 --batch-size 1500 --out run")
    lines = long_table().assign(shop="east").to_csv(index=False).splitlines(keepends=True)
    Path("new.csv").write_text("".join([*lines[:900], "\n", *lines[900:]]))
    whole = run("predict run new.csv").stdout
    monkeypatch.setattr(limits, "CELLS_AT_A_TIME", 3000)
    result = run("predict run new.csv")
    assert [bool(line) for line in result.stdout.splitlines()] == [bool(line) for line in whole.splitlines()]
    pd.testing.assert_frame_equal(*(pd.read_csv(io.StringIO(text)) for text in (result.stdout, whole)), atol=1e-5)
    assert result.stderr.count("'east'") == 1
