"""Real processes, really killed, alone and under MPI."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import gradcore
from tests.distributed.launch import CROWDED, launching
from tests.training.commands import contents, records, report, run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("table", "no_pictures", "compiler")]
#: 61 rows make 5 batches, the last of 5 rows.
OPTIONS = "t.csv --target y --hidden 8 --epochs 3 --batch-size 14"
TRAIN, SWEEP = f"train {OPTIONS}", f"sweep {OPTIONS} --lr 0.01,0.02,0.04"
#: Ranks have their own dropout.
STEADY = f"{TRAIN} --dropout 0 --clip-norm 1"


@contextmanager
def started(line, stop=None, ranks=1):
    """In a process group of its own, as in a shell."""
    program = ["-m", "gradcore"] if stop is None else [Path(__file__).with_name("stopping.py"), *stop.split()]
    command = [*(launching(ranks) if ranks > 1 else ()), sys.executable, *program, *line.split()]
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A child would go on ignoring it.
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | CROWDED, text=True, start_new_session=True, **pipes) as process:
        signal.signal(signal.SIGINT, usual)
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                process.terminate()  # Unlike a kill, this lets a launcher stop its ranks.
                process.wait(5)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def ended(process):
    """The pipes close only when every process of the job has gone."""
    stdout, stderr = process.communicate(timeout=300)
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def finished(line, stop=None, ranks=1):
    with started(line, stop, ranks) as process:
        return ended(process)


def steps_saved(folder):
    position = gradcore.load(Path(folder, "checkpoint.safetensors"))["position"]
    return 5 * len(position["history"]) + position["batch"]


def assert_same_bits(folder, other):
    for name in ("model.safetensors", "history.csv"):
        assert Path(folder, name).read_bytes() == Path(other, name).read_bytes()


def assert_same_to_rounding(folder, other):
    ours, theirs = (gradcore.load(Path(path, "model.safetensors")) for path in (folder, other))
    for name, tensor in ours.items():
        np.testing.assert_allclose(tensor.numpy(), theirs[name].numpy(), atol=2e-5)
    ours, theirs = (np.loadtxt(Path(path, "history.csv"), delimiter=",", skiprows=1) for path in (folder, other))
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)


@pytest.mark.parametrize(
    ("how", "status", "saved", "message"),
    [
        ("SIGINT", 130, 8, "Interrupted. Go on with --resume --out broken"),
        ("SIGTERM", 143, 8, "Terminated. Go on with --resume --out broken"),
        ("SIGKILL", -9, 7, ""),
        ("killed-while-saving", -9, 7, ""),
        ("full-disk", 1, 7, "Make room first. Go on with --resume --out broken"),
    ],
)
def test_a_stopped_run_resumes_bit_for_bit(how, status, saved, message):
    assert report(f"{TRAIN} --out whole")["compiled"]
    result = finished(f"{TRAIN} --out broken", f"{how} 8")
    assert (result.returncode, steps_saved("broken")) == (status, saved)
    assert message in result.stderr
    assert "warning" not in run("train t.csv --out broken --resume").stderr
    assert_same_bits("broken", "whole")
    assert contents(Path("broken")).keys() == contents(Path("whole")).keys()


def test_ctrl_c_that_reaches_the_compiler_takes_no_eager_step(tmp_path, monkeypatch):
    script = tmp_path / "cc"
    once = "mkdir pressed && kill -INT 0"  # Several compilers run side by side.
    script.write_text(f'#!/bin/sh\ncase "$*" in *" -o "*) {once};; esac\nexec {os.environ.get("CC", "cc")} "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("CC", str(script))
    result = finished(f"{TRAIN} --out broken")
    assert (result.returncode, steps_saved("broken")) == (130, 0)
    assert "eagerly" not in result.stderr


def test_a_second_writer_is_refused_and_a_new_process_predicts_the_same():
    run(f"{TRAIN} --out whole")
    with started(f"{TRAIN} --out busy", "SIGSTOP 8") as first:
        assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1])
        for flag in ("--resume", "--overwrite"):
            assert "Another process is writing to busy" in run(f"{TRAIN} --out busy {flag}", 2).stderr
        first.send_signal(signal.SIGCONT)
        assert ended(first).returncode == 0
    assert_same_bits("busy", "whole")
    assert Path("busy/curves.png").read_bytes().startswith(b"\x89PNG")
    assert finished("predict busy t.csv").stdout == run("predict whole t.csv").stdout


def scores(sweep):
    return [{**row, "seconds": ""} for row in records(Path(sweep, "results.csv").read_text())]


def test_a_killed_sweep_goes_on_in_the_middle_of_its_cell_with_workers():
    run(f"{SWEEP} --jobs 1 --out whole")
    assert finished(f"{SWEEP} --jobs 1 --out broken", "SIGKILL 23").returncode == -9
    (cell,) = Path("broken/cells").glob("*/")
    assert steps_saved(cell) == 7
    assert "2 of 3 runs to train" in finished(f"{SWEEP} --jobs 2 --out broken").stderr
    assert scores("broken") == scores("whole")


@pytest.mark.parametrize(("send", "number", "status"), [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGKILL, -9)])
def test_workers_end_with_their_sweep(send, number, status):
    with started(f"{SWEEP} --jobs 2 --epochs 1000000 --out s") as process:
        while not any(Path("s").glob("cells/*/checkpoint.safetensors")):
            assert process.poll() is None
            time.sleep(0.05)
        send(process.pid, number)
        assert ended(process).returncode == status


@pytest.mark.parametrize(("ranks", "flags"), [(2, ""), (3, "--shard-optimizer")])
def test_ranks_give_one_processs_weights_and_one_report(ranks, flags):
    run(f"{STEADY} --out alone")
    result = finished(f"{STEADY} --json {flags}", ranks=ranks)
    found = json.loads(result.stdout)
    assert (found["ranks"], found["compiled"], os.listdir("runs")) == (ranks, True, ["t"])
    assert result.stderr.count("Read 61 rows") == 1
    assert_same_to_rounding("runs/t", "alone")


def test_a_killed_rank_ends_the_job_and_it_resumes_bit_for_bit():
    assert finished(f"{TRAIN} --out whole", ranks=2).returncode == 0
    assert finished(f"{TRAIN} --out broken", "SIGKILL 8", ranks=2).returncode != 0
    assert steps_saved("broken") == 7
    assert finished("train t.csv --out broken --resume", ranks=2).returncode == 0
    assert_same_bits("broken", "whole")


def test_a_signal_to_one_rank_saves_a_run_that_resumes_on_any_number():
    run(f"{STEADY} --out alone")
    result = finished(f"{STEADY} --shard-optimizer --out one", "SIGTERM 8", ranks=2)
    assert (result.returncode, result.stderr.count("Terminated."), steps_saved("one")) == (143, 1, 8)
    shutil.copytree("one", "three")
    assert "change of ranks 2 to 1" in run("train t.csv --out one --resume").stderr
    assert "change of ranks 2 to 3" in finished("train t.csv --out three --resume", ranks=3).stderr
    for folder in ("one", "three"):
        assert_same_to_rounding(folder, "alone")


def test_ranks_share_a_sweeps_cells():
    alone = report(f"{SWEEP} --jobs 1 --out alone")
    assert json.loads(finished(f"{SWEEP} --out shared --json", ranks=2).stdout)["best"] == alone["best"]
    assert scores("shared") == scores("alone")


def test_a_mistake_under_mpi_is_told_once():
    result = finished(f"{TRAIN} --lr -1", ranks=2)
    assert (result.returncode, result.stderr.count("error:")) == (2, 1)
