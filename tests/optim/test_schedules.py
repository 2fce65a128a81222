import copy
import math

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim
from gradcore.optim import lr_scheduler
from tests.tables.optimizers import SCHEDULES

# These tests step schedules alone, which PyTorch warns of.
pytestmark = pytest.mark.filterwarnings("ignore:Detected call of")
each_schedule = pytest.mark.parametrize("name", SCHEDULES)


def two_groups(lib=gradcore, kind="AdamW", **options):
    a, b = (lib.zeros(1, dtype=lib.float64, requires_grad=True) for _ in range(2))
    return getattr(lib.optim, kind)([{"params": [a]}, {"params": [b], "lr": 0.02}], lr=0.1, **options)


def build(name, lib=gradcore, **options):
    return SCHEDULES[name](lib.optim.lr_scheduler, two_groups(lib, **options))


def advance(schedule):
    if type(schedule).__name__ == "ReduceLROnPlateau":
        schedule.step(2 + math.sin(schedule.last_epoch * 2) - schedule.last_epoch / 200)
    else:
        schedule.step()


def follow(schedule, count):
    """Each group's rate and momentum at every step."""
    path = []
    for _ in range(count):
        groups = schedule.optimizer.param_groups
        assert schedule.get_last_lr() == [g["lr"] for g in groups]
        path.append([(g["lr"], g["betas"][0] if "betas" in g else g["momentum"]) for g in groups])
        advance(schedule)
    return np.array(path)


def test_every_schedule_has_a_row():
    assert set(lr_scheduler.__all__) - {"LRScheduler"} == {name.partition("/")[0] for name in SCHEDULES}


@each_schedule
@pytest.mark.parametrize("kind", ["AdamW", "SGD"])
def test_100_steps_follow_pytorch(name, kind, torch):
    ours, theirs = (follow(build(name, lib, kind=kind), 100) for lib in (gradcore, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-15)


@each_schedule
def test_moves_a_compiled_steps_rate_with_no_new_recording(name, compiler):
    def train(prepare):
        schedule = build(name)
        params = [group["params"][0] for group in schedule.optimizer.param_groups]

        @prepare
        def step():
            schedule.optimizer.zero_grad()
            sum(((p - 1) ** 2).sum() for p in params).backward()
            schedule.optimizer.step()

        rates = set()
        for _ in range(20):
            step()
            rates.add(tuple(schedule.get_last_lr()))
            advance(schedule)
        assert len(rates) > 1
        return step, [p.item() for p in params]

    step, compiled = train(gradcore.compile)
    assert compiled == pytest.approx(train(lambda step: step)[1], rel=1e-12)
    assert step.recordings == 1


@each_schedule
@pytest.mark.parametrize("at", [0, 5, 33])
@pytest.mark.parametrize("optimizer_first", [True, False])
def test_resumes_from_a_file(name, at, optimizer_first, tmp_path):
    schedule = build(name)
    follow(schedule, at)
    gradcore.save([schedule.optimizer.state_dict(), schedule.state_dict()], tmp_path / "state")
    optimizer_state, state = gradcore.load(tmp_path / "state")
    optimizer = two_groups()
    resumed = SCHEDULES[name](lr_scheduler, optimizer)
    if optimizer_first:
        optimizer.load_state_dict(optimizer_state)
    resumed.load_state_dict(state)
    if not optimizer_first:
        optimizer.load_state_dict(optimizer_state)
    np.testing.assert_array_equal(follow(resumed, 40), follow(schedule, 40))


@each_schedule
def test_continues_from_pytorchs_state(name, torch):
    ours, theirs = build(name), build(name, torch)
    follow(theirs, 12)
    ours.optimizer.load_state_dict(theirs.optimizer.state_dict())
    ours.load_state_dict(theirs.state_dict())
    np.testing.assert_allclose(follow(ours, 60), follow(theirs, 60), rtol=1e-9, atol=1e-15)


@each_schedule
def test_loading_a_schedule_alone_leaves_the_rates_as_in_pytorch(name, torch):
    def rates(lib):
        saved, resumed = build(name, lib), build(name, lib)
        follow(saved, 12)
        resumed.load_state_dict(saved.state_dict())
        first = [group["lr"] for group in resumed.optimizer.param_groups]
        advance(resumed)
        return [*first, *follow(resumed, 20).flat]

    np.testing.assert_allclose(rates(gradcore), rates(torch), rtol=1e-9, atol=1e-15)


def test_a_schedule_that_was_built_over_a_loaded_optimizer_says_so():
    saved, optimizer = build("LinearLR"), two_groups()
    follow(saved, 3)
    optimizer.load_state_dict(saved.optimizer.state_dict())
    with pytest.warns(gradcore.GradcoreWarning, match="build it before you load the optimizer"):
        SCHEDULES["LinearLR"](lr_scheduler, optimizer).load_state_dict(saved.state_dict())


@each_schedule
def test_a_copy_goes_on_alike(name):
    schedule = build(name)
    follow(schedule, 3)
    twin = copy.deepcopy(schedule)
    np.testing.assert_array_equal(follow(twin, 20), follow(schedule, 20))


@each_schedule
def test_can_be_stepped_in_a_compiled_function(name):
    schedule = build(name)
    gradcore.compile(lambda: advance(schedule))()
    advance(twin := build(name))
    np.testing.assert_array_equal(follow(schedule, 5), follow(twin, 5))


def test_a_milestone_between_steps_is_passed_over_with_a_warning(torch, tmp_path):
    with pytest.warns(gradcore.GradcoreWarning, match="7.5 falls between steps"):
        ours = lr_scheduler.MultiStepLR(two_groups(), [5.0, 7.5])
    gradcore.save(ours.state_dict(), tmp_path / "schedule")
    ours.load_state_dict(gradcore.load(tmp_path / "schedule"))
    theirs = torch.optim.lr_scheduler.MultiStepLR(two_groups(torch), [5.0, 7.5])
    np.testing.assert_allclose(follow(ours, 10), follow(theirs, 10))


def test_two_schedules_on_one_optimizer_multiply(torch):
    def both(lib):
        first = build("ExponentialLR", lib)
        second = lib.optim.lr_scheduler.CosineAnnealingLR(first.optimizer, 30)
        for _ in range(20):
            first.step()
            second.step()
        return second.get_last_lr()

    assert both(gradcore) == pytest.approx(both(torch), rel=1e-12)


def with_a_late_group(name, lib=gradcore):
    schedule = build(name, lib)
    follow(schedule, 3)
    schedule.optimizer.add_param_group({"params": [lib.zeros(1, requires_grad=True)]})
    return schedule


@pytest.mark.parametrize("name", ["StepLR", "MultiStepLR", "ExponentialLR", "LinearLR", "CosineAnnealingLR"])
def test_a_schedule_of_present_rates_takes_in_a_late_group(name, torch):
    ours, theirs = (with_a_late_group(name, lib) for lib in (gradcore, torch))
    advance(ours)
    advance(theirs)
    np.testing.assert_allclose(follow(ours, 40), follow(theirs, 40), rtol=1e-9)


@pytest.mark.parametrize("name", ["LambdaLR", "CosineAnnealingWarmRestarts", "OneCycleLR"])
def test_a_schedule_of_initial_rates_refuses_a_late_group(name):
    schedule = with_a_late_group(name)
    with pytest.raises(gradcore.ArgumentError, match="after add_param_group"):
        schedule.step()
    assert schedule.last_epoch == 3


def test_a_subclass_written_for_pytorch_runs_and_resumes(torch):
    def rates(lib):
        class Noam(lib.optim.lr_scheduler._LRScheduler):
            def get_lr(self):
                assert self._get_lr_called_within_step
                return [base * min(self._step_count**-0.5, self._step_count / 8) for base in self.base_lrs]

        first, second = Noam(two_groups(lib)), Noam(two_groups(lib))
        path = follow(first, 6)
        second.load_state_dict(first.state_dict())
        second.step()
        return [*path, *follow(second, 6)]

    np.testing.assert_array_equal(rates(gradcore), rates(torch))


def test_restarts_take_fractions_of_an_epoch(torch):
    ours, theirs = (build("CosineAnnealingWarmRestarts", lib) for lib in (gradcore, torch))
    for epoch in np.arange(0, 40, 0.3).tolist():
        ours.step(epoch)
        theirs.step(epoch)
        assert ours.get_last_lr() == pytest.approx(theirs.get_last_lr(), rel=1e-12)


def test_adamwr_renormalizes_its_decay_at_each_restart_and_spares_biases(target):
    model = nn.Linear(1, 1).to(target.device, gradcore.float64)
    expected, bias = model.weight.item(), model.bias.item()
    optimizer = optim.AdamW(optim.decay_groups(model, 1.0), lr=0.003, fully_decoupled=True)
    schedule = lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 4, 2, normalized_decay=0.05)
    for p in model.parameters():
        p.grad = gradcore.zeros_like(p)
    step = target.prepare(optimizer.step)
    for period in (4, 8, 16):
        for t in range(period):
            step()
            schedule.step()
            expected *= 1 - (1 + math.cos(math.pi * t / period)) / 2 * 0.05 / math.sqrt(period)
    assert (model.weight.item(), model.bias.item()) == (pytest.approx(expected, rel=1e-12), bias)
    assert not target.compiled or step.recordings == 1


def test_a_schedule_of_epochs_normalizes_by_batches():
    optimizer = two_groups()
    lr_scheduler.CosineAnnealingLR(optimizer, 100, normalized_decay=0.025, steps_per_epoch=400)
    assert optimizer.param_groups[0]["weight_decay"] == optim.normalized_weight_decay(0.025, 40_000) == 0.025 / 200


def test_one_cycle_measures_fully_decoupled_decay_from_its_peak():
    schedule = build("OneCycleLR", weight_decay=0.1, fully_decoupled=True)
    assert [group["reference_lr"] for group in schedule.optimizer.param_groups] == [0.1, 0.3]
    follow(schedule, 100)
    with pytest.raises(gradcore.ArgumentError, match="total_steps=100"):
        schedule.step()
    assert schedule.last_epoch == 100


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m, o: m.StepLR(o, 0), "step_size .* not 0"),
        (lambda m, o: m.StepLR(o.param_groups, 1), "optimizer first"),
        (lambda m, o: m.StepLR(o, 1, last_epoch=3), "initial_lr"),
        (lambda m, o: m.MultiStepLR(o, [-2]), "milestone .* not -2"),
        (lambda m, o: m.ExponentialLR(o, -1), "gamma .* not -1"),
        (lambda m, o: m.LinearLR(o, 0), "LambdaLR can start from 0"),
        (lambda m, o: m.LambdaLR(o, 0.5), "function"),
        (lambda m, o: m.LambdaLR(o, [abs] * 3), "3 values .* 2 parameter groups"),
        (lambda m, o: m.LambdaLR(o, lambda n: -1), "first rate .* not -0.1"),
        (lambda m, o: m.CosineAnnealingLR(o, 0), "T_max .* not 0"),
        (lambda m, o: m.CosineAnnealingWarmRestarts(o, 5, 1.5), "T_mult .* not 1.5"),
        (lambda m, o: m.OneCycleLR(o, 0.1), "total_steps"),
        (lambda m, o: m.OneCycleLR(o, 0.1, 10, pct_start=30), "pct_start .* not 30"),
        (lambda m, o: m.ReduceLROnPlateau(o, factor=2), "factor .* not 2"),
        (lambda m, o: m.SequentialLR(o, [m.ReduceLROnPlateau(o)], []), "no metric"),
    ],
)
def test_a_bad_argument_is_named_and_changes_no_rate(make, message):
    optimizer = two_groups()
    with pytest.raises(gradcore.GradcoreError, match=message):
        make(lr_scheduler, optimizer)
    assert [group["lr"] for group in optimizer.param_groups] == [0.1, 0.02]


def test_another_schedules_state_is_refused():
    with pytest.raises(gradcore.StateError, match="no T_max"):
        build("CosineAnnealingLR").load_state_dict(build("StepLR").state_dict())
