"""The NCCL path: on two GPUs, and on stand-ins for CuPy and NCCL where there are none."""

import functools

import pytest

import gradcore
from tests import needs
from tests.cuda import shim
from tests.distributed.launch import seen_by
from tests.distributed.training import PLANS, Training, assert_same

pytestmark = pytest.mark.slow


@functools.cache
def alone(name):
    return Training(PLANS[name]).run(2)


ON_GPUS = [pytest.param("cuda", mode, marks=pytest.mark.gpu) for mode in ("eager", "compiled")]


@pytest.mark.parametrize(("target", "mode"), [("standin", "eager"), ("shim", "compiled"), *ON_GPUS])
def test_two_gpus_give_what_one_cpu_process_does(target, mode, tmp_path):
    if target == "cuda" and gradcore.cuda.device_count() < 2:
        needs.missing("gpus", "NCCL needs two GPUs")
    if target == "shim":
        shim.require()
    first, second = seen_by(2, tmp_path, target, "values", mode, *["restless"] * (target == "shim"))
    assert [seen["values"]["device"] for seen in (first, second)] == ["cuda:0", "cuda:1"]
    assert_same(second.get("restless"), first.get("restless"))
    for name, plan in PLANS.items():
        if plan.compiled == (mode == "compiled"):
            assert_same(first[mode][name], alone(name), plan.dtype)
            assert_same(second[mode][name], first[mode][name])
            assert second[mode][f"recordings of {name}"] == 2 * plan.compiled
