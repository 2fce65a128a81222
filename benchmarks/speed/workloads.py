"""The networks and batches that are timed. `lib` is gradcore or torch: both build from the same lines."""

import functools
import itertools
import math
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Workload(NamedTuple):
    build: Callable
    #: The shape of a batch of inputs.
    shape: tuple
    #: The number of classes, or 0 for Huber regression.
    classes: int
    tokens: bool = False
    #: Small enough that one thread may beat two.
    small: bool = False
    #: Draws random numbers in training, so that losses are compared in evaluation mode.
    random: bool = False
    #: The batches that a run cycles through, which is also the length of JAX's scan.
    count: int = 4
    #: A key of LOSSES, for a step that does not simply compare the model's output with a target.
    loss: str | None = None
    #: The norm to which the gradients are clipped.
    clip: float | None = None

    def batches(self):
        rng = np.random.default_rng(0)
        for _ in range(self.count):
            if self.loss == "heat":
                inside, edge = rng.random(self.shape, "float32"), rng.random((3, self.shape[0] // 8, 2), "float32")
                edge[0, :, 1], edge[1, :, 0], edge[2, :, 0] = 0, 0, 1
                yield inside, edge.reshape(-1, 2)
            elif self.loss == "ppo":
                seen, actions = rng.normal(size=self.shape), rng.integers(self.classes, size=self.shape[0])
                noise, advantages, returns = rng.normal(size=(3, self.shape[0])).astype("float32")
                yield seen.astype("float32"), actions, 0.2 * noise - math.log(self.classes), advantages, returns
            elif self.tokens:
                yield rng.integers(self.classes, size=self.shape), rng.integers(self.classes, size=np.prod(self.shape))
            else:
                x = rng.normal(size=self.shape).astype("float32")
                yield x, rng.integers(self.classes, size=len(x)) if self.classes else np.sin(x[:, :1])


def initial_weights(model):
    """The same values for every contender, by parameter name."""

    def draw(name, shape):
        values = np.random.default_rng(zlib.crc32(name.encode())).uniform(-1, 1, shape)
        scaled = values / np.sqrt(np.prod(shape[1:])) if len(shape) > 1 else 0.1 * values + name.endswith("weight")
        return scaled.astype("float32")

    return {name: draw(name, tuple(parameter.shape)) for name, parameter in model.named_parameters()}


def housing(lib):
    nn = lib.nn
    return nn.Sequential(
        nn.Linear(8, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)
    )


def mlp(*widths, between=lambda nn, width: [nn.ReLU()]):
    def build(lib):
        hidden = itertools.pairwise(widths[:-1])
        layers = [layer for a, b in hidden for layer in (lib.nn.Linear(a, b), *between(lib.nn, b))]
        return lib.nn.Sequential(*layers, lib.nn.Linear(*widths[-2:]))

    return build


def conv(lib):
    nn, layers = lib.nn, []
    for n, (a, b) in enumerate(itertools.pairwise((3, 32, 32, 64, 64, 128, 128))):
        layers += [nn.Conv2d(a, b, 3, 2 if n in (2, 4) else 1, 1, bias=False), nn.BatchNorm2d(b), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))


def shake_shake(lib):
    if lib.__name__ == "torch":
        from benchmarks.torch_shake_shake import shake_shake
    else:
        from gradcore.models import shake_shake
    return shake_shake(26, 32, 10, 3)


def gpt(lib, layers=4, width=128, heads=4, context=64, vocabulary=65):
    nn = lib.nn

    class Transformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm1, self.qkv, self.project = (
                nn.LayerNorm(width),
                nn.Linear(width, 3 * width),
                nn.Linear(width, width),
            )
            self.feed = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )
            self.heads = heads

        def forward(self, x):
            parts = self.qkv(self.norm1(x)).split(width, dim=2)
            q, k, v = (part.view(*x.shape[:2], heads, -1).transpose(1, 2) for part in parts)
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.project(mixed.transpose(1, 2).reshape(x.shape))
            return x + self.feed(x)

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
            self.body = nn.Sequential(
                *(Transformer() for _ in range(layers)), nn.LayerNorm(width), nn.Linear(width, vocabulary)
            )

        def forward(self, tokens):
            return self.body(self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]).view(-1, vocabulary)

    return GPT()


def lstm(lib, hidden=64):
    class Reader(lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = lib.nn.LSTM(8, hidden, batch_first=True), lib.nn.Linear(hidden, 10)

        def forward(self, x):
            return self.head(self.lstm(x)[0][:, -1])

    return Reader()


def tanh_network(*widths):
    return mlp(*widths, between=lambda nn, width: [nn.Tanh()])


def agent(lib):
    return lib.nn.ModuleDict({"actor": tanh_network(8, 64, 64, 4)(lib), "critic": tanh_network(8, 64, 64, 1)(lib)})


def ppo_loss(lib, model, seen, actions, old_log_probs, advantages, returns):
    """The clipped objective, with a value loss and an entropy bonus (Schulman et al., 2017)."""
    policy = lib.distributions.Categorical(logits=model["actor"](seen))
    ratio = (policy.log_prob(actions) - old_log_probs).exp()
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    gain = lib.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
    misfit = lib.nn.functional.mse_loss(model["critic"](seen).squeeze(1), returns)
    return 0.5 * misfit - gain - 0.01 * policy.entropy().mean()


def heat_loss(lib, model, inside, edge):
    """That of examples/heat_equation.py, which takes second derivatives of the model by its inputs."""
    inside = inside.detach().requires_grad_()
    u_x, u_t = lib.autograd.grad(model(inside).sum(), inside, create_graph=True)[0].unbind(1)
    u_xx = lib.autograd.grad(u_x.sum(), inside, create_graph=True)[0][:, 0]
    misfit = model(edge)[:, 0] - (np.pi * edge[:, 0]).sin()
    return (u_t - u_xx / np.pi**2).square().mean() + misfit.square().mean()


LOSSES = {"heat": heat_loss, "ppo": ppo_loss}
WORKLOADS = {
    "housing": Workload(housing, (128, 8), 0, small=True, count=128),
    "mnist": Workload(mlp(784, 128, 10), (64, 784), 10, small=True, count=64),
    "odd": Workload(
        mlp(37, 203, 99, 7, between=lambda nn, n: [nn.LayerNorm(n), nn.GELU()]), (100, 37), 7, small=True, count=64
    ),
    "wide": Workload(mlp(784, 1024, 1024, 10), (256, 784), 10),
    "conv": Workload(conv, (32, 3, 32, 32), 10),
    "shake-shake": Workload(shake_shake, (32, 3, 32, 32), 10, random=True),
    "gpt": Workload(gpt, (16, 64), 65, tokens=True),
    "gpt-256": Workload(functools.partial(gpt, layers=3, context=256), (4, 256), 65, tokens=True),
    "lstm": Workload(lstm, (32, 50, 8), 10, small=True, count=16),
    "heat": Workload(tanh_network(2, 32, 32, 32, 1), (512, 2), 0, small=True, count=32, loss="heat"),
    "ppo": Workload(agent, (128, 8), 4, small=True, count=64, loss="ppo", clip=0.5),
}
#: The same networks, at batch sizes that fill a GPU.
LARGE = {
    "wide-4096": WORKLOADS["wide"]._replace(shape=(4096, 784)),
    "shake-shake-128": WORKLOADS["shake-shake"]._replace(shape=(128, 3, 32, 32)),
}
WORKLOADS |= LARGE
