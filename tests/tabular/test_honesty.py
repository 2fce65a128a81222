"""A printed score is one that new rows will bear out."""

import copy
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gradcore.core.errors import ArgumentError, DataError
from gradcore.data import folds
from gradcore.optim import SGD
from gradcore.training import Trainer, load_run
from gradcore.training.tables.calibration import Intervals
from tests.tabular.samples import kinds, said
from tests.training.commands import report, run

pytestmark = pytest.mark.usefixtures("eagerly", "no_pictures")

#: Enough to learn a hundred rows by heart.
QUICK = "--target y --model mlp --hidden 32 --epochs 12 --batch-size 128 --lr 0.03 --dropout 0 --no-restore-best"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(rows, columns="abcdefy", seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, len(columns))).round(4), columns=list(columns))


def trained(frame, options=""):
    frame.to_csv("t.csv", index=False)
    return report(f"train t.csv {QUICK} --out run --overwrite {options}")


def seats(rows):
    return rows.inputs[:, -1].astype(int)


def test_the_score_has_its_spread_and_stands_beside_a_guess():
    frame = noise(200).assign(y=lambda f: 50 + 10 * f.a + f.y)
    found = trained(frame)
    assert (found["scored_on"], found["rows"]) == ("folds", 200)
    assert found["baseline"]["rmse"] == pytest.approx(frame.y.std(ddof=0), rel=1e-5)
    assert 0 < found["spread"]["rmse"] < found["metrics"]["rmse"] / 3 < found["baseline"]["rmse"] / 6
    lines = run("train t.csv --resume --out run").stdout.splitlines()
    assert lines[1].startswith(f"Out of fold: rmse {found['metrics']['rmse']:.4g} ± ")
    assert lines[2].startswith(f"Always guessing the mean: rmse {found['baseline']['rmse']:.4g}")


@pytest.mark.parametrize("options", ["", "--validation 0.3"])
def test_copies_of_rows_do_not_make_noise_look_learnable(options):
    frame = pd.concat([noise(60)] * 5).sample(frac=1, random_state=0)
    assert trained(frame.assign(id=range(300)), options)["metrics"]["r2"] < 0.15


def test_rows_that_are_equal_by_chance_are_not_copies():
    coarse = np.random.default_rng(0).integers(0, 3, (900, 4)).astype(np.float32)
    assert len(set(folds.copies(coarse))) == 900


def test_a_group_is_scored_as_a_stranger():
    frame = noise(60).assign(patient=[f"p{n}" for n in range(60)]).loc[np.arange(300) % 60]
    frame["a"] += np.arange(300) / 1e4
    assert trained(frame)["metrics"]["r2"] > 0.6
    assert trained(frame, "--group patient")["metrics"]["r2"] < 0.15
    assert len(load_run("run").predict(frame.drop(columns="patient"))) == 300


def test_a_score_by_time_is_not_said_to_be_for_new_groups(read):
    frame = noise(60).assign(patient=[f"p{n % 12}" for n in range(60)], year=np.arange(60) // 6 + 2000)
    assert "is for new ones" in said(read.train(frame, group="patient"))
    by_time = said(read.train(frame, group="patient", time="year"))
    assert "is for new ones" not in by_time
    assert "'patient' may have earlier rows that were trained on" in by_time


def test_groups_and_copies_are_kept_together_at_once():
    assert folds.joined_groups(np.array([0, 1, 1, 2, 3, 4]), np.array([0, 0, 1, 1, 2, 2])).tolist() == [0] * 4 + [1] * 2


def test_folds_share_out_a_rare_class_and_uneven_groups():
    rare = np.arange(500) % 50 == 0
    assert np.bincount(folds.deal(np.arange(500), rare, 5, 0)[rare]).tolist() == [2] * 5
    groups = np.repeat(np.arange(104), [100] * 4 + [1] * 100)
    assert np.bincount(folds.deal(groups, np.zeros(500), 5, 0)).tolist() == [100] * 5


def drifting(rows=300):
    """The level of y jumps every 30 days."""
    levels = np.repeat([0, 3, -3, 2, -2, 0, 3, -3, 9, -9], rows // 10)
    return noise(rows, "ay").assign(day=pd.date_range("2020-01-01", periods=rows), y=lambda f: levels + f.y / 10)


def test_a_table_in_time_order_is_scored_on_a_future_that_the_kept_model_has_learned():
    frame = drifting()
    found = trained(frame, "--epochs 25")
    assert (found["scored_on"], found["metrics"]["r2"] < 0.3) == ("latest", True)
    assert load_run("run").evaluate(frame[-60:])["metrics"]["r2"] > 0.7
    assert trained(frame, "--time ''")["metrics"]["r2"] > 0.5


@pytest.mark.parametrize(
    ("frame", "options", "late"),
    [
        (drifting(), {}, range(240, 300)),
        (drifting()[::-1], {}, range(60)),
        (drifting(), {"drop": ("day",)}, range(240, 300)),
        (drifting(), {"validation": 0.1}, range(270, 300)),
        (noise(100).assign(Year=np.repeat(range(2010, 2020), 10)), {}, range(80, 100)),
        (noise(100).assign(shop=np.repeat(["a", "b"], 50), date=[*drifting(50).day] * 2), {}, np.r_[40:50, 90:100]),
        (
            noise(100).assign(visit=np.arange(100) * 37 % 100),
            {"time": "visit"},
            np.argsort(np.arange(100) * 37 % 100)[80:],
        ),
        (drifting().sample(frac=1, random_state=0), {}, None),
        (noise(100).assign(day=np.arange(100) % 31 + 1), {}, None),
        (noise(100).sort_values("a").rename(columns={"a": "time"}), {}, None),
    ],
)
def test_time_order_is_seen_and_said(read, frame, options, late):
    data = read.train(frame, **options)
    assert (data.scored_on == "latest") == ("the latest" in said(data)) == (late is not None)
    if late is not None:
        cited = data.cite(np.arange(len(data.scored or data.validation)))
        assert sorted(cited["row"]) == sorted(row + 1 for row in late)


@pytest.mark.parametrize("dated", [False, True])
def test_no_target_reaches_the_member_that_is_scored_on_it(read, dated):
    """Not through the weights, and not through the means of a code's levels."""
    frame = drifting(200).assign(code=[f"c{n * 7 % 40}" for n in range(200)])
    data = read.train(frame, time="day" if dated else "")
    hidden = seats(data.train) >= data.problem.roles.folds if dated else seats(data.train) == 2
    asked = data.scored.inputs if dated else data.train.inputs[hidden]
    first = data.problem.build_model(replace(data.recipe, hidden=(4,), dropout=0, optimizer="sgd"))
    shuffled = data.train.targets.copy()
    shuffled[hidden] = shuffled[hidden][::-1]
    first.count(data.train.inputs, data.train.targets)
    answers = []
    for targets in (data.train.targets, shuffled):
        model = copy.deepcopy(first)
        model.count(data.train.inputs, targets)
        model.level_means.priors.copy_(first.level_means.priors)  # How far means are drawn in is taken from all rows.
        trainer = Trainer(model, optimizer=SGD(model.parameters(), lr=0.5), epochs=6, seed=0)
        trainer.fit(data.train.inputs, targets)
        answers.append([trainer.predict(asked), trainer.predict(asked[:, :-1])])
    np.testing.assert_allclose(answers[0][0], answers[1][0], atol=1e-5)
    assert np.abs(answers[0][1] - answers[1][1]).max() > 1e-3


@pytest.mark.parametrize(
    ("leak", "target"),
    [
        (lambda f: np.log(f.y + 9), "y"),
        (lambda f: np.where(f.kind == "gone", f.b, np.nan), "kind"),
        (lambda f: np.where(f.kind == "gone", np.where(f.b > 0, "moved", "price"), "none"), "kind"),
        (lambda f: f.y * 3, "kind"),
    ],
)
def test_a_column_that_gives_the_target_away_is_named(read, leak, target):
    frame = noise(300).assign(y=lambda f: f.a + f.y / 3, kind=lambda f: np.where(f.y > 1, "gone", "stays"))
    others = ("kind",) if target == "y" else ("y",)
    assert not read.train(frame, target, drop=others).warnings
    (warning,) = (data := read.train(frame.assign(later=leak), target, drop=others)).warnings
    assert warning.startswith(f"Column 'later' alone gives '{target}' away")
    assert warning in data.notes


def test_a_table_that_is_sorted_by_its_target_has_no_leak(read):
    assert not read.train(
        noise(300).assign(flag=lambda f: f.a > 0, colour=["red", "blue"] * 150).sort_values("y")
    ).warnings


@pytest.mark.parametrize("shift", [0, -1])
def test_only_a_target_that_is_never_negative_is_never_predicted_so(shift):
    trained(noise(200).assign(y=lambda f: np.maximum(5 * f.a, 0) + shift))
    found = load_run("run").predict(3 * noise(300, seed=1), interval=0.9)
    assert (found[["prediction", "lower"]].min() >= 0).tolist() == [shift == 0] * 2


def uneven(rows, seed):
    """The noise is ten times as large where b is positive."""
    return noise(rows, "aby", seed).assign(y=lambda f: f.a + f.y * np.where(f.b > 0, 1, 0.1))


def test_intervals_cover_new_rows_and_widen_with_the_noise():
    trained(uneven(1500, 0), "--epochs 4 --batch-size 256")
    (new := uneven(4000, 1)).to_csv("new.csv", index=False)
    for share in (0.5, 0.9):
        run(f"predict run new.csv --interval {share} --out found.csv")
        found = pd.read_csv("found.csv")
        assert list(found) == ["prediction", "lower", "upper"]
        assert new.y.between(found.lower, found.upper).mean() == pytest.approx(share, abs=0.04)
    widths = found.upper - found.lower
    assert widths[new.b > 0.5].mean() > 3 * widths[new.b < -0.5].mean()
    assert "too few to show an interval of 0.9999" in run("predict run new.csv --interval 0.9999", 2).stderr
    assert "such as 0.9" in run("predict run new.csv --interval 90", 2).stderr


def test_intervals_are_not_narrowed_by_clues_that_fit_by_chance():
    random, covered = np.random.default_rng(0), []
    for _ in range(20):
        inputs, actual = random.normal(size=(2100, 30)), random.normal(size=2100)
        intervals = Intervals.fit(inputs[:100], [], inputs[:100, 0], inputs[:100, 0] + actual[:100])
        covered.append(np.mean(np.abs(actual[100:]) <= intervals.half_widths(inputs[100:], inputs[100:, 0], 0.9)))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.02)


def test_a_labelled_file_is_scored_as_its_predictions_are():
    def labelled(rows, seed):
        return noise(rows, seed=seed).assign(y=lambda f: np.where(f.a + f.y / 2 > 0, "up", "down"))

    test = labelled(100, 1)
    test.loc[:4, "y"], test.loc[5:6, "y"] = "sideways", None
    test.to_csv("test.csv", index=False)
    found = trained(labelled(200, 0), "--test test.csv")
    result = run("evaluate run test.csv --json")
    again, right = json.loads(result.stdout), load_run("run").predict(test).prediction == test.y
    assert (found["held_out"], again["rows"]) == ("test", 98)
    assert found["metrics"] == again["metrics"]
    assert again["metrics"]["accuracy"] == pytest.approx(right.sum() / 98)
    assert "a class that training did not in 5 rows" in result.stderr
    assert "no intervals" not in run("predict run test.csv --interval 0.9", 2).stderr
    test.drop(columns="y").to_csv("test.csv", index=False)
    assert "no column 'y'" in run("evaluate run test.csv", 2).stderr
    assert "no column 'y'" in run(f"train t.csv {QUICK} --test test.csv --out other", 2).stderr


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"folds": 1}, ArgumentError, "from 2 to 20"),
        ({"folds": 3, "validation": 0.2}, ArgumentError, "Give one of them"),
        ({"group": "y"}, ArgumentError, "names a target"),
        ({"group": "same"}, DataError, "groups in 'same'"),
        ({"time": "same"}, DataError, "only one time"),
        ({"time": "word"}, DataError, "dates or numbers"),
        ({"group": "absent"}, DataError, "no column 'absent'"),
    ],
)
def test_a_division_that_cannot_be_made(read, options, error, message):
    with pytest.raises(error, match=message):
        read.train(noise(40).assign(same=1, word=["x", "z"] * 20), **options)


def test_a_large_table_has_few_members_and_learns_from_every_row(read):
    data = read.train(noise(30_000, "ay"))
    model = data.problem.build_model(data.recipe)
    assert (model.members, len(data.train), kinds(data)) == (3, 30_000, {"a": "Number"})
    assert model.learns.numpy()[seats(data.train)].any(axis=1).all()
    assert not (model.learns.numpy() * model.speaks.numpy())[seats(data.scored)].any()


def test_a_code_with_a_long_tail_is_kept_and_its_rare_levels_get_no_vector(read):
    codes = ["common"] * 300 + [f"few{n // 2}" for n in range(240)] + [f"one{n}" for n in range(460)]
    data = read.train(noise(1000, "ay").assign(code=codes))
    model = data.problem.build_model(data.recipe)
    data.problem.prepare(model, data.train)
    assert data.problem.encoder.cardinalities == [122]
    assert np.flatnonzero(model.levels.trust.numpy()).tolist() == [0, 1]  # Unknown ones, and the common one.
