"""The NCCL path: on two GPUs, real or mock."""

import functools

import pytest

import gradcore
from tests import needs
from tests.distributed.launch import seen_by
from tests.distributed.training import PLANS, Training, assert_same

pytestmark = [pytest.mark.slow, pytest.mark.gpu]


@functools.cache
def alone(name):
    return Training(PLANS[name]).run(2)


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_two_gpus_give_what_one_cpu_process_does(mode, tmp_path):
    if gradcore.cuda.device_count() < 2:
        needs.missing("gpus", "NCCL needs two GPUs")
    first, second = seen_by(2, tmp_path, "cuda", "values", mode, *["restless"] * (mode == "compiled"))
    assert [seen["values"]["device"] for seen in (first, second)] == ["cuda:0", "cuda:1"]
    assert_same(second.get("restless"), first.get("restless"))
    for name, plan in PLANS.items():
        if plan.compiled == (mode == "compiled"):
            assert_same(first[mode][name], alone(name), plan.dtype)
            assert_same(second[mode][name], first[mode][name])
            assert second[mode][f"recordings of {name}"] == 2 * plan.compiled
