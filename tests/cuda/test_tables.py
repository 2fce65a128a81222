"""Every row of every table, as CUDA C that the shim executes, against eager NumPy."""

import numpy as np
import pytest

import gradcore
from tests.cases import all_cases, assert_rows_agree_with_numpy, batches
from tests.cuda.standin import counts
from tests.tables.optimizers import ROWS, Run, assert_close

pytestmark = pytest.mark.slow
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


@pytest.mark.parametrize("cases", batches(all_cases(), 100))
@each_dtype
def test_ops_and_modules(shimmed, cases, dtype):
    assert_rows_agree_with_numpy(cases, dtype, "cuda:1", gradcore.compile)
    assert counts["kernels"]


def optimizer_paths(dtype, device, prepare, steps=3):
    """Each row's weights after some steps, which one function takes for all of them. L-BFGS has no kernel."""
    runs = [Run(row, gradcore, dtype, device) for row in ROWS if row.kind != "LBFGS"]
    step = prepare(lambda targets: [run.one_step(*targets) for run in runs])
    for number in range(steps):
        for run in runs:
            run.optimizer.param_groups[0]["lr"] = run.rate(number)
        step([runs[0].tensor(values) for values in Run.draw(number + 1)])
    return {str(run.row): np.concatenate([p.detach().numpy().ravel() for p in run.params]) for run in runs}


@each_dtype
def test_optimizers(shimmed, dtype):
    actual = optimizer_paths(dtype, "cuda:1", gradcore.compile)
    assert counts["graphs"] == 2
    for name, expected in optimizer_paths(dtype, "cpu", lambda function: function).items():
        assert_close(actual[name], expected, dtype)
