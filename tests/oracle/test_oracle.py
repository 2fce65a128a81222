"""PyTorch's tables run in a process of their own, because importing them changes PyTorch's settings."""

import subprocess
import sys

import pytest

import gradcore
from tests import needs
from tests.oracle import account

#: The entries that are right, and those that exist at all. These only go up.
FLOORS = {"op_db": (501, 532), "module_db": (105, 108), "optim_db": (14, 14)}


@pytest.mark.slow
def test_no_entry_is_wrong_and_the_porting_page_is_current(torch, compiler):
    needs.module("expecttest")
    command = [sys.executable, "-m", "tests.oracle"]
    run = subprocess.run(command, cwd=account.PAGE.parents[1], capture_output=True, text=True, timeout=1800)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize("table", FLOORS)
def test_no_count_has_fallen(table):
    counts, (right, existing) = account.written_counts()[table], FLOORS[table]
    assert counts["right"] >= right
    assert counts["right"] + counts["qualified"] + counts["refused"] >= existing
    assert counts["wrong"] == 0


def refuse(x):
    raise gradcore.ArgumentError("Not supported.")


@pytest.mark.parametrize(
    ("ours", "standing"),
    [
        (lambda x: x + 0, "right"),
        (refuse, "refused"),
        (lambda x: x.clone(out=None), "refused"),
        (lambda x: x.clone(None), "wrong"),
        (lambda x: x + 0.01, "wrong"),
        (lambda x: x.double(), "wrong"),
        (lambda x: x[None] + 0, "wrong"),
        (lambda x: x[:], "wrong"),
        (lambda x: x.detach().clone(), "wrong"),
        (lambda x: 2 * x - x.detach(), "wrong"),
        (lambda x: (x + 0, x.data.zero_())[0], "wrong"),
    ],
)
def test_each_kind_of_mistake_in_a_copy_is_found(ours, standing, torch):
    assert judged(ours, torch).standing == standing


@pytest.mark.parametrize(("error", "standing"), [(0, "qualified"), (0.02, "wrong")])
def test_a_sum_that_cancels_is_held_to_pytorchs_own_rounding(error, standing, torch):
    trials = needs.module("tests.oracle.trials")

    def prepare(inputs):
        x = inputs(torch.tensor([1e-3, 1e3]))
        return lambda: {"output": x + error if inputs.lib is gradcore else x + 1e5 - 1e5}

    assert trials.judge_op_by_op("sum", [trials.Trial("small", prepare)]).standing == standing


@pytest.mark.parametrize(
    ("ours", "standing"), [(lambda x: x + 0, "right"), (lambda x: x + 1, "qualified"), (lambda x: x.double(), "wrong")]
)
def test_an_excuse_covers_only_values_and_is_counted_only_when_used(ours, standing, torch):
    assert judged(ours, torch, excuse=account.Allowance.POLES).standing == standing


def test_a_result_that_ignores_new_values_is_found(torch, compiler):
    verdict = judged(lambda x: x - x.detach() + gradcore.ones(2), torch)
    assert verdict.standing == "right"
    needs.module("tests.oracle.trials").judge_replayed([(verdict, verdict.agreed[0])])
    assert verdict.standing == "wrong"


def judged(ours, torch, **options):
    trials = needs.module("tests.oracle.trials")

    def prepare(inputs):
        x = inputs(torch.ones(2, requires_grad=True))
        return lambda: trials.outcome(inputs, ours(x) if inputs.lib is gradcore else x.clone())

    return trials.judge_op_by_op("clone", [trials.Trial("ones", prepare, **options)])
