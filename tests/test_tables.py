"""The checks that every row of every table gets."""

import numpy as np
import pytest

import gradcore
from tests.cases import all_cases, as_arrays, assert_rows_agree_with_numpy, assert_same, batches

CASES = all_cases()
each_case = pytest.mark.parametrize("case", CASES, ids=str)


@each_case
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_agrees_with_pytorch(case, dtype, torch):
    assert_same(case.results(gradcore, dtype), case.results(torch, dtype), dtype, values=not case.random)


@pytest.mark.parametrize("case", [case for case in CASES if case.smooth], ids=str)
def test_gradient_matches_finite_differences(case):
    def total_after_moving(distance):
        run, inputs, parameters = case.step(gradcore, "float64")
        rng = np.random.default_rng(2)
        moved = [x for x in (*inputs, *parameters) if x.requires_grad]
        directions = [rng.normal(size=x.shape) for x in moved]
        with gradcore.no_grad():
            for x, direction in zip(moved, directions, strict=True):
                x += gradcore.tensor(direction * distance)
        gradcore.manual_seed(0)
        total = run(*inputs)["total"][0]
        slope = sum(np.sum(x.grad.numpy() * d) for x, d in zip(moved, directions, strict=True) if x.grad is not None)
        return 0.0 if total is None else total.item(), slope

    step = 1e-6
    measured = (total_after_moving(step)[0] - total_after_moving(-step)[0]) / (2 * step)
    assert total_after_moving(0.0)[1] == pytest.approx(measured, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("cases", batches(CASES, quick_every=4))
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_every_backend_agrees_with_numpy(cases, dtype, target):
    """A compiled row is called twice, and its program must serve the second call's new values."""
    assert_rows_agree_with_numpy(cases, dtype, target.device, target.prepare)


@each_case
def test_same_inside_an_arena(case):
    expected = case.results(gradcore, "float32")
    run, inputs, _ = case.step(gradcore, "float32")
    gradcore.manual_seed(0)
    with gradcore.Arena(1 << 12).scope():
        actual = as_arrays(run(*inputs))
    assert_same(actual, expected, "float32")
