"""The checks that every row of the optimizer table gets."""

import copy
import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim
from gradcore.optim import rules
from tests import needs
from tests.tables.optimizers import PLAIN, ROWS, Run, adamw_loop, assert_close, each, looped

each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


def test_every_optimizer_has_a_row():
    public = {name for name in optim.__all__ if inspect.isclass(getattr(optim, name))}
    assert public - {"Optimizer"} == {row.kind for row in PLAIN}


@each(ROWS)
@each_dtype
def test_100_steps_follow_the_oracle(row, dtype):
    expected = looped(row, 100) if row.loop else Run(row, needs.module("torch"), dtype).steps(100)
    actual = Run(row, gradcore, dtype).steps(100)
    assert actual.dtype == dtype
    assert_close(actual, expected, dtype)


@each([row for row in ROWS if row.kind == "Muon"])
def test_muon_follows_pytorch_as_far_as_bfloat16_allows(row, torch):
    ours, theirs = (Run(row, lib, "float32").steps(10) for lib in (gradcore, torch))
    assert np.abs(ours - theirs).max() < 0.05 * np.abs(ours[-1] - ours[0]).max()


def test_adafactor_keeps_a_vectors_squares_whole_and_factors_the_last_two_dimensions(torch):
    def run(lib):
        rng = np.random.default_rng(0)
        params = [lib.tensor(rng.normal(size=shape), requires_grad=True) for shape in [(), (3,), (2, 3, 4)]]
        optimizer = lib.optim.Adafactor(params)
        for _ in range(3):
            optimizer.zero_grad()
            sum(p.sin().sum() for p in params).backward()
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        shapes = [{name: tuple(x.shape) for name, x in optimizer.state[p].items()} for p in params]
        return shapes, np.concatenate([p.detach().numpy().ravel() for p in params])

    (shapes, ours), (their_shapes, theirs) = run(gradcore), run(torch)
    assert shapes == their_shapes
    assert_close(ours, theirs)


def test_sparse_adam_on_dense_gradients_is_pytorchs_on_sparse_ones(torch):
    def run(lib):
        table = lib.nn.Embedding(5, 2, **{"sparse": True} if lib is torch else {}).double()
        table.weight.data.copy_(lib.arange(10.0).view(5, 2))
        optimizer = lib.optim.SparseAdam(table.parameters(), lr=0.1)
        for rows in ([0, 1, 1], [3], [1, 3]):
            optimizer.zero_grad()
            table(lib.tensor(rows)).sin().sum().backward()
            optimizer.step()
        return table.weight.detach().numpy()

    assert_close(run(gradcore), run(torch))


@each([row for row in PLAIN if row.kind != "SGDW"])
def test_arguments_and_defaults_are_pytorchs(row, torch):
    ours, theirs = (inspect.signature(getattr(lib.optim, row.kind)).parameters for lib in (gradcore, torch))
    hints = {"foreach", "fused", "capturable", "differentiable"}
    assert {n: p.default for n, p in theirs.items() if n not in hints}.items() <= {
        n: p.default for n, p in ours.items()
    }.items()
    positional = [name for name, p in ours.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert positional == list(theirs)[: len(positional)]


@pytest.mark.parametrize(
    ("row", "count"),
    [*((row, 5) for row in PLAIN), *(pytest.param(row, 100, marks=pytest.mark.slow) for row in ROWS)],
    ids=str,
)
def test_every_backend_agrees_with_numpy(row, count, target):
    run = Run(row, gradcore, "float32", target.device)
    if row.kind == "LBFGS":
        compiled = run.closure = target.prepare(run.closure)
    else:
        compiled = run.update = target.prepare(run.one_step)
    assert_close(run.steps(count), Run(row, gradcore, "float32").steps(count), "float32")
    assert not target.compiled or compiled.recordings == 1


def test_the_adamw_rule_runs_on_each_librarys_own_arrays(device):
    w, *grads = np.random.default_rng(0).normal(size=(21, 7))
    arrays = [gradcore.tensor(x, device=device).array for x in (w, 0 * w, 0 * w)]
    backend, state = gradcore.asarray(arrays[0])._backend, {}
    for t, g in enumerate(grads, 1):
        grad, step = (gradcore.tensor(x, device=device).array for x in (g, t))
        numbers = {"lr": 0.1, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "decay": 0.1 * 0.01}
        arrays = backend.evaluate(rules.adam, (arrays[0], grad, *arrays[1:]), numbers | {"step": step})
        w = adamw_loop(w, g, state, lr=0.1)
    assert {type(array) for array in arrays} == {type(grad)}
    assert_close([gradcore.asarray(array).numpy() for array in arrays], [w, state["m"], state["v"]])


@each(ROWS)
def test_state_outlives_the_scope_that_it_was_made_in(row):
    run, scratch, path = Run(row), gradcore.Arena(1 << 12), []
    for step in range(4):
        with scratch.scope():
            path += list(run.steps(step + 1, step))
    assert_close(path, Run(row).steps(4))


# The usual losses


def signs(y):
    return gradcore.where(y > 0, 1.0, -1.0)


#: Each loss as a function of its module, the outputs and a target that a linear model can reach.
LOSSES = {
    **dict.fromkeys(["MSELoss", "L1Loss", "HuberLoss", "SmoothL1Loss"], lambda f, out, y: f(out, y)),
    **dict.fromkeys(["L1Penalty", "L2Penalty"], lambda f, out, y: f(out - y)),
    "CrossEntropyLoss": lambda f, out, y: f(out, y.argmax(1)),
    "NLLLoss": lambda f, out, y: f(out.log_softmax(1), y.argmax(1)),
    "KLDivLoss": lambda f, out, y: f(out.log_softmax(1), y.softmax(1)),
    "BCELoss": lambda f, out, y: f(out.sigmoid(), (y > 0).float()),
    "BCEWithLogitsLoss": lambda f, out, y: f(out, (y > 0).float()),
    "HingeLoss": lambda f, out, y: f(out, signs(y)),
    "CosineEmbeddingLoss": lambda f, out, y: f(out, y, gradcore.ones(len(y))),
    "TripletMarginLoss": lambda f, out, y: f(out, y, -y),
}
FASTER = {"SGD": {"lr": 0.5}, "SGDW": {"lr": 0.1}, "RMSprop": {"lr": 0.02}, "Adagrad": {"lr": 0.3}, "Muon": {"lr": 0.1}}
FASTER |= {"Adam": {"lr": 0.05}, "AdamW": {"lr": 0.05}, "LBFGS": {"lr": 1, "line_search_fn": "strong_wolfe"}}


@each([row for row in PLAIN if row.kind in FASTER])
@pytest.mark.parametrize("name", LOSSES)
def test_trains_with_the_usual_losses(row, name, eagerly):
    model, criterion, x = nn.Linear(4, 3, bias=False), getattr(nn, name)(), gradcore.randn(32, 4)
    y = x @ gradcore.randn(4, 3) * 0.7
    optimizer = row.build(model.parameters(), **FASTER[row.kind])

    def closure():
        optimizer.zero_grad()
        loss = LOSSES[name](criterion, model(x), y)
        loss.backward()
        return loss

    losses = [optimizer.step(closure).item() for _ in range(5 if row.kind == "LBFGS" else 40)]
    assert losses[-1] < 0.6 * losses[0]


# Saving, copying and moving

RESUME = """
import sys, gradcore
from tests.tables.optimizers import ROWS, Run
results = []
for row, saved in zip(ROWS, gradcore.load(sys.argv[1]), strict=True):
    run = Run(row, gradcore, "float32")
    for p, weights in zip(run.params, saved["weights"]):
        p.data.copy_(weights)
    run.optimizer.load_state_dict(saved["optimizer"])
    results.append(run.steps(6, 3))
gradcore.save(results, sys.argv[1])
"""


def test_every_optimizer_resumes_in_a_new_process_with_the_same_bits(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADCORE_COMPILE", "0")  # A new process would compile from a later step.
    runs, path = [Run(row, gradcore, "float32") for row in ROWS], tmp_path / "states.safetensors"
    for run in runs:
        run.steps(3)
    gradcore.save([{"weights": run.params, "optimizer": run.optimizer.state_dict()} for run in runs], path)
    subprocess.run([sys.executable, "-c", RESUME, path], cwd=Path(__file__).parents[2], check=True, timeout=300)
    for run, resumed in zip(runs, gradcore.load(path), strict=True):
        np.testing.assert_array_equal(resumed, run.steps(6, 3), err_msg=run.row.name)


@each(ROWS)
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"])
def test_a_copy_continues_alike_and_apart(row, duplicate):
    run, twin = Run(row), Run(row)
    run.steps(3)
    twin.params, twin.optimizer = duplicate((run.params, run.optimizer))
    np.testing.assert_array_equal(twin.steps(6, 3), run.steps(6, 3))


@each(ROWS)
def test_a_loaded_state_shares_nothing_with_its_source(row, monkeypatch):
    monkeypatch.setenv("GRADCORE_COMPILE", "0")  # So that both runs round alike.
    run, twin = Run(row), Run(row)
    run.steps(3)
    twin.steps(3)
    twin.optimizer.load_state_dict(run.optimizer.state_dict())
    np.testing.assert_array_equal(twin.steps(6, 3), run.steps(6, 3))


@each(PLAIN)
def test_to_moves_the_state_along(row, device):
    run = Run(row, gradcore, "float32")
    run.steps(3)
    assert run.optimizer.to(device, gradcore.float64) is run.optimizer
    run.device, run.dtype = device, "float64"
    moments = [x for state in run.optimizer.state.values() for x in state.values() if isinstance(x, gradcore.Tensor)]
    assert {(x.device, x.dtype) for x in [*run.params, *moments]} == {(device, gradcore.float64)}
    assert_close(run.steps(6, 3), Run(row).steps(6)[3:], "float32")


@each([row for row in ROWS if not row.loop])
@pytest.mark.parametrize("direction", ["to", "from"])
def test_a_run_continues_in_the_other_library(row, direction, torch):
    first, second = (Run(row, lib) for lib in ((gradcore, torch) if direction == "to" else (torch, gradcore)))
    first.steps(5)
    for p, weights in zip(second.params, first.params, strict=True):
        p.data.copy_(second.tensor(weights.detach().numpy()))
    state = first.optimizer.state_dict()
    second.optimizer.load_state_dict(as_torch(state, torch) if direction == "to" else state)
    assert_close(second.steps(20, 5), first.steps(20, 5))


def as_torch(tree, torch):
    if isinstance(tree, dict):
        return {key: as_torch(value, torch) for key, value in tree.items()}
    if isinstance(tree, list):
        return [as_torch(value, torch) for value in tree]
    return torch.tensor(tree.numpy()) if isinstance(tree, gradcore.Tensor) else tree
