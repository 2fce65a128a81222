"""`gradcore export`, against `gradcore predict` on raw columns."""

import ctypes
import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gradcore.training import load_run
from tests import needs
from tests.export.runtimes import library, session
from tests.training.commands import run

pytestmark = pytest.mark.usefixtures("no_pictures")

FIXTURES = Path(__file__).parents[1] / "fixtures"
QUICK = "--epochs 1 --hidden 8"
AWKWARD = ['a"b\\', "*/ x ??/", "größe %s\nzwei", "{0} #define"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_text(column):
    return np.array(["" if pd.isna(cell) else str(cell) for cell in column], object)


def by_onnxruntime(folder, frame):
    needs.module("onnx"), needs.module("onnxruntime")
    assert "it gives what predict gives" in run(["export", str(folder), "--out", "run.onnx"]).stdout
    opened, feed = session("run.onnx"), {}
    for x in opened.get_inputs():
        assert x.shape[0] == "rows"
        column = frame[x.name.removesuffix(" (input)")]
        feed[x.name] = (
            as_text(column) if x.type == "tensor(string)" else np.asarray(column, float if len(x.shape) == 1 else None)
        )
    found = dict(zip([x.name for x in opened.get_outputs()], opened.run(None, feed), strict=True))
    for key, classes in opened.get_modelmeta().custom_metadata_map.items():
        suffix = key.removeprefix("classes")
        shares = zip(json.loads(classes), found.pop(f"probabilities{suffix}").T, strict=True)
        found |= {f"probability{suffix}_{name}": share for name, share in shares}
    return found


def by_c(folder, frame, compiler="gcc"):
    """The predictions and then the probabilities, by what the file itself declares."""
    path = Path(f"run{len(list(Path().glob('*.c')))}.c").resolve()  # A library is loaded once under each name.
    run(["export", str(folder), "--out", str(path)])
    built, source = library(path, compiler), path.read_text(encoding="ascii")
    signature = re.search(r"^void net\(.*", source, re.MULTILINE)[0]

    def names(table):
        count = re.search(rf"net_{table}\[(\d+)\] =", source)
        return [x.decode() for x in (ctypes.c_char_p * int(count[1])).in_dll(built, f"net_{table}")] if count else []

    inputs = [np.array(frame["image"])] if "image" in signature else []
    if numbers := names("number_columns"):
        inputs.append(np.array(frame[numbers], float, order="C"))
    if worded := names("text_columns"):
        cells = zip(*[as_text(frame[name]) for name in worded], strict=True)
        inputs.append([(ctypes.c_char_p * len(row))(*[cell.encode() or None for cell in row]) for row in cells])
    targets, classes, rows = source.count("//   prediction["), names("classes"), []
    for given in zip(*inputs, strict=True):
        outputs = [np.empty(targets)]
        outputs = [(ctypes.c_char_p * targets)(), np.empty(len(classes), np.float32)] if classes else outputs
        built.net(*[ctypes.c_void_p(x.ctypes.data) if isinstance(x, np.ndarray) else x for x in (*given, *outputs)])
        assert ctypes.c_int.in_dll(built, "net_fault").value == 0
        rows.append([x.decode() if isinstance(x, bytes) else x for output in outputs for x in output])
    return list(map(np.array, zip(*rows, strict=True)))


def assert_same(found, expected, tolerance):
    for ours, name in zip(found, expected, strict=True):
        if expected[name].dtype.kind == "f":
            np.testing.assert_allclose(ours, expected[name], atol=tolerance * expected[name].abs().max(), err_msg=name)
        else:
            assert list(ours) == list(map(str, expected[name])), name


def assert_exports(folder, frame, source=None, compilers=("gcc",), **options):
    """`source` is the file that `frame` has the rows of."""
    opened = load_run(folder)
    with warnings.catch_warnings(action="ignore"):
        is_classifier = not getattr(opened._problem, "quantities", ())
        expected = opened.predict(frame if source is None else source, probabilities=is_classifier, **options)
    expected = expected[[name for kind in ("prediction", "probability") for name in expected if name.startswith(kind)]]
    for compiler in compilers:
        assert_same(by_c(folder, frame, compiler), expected, 1e-5)
    found = by_onnxruntime(folder, frame)
    assert set(found) == set(expected)
    assert_same([found[name] for name in expected], expected, 1e-5)


def shop(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "day": (pd.Timestamp("2023-11-03") + pd.to_timedelta(random.integers(0, 500, rows), "D")).strftime(
                "%d/%m/%Y"
            ),
            AWKWARD[0]: np.where(random.random(rows) < 0.1, np.nan, random.lognormal(3, 2, rows).round(2)),
            AWKWARD[1]: random.choice(["Zürich", "New York", *AWKWARD], rows),
            AWKWARD[2]: random.choice([f"shelf {n}" for n in range(24)], rows),
            "prediction": random.normal(size=rows).round(3),
            "open": random.choice(["yes", "no", ""], rows),
            "sensor": random.choice([-200, *range(30)], rows),
        }
    )
    frame["sales"] = (3 * frame["prediction"] + 9 * (frame["open"] == "yes") + frame["sensor"] % 7 + 20).round(2)
    frame["kind"] = np.where(frame["prediction"] > 0, AWKWARD[3], np.where(frame["open"] == "no", AWKWARD[1], "naïve"))
    return frame


@pytest.mark.parametrize(
    "flags",
    [
        "--target kind --drop sales --folds 2",
        pytest.param("--target sales --drop kind --folds 2", marks=pytest.mark.slow),
        pytest.param("--target sales --target prediction --validation 0.2", marks=pytest.mark.slow),
        pytest.param(
            "--target kind --target sensor --task classification --model ensemble --folds 2", marks=pytest.mark.slow
        ),
    ],
)
def test_raw_columns_with_gaps_other_spellings_and_awkward_names(flags):
    shop(300, 0).to_csv("shop.csv", index=False)
    run(f"train shop.csv {flags} --missing=-200 --out run {QUICK}")
    frame = shop(40, 1)
    frame.loc[:5, AWKWARD[1]] = ["ZÜRICH", "new york", " New York", "Lima", "NA", ""]
    frame.loc[:4, "open"] = ["True", "N", "n/a", "1.0", "-200"]
    frame.loc[:3, "day"] = ["2024-02-29", "", "3/2/2021 18:30", "NaT"]
    frame.loc[:2, AWKWARD[0]] = [1e30, -5, np.nan]
    frame.loc[:1, "sensor"] = -200
    assert_exports("run", frame)


@pytest.mark.slow
def test_times_zones_and_large_numbers():
    random = np.random.default_rng(0)
    moments = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(random.integers(0, 10**7, 90), "s")
    frame = pd.DataFrame({"at": moments.strftime("%Y-%m-%dT%H:%M:%SZ"), "clock": moments[::-1].strftime("%H:%M")})
    frame = frame.assign(meter=1e9 + random.normal(size=90).round(2), y=moments.hour + random.normal(size=90))
    frame.to_csv("log.csv", index=False)
    run(f"train log.csv --target y --folds 2 --out run {QUICK}")
    frame.loc[:2, "at"] = ["2024-02-01 23:30:00-05:30", "2024-03-01T00:10:00.25+01:00", ""]
    assert_exports("run", frame)
    feed = {"clock": np.array(["12:00"], object), "meter": np.array([1e9])}
    built = library(Path("run0.c").resolve())
    for text in ("yesterday", "2024-02-30T10:00:00Z", "2024-02-01T10:00:00"):
        with pytest.raises(Exception, match="at must be a date such as 2024-01-31"):
            session("run.onnx").run(None, feed | {"at": np.array([text], object)})
        built.net((ctypes.c_double * 1)(1e9), (ctypes.c_char_p * 2)(text.encode(), b"12:00"), (ctypes.c_double * 1)())
        assert ctypes.c_int.in_dll(built, "net_fault").value == 1


@pytest.mark.parametrize("version", ["format-1", pytest.param("format-2", marks=pytest.mark.slow)])
def test_stored_runs_of_tables_and_images(version):
    folder = FIXTURES / version
    assert_exports(folder / "table-run", pd.read_csv(folder / "table.csv"), folder / "table.csv")
    pixels = np.random.default_rng(0).integers(
        256, size=(5, *load_run(folder / "image-run")._problem.shape), dtype=np.uint8
    )
    np.save("pixels.npy", pixels.transpose(0, 2, 3, 1))
    assert_exports(folder / "image-run", {"image": pixels}, "pixels.npy")


@pytest.mark.slow
@pytest.mark.parametrize("task", ["regression", "labels", "several labels", "a matrix"])
def test_an_estimators_folder(task):
    needs.module("sklearn")
    from gradcore.estimators import MLPClassifier, MLPRegressor

    frame = shop(120, 0)
    x = frame[["open", "sensor", "prediction"]]
    y = {"labels": frame["kind"], "several labels": np.c_[frame["sales"] > 25, frame["sensor"] > 9].astype(int)}
    x = x[["sensor", "prediction"]].to_numpy() if task == "a matrix" else x
    kind = MLPClassifier if task in y else MLPRegressor
    with warnings.catch_warnings(action="ignore"):
        kind(hidden_layer_sizes=(8,), max_iter=2, random_state=0).fit(x, y.get(task, frame["sales"])).save("run")
    names = load_run("run")._problem.encoder.names
    assert_exports("run", pd.DataFrame(x, columns=names) if task == "a matrix" else x, x)


REAL_TABLES = {
    "housing.csv": ("--target median_house_value", {}),
    "tables/titanic.csv": ("--target Survived", {}),
    "tables/penguins.csv": ("--target species", {}),
    "tables/winequality-red.csv": ("--target quality", {"sep": ";"}),
    "tables/SeoulBikeData.csv": ("--target 'Rented Bike Count'", {"encoding": "latin-1"}),
    "tables/AirQualityUCI.csv": ("--target 'C6H6(GT)' --missing=-200", {"sep": ";", "decimal": ",", "nrows": 9357}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL_TABLES)
def test_real_tables(name):
    path, (flags, reading) = needs.data(name), REAL_TABLES[name]
    frame = pd.read_csv(path, **reading)
    frame.sample(min(len(frame), 600), random_state=0).to_csv("some.csv", index=False)
    run(f"train some.csv {flags} --folds 3 --out run {QUICK}")
    assert_exports("run", frame.sample(300, random_state=1), compilers=("gcc", "clang"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out model.pt", "End it in .onnx or .c"),
        ("--out absent/model.c", "no folder absent"),
        ("--out model.onnx --name f", "--name is the name of a C function"),
        ("--out model.c --name 1st", "name must be a letter"),
    ],
)
def test_mistakes(arguments, message):
    assert message in run(["export", str(FIXTURES / "format-2/table-run"), *arguments.split()], status=2).stderr
    assert not any(Path().iterdir())
