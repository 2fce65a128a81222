"""Ranks of one thread each against one such process, on compiled AdamW steps of the CNN with the same global batch.

    mpiexec -n 2 python benchmarks/distributed.py [--batch-size 128] [--rounds 12]

The contenders take turns within the job. "no exchange" is every rank stepping on its own part of the batch and telling
the others nothing, which is the most that these cores allow. Each speed-up is the median of the rounds' ratios.
"""

import argparse
import statistics
import time

import gradcore
from gradcore import distributed, nn, optim
from gradcore.models import cnn

STEPS = 8


def contender(world, rows, shard=False):
    """A function that takes `STEPS` steps on `rows` images, and gives the seconds that one took."""
    model = cnn(10, 3, 32)
    optimizer = optim.AdamW(model.parameters())
    parallel = distributed.DataParallel(model, optimizer, shard=shard, world=world)
    images, labels = gradcore.randn(rows, 3, 32, 32), gradcore.randint(10, (rows,))

    @gradcore.compile
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(parallel(x), y)
        loss.backward()
        return parallel.step(loss, len(x))

    def timed():
        step(images, labels)  # Fills the caches, and lines the ranks up.
        start = time.perf_counter()
        for _ in range(STEPS):
            step(images, labels)
        return (time.perf_counter() - start) / STEPS

    step(images, labels)
    if not step.recordings:
        distributed.fail("The step was not compiled. Is there a C compiler?")
    return timed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=12)
    options, world, alone = parser.parse_args(), distributed.init(), distributed.World()
    if world.size == 1:
        distributed.fail("Start this with mpiexec -n 2, or more.", 2)
    gradcore.set_num_threads(1)
    rows = len(range(options.batch_size)[world.share(options.batch_size)])
    single = contender(alone, options.batch_size) if world.rank == 0 else None
    together = {
        f"{world.size} ranks": contender(world, rows),
        f"{world.size} ranks, sharded": contender(world, rows, shard=True),
        "no exchange": contender(alone, rows),
    }
    nap = 1.2 * (STEPS + 1) * world.on_first(single)
    seconds = {name: [] for name in ("one process", *together)}
    for _ in range(options.rounds):
        if world.rank:
            time.sleep(nap)  # Waiting in MPI would spin, and might slow the one that works.
        seconds["one process"].append(world.on_first(single))
        for name, timed in together.items():
            seconds[name].append(max(world.gather(timed())))
    if world.rank == 0:
        print(f"{'':20}{'ms a step':>10}{'speed-up':>10}{'quartiles':>16}")
        for name, times in seconds.items():
            low, middle, high = statistics.quantiles(a / b for a, b in zip(seconds["one process"], times, strict=True))
            print(f"{name:20}{1000 * statistics.median(times):10.2f}{middle:10.2f}{low:8.2f} to {high:.2f}")


if __name__ == "__main__":
    main()
