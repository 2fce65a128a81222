import numpy as np
import pytest

import gradcore
from gradcore import optim
from tests.tables.optimizers import ROWS, Run, each


def rosenbrock(lib, start, **options):
    """Every point at which one `step` evaluates the loss, and then where it ends."""
    w, tried = lib.tensor(start, dtype=lib.float64, requires_grad=True), []
    optimizer = lib.optim.LBFGS([w], **options)

    def closure():
        optimizer.zero_grad()
        tried.append(w.tolist())
        loss = (100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2).sum()
        loss.backward()
        return loss.detach()

    optimizer.step(closure)
    return [*tried, w.tolist()]


def test_finds_the_bottom_of_rosenbrocks_valley():
    path = rosenbrock(gradcore, [-1.2, 1.0], max_iter=100, tolerance_change=0, line_search_fn="strong_wolfe")
    assert path[-1] == pytest.approx([1, 1], abs=1e-5)
    assert len(path) < 60


@pytest.mark.parametrize("lr", [1e-4, 0.05, 1, 30, 1000])
@pytest.mark.parametrize("max_eval", [1, 2, 4, 25])
def test_the_line_search_tries_pytorchs_points(lr, max_eval, torch):
    for start in np.random.default_rng(0).normal(size=(3, 4)).tolist():
        options = {"lr": lr, "max_iter": 6, "max_eval": max_eval, "history_size": 3, "line_search_fn": "strong_wolfe"}
        np.testing.assert_allclose(rosenbrock(gradcore, start, **options), rosenbrock(torch, start, **options), 1e-7)


@each([row for row in ROWS if row.kind == "LBFGS"])
def test_each_step_on_changing_batches_is_pytorchs_from_the_same_state(row, torch):
    ours, theirs = Run(row), Run(row, torch)
    ours.moving = theirs.moving = True
    for step in range(40):
        np.testing.assert_allclose(ours.steps(step + 1, step), theirs.steps(step + 1, step), atol=1e-10)
        ours.optimizer.load_state_dict(theirs.optimizer.state_dict())
        for p, twin in zip(ours.params, theirs.params, strict=True):
            p.data.copy_(gradcore.tensor(twin.detach().numpy()))


def minimizing(function, w, **options):
    optimizer = optim.LBFGS([w], line_search_fn="strong_wolfe", **options)

    def closure():
        optimizer.zero_grad()
        loss = function(w).sum()
        loss.backward()
        return loss

    return lambda: optimizer.step(closure)


def test_backs_away_from_a_trial_whose_loss_is_nan():
    w = gradcore.tensor([3.0], dtype=gradcore.float64, requires_grad=True)
    minimizing(lambda w: w - w.log(), w, lr=50, max_eval=100)()
    assert w.item() == pytest.approx(1, abs=1e-3)


def test_an_error_in_a_trial_leaves_the_weights_where_they_were():
    def only_at_the_start(w):
        if w.item() != 3:
            raise KeyboardInterrupt
        return w * w

    w = gradcore.tensor([3.0], requires_grad=True)
    with pytest.raises(KeyboardInterrupt):
        minimizing(only_at_the_start, w)()
    assert w.item() == 3


def test_inside_a_compiled_function_it_gives_the_same(compiler):
    w = gradcore.tensor([3.0], requires_grad=True)
    assert gradcore.compile(minimizing(lambda w: (w - 1) ** 2, w))().item() == 4
    assert w.item() == pytest.approx(1)


def test_mistakes_are_named():
    a, b = (gradcore.ones(1, requires_grad=True) for _ in range(2))
    with pytest.raises(gradcore.ArgumentError, match="one group"):
        optim.LBFGS([{"params": [a]}, {"params": [b]}])
    with pytest.raises(gradcore.ArgumentError, match=r"step\(closure\)"):
        optim.LBFGS([a]).step()
    with pytest.raises(gradcore.DTypeError, match="must return the loss"):
        optim.LBFGS([a]).step(lambda: a.sum().backward())
