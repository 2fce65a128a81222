"""Tables through `gradcore train` and `gradcore predict`."""

import copy
import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from gradcore.cli.commands import app
from gradcore.optim import SGD
from gradcore.training import Trainer
from tests import needs
from tests.tabular.samples import with_column


def gradcore(*arguments, status=0, compiled=False):
    result = CliRunner().invoke(app, list(map(str, arguments)), env={} if compiled else {"GRADCORE_COMPILE": "0"})
    assert result.exit_code == status, result.stderr or result.exception
    return result


def predictions(run, text, *options):
    (run.parent / "new.csv").write_text(text, encoding="utf-8")
    return pd.read_csv(io.StringIO(gradcore("predict", run, run.parent / "new.csv", *options).stdout))


def trained(folder, frame, *options):
    frame.to_csv(folder / "table.csv", index=False)
    return folder / "run", gradcore("train", folder / "table.csv", "--out", folder / "run", *options)


def test_columns_are_matched_by_name(tmp_path):
    a, b = np.random.default_rng(0).uniform(0, 3, (2, 400))
    run, _ = trained(
        tmp_path, pd.DataFrame({"a": a, "b": b, "y": 10 * a + b}), "--target=y", "--epochs=20", "--model=mlp"
    )
    assert predictions(run, "B,A\n2,1\n").to_dict("list") == {"prediction": [pytest.approx(12, abs=1)]}
    (tmp_path / "new.csv").write_text("b\n2\n")
    assert "needs 'a'" in gradcore("predict", run, tmp_path / "new.csv", status=2).stderr


def test_a_table_of_nothing_but_text_which_stays_text(tmp_path):
    colours, sizes = ["red", "blue"] * 30, ["small", "medium", "large"] * 20
    labels = ["=1+1" if colour == "red" else "[bold]$x^$\x1b[2J" for colour in colours]
    frame = pd.DataFrame({"[/red]colour": colours, "size": sizes, "$y^$": labels})
    run, result = trained(tmp_path, frame, "--target=$y^$", "--epochs=30")
    assert "[/red]colour" in result.stderr
    assert "\x1b" not in result.stderr
    found = predictions(run, "size,[/red]colour\nsmall,red\nlarge,blue\n,green\n", "--probabilities")
    assert found["prediction"][:2].tolist() == ["'=1+1", labels[1]]
    assert found.filter(like="probability_").sum(axis=1).tolist() == pytest.approx([1, 1, 1])


def test_several_labels(tmp_path):
    x = np.random.default_rng(0).uniform(0, 3, 300)
    frame = pd.DataFrame({"x": x, "third": np.array(list("abc"))[x.astype(int)], "half": np.where(x < 1.5, "lo", "hi")})
    run, _ = trained(tmp_path, frame, "--target=third", "--target=half", "--epochs=10")
    found = predictions(run, "x\n0.2\n2.8\n").to_dict("list")
    assert found == {"prediction_third": ["a", "c"], "prediction_half": ["lo", "hi"]}


def test_each_member_of_a_bag_learns_as_if_alone(read):
    data, answers = read.train(with_column(1, 2, 3), folds=2), []
    first = data.problem.build_model(replace(data.recipe, hidden=(4,), dropout=0, optimizer="sgd"))
    for factor in (1, 5):
        bag = copy.deepcopy(first)
        bag.layers[0].weight.detach()[1] *= factor
        Trainer(bag, optimizer=SGD(bag.parameters(), lr=0.3), epochs=3, seed=0).fit(
            data.train.inputs, data.train.targets
        )
        answers.append(Trainer(bag).predict(data.train.inputs))
    of_the_first = data.train.inputs[:, -1] == 0
    np.testing.assert_allclose(answers[0][of_the_first], answers[1][of_the_first], atol=1e-7)
    assert np.abs(answers[0] - answers[1])[~of_the_first].max() > 1e-4


#: The options; the rows; how many numbers there are; the dates and the categories; the least score.
PUBLIC = {
    "housing.csv": (["--target=median_house_value"], 20_640, 8, [], ["ocean_proximity"], 0.82),
    "tables/winequality-red.csv": (["--target=quality"], 1_599, 11, [], [], 0.25),
    "tables/AirQualityUCI.csv": (["--target=C6H6(GT)", "--epochs=10"], 9_357, 12, ["Date", "Time"], [], 0.98),
    "tables/penguins.csv": (["--target=species"], 344, 5, [], ["island", "sex"], 0.95),
    "tables/titanic.csv": (["--target=Survived"], 891, 5, [], ["Embarked", "Sex"], 0.75),
    "tables/SeoulBikeData.csv": (
        ["--target=Rented Bike Count", "--epochs=20", "--time="],
        *(8_760, 9, ["Date"], ["Functioning Day", "Holiday", "Seasons"], 0.9),
    ),
    "tables/auto_imports.csv": (
        ["--no-header", "--target=26"],
        *(201, 15, [], ["15", "16", "18", "3", "4", "5", "6", "7", "8", "9"], 0.75),
    ),
    "tables/ENB2012_data.xlsx": (["--target=Y1", "--target=Y2"], 768, 8, [], [], 0.97),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_table(name, tmp_path, compiler):
    path, (options, rows, numbers, dates, categories, least) = needs.data(name), PUBLIC[name]
    report = json.loads(gradcore("train", path, *options, "--out", tmp_path, "--json", compiled=True).stdout)
    assert report["rows"] == rows
    assert report["metrics"].get("r2", report["metrics"].get("accuracy")) >= least
    features = pd.DataFrame(json.loads((tmp_path / "run.json").read_text("utf-8"))["problem"]["encoder"]["features"])
    names = {kind: features["name"][features["kind"] == kind].tolist() for kind in ("number", "date", "category")}
    assert (len(names["number"]), names["date"], names["category"]) == (numbers, dates, categories)
    assert len(gradcore("predict", tmp_path, path).stdout.splitlines()) == rows + 1


def test_standard_input_and_predictions_that_line_up_with_it(tmp_path):
    def piped(text, *arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), input=text, env={"GRADCORE_COMPILE": "0"})
        assert result.exit_code == 0, result.stderr
        return result.stdout

    piped(with_column("red", "blue"), "train", "-", "--target=y", "--epochs=1", "--out", tmp_path)
    lines = piped("a,b\nred,1\n\n,\nTotal,\nred,1\n\n", "predict", tmp_path, "-").splitlines()
    assert [bool(line) for line in lines] == [True, True, False, True, False, True]
    assert float(lines[1]) == pytest.approx(float(lines[5]))
