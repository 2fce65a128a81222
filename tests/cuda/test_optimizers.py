"""All the optimizers' rules in one program, whose launches are then shared between many kinds of job."""

import numpy as np
import pytest

import gradcore
from tests.tables.optimizers import ROWS, Run, assert_close

pytestmark = pytest.mark.slow


def optimizer_paths(dtype, device, prepare, steps=3):
    """Each row's weights after some steps, which one function takes for all of them. L-BFGS has no kernel."""
    runs = [Run(row, gradcore, dtype, device) for row in ROWS if row.kind != "LBFGS"]
    step = prepare(lambda targets: [run.one_step(*targets) for run in runs])
    for number in range(steps):
        for run in runs:
            run.optimizer.param_groups[0]["lr"] = run.rate(number)
        step([runs[0].tensor(values) for values in Run.draw(number + 1)])
    return {str(run.row): np.concatenate([p.detach().numpy().ravel() for p in run.params]) for run in runs}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_optimizers(gpu, dtype):
    actual = optimizer_paths(dtype, gpu, gradcore.compile)
    for name, expected in optimizer_paths(dtype, "cpu", lambda function: function).items():
        assert_close(actual[name], expected, dtype)
