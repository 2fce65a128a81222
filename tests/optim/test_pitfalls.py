"""Faults that other libraries' optimizers have shipped, each with the right value."""

import numpy as np
import pytest

import gradcore
from gradcore import optim
from gradcore.optim import lr_scheduler


def stepper(target, optimizer):
    """A step that gives the first parameters the gradients that it is called with."""

    def step(*grads):
        optimizer.zero_grad()
        sum((p * g).sum() for p, g in zip(optimizer.param_groups[0]["params"], grads, strict=False)).backward()
        optimizer.step()

    prepared = target.prepare(step)
    return lambda *grads: prepared(*map(target.tensor, grads))


def weights(target, *values):
    return target.tensor(list(values), requires_grad=True)


def test_eps_does_not_vanish_in_float16():
    w = np.array([2, 3], np.float16)
    optim.Adam([w], lr=0.5).step(grads=[np.array([0, 1], np.float16)])
    assert w.tolist() == [2, 2.5]


@pytest.mark.parametrize("beta2", [0.999, 0.9999, 0.99999999])
def test_the_first_step_is_lr_for_any_beta2(target, beta2):
    w = weights(target, 0.0)
    stepper(target, optim.Adam([w], lr=0.1, betas=(0.9, beta2)))([1.0])
    assert w.item() == pytest.approx(-0.1, rel=1e-6)


def test_eps_is_added_after_the_correction(target):
    w = weights(target, 0.0)
    stepper(target, optim.Adam([w], lr=0.1))([1e-8])
    assert w.item() == pytest.approx(-0.05, rel=1e-6)


@pytest.mark.parametrize("kind", [optim.AdamW, optim.SGDW])
@pytest.mark.parametrize(
    ("fully", "lr", "left"), [(False, 0.1, 0.904), (False, 0.5, 0.599), (True, 0.1, 0.349), (True, 0.5, 0.349)]
)
def test_fully_decoupled_decay_ignores_the_size_of_lr(target, kind, fully, lr, left):
    w = weights(target, 1.0)
    step = stepper(target, kind([w], lr=lr, weight_decay=0.1, fully_decoupled=fully))
    for _ in range(10):
        step([0.0])
    assert w.item() == pytest.approx(left, abs=5e-4)


def test_a_checkpoint_records_the_mode_of_decay(tmp_path):
    w = gradcore.ones(1, requires_grad=True)
    gradcore.save(optim.AdamW([w], lr=0.5, weight_decay=0.1, fully_decoupled=True).state_dict(), tmp_path / "state")
    resumed = optim.AdamW([w])
    resumed.load_state_dict(gradcore.load(tmp_path / "state"))
    w.grad = gradcore.zeros(1)
    resumed.step()
    assert w.item() == pytest.approx(0.9)


def test_frozen_and_unused_parameters_are_left_alone(target):
    used, frozen, unused = (weights(target, 1.0) for _ in range(3))
    optimizer = optim.AdamW([used, frozen, unused], lr=0.1, weight_decay=0.1)
    frozen.requires_grad_(False)

    @target.prepare
    def step():
        optimizer.zero_grad(set_to_none=False)
        (used * frozen * 0).sum().backward()
        optimizer.step()

    for _ in range(10):
        step()
    assert (used.item(), frozen.item(), unused.item()) == (pytest.approx(0.99**10), 1, 1)
    assert list(optimizer.state_dict()["state"]) == [0]


def test_each_parameter_counts_its_own_steps(target):
    early, late = weights(target, 0.0), weights(target, 0.0)
    step = stepper(target, optim.Adam([early, late], lr=0.01))
    for _ in range(20):
        step([1.0])
    step([1.0], [1.0])
    assert (early.item(), late.item()) == pytest.approx((-0.21, -0.01), rel=1e-5)


def test_a_replay_reads_the_rate_anew(target):
    w = weights(target, 1.0)
    optimizer = optim.SGD([w], lr=0.1)
    step, schedule = stepper(target, optimizer), lr_scheduler.LambdaLR(optimizer, lambda n: max(1 - n / 2, 0))
    for _ in range(3):
        step([1.0])
        schedule.step()
    assert w.item() == pytest.approx(0.85)


def test_a_replay_counts_its_steps(target):
    w = weights(target, 0.0)
    step = stepper(target, optim.Adam([w], lr=0.1))
    for count in range(1, 11):
        step([1.0])
        assert w.item() == pytest.approx(-0.1 * count, rel=1e-5)


@pytest.mark.parametrize("fully", [False, True])
def test_a_rate_of_zero_changes_no_weight(target, fully):
    w = weights(target, 2.0, 3.0)
    optimizer = optim.AdamW([w], weight_decay=0.1, fully_decoupled=fully)
    lr_scheduler.LambdaLR(optimizer, lambda n: n / 10)
    stepper(target, optimizer)([0.0, 1.0])
    assert w.tolist() == [2, 3]


def test_backward_after_a_step_raises():
    w = gradcore.tensor([2.0], requires_grad=True)
    first, second = (w * w).sum(), (w * w).sum()
    first.backward()
    optim.SGD([w], lr=0.1).step()
    with pytest.raises(gradcore.AutogradError, match="changed in place"):
        second.backward()


def sgd(lr):
    return optim.SGD([gradcore.ones(1, requires_grad=True)], lr=lr)


def rates(schedule, count):
    found = []
    for _ in range(count):
        found.append(schedule.optimizer.param_groups[0]["lr"])
        schedule.step()
    return found


@pytest.mark.parametrize("order", ["build optimizer schedule", "build schedule optimizer", "optimizer build schedule"])
def test_a_schedule_resumes_in_any_order_of_loading(order):
    saved = lr_scheduler.CosineAnnealingLR(sgd(0.1), 10)
    rates(saved, 5)
    optimizer = sgd(0.1)
    for action in order.split():
        if action == "build":
            schedule = lr_scheduler.CosineAnnealingLR(optimizer, 10)
        elif action == "optimizer":
            optimizer.load_state_dict(saved.optimizer.state_dict())
        else:
            schedule.load_state_dict(saved.state_dict())
    assert rates(schedule, 2) == pytest.approx([0.05, 0.03455], abs=1e-5)


def test_warm_restarts_are_on_time():
    doubling = rates(lr_scheduler.CosineAnnealingWarmRestarts(sgd(0.2), 2, 2), 7)
    assert doubling == pytest.approx([0.2, 0.1, 0.2, 0.1707, 0.1, 0.0293, 0.2], abs=1e-4)
    tripling = rates(lr_scheduler.CosineAnnealingWarmRestarts(sgd(1.0), 1, 3), 130)
    assert [step for step, rate in enumerate(tripling) if rate == 1] == [0, 1, 4, 13, 40, 121]
    jumping = lr_scheduler.CosineAnnealingWarmRestarts(sgd(1.0), 1, 3)
    jumping.step(121)
    assert jumping.get_last_lr() == [1]


def test_a_group_that_keeps_another_optimizers_defaults_says_so():
    groups = [{"params": [gradcore.ones(1)], "weight_decay": 0.5}]
    optim.AdamW(groups, lr=0.1)
    optim.AdamW(groups, lr=0.1, weight_decay=0)
    with pytest.warns(gradcore.GradcoreWarning, match="takes lr from another optimizer"):
        assert optim.AdamW(groups, lr=0.2).param_groups[0]["lr"] == 0.1


@pytest.mark.parametrize("make", [optim.AdamW, lambda params: optim.SGD(params, 0.1, momentum=0.9)])
def test_a_parameter_that_is_listed_twice_takes_two_steps(target, make):
    twice, once = weights(target, 1.0, 2.0), weights(target, 1.0, 2.0)
    with pytest.warns(gradcore.GradcoreWarning, match="twice"):
        optimizer = make([twice, twice])
    double, single = stepper(target, optimizer), stepper(target, make([once]))
    for grad in ([1.0, -2.0], [3.0, 0.5], [-1.0, 1.0]):
        for step in (double, single, single):
            step(grad)
        optimizer.load_state_dict(optimizer.state_dict())
    np.testing.assert_allclose(twice.tolist(), once.tolist(), rtol=1e-6)
