"""Plain training loops with no decorator, the same code in gradcore and in default eager PyTorch.

    python -m benchmarks.loops [LOOP...] [--rounds N]

Each measurement is a new process, and the libraries take turns. A steady loop is timed after a warm-up. The others are
timed from process start, with an empty kernel cache unless --warm-cache is given. The best round counts.
"""

import argparse
import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.speed.workloads import WORKLOADS, Workload, gpt, initial_weights, mlp


def optimizer_for(lib, model):
    with lib.no_grad():
        for parameter, values in zip(model.parameters(), initial_weights(model).values(), strict=True):
            parameter.copy_(lib.tensor(values))
    return lib.optim.AdamW(model.parameters(), lr=1e-3)


def trainer(lib, model, loss_fn, after_step=None, reads_early=False):
    optimizer = optimizer_for(lib, model)

    def step(x, y):
        optimizer.zero_grad()
        loss = loss_fn(model(x), y)
        if reads_early:
            loss.item()
        loss.backward()
        optimizer.step()
        if after_step:
            after_step(model)
        return loss.item()

    return step


def steady(workload, after_step=None, reads_early=False, seconds=2.0):
    def run(lib):
        loss_fn = lib.nn.CrossEntropyLoss() if workload.classes else lib.nn.HuberLoss()
        step = trainer(lib, workload.build(lib), loss_fn, after_step, reads_early)
        batches = [[lib.tensor(array) for array in batch] for batch in workload.batches()]
        loss = [step(*batch) for batch in batches * 2][-1]
        passes, end = [], time.perf_counter() + seconds
        while len(passes) < 5 or time.perf_counter() < end:
            start = time.perf_counter()
            for batch in batches:
                step(*batch)
            passes.append((time.perf_counter() - start) / len(batches))
        return loss, float(np.median(passes))

    return run


def clamp_weights(model):
    for p in model.parameters():
        p.data = p.data.clamp(-0.05, 0.05)


def changing_lengths(lib):
    step, rng = trainer(lib, gpt(lib, context=256), lib.nn.CrossEntropyLoss()), np.random.default_rng(0)
    for length in rng.integers(64, 257, size=300):
        tokens = rng.integers(65, size=(4, length))
        loss = step(lib.tensor(tokens), lib.tensor((tokens.reshape(-1) + 1) % 65))
    return loss, None


def time_steps(lib, steps=100, length=500, batch=32, width=64):
    class Recurrent(lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.read, self.carry, self.out = (lib.nn.Linear(*n) for n in ((8, width), (width, width), (width, 1)))

        def forward(self, x):
            h = lib.zeros(batch, width)
            for t in range(length):
                h = lib.tanh(self.read(x[:, t]) + self.carry(h))
            return self.out(h)

    step, rng = trainer(lib, Recurrent(), lib.nn.MSELoss()), np.random.default_rng(0)
    for _ in range(steps):
        x = rng.normal(size=(batch, length, 8)).astype("float32")
        loss = step(lib.tensor(x), lib.tensor(x[:, -1, :1]))
    return loss, None


def samples(lib, rows=6400, epochs=8):
    """A tutorial's loop: a data set that gives one sample at a time, and the accuracy of every batch."""
    rng, data = np.random.default_rng(0), importlib.import_module(f"{lib.__name__}.utils.data")
    pixels, labels = rng.random((rows, 784), "float32"), rng.integers(10, size=rows)

    class Digits(data.Dataset):
        def __len__(self):
            return rows

        def __getitem__(self, row):
            return lib.tensor(pixels[row]), lib.tensor(labels[row])

    model, passes = mlp(784, 128, 10)(lib), []
    optimizer, loader = optimizer_for(lib, model), data.DataLoader(Digits(), 64)
    for _ in range(epochs):
        start, right = time.perf_counter(), 0
        for x, y in loader:
            optimizer.zero_grad()
            loss = lib.nn.functional.cross_entropy(scores := model(x), y)
            loss.backward()
            optimizer.step()
            right += (scores.argmax(1) == y).sum().item()
        passes.append((time.perf_counter() - start) / len(loader))
    return loss.item(), float(np.median(passes))


def episodes(lib, count=200):
    """REINFORCE: one observation at a time, and then one backward pass through an episode of random length."""
    policy, rng = mlp(4, 128, 2)(lib), np.random.default_rng(0)
    optimizer, start = optimizer_for(lib, policy), time.perf_counter()
    for length in rng.integers(10, 100, size=count):
        terms = []
        for seen in rng.standard_normal((length, 1, 4), "float32"):
            choice = lib.distributions.Categorical(logits=policy(lib.from_numpy(seen)))
            action = choice.mode
            terms.append(-choice.log_prob(action) * (action.item() - 0.5))
        optimizer.zero_grad()
        (loss := lib.cat(terms).mean()).backward()
        optimizer.step()
    return loss.item(), (time.perf_counter() - start) / count


def varying(count):
    """A loop of `count` steps, from a function that gives a model and a way to draw a loss. Its last half is timed."""

    def loop_of(build):
        def run(lib):
            model, next_loss = build(lib, np.random.default_rng(0))
            optimizer = optimizer_for(lib, model)
            for step in range(count):
                if step == count // 2:
                    start = time.perf_counter()
                optimizer.zero_grad()
                (loss := next_loss()).backward()
                optimizer.step()
                last = loss.item()
            return last, (time.perf_counter() - start) / (count - count // 2)

        return run

    return loop_of


@varying(2000)
def sentences(lib, rng):
    """A tagger that reads one sentence at a time, of 4 to 39 words."""
    words, reader, head = model = lib.nn.ModuleList([lib.nn.Embedding(2000, 64), lib.nn.LSTM(64, 64), mlp(64, 12)(lib)])

    def loss():
        x = lib.tensor(rng.integers(2000, size=rng.integers(4, 40)))
        return lib.nn.functional.cross_entropy(head(reader(words(x))[0]), x % 12)

    return model, loss


@varying(4000)
def names(lib, rng):
    """A cell that reads a name, whose one-hot rows are written an element at a time."""
    cell, head = model = lib.nn.ModuleList([lib.nn.RNNCell(57, 128), lib.nn.Linear(128, 18)])

    def loss():
        letters, state = rng.integers(57, size=rng.integers(3, 13)).tolist(), None
        line = lib.zeros(len(letters), 1, 57)
        for place, letter in enumerate(letters):
            line[place][0][letter] = 1
        for row in line:
            state = cell(row, state)
        return lib.nn.functional.cross_entropy(head(state), lib.tensor([letters[-1] % 18]))

    return model, loss


@varying(400)
def decoder(lib, rng):
    """Greedy decoding of 3 to 10 words, which reads each word that it chooses."""
    nn = lib.nn
    words, cell, head = model = nn.ModuleList([nn.Embedding(2000, 256), nn.GRUCell(256, 256), nn.Linear(256, 2000)])

    def loss():
        word, state, total = 0, None, 0
        for target in range(rng.integers(3, 11)):
            scores = head(state := cell(words(lib.tensor([word])), state))
            total, word = total + nn.functional.cross_entropy(scores, lib.tensor([target])), scores.topk(1)[1].item()
        return total

    return model, loss


@varying(1000)
def graphs(lib, rng):
    """Message passing, with new counts of nodes and edges at every step."""
    model = lib.nn.ModuleList([lib.nn.Linear(32, 32) for _ in range(3)])

    def loss():
        x = lib.tensor(rng.standard_normal((rng.integers(500, 700), 32), "float32"))
        sources, targets = lib.tensor(rng.integers(len(x), size=(2, rng.integers(1000, 1500))))
        for layer in model:
            x = layer(x.index_add(0, targets, x[sources])).relu()
        return (x - 1).square().mean()

    return model, loss


LOOPS = {
    "housing": steady(WORKLOADS["housing"]),
    "conv": steady(WORKLOADS["conv"]),
    "gpt-64": steady(WORKLOADS["gpt"]),
    "gpt-256": steady(Workload(lambda lib: gpt(lib, context=256), (4, 256), 65, tokens=True)),
    "samples": samples,
    "early-read": steady(WORKLOADS["conv"], reads_early=True),
    "episodes": episodes,
    "sentences": sentences,
    "names": names,
    "decoder": decoder,
    "graphs": graphs,
    "changing-lengths": changing_lengths,
    "time-steps": time_steps,
    "clamp": steady(Workload(mlp(784, 1024, 1024, 10), (64, 784), 10), clamp_weights),
}


def measured(loop, library, cache):
    """The loss, the seconds for a step or else for the whole process, and the peak resident megabytes."""
    command = [sys.executable, "-m", "benchmarks.loops", loop, "--inside", library]
    with tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        done = subprocess.run(command, env=os.environ | {"GRADCORE_CACHE": cache or empty}, stdout=-1, check=True)
        whole = time.perf_counter() - start
    loss, seconds, megabytes = json.loads(done.stdout)
    return loss, seconds or whole, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("loops", nargs="*", metavar="LOOP", help=", ".join(LOOPS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--warm-cache", action="store_true", help="keep compiled kernels from round to round")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        result = LOOPS[options.loops[0]](importlib.import_module(options.inside))
        print(json.dumps([*result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))
        return
    print("| Loop | gradcore | PyTorch | Speed | Memory, MB | Losses |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as kept:
        cache = kept if options.warm_cache else None
        for loop in options.loops or LOOPS:
            rounds = [[measured(loop, name, cache) for name in ("gradcore", "torch")] for _ in range(options.rounds)]
            ours, theirs = (min(results, key=lambda result: result[1]) for results in zip(*rounds, strict=True))
            times = " | ".join(f"{x[1]:.1f} s" if x[1] > 1 else f"{x[1] * 1e3:.3g} ms" for x in (ours, theirs))
            rest = f"{ours[2]:.0f}, {theirs[2]:.0f} | {ours[0]:.4g}, {theirs[0]:.4g}"
            print(f"| {loop} | {times} | {theirs[1] / ours[1]:.2f}× | {rest} |", flush=True)


if __name__ == "__main__":
    main()
