"""The default recipe's scores beside scikit-learn's MLP and HistGradientBoosting, on the same splits.

    python benchmarks/tables.py DATA [--splits 5] [--only housing,titanic]
    python benchmarks/tables.py --table mine.csv price

DATA holds housing.csv and tables/, as docs/tables.md lists them. Each split holds a random fifth of the rows back. The
rest go to `gradcore train` with no option but the target, and to scikit-learn's models. The score is R² for quantities
and accuracy for classes. The exit status is 1 if gradcore's mean is below the MLP's, or more than 0.005 below the
trees', or if housing is below 0.82.
"""

import argparse
import contextlib
import io
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import ensemble, metrics, neural_network
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from gradcore.cli.commands import app


class Case(NamedTuple):
    frame: pd.DataFrame
    targets: list[str]
    classes: bool = False
    #: Ids and free text, which scikit-learn is spared. gradcore has to find them itself.
    useless: tuple[str, ...] = ()


def air_quality(path):
    frame = pd.read_csv(path, sep=";", decimal=",", na_values=-200).dropna(axis=1, how="all")
    frame["Date"] = pd.to_datetime(frame["Date"] + frame.pop("Time"), format="%d/%m/%Y%H.%M.%S")
    return frame.dropna(subset="C6H6(GT)")


def public_tables(data):
    """Read by pandas with explicit options, so that scikit-learn's scores owe nothing to gradcore."""
    tables = data / "tables"
    bikes = pd.read_csv(tables / "SeoulBikeData.csv", encoding="latin-1", parse_dates=["Date"], dayfirst=True)
    cars = pd.read_csv(tables / "auto_imports.csv", names=[f"c{n}" for n in range(1, 27)], na_values="?")
    energy = pd.read_excel(tables / "ENB2012_data.xlsx", engine="calamine").dropna(how="all").dropna(axis=1)
    return {
        "housing": Case(pd.read_csv(data / "housing.csv"), ["median_house_value"]),
        "wine": Case(pd.read_csv(tables / "winequality-red.csv", sep=";"), ["quality"]),
        "air": Case(air_quality(tables / "AirQualityUCI.csv"), ["C6H6(GT)"]),
        "bikes": Case(bikes, ["Rented Bike Count"]),
        "cars": Case(cars, ["c26"]),
        "energy": Case(energy, ["Y1", "Y2"]),
        "penguins": Case(pd.read_csv(tables / "penguins.csv"), ["species"], True),
        "titanic": Case(
            pd.read_csv(tables / "titanic.csv"), ["Survived"], True, ("PassengerId", "Name", "Ticket", "Cabin")
        ),
    }


def own_table(path, target):
    frame = pd.read_csv(path).dropna(subset=target)
    return Case(frame, [target], frame[target].dtype.kind not in "iuf" or frame[target].nunique() == 2)


def by_gradcore(case, train, test, seed):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        case.frame.iloc[train].to_csv("train.csv", index=False)
        case.frame.iloc[test].drop(columns=case.targets).to_csv("test.csv", index=False)
        options = [f"--target={name}" for name in case.targets]
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            app(["train", "train.csv", "--out=run", f"--seed={seed}", *options], standalone_mode=False)
            app(["predict", "run", "test.csv", "--out=predictions.csv"], standalone_mode=False)
        return pd.read_csv("predictions.csv").filter(regex="^prediction")


def features(case):
    """Numbers and categories, with the parts of a date that gradcore also takes."""
    frame = case.frame.drop(columns=[*case.targets, *case.useless])
    for name in frame.select_dtypes("datetime"):
        moments = frame.pop(name).dt
        for part in ("year", "day_of_year", "day_of_week", "hour"):
            frame[f"{name} {part}"] = getattr(moments, part)
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))


def by_mlp(case, train, test, seed):
    encoder = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    if case.classes:
        network = neural_network.MLPClassifier(random_state=seed)
    else:
        network = TransformedTargetRegressor(
            neural_network.MLPRegressor(random_state=seed), transformer=StandardScaler()
        )
    return fitted_predictions(make_pipeline(encoder, network), case, train, test)


def by_trees(case, train, test, seed):
    kind = ensemble.HistGradientBoostingClassifier if case.classes else ensemble.HistGradientBoostingRegressor
    trees = kind(random_state=seed)
    return fitted_predictions(MultiOutputRegressor(trees) if len(case.targets) > 1 else trees, case, train, test)


def fitted_predictions(model, case, train, test):
    inputs, targets = features(case), case.frame[case.targets].squeeze(axis=1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(inputs.iloc[train], targets.iloc[train]).predict(inputs.iloc[test])


def split(case, seed):
    strata = case.frame[case.targets] if case.classes else None
    return train_test_split(np.arange(len(case.frame)), test_size=0.2, random_state=seed, stratify=strata)


def score(contender, case, seed):
    train, test = split(case, seed)
    metric = metrics.accuracy_score if case.classes else metrics.r2_score
    return metric(case.frame[case.targets].iloc[test], contender(case, train, test, seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--only", type=lambda text: text.split(","))
    parser.add_argument("--table", nargs=2, action="append", default=[], metavar=("CSV", "TARGET"))
    arguments = parser.parse_args()
    cases = public_tables(arguments.data) if arguments.data else {}
    cases = {name: cases[name] for name in arguments.only or cases}
    cases |= {Path(path).stem: own_table(path, target) for path, target in arguments.table}
    if not cases:
        parser.error("Give DATA or --table.")

    print("| Table | Rows | Score | gradcore | MLP | HistGradientBoosting |\n|---|--:|---|--:|--:|--:|")
    means = {}
    for name, case in cases.items():
        contenders = (by_gradcore, by_mlp, by_trees)
        scores = np.array([[score(each, case, seed) for seed in range(arguments.splits)] for each in contenders])
        means[name] = scores.mean(axis=1)
        cells = " | ".join(f"{row.mean():.3f} ± {row.std():.3f}" for row in scores)
        print(f"| {name} | {len(case.frame):,} | {'accuracy' if case.classes else 'R²'} | {cells} |", flush=True)
    ours, mlp, trees = np.mean(list(means.values()), axis=0)
    print(f"| mean | | | {ours:.3f} | {mlp:.3f} | {trees:.3f} |")
    return int(ours < mlp or ours < trees - 0.005 or means.get("housing", [1])[0] < 0.82)


if __name__ == "__main__":
    sys.exit(main())
