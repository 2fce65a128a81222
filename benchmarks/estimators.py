"""The time to fit gradcore's MLPRegressor and scikit-learn's, with the same layers, batch and epochs.

    python benchmarks/estimators.py housing.csv [--epochs 200] [--repeats 3]

The layers are 128 and 64 wide, the batch is 128, and the rate is a constant 0.001. Both get the same standardized
float64 arrays. Every fit is the first in a new process with an empty kernel cache, so gradcore's time includes
compiling. Imports are not timed. The exit status is 1 if gradcore's median is not 4 times as fast on all rows, or takes
more than twice as long on 150.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

#: The rows to fit, and the least ratio of scikit-learn's time to gradcore's.
GOALS = {None: 4, 150: 0.5}


def housing(path):
    frame = pd.get_dummies(pd.read_csv(path), dtype=float).sample(frac=1, random_state=0)
    frame = ((frame - frame.mean()) / frame.std()).fillna(0)
    targets = frame.pop("median_house_value")
    return np.ascontiguousarray(frame), targets.to_numpy()


def measure(library, inputs, targets, epochs):
    """The seconds, and R² on the same rows."""
    if library == "gradcore":
        from gradcore.estimators import MLPRegressor
    else:
        from sklearn.neural_network import MLPRegressor

    model = MLPRegressor(
        hidden_layer_sizes=(128, 64),
        batch_size=128,
        max_iter=epochs,
        n_iter_no_change=epochs,
        early_stopping=False,
        learning_rate="constant",
        learning_rate_init=1e-3,
        random_state=0,
    )
    with tempfile.TemporaryDirectory() as cache, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Stochastic Optimizer: Maximum iterations")
        os.environ["GRADCORE_CACHE"] = cache
        started = time.perf_counter()
        model.fit(inputs, targets)
        seconds = time.perf_counter() - started
        if model.n_iter_ != epochs:
            raise RuntimeError(f"{library} stopped after {model.n_iter_} epochs.")
        return seconds, model.score(inputs, targets)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("housing")
    parser.add_argument("--epochs", type=int, default=200, help="by default scikit-learn's own default")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    inputs, targets = housing(arguments.housing)

    print("| Rows | gradcore | scikit-learn | Speed-up | Training R² of each |\n|--:|--:|--:|--:|---|")
    missed = False
    for rows, goal in GOALS.items():
        runs = {"gradcore": [], "scikit-learn": []}
        for library in list(runs) * arguments.repeats:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                fit = process.submit(measure, library, inputs[:rows], targets[:rows], arguments.epochs)
                runs[library].append(fit.result())
        ours, theirs = (statistics.median(seconds for seconds, _ in each) for each in runs.values())
        scores = ", ".join(f"{each[0][1]:.3f}" for each in runs.values())
        print(
            f"| {len(inputs[:rows]):,} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.2f} | {scores} |", flush=True
        )
        missed |= theirs / ours < goal
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
