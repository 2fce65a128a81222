"""What all optimizers share: memory, groups, state dicts, and steps that users write."""

import copy
import math
import tracemalloc

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim
from tests import needs
from tests.tables.optimizers import PLAIN, Run, assert_close, each

#: The others reduce over a parameter's rows or over all of it.
ELEMENTWISE = [row for row in PLAIN if row.kind not in ("Muon", "LBFGS", "Adafactor", "SparseAdam")]


def with_grad(*shape, device=None):
    p = gradcore.randn(*shape, device=device).requires_grad_()
    p.grad = gradcore.randn(*shape, device=device)
    return p


# Memory


@each(ELEMENTWISE)
@pytest.mark.parametrize("mode", ["chunks", "fused"])
def test_a_step_is_in_place_and_makes_no_parameter_sized_temporary(row, mode, monkeypatch):
    monkeypatch.setenv("GRADCORE_COMPILE", "0") if mode == "chunks" else needs.compiler()
    large = with_grad(3, 350_001)
    corner = large.detach()[-1, -50:].clone().requires_grad_()
    corner.grad = large.grad[-1, -50:].clone()
    optimizer = row.build([large])
    step = gradcore.compile(optimizer.step)
    large.grad.sum().item()
    step()
    step()
    tracemalloc.start()
    try:
        step()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    memory = large.numpy()
    assert peak < memory.nbytes / 5
    assert step.recordings == (mode == "fused")
    small = row.build([corner])
    for _ in range(3):
        small.step()
    assert_close(memory[-1, -50:], corner.numpy(), "float32")


def test_chunks_cover_every_element_on_every_device(device, monkeypatch):
    monkeypatch.setenv("GRADCORE_COMPILE", "0")
    params = [with_grad(*shape, device=device) for shape in [(23,), (5, 3), (2, 3, 11), (), (0, 4)]]
    monkeypatch.setattr(params[0]._backend, "chunk_size", 7)
    expected = [p.numpy() - 0.1 * np.sign(p.grad.numpy()) for p in params]
    optim.Adam(params, lr=0.1).step()
    for p, weights in zip(params, expected, strict=True):
        assert_close(p.numpy(), weights, "float32")


def test_state_lives_with_its_parameter_or_in_the_arena_given():
    home, other, scratch = (gradcore.Arena() for _ in range(3))
    with home.use():
        p = nn.Parameter(gradcore.empty(1000).fill_(1))
    p.grad, before = gradcore.ones(1000), home.peak
    with scratch.scope():
        optim.AdamW([p], arena=other).step()
        assert other.peak >= 8000
        before = home.peak
        optim.AdamW([p]).step()
        assert home.peak >= before + 8000
    assert scratch.peak == 0


# Groups


def test_groups_and_their_changes_follow_pytorch(target, torch):
    def train(lib, device, prepare):
        a, b, c = (lib.tensor([1.0, -2.0], device=device, requires_grad=True) for _ in range(3))
        optimizer = lib.optim.AdamW([{"params": [a], "lr": 0.1}, {"params": b, "weight_decay": 0}], lr=0.03)

        @prepare
        def step():
            optimizer.zero_grad()
            (a * a + b * b * b + c * a).sum().backward()
            optimizer.step()

        for change in [
            lambda: None,
            lambda: optimizer.param_groups[1].update(weight_decay=0.5, betas=(0.5, 0.6), eps=0.1),
            lambda: optimizer.add_param_group({"params": [c], "lr": 0.2}),
            lambda: optimizer.param_groups[0].update(maximize=True),
            optimizer.state.clear,
        ]:
            change()
            step()
            step()
        return [p.tolist() for p in (a, b, c)]

    assert_close(train(gradcore, target.device, target.prepare), train(torch, "cpu", lambda f: f), "float32")


def test_decay_groups_spares_biases_and_norms():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.LayerNorm((2, 2)), nn.Embedding(2, 2))
    names = {p: name for name, p in model.named_parameters()}
    found = {g["weight_decay"]: [names[p] for p in g["params"]] for g in optim.decay_groups(model, 0.1)}
    assert found == {0.1: ["0.weight", "3.weight"], 0: ["0.bias", "1.weight", "1.bias", "2.weight", "2.bias"]}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: optim.AdamW([p], lr=-1), "lr .* not -1"),
        (lambda p: optim.AdamW([p], lr="1e-3"), "lr to be a number.* not '1e-3'"),
        (lambda p: optim.AdamW([{"params": [p], "eps": math.nan}]), "eps .* not nan"),
        (lambda p: optim.AdamW([p], betas=(0.9, 1.0)), r"betas\[1\] .* below 1, not 1.0"),
        (lambda p: optim.AdamW([p], betas=0.9), "length 2"),
        (lambda p: optim.AdamW([p], fully_decoupled=True), "explicit weight_decay"),
        (lambda p: optim.SGDW([p], lr=0, weight_decay=0.1, fully_decoupled=True), "reference_lr"),
        (lambda p: optim.AdamW([p], momentum=0.9), "no argument named 'momentum'"),
        (lambda p: optim.AdamW([p], differentiable=True), "never tracked"),
        (lambda p: optim.AdamW(iter([])), "no parameters"),
        (lambda p: optim.AdamW(p), "not a Tensor"),
        (lambda p: optim.AdamW(nn.Linear(1, 1)), r"model.parameters\(\)"),
        (lambda p: optim.AdamW([{"params": [p]}, {"params": [p]}]), "two groups"),
        (lambda p: optim.LBFGS([p, p]), "once each"),
        (lambda p: optim.AdamW([p * 2]), "leaves"),
        (lambda p: optim.SGD([p], nesterov=True), "momentum above 0"),
        (lambda p: optim.RMSprop([p], alpha=2), "alpha .* not 2"),
        (lambda p: optim.Adagrad([p], lr_decay=-1), "lr_decay .* not -1"),
        (lambda p: optim.Muon([p]), r"shape \(3,\). Give that to AdamW"),
        (lambda p: optim.LBFGS([p], line_search_fn="armijo"), "strong_wolfe"),
    ],
)
def test_a_bad_argument_is_named(make, message):
    with pytest.raises(gradcore.GradcoreError, match=message):
        make(with_grad(3))


def test_a_bad_value_set_later_raises_before_any_change(target):
    params = [with_grad(2, device=target.device) for _ in range(2)]
    optimizer = optim.AdamW([{"params": [p]} for p in params])
    step = target.prepare(optimizer.step)
    step()
    before, optimizer.param_groups[1]["lr"] = [p.tolist() for p in params], math.nan
    with pytest.raises(gradcore.ArgumentError, match="not nan"):
        step()
    assert [p.tolist() for p in params] == before


# State


def test_loading_rewinds_a_compiled_step_without_a_new_recording(compiler):
    run = Run(next(row for row in PLAIN if row.kind == "AdamW"), dtype="float32")
    run.update = gradcore.compile(run.one_step)
    run.steps(3)
    weights, state = copy.deepcopy((run.params, run.optimizer.state_dict()))
    expected = run.steps(6, 3)
    for p, saved in zip(run.params, weights, strict=True):
        p.data.copy_(saved.detach())
    run.optimizer.load_state_dict(state)
    np.testing.assert_array_equal(run.steps(6, 3), expected)
    assert run.update.recordings == 1


def test_a_state_that_does_not_fit_is_refused_whole():
    def stepped(kind, *sizes, **options):
        optimizer = kind([with_grad(size) for size in sizes], **options)
        optimizer.step()
        return optimizer

    optimizer = stepped(optim.AdamW, 2, 3, 4)
    before = repr(optimizer.state_dict())
    damaged = stepped(optim.AdamW, 2, 5, 4, lr=1).state_dict()
    del damaged["state"][2]["step"]
    damaged["state"][7] = damaged["state"][0]
    for state, message in [
        (damaged, r"(?s)1 needs its exp_avg to have shape \(3,\), not \(5,\).*2 has no step.*7 has a state"),
        (stepped(optim.AdamW, 2).state_dict(), r"groups of \[1\] parameters"),
        (stepped(optim.SGD, 2, 3, 4).state_dict(), "no betas"),
        (nn.Linear(1, 1).state_dict(), "'weight', 'bias'"),
    ]:
        with pytest.raises(gradcore.StateError, match=message):
            optimizer.load_state_dict(state)
        assert repr(optimizer.state_dict()) == before


def test_state_follows_a_model_that_moves(device):
    def train(move):
        gradcore.manual_seed(0)
        model = nn.Linear(3, 2)
        optimizer = optim.AdamW(model.parameters(), lr=0.1)
        for _ in range(2):
            optimizer.zero_grad()
            (model.weight**2).sum().backward()
            optimizer.step()
            move(model)
        return model.weight.numpy()

    assert_close(train(lambda model: model.to(device, gradcore.float64)), train(lambda model: None), "float32")


def test_adamw_goes_to_pytorch_and_back_through_safetensors(torch, tmp_path):
    files = needs.module("safetensors.torch")
    row, path = next(row for row in PLAIN if row.kind == "AdamW"), tmp_path / "adamw.safetensors"
    first, middle, last = Run(row), Run(row, torch), Run(row)

    def hand_over(source, destination, save, load):
        state = source.optimizer.state_dict()
        flat = {f"{n}.{name}": x for n, entries in state["state"].items() for name, x in entries.items()}
        save(flat | {f"{n}.weights": p.detach() for n, p in enumerate(source.params)}, path)
        state["state"] = {n: {} for n in state["state"]}
        for key, x in load(path).items():
            state["state"][int(key[0])][key[2:]] = x
        for n, p in enumerate(destination.params):
            p.data.copy_(state["state"][n].pop("weights"))
        destination.optimizer.load_state_dict(state)

    first.steps(5)
    hand_over(first, middle, gradcore.save, files.load_file)
    middle.steps(10, 5)
    hand_over(middle, last, files.save_file, gradcore.load)
    assert_close(last.steps(15, 10), first.steps(15, 5)[5:])


# Optimizers that users write, as they would for PyTorch


class Lion(optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {"lr": 0.1, "beta": 0.9})

    @gradcore.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                if not state:
                    state["average"] = gradcore.zeros_like(p)
                state["average"] = group["beta"] * state["average"] + (1 - group["beta"]) * p.grad
                p.add_(state["average"].sign(), alpha=-group["lr"])


class Harmonic(Lion):
    @gradcore.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            count = self.state[p]["count"] = self.state[p].get("count", 0) + 1
            p -= self.param_groups[0]["lr"] / count * p.grad


def descend(kind, prepare):
    p = gradcore.tensor([0.25, -2.0], requires_grad=True)
    optimizer = kind([p])
    schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    @prepare
    def step():
        optimizer.zero_grad()
        (p * p).sum().backward()
        optimizer.step()

    for _ in range(12):
        step()
        schedule.step()
    return p.tolist(), step


def test_a_users_optimizer_compiles_and_follows_a_schedule(compiler):
    compiled, step = descend(Lion, gradcore.compile)
    assert compiled == pytest.approx(descend(Lion, lambda f: f)[0], rel=1e-5)
    assert step.recordings <= 2


def test_a_users_optimizer_that_counts_in_python_compiles(compiler):
    compiled, step = descend(Harmonic, gradcore.compile)
    assert step.recordings <= 2
    assert compiled == pytest.approx(descend(Harmonic, lambda f: f)[0], rel=1e-5)
