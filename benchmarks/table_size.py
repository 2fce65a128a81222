"""The time and peak memory of `gradcore train` and `gradcore predict` on a table, and on one ten times as long.

    python benchmarks/table_size.py [--rows 200000] [--epochs 2]

The table is generated: an id, a date, six numbers, two categories and a target. Both sizes train for the same epochs,
with kernels that an untimed run has compiled. The exit status is 1 if a cost grows more than twelvefold.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def write_table(path, rows):
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 6)).round(5), columns=list("abcdef"))
    frame["id"] = "K" + frame.index.astype(str)
    frame["day"] = np.datetime64("2020-01-01") + random.integers(0, 1500, rows)
    frame["colour"] = random.choice(["red", "green", "blue", ""], rows)
    frame["shop"] = random.choice([f"shop {number}" for number in range(500)], rows)
    frame["y"] = (frame["a"] * frame["b"] + (frame["colour"] == "red") + random.normal(0, 0.1, rows)).round(4)
    frame.to_csv(path, index=False)


def cost(*arguments):
    """A command's processor seconds and peak resident MiB."""
    command = [sys.executable, "-c", "from gradcore.cli import main; main()", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    messages = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(messages)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--epochs", type=int, default=2)
    arguments = parser.parse_args()

    print("| Rows | File | Train | Memory | Predict | Memory |\n|--:|--:|--:|--:|--:|--:|")
    costs = []
    with tempfile.TemporaryDirectory() as folder:
        table, run = Path(folder, "table.csv"), Path(folder, "run")
        train = ["train", table, "--target=y", "--batch-size=256", f"--out={run}", "--overwrite"]
        for rows in (arguments.rows, 10 * arguments.rows):
            # A command's peak memory starts from this process's, which must therefore stay small.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                process.submit(write_table, table, rows).result()
            if not costs:
                cost(*train, "--epochs=1")
            costs.append([*cost(*train, f"--epochs={arguments.epochs}"), *cost("predict", run, table)])
            line = "| {:,} | {:,.0f} MiB | {:.1f} s | {:,.0f} MiB | {:.1f} s | {:,.0f} MiB |"
            print(line.format(rows, table.stat().st_size / 2**20, *costs[-1]), flush=True)
    growth = [large / small for small, large in zip(*costs, strict=True)]
    print("| growth | | " + " | ".join(f"{factor:.1f}×" for factor in growth) + " |")
    return int(max(growth) > 12)


if __name__ == "__main__":
    sys.exit(main())
