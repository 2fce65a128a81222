"""The rows that need values at once get the table's checks here, and bad matrices their errors."""

import math

import pytest

import gradcore as g
from tests import test_table_transforms as transforms
from tests import test_tables as checks
from tests.cases import assert_same
from tests.cuda import mock
from tests.tables.linalg import ROWS

pytestmark = pytest.mark.filterwarnings("ignore:torch.* is deprecated")
each_row = pytest.mark.parametrize("case", ROWS, ids=str)


@each_row
def test_agrees_with_pytorch_and_with_finite_differences(case, torch):
    for dtype in ("float32", "float64"):
        checks.test_agrees_with_pytorch(case, dtype, torch)
    checks.test_gradient_matches_finite_differences(case)
    checks.test_same_inside_an_arena(case)


@each_row
def test_every_backend_agrees_with_numpy(case, device):
    if device.type == "cuda" and mock.WANTED:
        pytest.skip("the mock has no cuSOLVER")
    assert_same(case.results(g, "float64", device), case.results(g, "float64"), "float64")


@pytest.mark.slow
@each_row
def test_transforms_agree_with_pytorch(case, torch):
    transforms.check_second_order(case, torch)
    transforms.check_forward_mode(case, torch)
    if case.name not in ("matrix_exp", "scatter_reduce/prod"):  # They choose a number of rounds by the values.
        transforms.check_vmap(case, torch)


def test_a_compiled_function_is_split_and_goes_on(compiler):
    (case,) = [case for case in ROWS if case.name == "linalg.solve"]
    assert_same(case.results(g, "float32", prepare=g.compile), case.results(g, "float32"), "float32")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (g.linalg.inv, "inv got a matrix, number 1 of the batch, that is singular"),
        (lambda a: g.linalg.solve(a[1], g.ones(2)), "solve got a matrix that is singular"),
        (g.linalg.cholesky, "number 1 of the batch, that is not positive definite"),
        (lambda a: g.linalg.svd(a * math.nan), "NaN or infinity"),
    ],
)
def test_a_bad_matrix_raises_at_once(call, message):
    with pytest.raises(g.linalg.LinAlgError, match=message):
        call(g.stack([g.eye(2), g.ones(2, 2)]))


def test_cholesky_ex_says_where_each_matrix_fails():
    factors, info = g.linalg.cholesky_ex(g.tensor([[4.0, 1, 9], [-1, 1, 1], [1, 1, 0]]).diag_embed())
    assert (info.tolist(), factors[0].diagonal().tolist()) == ([0, 1, 3], [2, 1, 3])


def test_equal_eigenvalues_and_singular_values_have_a_gradient():
    for values in (g.linalg.eigvalsh, g.linalg.svdvals):
        a = g.eye(3, requires_grad=True)
        values(a).sum().backward()
        assert g.equal(a.grad, g.eye(3))


def test_a_singular_matrix_has_its_cofactors_as_the_determinants_gradient():
    a = g.tensor([[1.0, 2], [3, 6]], requires_grad=True)
    a.det().backward()
    assert g.allclose(a.grad, g.tensor([[6.0, -3], [-2, 1]]))
