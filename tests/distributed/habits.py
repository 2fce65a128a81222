"""Loaders and models that would go their own way on each rank, if nothing held them together."""

import random

import numpy as np

import gradcore
from gradcore import nn, optim
from gradcore.distributed import DataParallel
from gradcore.nn import functional as F
from gradcore.training import Trainer
from gradcore.utils import data

#: In batches of 4, the last has one row.
ROWS = 9
SAMPLES = [(n, f"row {n}", gradcore.full((n + 1,), n)) for n in range(ROWS)]


def ragged(samples):
    numbers, names, sequences = zip(*samples, strict=True)
    return gradcore.tensor(numbers), list(names), list(sequences)


def time_major(samples):
    numbers, names, sequences = ragged(samples)
    longest = max(map(len, sequences))
    return numbers, names, gradcore.stack([F.pad(x, (0, longest - len(x)), value=-1) for x in sequences], 1)


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(random.sample(SAMPLES, ROWS))


def in_fours(dataset=SAMPLES, collate_fn=ragged, **options):
    return data.DataLoader(dataset, 4, collate_fn=collate_fn, **options)


#: Python's generator and each new `Generator` are seeded apart on every rank.
LOADERS = {
    "shuffled": lambda: in_fours(shuffle=True, generator=gradcore.Generator()),
    "a sampler's generator": lambda: in_fours(sampler=data.RandomSampler(SAMPLES, generator=gradcore.Generator())),
    "Python's order": lambda: in_fours(sampler=random.sample(range(ROWS), ROWS)),
    "a subset": lambda: in_fours(data.Subset(SAMPLES, random.sample(range(ROWS), ROWS))),
    "time first": lambda: in_fours(collate_fn=time_major),
    "a stream": lambda: in_fours(Stream()),
    "a list": lambda: [ragged(SAMPLES[1:5]), ragged(SAMPLES[5:]), ragged(SAMPLES[:1])],
    "dicts": lambda: (dict(enumerate(batch)) for batch in in_fours(shuffle=True)),
}


def loaded(world):
    parallel, found = DataParallel(nn.Linear(1, 1), world=world), {}
    for name, loader in LOADERS.items():
        found[name] = []
        for batch in parallel.batches(loader()):
            sequences = batch[2].T if name == "time first" else batch[2]
            rows = zip(batch[0].tolist(), batch[1], sequences, strict=True)
            found[name] += [(n, text, [x for x in values.tolist() if x >= 0]) for n, text, values in rows]
    return found


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.line, self.rare = nn.Linear(1, 1), nn.Parameter(gradcore.ones(()))
        self.gain = nn.Parameter(gradcore.ones(()), requires_grad=False)
        for name in ("centre", "hidden", "calls"):
            self.register_buffer(name, gradcore.zeros(()))
        self.register_buffer("mask", gradcore.tensor([-np.inf, 0.1]))
        self.register_buffer("thirds", gradcore.zeros(3))
        self.register_buffer("key", gradcore.tensor(2**62 + 1))
        self.register_buffer("latest", None)
        self.seen = []

    def forward(self, x):
        if self.training:
            self.seen += x[:, 0].tolist()
            self.centre = 0.5 * self.centre + 0.5 * x.mean()
            self.hidden.data.lerp_(x.square().mean(), 0.5)
            self.gain.data = self.gain.data + x.mean()
            self.calls += 1
            self.thirds += 1 / 3
            self.key += 2
            self.latest = x
        # Only the rank that has the first row reaches `rare`.
        return self.line(x) + ((x == 0) * self.rare if (x == 0).any() else 0)


X = np.arange(float(ROWS))[:, None] / 4


def restless(world, device="cpu", compiled=False, shard=False):
    gradcore.manual_seed(0)
    model = Restless().double().to(device)
    optimizer = optim.SGD(model.parameters(), lr=0.1, weight_decay=0.1)
    parallel = DataParallel(model, optimizer, shard=shard, world=world)

    def step(x):
        optimizer.zero_grad()
        loss = parallel(x).square().mean() if len(x) else None
        if loss is not None:
            loss.backward()
        parallel.step(loss, len(x))

    step = gradcore.compile(step) if compiled else step
    for (x,) in parallel.batches(data.DataLoader(data.TensorDataset(X), 4, device=device)):
        step(x)
    return {name: t.cpu() for name, t in model.state_dict().items()}


class Learning(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(gradcore.ones((), dtype=gradcore.float64))

    def forward(self, outputs, targets):
        return F.binary_cross_entropy_with_logits(outputs * self.scale, targets, reduction="none")


def fitted(world, compiled):
    def meddle(trainer, record):
        model.line.weight.requires_grad = True
        if world.rank == 0:
            model.line.bias.data.mul_(0.5)

    gradcore.manual_seed(0)
    model, loss = Restless().double(), Learning()
    model.line.weight.requires_grad = False
    optimizer = optim.SGD([*model.parameters(), *loss.parameters()], lr=0.1)
    options = {"epochs": 2, "batch_size": 7, "seed": 0, "compile": compiled, "world": world, "callbacks": [meddle]}
    weights = {"sample_weight": np.arange(ROWS) % 3 + 1, "class_weight": "balanced"}
    history = Trainer(model, loss, optimizer, **options).fit(X, X[:, 0] > 1.6, **weights)
    state = {name: t for name, t in (model.state_dict() | loss.state_dict()).items() if name != "latest"}
    return {"state": state, "seen": model.seen, "losses": [record["loss"] for record in history]}
