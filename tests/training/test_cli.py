import io
import os
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import typer

import gradcore
from gradcore.cli import output
from gradcore.cli.commands import app
from gradcore.training.report import progress_bar, write_columns
from gradcore.training.settings import DataOptions, TrainingRecipe
from tests.cuda import machines
from tests.training.commands import contents, records, report, run, write_table

pytestmark = pytest.mark.usefixtures("table", "eagerly", "no_pictures")
TRAIN = "train t.csv --target y --hidden 8 --epochs 2"


@pytest.mark.parametrize(("reader", "command"), [("read", f"{TRAIN} --out new"), ("query_pieces", "predict old t.csv")])
def test_a_lack_of_memory_for_the_data_is_not_put_down_to_the_model(monkeypatch, reader, command):
    run(f"{TRAIN} --out old")
    monkeypatch.setattr(f"gradcore.training.tables.problem.TableProblem.{reader}", lambda *_: np.empty(1 << 60, "B"))
    message = run(command, status=1).stderr
    assert ("Out of memory for reading t.csv" in message, "batch" in message) == (True, False)


def test_a_quantity_is_learned_and_predicted_in_its_own_units():
    found = report("train t.csv --target y --hidden 32 --epochs 60 --lr 0.02 --dropout 0")
    assert (found["device"], found["compiled"], found["epochs"], found["rows"]) == ("cpu", False, 60, 61)
    assert found["metrics"].keys() == {"rmse", "mae", "r2"}
    assert found["metrics"]["r2"] > 0.9
    printed = run(["predict", found["run"], "t.csv"]).stdout
    pairs = zip(records(printed), records(Path("t.csv").read_text()), strict=True)
    assert np.mean([abs(float(ours["prediction"]) - float(true["y"])) for ours, true in pairs]) < 1.5
    run(["predict", found["run"], "t.csv", "--out", "p.csv"])
    assert Path("p.csv").read_text() == printed


def test_images_are_scored_on_their_test_set():
    labels = np.arange(40) % 2
    pixels = (labels[:, None, None] * 200 + np.arange(16).reshape(4, 4)).astype(np.uint8)
    np.savez("i.npz", x_train=pixels, y_train=labels, x_test=pixels[:6], y_test=1 - labels[:6])
    found = report("train i.npz --model mlp --hidden 8 --epochs 10 --lr 0.05")
    assert (found["held_out"], found["metrics"]["accuracy"], found["validation"]["accuracy"]) == ("test", 0, 1)
    assert run("predict runs/i i.npz").stdout.split() == ["prediction", *"010101"]


@pytest.mark.parametrize(
    "flags",
    [
        "--optimizer adam --schedule step",
        "--optimizer sgd --momentum 0.5 --schedule one-cycle",
        "--optimizer sgdw --fully-decoupled --weight-decay 0.001",
        "--optimizer rmsprop --loss l1",
        "--optimizer adagrad --loss huber",
        "--clip-norm 0.001 --batch-size 16 --accumulate 2",
        "--seed 1",
    ],
)
def test_options_reach_the_training(flags):
    assert report(f"{TRAIN} {flags}")["metrics"] != report(TRAIN)["metrics"]


def test_normalized_decay_follows_each_period():
    flags = "--schedule restarts --restart-period 1 --restart-mult 4 --normalized-decay --weight-decay 0.04"
    run(f"{TRAIN} --batch-size 16 {flags}")
    (group,) = gradcore.load("runs/t/checkpoint.safetensors")["optimizer"]["param_groups"]
    assert (group["weight_decay"], group["fully_decoupled"]) == (pytest.approx(0.04 / (4 * 4) ** 0.5), True)


def test_each_setting_has_a_flag_and_each_flag_is_documented():
    train = typer.main.get_command(app).commands["train"]
    assert {field.name for field in (*fields(TrainingRecipe), *fields(DataOptions))} <= {p.name for p in train.params}
    assert {"--no-augment", "--no-header"} <= {flag for p in train.params for flag in p.secondary_opts}
    docs = "".join((Path(__file__).parents[2] / "docs" / page).read_text("utf-8") for page in ("cli.md", "sweep.md"))
    for command in typer.main.get_command(app).commands.values():
        for flags in ([*parameter.opts, *parameter.secondary_opts] for parameter in command.params):
            assert not flags[0].startswith("--") or any(f"`{flag}" in docs for flag in flags), flags


def test_a_run_is_never_replaced_unasked():
    first, second = report(TRAIN), report(f"{TRAIN} --seed 1")
    assert (Path(first["run"]), Path(second["run"])) == (Path("runs/t"), Path("runs/t-2"))
    before = contents(Path("runs/t"))
    assert "--overwrite" in run(f"{TRAIN} --out runs/t", 2).stderr
    assert "epochs 3 (it was 2)" in run(f"{TRAIN} --out runs/t --resume --epochs 3", 2).stderr
    run(f"{TRAIN} --out runs/t --overwrite --monitor typo", 2)
    run(f"{TRAIN} --out runs/t --overwrite --schedule restarts --restart-period 0", 2)
    run("predict runs/t t.csv --out runs/t/history.csv", 2)
    run("predict runs/t t.csv --out t.csv", 2)
    assert report("train t.csv --resume")["metrics"] == second["metrics"]
    write_table("t.csv", rows=62)
    assert "other data" in run("train t.csv --out runs/t --resume", 2).stderr
    assert contents(Path("runs/t")) == before
    assert report(f"{TRAIN} --out runs/t --overwrite")["rows"] == 62


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train none.csv", "none.csv"),
        ("train t.csv", "--target"),
        ("train t.csv --target colur", "'colour'"),
        (f"{TRAIN} --hidden 8;4", "--hidden takes numbers"),
        (f"{TRAIN} --epochs many", "--epochs"),
        (f"{TRAIN} --lr nan", "lr"),
        (f"{TRAIN} --optimizer lion", "'adamw'"),
        (f"{TRAIN} --loss cross-entropy", "'mse'"),
        (f"{TRAIN} --momentum 0.5", "--momentum is for --optimizer sgd"),
        (f"{TRAIN} --restart-period 3", "--schedule restarts"),
        (f"{TRAIN} --fully-decoupled", "need a --weight-decay"),
        (f"{TRAIN} --fully-decoupled --weight-decay 0.1 --optimizer adam", "adamw or sgdw"),
        (f"{TRAIN} --balance-classes", "for classes"),
        (f"{TRAIN} --augment", "for images"),
        (f"{TRAIN} --device gpu", "Unknown device"),
        (f"{TRAIN} --out t.csv", "is a file"),
        ("predict . t.csv", "no run.json"),
        ("predict . t.csv --out no/p.csv", "no folder"),
    ],
)
def test_a_mistake_exits_2_with_a_message_and_leaves_no_run(line, message):
    result = run(line, 2)
    assert message in result.stderr
    assert (result.stdout, list(Path().glob("runs/*"))) == ("", [])


def test_divergence_exits_1():
    assert "diverged in epoch" in run(f"{TRAIN} --optimizer sgd --lr 1e12 --batch-size 4", 1).stderr


def test_damaged_weights_never_predict():
    run(TRAIN)
    path = Path("runs/t/model.safetensors")
    path.write_bytes(path.read_bytes()[:-4] + b"\1\2\3\4")
    assert "model.safetensors is damaged" in run("predict runs/t t.csv", 2).stderr
    run("train t.csv --resume")
    run("predict runs/t t.csv")


def test_cuda_says_what_is_missing_and_only_auto_falls_back():
    with machines.importing(None):
        assert "needs CuPy, which is not installed. Run pip install" in run(f"{TRAIN} --device cuda", 2).stderr
        assert report(f"{TRAIN} --device auto")["device"] == "cpu"
        assert "needs CuPy" in report("info")["cuda"]
    with machines.importing(machines.cupy_without_gpus()):
        assert "finds no GPU" in run("predict runs/t t.csv --device cuda", 2).stderr


def test_auto_takes_a_gpu_if_there_is_one(gpu):
    assert "no cuda:99" in run(f"{TRAIN} --device cuda:99", 2).stderr
    on_gpu = report(f"{TRAIN} --device auto")
    assert on_gpu["device"] == "cuda:0"
    assert len(records(run(["predict", on_gpu["run"], "t.csv"]).stdout)) == 61


def test_info_and_version():
    assert report("info").keys() >= {"gradcore", "cpu", "compiler", "numpy", "cache"}
    assert run("--version").stdout == f"gradcore {gradcore.__version__}\n"


def test_a_launcher_without_mpi4py_is_refused(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    gradcore.distributed.init.cache_clear()
    for command in ("train", "sweep"):
        assert 'pip install "gradcore[mpi]"' in run(f"{command} t.csv --target y", 2).stderr
    assert os.listdir() == ["t.csv"]


def test_names_and_labels_stay_text():
    kinds, target = ("=1+1", "[/bold]$x_$\x1b[2J"), "[red]@kind"
    write_table("t.csv", kinds=kinds, names=("[/]", "$\\frac{$", "\x1b]0;x\x07", "y", target))
    shown = run(["train", "t.csv", "--target", target, "--hidden", "8", "--epochs", "30", "--lr", "0.05"]).output
    assert all(text in shown for text in ("[/]", "$\\frac{$", "[red]@kind", "[/bold]"))
    assert not {"\x1b", "\x07"} & set(shown)
    run("predict runs/t t.csv --probabilities --out p.csv")
    rows = records(Path("p.csv").read_text())
    assert {row["prediction"] for row in rows} == {"'=1+1", kinds[1]}
    assert sum(float(rows[0][f"probability_{kind}"]) for kind in kinds) == pytest.approx(1)


def test_no_cell_is_a_formula_and_numbers_stay_numbers():
    file, texts = io.StringIO(), ["=A1", "+A1", "-1+A1", "@A1", "\t=A1", "a\r=A1", "-1.5e3", 'a,"b"']
    write_columns(file.write, [({"=name": texts, "x": np.full(8, -0.1, np.float32)}, None)])
    rows = records(file.getvalue())
    assert [row["'=name"] for row in rows] == [f"'{text}" for text in texts[:5]] + texts[5:]
    assert {row["x"] for row in rows} == {"-0.1"}


@pytest.mark.parametrize("odd", ["", "a,b", 'a"b', "a\nb", "a\rb", "=A1", None])
def test_one_odd_cell_among_plain_ones_is_read_back(odd):
    file = io.StringIO(newline="")
    write_columns(file.write, [({"name": [*["plain"] * 1500, odd, "last"]}, None)])
    expected = "'=A1" if odd == "=A1" else odd or ""
    assert [row["name"] for row in records(file.getvalue())] == [*["plain"] * 1500, expected, "last"]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_a_progress_bar_and_no_control_codes_from_the_data(monkeypatch):
    monkeypatch.setattr(sys, "stdout", Terminal())
    monkeypatch.setattr(sys, "stderr", Terminal())
    output.table([({"prediction": ["\x1b[2J"]}, None)])
    with progress_bar(2, 0, True) as show:
        show(2, "[/bold] 2/2")
    assert sys.stdout.getvalue() == "prediction\n\\x1b[2J\n"
    assert "[/bold] 2/2" in sys.stderr.getvalue()


@pytest.mark.parametrize(("command", "name"), [("train", "history.csv"), ("sweep", "results.csv")])
def test_a_users_file_with_the_name_of_a_runs_is_never_replaced(table, command, name):
    write_table(name)
    before = Path(name).read_bytes()
    assert "Move it" in run(f"{command} {name} --target y --epochs 1 --out . --overwrite", 2).stderr
    assert Path(name).read_bytes() == before


def test_predictions_replace_no_training_data_and_take_no_other_formats_name(table, eagerly, no_pictures):
    run(f"{TRAIN} --out r")
    write_table("new.csv", rows=3)
    assert "would replace" in run("predict r new.csv --out t.csv", 2).stderr
    for name in ("p.XLSX", "p.csv.gz", "r"):
        assert "ends in .csv" in run(f"predict r new.csv --out {name}", 2).stderr
