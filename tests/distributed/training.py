"""Training runs that are made twice: by the ranks of a job, and by one process without `gradcore.distributed`."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

import gradcore
from gradcore import distributed, nn, optim
from gradcore.nn import functional as F
from gradcore.utils.data import DataLoader, TensorDataset


def adamw(model):
    return optim.AdamW(optim.decay_groups(model, 0.1), lr=0.02, eps=1e-3)


def sgd(model):
    """Unlike Adam, it shows any error in the gradient's scale."""
    return optim.SGD(model.parameters(), lr=0.2, momentum=0.9, weight_decay=0.01)


class Plan(NamedTuple):
    optimizer: Callable = adamw
    dtype: str = "float64"
    shard: bool = False
    compiled: bool = False
    max_norm: float | None = None
    #: Classes have weights, so that a rank's weight is a tensor, and not its number of rows.
    weighted: bool = False
    #: A rank without rows leaves the model alone, where it would otherwise run on no rows.
    skips: bool = False
    #: A layer is frozen just before the first batch that leaves ranks empty.
    freezes: bool = False
    #: Each step runs in the scope of a temporary arena.
    scoped: bool = False


PLANS = {
    "sgd": Plan(sgd),
    "sgd-clipped-skipping": Plan(sgd, max_norm=0.1, skips=True, freezes=True, scoped=True),
    "sgd-clipped-sharded": Plan(sgd, max_norm=0.1, shard=True, freezes=True, scoped=True),
    "sgd-weighted": Plan(sgd, weighted=True),
    "adamw": Plan(dtype="float32"),
    "adamw-sharded": Plan(dtype="float32", shard=True, skips=True),
    "compiled-sgd": Plan(sgd, "float32", compiled=True, max_norm=0.1, weighted=True),
    "compiled-adamw-sharded": Plan(dtype="float32", compiled=True, max_norm=0.1, shard=True, skips=True),
}
#: Its state has one number for each parameter, beside the count of steps.
SHARDED_NADAM = Plan(lambda model: optim.NAdam(model.parameters(), lr=0.02, eps=1e-3), shard=True)


class Network(nn.Module):
    """It has a frozen parameter and an unused one, and sizes that neither 2 nor 3 divides."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 7), nn.Tanh(), nn.Linear(7, 3))
        self.gain = nn.Parameter(gradcore.rand(3) + 0.5, requires_grad=False)
        self.unused = nn.Parameter(gradcore.randn(2))

    def forward(self, x):
        return self.body(x) * self.gain


class Alone:
    """What `DataParallel` stands for, in one process."""

    def __init__(self, model, optimizer):
        self.model, self.optimizer = model, optimizer
        self.optimizer_state, self.load_optimizer_state = optimizer.state_dict, optimizer.load_state_dict

    def __call__(self, x):
        return self.model(x)

    def batches(self, loader):
        return loader

    def step(self, loss, weight, max_norm):
        if max_norm is not None:
            nn.utils.clip_grad_norm_(self.model.parameters(), max_norm)
        self.optimizer.step()
        return loss.detach()


class Training:
    """Batches of 7, 7 and 1 rows: they split unevenly, and the last leaves all ranks but one empty."""

    def __init__(self, plan, world=None, device="cpu"):
        rng, dtype = np.random.default_rng(0), getattr(gradcore, plan.dtype)
        columns = gradcore.tensor(rng.normal(size=(15, 4)), dtype=dtype), gradcore.tensor(rng.integers(3, size=15))
        self.loader = DataLoader(TensorDataset(*columns), batch_size=7, shuffle=True, device=device)
        self.classes = gradcore.tensor([1.0, 5.0, 1e-3], dtype=dtype, device=device) if plan.weighted else None
        # The ranks start apart, and must all take after the first.
        gradcore.manual_seed(0 if world is None else world.rank)
        self.plan, self.model = plan, Network().to(device, dtype)
        self.optimizer = plan.optimizer(self.model)
        self.parallel = (
            Alone(self.model, self.optimizer)
            if world is None
            else distributed.DataParallel(self.model, self.optimizer, shard=plan.shard)
        )
        self.step = gradcore.compile(self._step) if plan.compiled and world else self._step

    def _step(self, x, y):
        self.optimizer.zero_grad()
        if self.plan.skips and not len(x):
            return self.parallel.step(None, 0, self.plan.max_norm)
        loss = F.cross_entropy(self.parallel(x), y, self.classes)
        loss.backward()
        return self.parallel.step(loss, len(x) if self.classes is None else self.classes[y].sum(), self.plan.max_norm)

    def run(self, epochs):
        losses, scratch = [], gradcore.Arena(1 << 12, device=self.model.gain.device)
        for _ in range(epochs):
            for batch in self.parallel.batches(self.loader):
                if self.plan.freezes and len(losses) == 2:
                    self.model.body[0].requires_grad_(False)
                with scratch.scope() if self.plan.scoped else nullcontext():
                    losses.append(self.step(*batch).item())
            for group in self.optimizer.param_groups:
                group["lr"] *= 0.8
        return {"losses": losses, **self.checkpoint()}

    def checkpoint(self):
        state = {"model": self.model.state_dict(), "optimizer": self.parallel.optimizer_state()}
        return copy.deepcopy(state) | {"random": gradcore.get_rng_state()}

    def resume(self, checkpoint):
        self.model.load_state_dict(checkpoint["model"])
        self.parallel.load_optimizer_state(checkpoint["optimizer"])
        gradcore.set_rng_state(checkpoint["random"])
        return self


def assert_same(actual, expected, dtype=None):
    """Two nested results agree: to the rounding of `dtype`, or without one in every bit."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list | tuple):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, dtype)
    elif isinstance(expected, gradcore.Tensor | float):
        ours, theirs = (x.numpy() if isinstance(x, gradcore.Tensor) else x for x in (actual, expected))
        tolerance = {None: 0, "float32": 2e-6, "float64": 1e-13}[dtype]
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, equal_nan=False, strict=True)
    else:
        assert actual == expected
