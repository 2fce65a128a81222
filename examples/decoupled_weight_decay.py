"""The experiment of Loshchilov & Hutter (2019), "Decoupled Weight Decay Regularization", on a Shake-Shake network.

    python examples/decoupled_weight_decay.py --scale small
    python examples/decoupled_weight_decay.py --scale paper

It draws the error over learning rate and decay for Adam with L2, AdamW, SGD with L2 and SGDW, trains each one's best
cell again with new seeds, and follows the error over time with and without warm restarts. Run it again to go on after
an interruption. docs/experiment.md shows what comes out.
"""

import argparse
import math
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import gradcore
from gradcore import models, nn, optim
from gradcore.data.images import read_sets
from gradcore.training import run_sweep

NAMES = {"adam": "Adam with L2", "adamw": "AdamW", "sgd": "SGD with L2", "sgdw": "SGDW"}
#: The runs that are followed over time, under the paper's names.
LONG_RUNS = {
    "Adam with L2": ("adam", "cosine"),
    "AdamW": ("adamw", "cosine"),
    "AdamWR": ("adamw", "restarts"),
    "SGDW": ("sgdw", "cosine"),
    "SGDWR": ("sgdw", "restarts"),
}


@dataclass(frozen=True)
class Run:
    """A Shake-Shake network, and how long it trains."""

    depth: int
    width: int
    epochs: int


@dataclass(frozen=True, kw_only=True)
class Scale:
    data: str
    device: str
    #: How many of the data set's training images to train on, and how many more to choose cells by.
    train: int
    validation: int
    #: Each side of an image is this many times shorter than the data set's.
    shrink: int
    batch_size: int
    #: SGD's rates. Adam's are a tenth of them.
    rates: tuple[float, ...]
    decays: tuple[float, ...]
    adam_schedules: tuple[str, ...]
    grid: Run
    #: The long runs, and the epochs before their first restart. Each period is twice the last.
    long: Run
    restart_period: int
    seeds: int

    def steps(self, run):
        return run.epochs * math.ceil(self.train / self.batch_size)

    def long_run(self, schedule):
        """One with restarts stops when its last whole period does, since the error is high in mid-period."""
        if schedule != "restarts":
            return self.long
        periods = (self.long.epochs // self.restart_period + 1).bit_length() - 1
        return replace(self.long, epochs=self.restart_period * (2**periods - 1))


SCALES = {
    "paper": Scale(
        data="cifar10",
        device="cuda",
        train=45_000,
        validation=5_000,
        shrink=1,
        batch_size=128,
        rates=tuple(2.0**n for n in range(-10, 0)),
        decays=(0, *(0.001 * 2.0**n for n in range(-5, 5))),
        adam_schedules=("constant", "step", "cosine"),
        grid=Run(26, 64, epochs=100),
        long=Run(26, 96, epochs=1800),
        restart_period=100,
        seeds=3,
    ),
    # The paper's axes, in steps of four. Short runs need no tiny rates, and call for up to four times the decay.
    "small": Scale(
        data="fashion-mnist",
        device="cpu",
        train=2_048,
        validation=2_048,
        shrink=2,
        batch_size=64,
        rates=tuple(2.0**n for n in range(-7, 0, 2)),
        decays=(0, *(0.001 * 2.0**n for n in range(-2, 7, 2))),
        adam_schedules=("cosine",),
        grid=Run(8, 16, epochs=10),
        long=Run(8, 16, epochs=30),
        restart_period=2,
        seeds=4,
    ),
}


def write_subset(scale, source, path):
    """Save the images that every run uses, with a fixed validation set. Returns the test images' shape."""

    def shrunk(pixels):
        *others, height, width = pixels.shape
        blocks = pixels.reshape(*others, height // scale.shrink, scale.shrink, width // scale.shrink, scale.shrink)
        return np.rint(blocks.mean(axis=(3, 5), dtype=np.float32)).astype(np.uint8)

    sets, wanted = read_sets(source), scale.train + scale.validation
    if sets.test is None or len(sets.train.labels) < wanted:
        raise gradcore.DataError(f"This scale needs {wanted:,} training images and a test set, which {source} lacks.")
    order = np.random.default_rng(0).permutation(len(sets.train.labels))
    arrays = {"x_test": shrunk(sets.test.pixels), "y_test": sets.test.labels}
    for part, rows in (("train", order[: scale.train]), ("val", order[scale.train : wanted])):
        arrays |= {f"x_{part}": shrunk(sets.train.pixels[rows]), f"y_{part}": sets.train.labels[rows]}
    np.savez(path, **arrays)
    return arrays["x_test"].shape


def seconds_per_step(run, batch_shape, device):
    model = models.shake_shake(run.depth, run.width, 10, batch_shape[1]).to(device)
    optimizer = optim.AdamW(model.parameters())
    images = gradcore.randn(batch_shape, device=device)
    labels = gradcore.zeros(batch_shape[0], dtype=gradcore.int64, device=device)

    @gradcore.compile
    def step():
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    step().item()
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < 1:
        step().item()
        steps += 1
    return elapsed / steps


def print_estimate(scale, test_shape, device):
    test_images, *image_shape = test_shape
    panels = 2 * len(scale.adam_schedules) + 2
    runs = [scale.grid] * (panels * len(scale.rates) * len(scale.decays) + len(NAMES) * scale.seeds)
    runs += [scale.long_run(schedule) for _, schedule in LONG_RUNS.values()] * scale.seeds
    batch_shape = (scale.batch_size, *image_shape)
    pace = {run: seconds_per_step(run, batch_shape, device) / scale.batch_size for run in set(runs)}
    # Scoring an image takes about a third as long as training on it.
    seconds = sum(pace[run] * (run.epochs * (scale.train + scale.validation / 3) + test_images / 3) for run in runs)
    duration = f"{seconds / 60:.0f} minutes" if seconds < 3 * 3600 else f"{seconds / 3600:,.0f} hours"
    print(f"{len(runs):,} runs, which will take about {duration} in all on {device}.", flush=True)


def experiment(scale, data, out, device):
    """Each optimizer's best cell with its runs from new seeds, and the long runs from those cells."""

    def sweep(name, run, **options):
        print(f"Training {out / name}", file=sys.stderr)
        model = f"shake-shake-{run.depth}-2x{run.width}d"
        common = {"batch_size": scale.batch_size, "augment": True, "restore_best": False, "device": device}
        return run_sweep(data, out / name, model=model, epochs=run.epochs, **common, **options)

    scores = {}
    for plain, factor, schedules in (("adam", 0.1, scale.adam_schedules), ("sgd", 1, ["cosine"])):
        axes = {"lr": [rate * factor for rate in scale.rates], "weight_decay": scale.decays, "schedule": schedules}
        scores |= sweep(plain, scale.grid, optimizer=[plain, f"{plain}w"], fully_decoupled=True, **axes).scores

    # The grid's own seed is left out, because its luck helped to pick the cell.
    new_seeds = {"seed": 1, "seeds": scale.seeds}
    best, repeats, over_time = {}, {}, {}
    for optimizer in NAMES:
        panel = [cell for cell in scores if (cell.optimizer, cell.schedule) == (optimizer, "cosine")]
        cell = best[optimizer] = min((cell for cell in panel if scores[cell] is not None), key=scores.get)
        axes = {name: [value] for name, value in cell._asdict().items()}
        decay = {"fully_decoupled": True} if optimizer.endswith("w") else {}
        repeats[cell] = sweep(f"best-{optimizer}", scale.grid, **axes, **decay, **new_seeds)

    for name, (optimizer, schedule) in LONG_RUNS.items():
        norm = best[optimizer].weight_decay * math.sqrt(scale.steps(scale.grid))
        axes = {"optimizer": [optimizer], "schedule": [schedule], "lr": [best[optimizer].lr], "weight_decay": [norm]}
        restarts = {"restart_period": scale.restart_period, "restart_mult": 2} if schedule == "restarts" else {}
        over_time[name] = sweep(
            f"long-{optimizer}-{schedule}",
            scale.long_run(schedule),
            normalized_decay=True,
            **axes,
            **restarts,
            **new_seeds,
        )
    return repeats, over_time


def spread(rows):
    """The test error of the runs that differ only in their seeds."""
    errors = np.array([100 * (1 - row["test_accuracy"]) for row in rows if row["status"] == "ok"])
    diverged = f" ({len(rows) - len(errors)} diverged)" if len(errors) < len(rows) else ""
    if len(errors) < 2:
        return f"too few runs{diverged}"
    return f"{errors.mean():.2f} ± {errors.std(ddof=1):.2f}, from {errors.min():.2f} to {errors.max():.2f}{diverged}"


def summary(repeats, over_time):
    lines = ["| Best cell | Learning rate | Decay | Test error (%): mean ± SD, and range |", "|---|---|---|---|"]
    for cell, found in repeats.items():
        lines.append(f"| {NAMES[cell.optimizer]} | {cell.lr:.3g} | {cell.weight_decay:.3g} | {spread(found.rows)} |")
    lines += ["", "| Long run | Test error (%) at the end |", "|---|---|"]
    lines += [f"| {name} | {spread(found.rows)} |" for name, found in over_time.items()]
    return "\n".join(lines) + "\n"


def draw_over_time(over_time, path):
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    # All epochs do the same work, so one typical duration keeps compiling and the machine's other load off the axis.
    clocks = [[0, *(epoch["seconds"] for epoch in run)] for found in over_time.values() for run in found.histories]
    pace = np.median(np.concatenate([np.diff(clock) for clock in clocks]))
    adam, sgd = figure.subplots(1, 2, sharey=True)
    for number, (name, found) in enumerate(over_time.items()):
        histories = [history for row, history in zip(found.rows, found.histories, strict=True) if row["status"] == "ok"]
        if histories:
            errors = 100 * (1 - np.array([[epoch["val_accuracy"] for epoch in run] for run in histories]))
            axes, seconds = adam if name.startswith("Adam") else sgd, pace * np.arange(1, errors.shape[1] + 1)
            axes.plot(seconds, errors.mean(axis=0), color=f"C{number}", label=name)
            axes.fill_between(seconds, errors.min(axis=0), errors.max(axis=0), color=f"C{number}", alpha=0.15, lw=0)
    for axes in (adam, sgd):
        axes.set_xlabel("seconds of training")
        axes.secondary_xaxis("top", functions=(lambda t: t / pace, lambda n: n * pace)).set_xlabel("epochs")
        axes.grid(alpha=0.3)
        axes.legend(frameon=False, title="mean and range of the seeds")
    figure.supylabel("validation error (%)", fontsize="medium")
    least = min(adam.dataLim.ymin, sgd.dataLim.ymin)
    adam.set_ylim(0.9 * least, 3 * least + 1)
    figure.savefig(path, dpi=110)


def run(scale, source, out, device):
    out.mkdir(parents=True, exist_ok=True)
    print_estimate(scale, write_subset(scale, source, out / "data.npz"), device)
    repeats, over_time = experiment(scale, out / "data.npz", out, device)
    draw_over_time(over_time, out / "restarts.png")
    (out / "summary.md").write_text(table := summary(repeats, over_time), encoding="utf-8")
    print(f"{table}\nThe pictures are adam/heatmap.png, sgd/heatmap.png and restarts.png, in {out}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", choices=SCALES, default="small")
    parser.add_argument("--data", help="images in any form that gradcore train reads; by default the scale's download")
    parser.add_argument("--device", help="by default cpu for small, and cuda for paper")
    parser.add_argument("--out", type=Path, help="by default sweeps/decay-SCALE")
    given = parser.parse_args()
    scale = SCALES[given.scale]
    try:
        device = gradcore.zeros(1, device=given.device or scale.device).device  # A missing GPU shows before a download.
        run(scale, given.data or scale.data, given.out or Path("sweeps", f"decay-{given.scale}"), device)
    except gradcore.GradcoreError as error:
        parser.exit(2, f"{error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted. The same command goes on from here.\n")


if __name__ == "__main__":
    main()
