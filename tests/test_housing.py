"""The reference job, end to end."""

import numpy as np
import pytest

import gradcore
from examples import california_housing
from tests import needs


def losses(lib, state, batches, prepare=lambda step: step, device="cpu"):
    model = california_housing.build_model(lib.nn).to(getattr(lib, batches[0][0].dtype.name)).to(device)
    model.load_state_dict({key: lib.tensor(value) for key, value in state.items()})
    optimizer, loss_fn = lib.optim.AdamW(model.parameters()), lib.nn.HuberLoss()

    @prepare
    def step(x, y):
        optimizer.zero_grad()
        loss = loss_fn(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return [step(lib.tensor(x, device=device), lib.tensor(y, device=device)).item() for x, y in batches]


@pytest.mark.parametrize(("dtype", "steps"), [("float32", 100), pytest.param("float64", 1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("prepare", [lambda step: step, gradcore.compile], ids=["eager", "compiled"])
def test_losses_follow_pytorch(torch, compiler, dtype, steps, prepare):
    (x, y), _ = california_housing.load(needs.data("housing.csv"))
    rows = np.random.default_rng(0).integers(len(x), size=(steps, 128))
    batches = [(x[batch].astype(dtype), y[batch].astype(dtype)) for batch in rows]
    state = {key: value.numpy() for key, value in california_housing.build_model().state_dict().items()}
    np.testing.assert_allclose(losses(gradcore, state, batches, prepare), losses(torch, state, batches), rtol=1e-4)


def test_every_backend_follows_numpy(target):
    x = np.random.default_rng(0).normal(size=(10, 128, 8)).astype("float32")
    batches = list(zip(x, x[..., :1] ** 2, strict=True))
    state = {key: value.numpy() for key, value in california_housing.build_model().state_dict().items()}
    actual = losses(gradcore, state, batches, target.prepare, target.device)
    np.testing.assert_allclose(actual, losses(gradcore, state, batches), rtol=1e-4)


@pytest.mark.slow
def test_example_reaches_its_error(compiler):
    assert california_housing.train(needs.data("housing.csv")) <= 0.55
