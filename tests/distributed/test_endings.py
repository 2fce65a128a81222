"""However one rank stops, the job ends and says why."""

import pytest

import gradcore
from tests.distributed.launch import mpiexec
from tests.distributed.training import PLANS, Training, assert_same

pytestmark = pytest.mark.slow

#: Rank 1 stops in the middle of the second epoch, while rank 0 waits for it in a step.
SCRIPT = """
import os, signal, sys, gradcore
from gradcore import distributed
from tests.distributed.training import PLANS, Training

world = distributed.init()
training = Training(PLANS["adamw-sharded"], world)
checkpoint = training.run(1)
world.on_first(lambda: gradcore.save(checkpoint, sys.argv[1]))
for number, batch in enumerate(training.parallel.batches(training.loader)):
    if (world.rank, number) == (1, 1):
        exec(sys.argv[2])
    training.step(*batch)
print("finished")
"""


@pytest.mark.parametrize(
    ("ending", "told"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("distributed.fail('The disk is full.', 3)", "Rank 1 failed, which ends the job.\nThe disk is full."),
        ("raise SystemExit", "rank 0 has reached a training step, and rank 1 has reached its exit"),
        ("os.kill(os.getpid(), signal.SIGKILL)", ""),
    ],
    ids=["exception", "fail", "exit", "killed"],
)
def test_one_rank_ends_the_job_and_its_checkpoint_finishes_the_run(ending, told, tmp_path):
    job = mpiexec(2, "-c", SCRIPT, tmp_path / "checkpoint", ending)
    assert job.returncode != 0
    assert told in job.stderr
    assert "finished" not in job.stdout
    resumed = Training(PLANS["adamw"]).resume(gradcore.load(tmp_path / "checkpoint")).run(1)
    assert_same(resumed["model"], Training(PLANS["adamw"]).run(2)["model"], "float32")


def test_a_mistake_common_to_all_ranks_is_told_once():
    job = mpiexec(3, "-c", "from gradcore import distributed as d; d.init(); d.fail('No such column.', 2)")
    assert (job.returncode, job.stderr.count("No such column.")) == (2, 1)


def test_a_rank_may_finish_long_before_another_and_each_takes_its_share_of_the_cores():
    script = """
import time, gradcore
from gradcore.distributed import job
before, world = gradcore.get_num_threads(), gradcore.distributed.init()
assert gradcore.get_num_threads() == max(1, before // 2)
job._GRACE = 0
if world.rank:
    raise SystemExit(0)
time.sleep(0.5)
print("finished")
"""
    job = mpiexec(2, "-c", script, OMP_NUM_THREADS="", PRTE_MCA_hwloc_default_binding_policy="none")
    assert (job.returncode, job.stdout) == (0, "finished\n"), job.stderr
