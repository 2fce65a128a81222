"""The optimizers and schedules that tests/optim checks, and the small problem that each optimizer is run on."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pytest

import gradcore


def sgdw_loop(w, g, state, lr, weight_decay, momentum=0.0, nesterov=False, fully_decoupled=False, first_lr=None):
    w = w - (lr / first_lr if fully_decoupled else lr) * weight_decay * w
    b = state["b"] = momentum * state.get("b", 0) + g
    return w - lr * (g + momentum * b if nesterov else b)


def adamw_loop(w, g, state, lr, weight_decay=0.01, fully_decoupled=False, first_lr=None):
    t = state["t"] = state.get("t", 0) + 1
    w = w - (lr / first_lr if fully_decoupled else lr) * weight_decay * w
    m = state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
    v = state["v"] = 0.999 * state.get("v", 0) + 0.001 * g**2
    return w - lr * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)


def sparse_adam_loop(w, g, state, lr, first_lr=None):
    t = state["t"] = state.get("t", 0) + 1
    m = state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
    v = state["v"] = 0.999 * state.get("v", 0) + 0.001 * g**2
    return w - lr * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-8)


def muon_loop(w, g, state, lr, weight_decay=0.1, nesterov=True, adjust_lr_fn=None, first_lr=None):
    """Newton-Schulz iterations change only the singular values, so this works on those."""
    b = state["b"] = 0.95 * state.get("b", 0) + 0.05 * g
    u, s, vt = np.linalg.svd(0.95 * b + 0.05 * g if nesterov else b, full_matrices=False)
    s = s / np.linalg.norm(s)
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    scale = 0.2 * max(w.shape) ** 0.5 if adjust_lr_fn else max(1, w.shape[0] / w.shape[1]) ** 0.5
    return w - lr * weight_decay * w - lr * scale * (u * s) @ vt


@dataclass
class Row:
    """`name` is the class, with an optional "/variant". The oracle is `loop`, in float64, or else PyTorch's class."""

    name: str
    options: dict = field(default_factory=dict)
    loop: Callable | None = None

    def __str__(self):
        return self.name

    @property
    def kind(self):
        return self.name.partition("/")[0]

    def build(self, params, lib=gradcore, **options):
        return getattr(lib.optim, self.kind)(params, **self.options | options)


ROWS = [
    Row("SGD", {"lr": 0.05}),
    Row("SGD/momentum", {"lr": 0.02, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    Row("SGD/nesterov", {"lr": 0.02, "momentum": 0.9, "nesterov": True, "maximize": True}),
    Row("SGDW", {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.1}, sgdw_loop),
    Row(
        "SGDW/paper",
        {"lr": 0.02, "momentum": 0.9, "nesterov": True, "weight_decay": 0.002, "fully_decoupled": True},
        sgdw_loop,
    ),
    Row("Adam", {"lr": 0.02}),
    Row(
        "Adam/l2",
        {"lr": 0.02, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True, "maximize": True},
    ),
    Row("Adam/decoupled", {"lr": 0.02, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    Row("AdamW", {"lr": 0.02}),
    Row("AdamW/amsgrad", {"lr": 0.02, "betas": (0.9, 0.9), "weight_decay": 0.3, "amsgrad": True, "maximize": True}),
    Row("AdamW/loop", {"lr": 0.02, "weight_decay": 0.1}, adamw_loop),
    Row("AdamW/paper", {"lr": 0.02, "weight_decay": 0.002, "fully_decoupled": True}, adamw_loop),
    Row("RMSprop", {"lr": 0.005}),
    Row("RMSprop/momentum", {"lr": 0.002, "momentum": 0.5, "alpha": 0.9, "maximize": True}),
    Row("RMSprop/centered", {"lr": 0.002, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    Row("Adagrad", {"lr": 0.1}),
    Row(
        "Adagrad/decay",
        {"lr": 0.1, "lr_decay": 0.01, "weight_decay": 0.1, "initial_accumulator_value": 0.5, "maximize": True},
    ),
    Row("Adadelta"),
    Row("Adadelta/l2", {"lr": 3.0, "rho": 0.8, "eps": 1e-4, "weight_decay": 0.1, "maximize": True}),
    Row("Adafactor", {"lr": 0.02}),
    Row("Adafactor/decay", {"lr": 0.2, "beta2_decay": -0.5, "eps": (1e-3, 1.0), "d": 1.5, "weight_decay": 0.1}),
    Row("Adamax", {"lr": 0.02, "betas": (0.8, 0.9), "weight_decay": 0.1, "maximize": True}),
    Row("ASGD", {"lr": 0.05, "lambd": 0.1, "t0": 3, "weight_decay": 0.1, "maximize": True}),
    Row("NAdam", {"lr": 0.02, "weight_decay": 0.1, "momentum_decay": 0.05, "maximize": True}),
    Row("NAdam/decoupled", {"lr": 0.02, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    Row("RAdam", {"lr": 0.02, "weight_decay": 0.1, "maximize": True}),
    Row("RAdam/decoupled", {"lr": 0.02, "betas": (0.8, 0.9), "weight_decay": 0.1, "decoupled_weight_decay": True}),
    Row("Rprop", {"etas": (0.6, 1.5), "step_sizes": (1e-3, 0.05), "maximize": True}),
    Row("SparseAdam", {"lr": 0.02}, sparse_adam_loop),
    Row("Muon", {"lr": 0.02}, muon_loop),
    Row(
        "Muon/match_rms",
        {"lr": 0.02, "nesterov": False, "weight_decay": 0.0, "adjust_lr_fn": "match_rms_adamw"},
        muon_loop,
    ),
    # With a tolerance, whether two float32 losses round to the same number would decide the number of moves.
    Row("LBFGS", {"lr": 0.1, "max_iter": 2, "max_eval": 5, "history_size": 3, "tolerance_change": 0}),
    Row("LBFGS/wolfe", {"max_iter": 3, "max_eval": 10, "history_size": 5, "line_search_fn": "strong_wolfe"}),
]
#: One row for each class.
PLAIN = [row for row in ROWS if row.name == row.kind]

#: Each builds a schedule from a library's lr_scheduler module and an optimizer.
SCHEDULES = {
    "StepLR": lambda m, o: m.StepLR(o, 7, 0.5),
    "MultiStepLR": lambda m, o: m.MultiStepLR(o, [0, 3, 30, 30, 80], 0.5),
    "ExponentialLR": lambda m, o: m.ExponentialLR(o, 0.97),
    "ConstantLR": lambda m, o: m.ConstantLR(o, 0.25, 6),
    "LinearLR": lambda m, o: m.LinearLR(o, 0.1, 0.8, 40),
    "LinearLR/to zero": lambda m, o: m.LinearLR(o, 1.0, 0.0, 40),
    "LambdaLR": lambda m, o: m.LambdaLR(o, [lambda n: min(n / 10, 1), lambda n: 0.9**n]),
    "CosineAnnealingLR": lambda m, o: m.CosineAnnealingLR(o, 100),
    "CosineAnnealingLR/past the end": lambda m, o: m.CosineAnnealingLR(o, 30, 0.001),
    "CosineAnnealingWarmRestarts": lambda m, o: m.CosineAnnealingWarmRestarts(o, 5, 2, 0.001),
    "CosineAnnealingWarmRestarts/even": lambda m, o: m.CosineAnnealingWarmRestarts(o, 7),
    "OneCycleLR": lambda m, o: m.OneCycleLR(o, [0.1, 0.3], total_steps=100),
    "OneCycleLR/three": lambda m, o: m.OneCycleLR(
        o, 0.1, epochs=4, steps_per_epoch=25, three_phase=True, anneal_strategy="linear"
    ),
    "SequentialLR": lambda m, o: m.SequentialLR(
        o, [m.LinearLR(o, 0.1, 1, 5), m.CosineAnnealingLR(o, 60), m.ExponentialLR(o, 0.9)], [5, 50]
    ),
    "SequentialLR/restarts": lambda m, o: m.SequentialLR(
        o, [m.ConstantLR(o, 0.1, 4), m.CosineAnnealingWarmRestarts(o, 9, 2)], [4]
    ),
    "PolynomialLR": lambda m, o: m.PolynomialLR(o, 60, 2.0),
    "MultiplicativeLR": lambda m, o: m.MultiplicativeLR(o, [lambda n: 0.99, lambda n: n / (n + 1)]),
    "CyclicLR": lambda m, o: m.CyclicLR(o, 0.01, [0.1, 0.3], 7, 12, "triangular2"),
    "CyclicLR/fading": lambda m, o: m.CyclicLR(o, [0.01, 0.02], 0.1, 8, mode="exp_range", gamma=0.98),
    "CyclicLR/own": lambda m, o: m.CyclicLR(o, 0.01, 0.1, 8, scale_fn=lambda n: 1 / n, cycle_momentum=False),
    "ChainedScheduler": lambda m, o: m.ChainedScheduler([m.ConstantLR(o, 0.1, 4), m.ExponentialLR(o, 0.97)]),
    "ReduceLROnPlateau": lambda m, o: m.ReduceLROnPlateau(o, factor=0.5, patience=2, cooldown=1, min_lr=[1e-3, 0]),
    "ReduceLROnPlateau/max": lambda m, o: m.ReduceLROnPlateau(
        o, "max", patience=3, threshold=0.1, threshold_mode="abs"
    ),
}


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=str)


class Run:
    """An optimizer on a tall and a wide matrix. The loss is convex, and its targets and the rate move at every step."""

    def __init__(self, row, lib=gradcore, dtype="float64", device="cpu"):
        self.row, self.lib, self.dtype, self.device = row, lib, dtype, device
        self.params = [self.tensor(w).requires_grad_() for w in self.draw(0)]
        self.optimizer = row.build(self.params, lib)
        self.first_lr = self.optimizer.param_groups[0]["lr"]
        self.update = self.one_step
        # Curvature measured between two different losses is noise, which magnifies rounding without limit.
        self.moving = row.kind != "LBFGS"

    @staticmethod
    def draw(seed):
        rng = np.random.default_rng(seed)
        return [rng.normal(size=shape) for shape in [(5, 3), (2, 4)]]

    def tensor(self, values):
        return self.lib.tensor(values.astype(self.dtype), device=self.device)

    def rate(self, step):
        return self.first_lr * (1 - step / 200)

    def closure(self, targets):
        self.optimizer.zero_grad()
        errors = [p - target for p, target in zip(self.params, targets, strict=True)]
        loss = sum((0.5 * e * e + (1 + e * e).sqrt()).sum() for e in errors)
        (-loss if self.row.options.get("maximize") else loss).backward()
        return loss.detach()

    def one_step(self, *targets):
        return self.optimizer.step(lambda: self.closure(targets))

    @contextmanager
    def scalars(self):
        """PyTorch keeps its 0-d state in the default dtype."""
        self.lib.set_default_dtype(getattr(self.lib, self.dtype))
        try:
            yield
        finally:
            self.lib.set_default_dtype(self.lib.float32)

    def steps(self, stop, start=0):
        """The weights after each step."""
        path = []
        for step in range(start, stop):
            self.optimizer.param_groups[0]["lr"] = self.rate(step)
            with self.scalars():
                self.update(*map(self.tensor, self.draw(step + 1 if self.moving else 1)))
            path.append(np.concatenate([p.detach().numpy().ravel() for p in self.params]))
        return np.array(path)


def looped(row, count):
    """`Run(row).steps(count)` by the row's own loop, with the gradient worked out by hand."""
    run, path = Run(row), []
    weights, states = run.draw(0), [{}, {}]
    for step in range(count):
        options = row.options | {"lr": run.rate(step), "first_lr": run.first_lr}
        for n, target in enumerate(run.draw(step + 1)):
            e = weights[n] - target
            weights[n] = row.loop(weights[n], e + e / np.sqrt(1 + e * e), states[n], **options)
        path.append(np.concatenate([w.ravel() for w in weights]))
    return np.array(path)


def assert_close(actual, expected, dtype="float64"):
    np.testing.assert_allclose(actual, expected, rtol=0, atol={"float32": 2e-5, "float64": 1e-11}[dtype])
