"""What is paid once: imports, the first compiled call, and a whole short job from process start."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed import workers

EXAMPLE = Path(__file__).parents[2] / "examples" / "california_housing.py"
#: The example as it would be written for PyTorch: no arenas, no compile.
PORT = [
    (r"^.*gradcore\.Arena.*\n|^.*arena peaks.*\n|^ *@gradcore.compile\n", ""),
    (r"with (permanent\.use|temporary\.scope)\(\):", "if True:"),
    (r", temporary\.scope\(\)|, arena=permanent|gradcore\.GradcoreError, ", ""),
    (r"TensorDataset\(\*training\)(.*), device=device", r"TensorDataset(*map(torch.tensor, training))\1"),
    (r"gradcore", "torch"),
]


def _seconds(*arguments):
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        environment = os.environ | {"GRADCORE_CACHE": cache}
        subprocess.run([sys.executable, *arguments], env=environment, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started


def _medians(measure, rounds):
    turns = [measure() for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in turns) for name in turns[0]}


def imports(rounds=5):
    return _medians(lambda: {name: _seconds("-c", f"import {name}") for name in ("gradcore", "torch")}, rounds)


def first_calls(job, threads, rounds=3):
    def once(name, cache):
        with workers.process(threads) as worker:
            return worker.submit(workers.first_call, name, job, cache).result()

    def measure():
        with tempfile.TemporaryDirectory() as cache:
            names = {"gradcore": "gradcore compile", "gradcore, cached": "gradcore compile", "jax.jit": "jax jit"}
            return {label: once(name, cache) for label, name in names.items()}

    return _medians(measure, rounds)


def housing_job(data):
    ported = EXAMPLE.read_text()
    for pattern, replacement in PORT:
        ported = re.sub(pattern, replacement, ported, flags=re.MULTILINE)
    return {"gradcore": _seconds(EXAMPLE, "--data", data), "torch": _seconds("-c", ported, "--data", data)}
