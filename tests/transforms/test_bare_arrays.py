"""Optimizers on NumPy and CuPy arrays."""

import copy
import pickle

import numpy as np
import pytest

import gradcore
from gradcore import optim
from gradcore.optim.stepping import RuleOptimizer
from tests.tape.watching import on_a_new_thread, watching_programs

KINDS = [
    kind for name in optim.__all__ if isinstance(kind := getattr(optim, name), type) and issubclass(kind, RuleOptimizer)
]


def arrays(seed=0):
    """Dense, transposed and strided, in two dtypes."""
    normal = np.random.default_rng(seed).normal
    return [normal(size=(3, 2)).astype("float32"), normal(size=(2, 3)).T, normal(size=(3, 4))[:, ::2]]


@pytest.mark.parametrize("kind", KINDS)
def test_arrays_follow_the_rule_that_tensors_do(kind, monkeypatch):
    monkeypatch.setenv("GRADCORE_COMPILE", "0")
    weights, tensors = arrays(), [gradcore.tensor(w, requires_grad=True) for w in arrays()]
    ours, theirs = kind(weights, lr=0.1), kind(tensors, lr=0.1)
    for step in range(1, 4):
        grads = [None if step == n else grad for n, grad in enumerate(arrays(step))]
        for p, grad in zip(tensors, grads, strict=True):
            p.grad = None if grad is None else gradcore.tensor(grad)
        ours.step(grads=grads)
        theirs.step()
    for w, p, start in zip(weights, tensors, arrays(), strict=True):
        assert not np.array_equal(w, start)
        np.testing.assert_allclose(w, p.numpy(), rtol=1e-6, strict=True)


def test_the_step_is_compiled_and_sees_the_users_writes(compiler, monkeypatch):
    monkeypatch.delenv("GRADCORE_COMPILE", raising=False)
    weights = [*arrays()[:2], np.array(1.0)]
    optimizer = optim.SGD(weights, lr=0.5, momentum=1e-30)

    def loop():
        for step in range(6):
            for w in weights:
                w[...] = step
            optimizer.step(grads=weights)  # They are their own gradients, as in a penalty on size.
            assert all((w == step / 2).all() for w in weights)

    with watching_programs() as programs:
        on_a_new_thread(loop)
    assert len(programs.built) == 1 and programs.launches >= 3


@pytest.mark.parametrize("way", ["state_dict", "deepcopy", "pickle"])
def test_a_copy_goes_on_as_the_original(way, tmp_path):
    weights = arrays()
    optimizer = optim.AdamW([{"params": weights[0], "lr": 0.1}, {"params": weights[1:]}])
    optimizer.step(grads=arrays(1))
    if way == "state_dict":
        gradcore.save(optimizer.state_dict(), tmp_path / "state")
        copies = copy.deepcopy(weights)
        twin = optim.AdamW([{"params": copies[:1]}, {"params": copies[1:]}])
        twin.load_state_dict(gradcore.load(tmp_path / "state"))
    else:
        both = weights, optimizer
        copies, twin = copy.deepcopy(both) if way == "deepcopy" else pickle.loads(pickle.dumps(both))
    for each in (optimizer, twin):
        each.step(grads=arrays(2))
    for w, other in zip(weights, copies, strict=True):
        np.testing.assert_allclose(w, other, rtol=1e-6)


def test_cupy_arrays_are_updated_where_they_are(cupy):
    weight = cupy.asarray(np.ones(3, "float32"))
    optimizer = optim.SGD([weight], lr=0.25)
    for _ in range(2):
        optimizer.step(grads=[cupy.asarray(np.ones(3, "float32"))])
    assert weight.get().tolist() == [0.5] * 3
    with pytest.raises(gradcore.DeviceError, match="Gradient 0 is on cpu"):
        optimizer.step(grads=[np.ones(3, "float32")])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: optim.AdamW(w), "or a list"),
        (lambda w: optim.AdamW([np.broadcast_to(w, (2, 3))]), "read-only"),
        (lambda w: optim.AdamW([w.astype(int)]), "floating-point"),
        (lambda w: optim.AdamW([w, w[1:]]), "overlaps"),
        (lambda w: optim.LBFGS([w]), "bare arrays"),
        (lambda w: optim.AdamW([w]).to(gradcore.float32), "cannot move"),
        (lambda w: optim.AdamW([w]).step(), r"step\(grads="),
        (lambda w: optim.AdamW([w]).step([w]), r"step\(grads="),
        (lambda w: optim.AdamW([w]).step(grads=w), "takes a list"),
        (lambda w: optim.AdamW([w]).step(grads=[w, w]), "2 gradients for 1"),
        (lambda w: optim.AdamW([w, np.ones(2)]).step(grads=[w, w]), "Gradient 1 has shape"),
        (lambda w: optim.AdamW([w]).step(grads=[w.astype("float32")]), "Gradient 0 is float32"),
        (lambda w: (optim.AdamW([w]), w.setflags(write=False))[0].step(grads=[w]), "read-only"),
    ],
)
def test_bad_arrays_are_refused_and_nothing_changes(call, message):
    weight = np.ones(3)
    with pytest.raises(gradcore.GradcoreError, match=message):
        call(weight)
    assert weight.tolist() == [1, 1, 1]
