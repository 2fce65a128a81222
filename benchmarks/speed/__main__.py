"""Time training steps in gradcore, PyTorch and JAX. Each has its own process, and they take turns."""

import argparse
import json
import math
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import gradcore
from benchmarks.speed import gpu, limits, report, startup, workers
from benchmarks.speed.contenders import OptimizerAlone
from benchmarks.speed.workloads import WORKLOADS

CONTENDERS = [
    "gradcore plain",
    "gradcore compile",
    "torch eager",
    "torch fused",
    "torch compile",
    "jax jit",
    "jax scan",
]
ENTRANTS = {
    "wide": [*CONTENDERS, "torch graph", report.AUTOCAST],
    "gpt-256": [*CONTENDERS, "torch graph", report.AUTOCAST],
    # torch.compile has no double backward, and does not trace an LSTM.
    "heat": [name for name in CONTENDERS if name != "torch compile"],
    "lstm": [name for name in CONTENDERS if name != "torch compile"],
    "adamw": ["gradcore plain", "torch eager", "torch fused", "jax jit"],
    "adamw-256M": ["gradcore plain", "torch eager", "torch fused"],
    "one-row": ["gradcore compile", "gradcore plain", "torch eager", "torch compile"],
}
JOBS = [*(WORKLOADS | ENTRANTS), "startup"]
PARAMETERS = {job: sum(map(math.prod, shapes)) for job, shapes in OptimizerAlone.SHAPES.items()}


def thread_counts(job, name, options):
    """Peers get the better of one thread and all. Default eager PyTorch, and gradcore, get their defaults."""
    small = job == "one-row" or (job in WORKLOADS and WORKLOADS[job].small)
    chooses = small and options.device == "cpu" and name != report.BASELINE and not name.startswith("gradcore")
    return sorted({1, options.threads}) if chooses else [options.threads]


def race(job, options, pool):
    """Seconds per step for each contender, in each round."""
    names = [name for name in ENTRANTS.get(job, [*CONTENDERS, "torch graph"]) if name in options.contenders]
    entrants = [(name, threads) for name in names for threads in thread_counts(job, name, options)]
    losses = {}
    for name, threads in entrants:
        if (name, threads) not in pool:
            pool[name, threads] = workers.process(threads)
        losses[name, threads] = pool[name, threads].submit(workers.prepare, name, job, options.device).result()
    for entrant, found in losses.items():
        expected, within = losses[report.BASELINE, options.threads], 2e-2 if entrant[0] == report.AUTOCAST else 2e-3
        np.testing.assert_allclose(found, expected, rtol=within, err_msg=f"{entrant} has other losses on {job}")
    seconds = {entrant: [] for entrant in entrants}
    for _ in range(options.rounds):
        for entrant in entrants:
            time.sleep(0.05)  # The last contender's threads stop spinning.
            seconds[entrant].append(pool[entrant].submit(workers.take_turn, options.seconds).result())
    return {name: min((seconds[e] for e in entrants if e[0] == name), key=statistics.median) for name in names}


def time_startup(options):
    found = {"import": startup.imports()}
    for job in ("housing", "mnist", "wide", "gpt"):
        found[f"first call, {job}"] = startup.first_calls(job, options.threads)
    for what, seconds in found.items():
        print(f"{what}: " + "; ".join(f"{name} {value:.3f} s" for name, value in seconds.items()))


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--contenders", type=lambda text: text.split(","), help="with commas")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.25, help="the least length of a turn")
    parser.add_argument("--housing", help="housing.csv, to time the whole example too")
    parser.add_argument("--out", type=Path, help="a folder for speed.json and speed.png")
    options = parser.parse_args()
    jobs, contenders = (report.GOALS, [*CONTENDERS, report.AUTOCAST])
    if options.device != "cpu":
        jobs, contenders = gpu.GOALS, gpu.CONTENDERS
    options.jobs, options.contenders = options.jobs or jobs, options.contenders or contenders
    if unknown := {*options.jobs, *options.contenders} - {*JOBS, *CONTENDERS, *contenders}:
        parser.error(f"unknown: {', '.join(unknown)}")
    options.contenders = {report.OURS, report.BASELINE, *options.contenders}
    if options.device != "cpu":
        if not gradcore.cuda.is_available():
            parser.error("there is no GPU to use; gradcore info says why")
        options.contenders -= {"jax jit", "jax scan"}
        options.jobs = [job for job in options.jobs if job != "startup"]
    return options


def main():
    options, pool, results = parse(), {}, {}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Imports are timed as an installed package has them.
    if options.device == "cpu":
        flops, bandwidth = limits.measure(options.threads, PARAMETERS["adamw"])
        print(f"{options.threads} threads: {flops / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.1f} GB/s\n")
    else:
        with workers.process(options.threads) as worker:
            bandwidth = worker.submit(gpu.bandwidth, options.device).result()
        print(f"{options.device} copies at {bandwidth / 1e9:.0f} GB/s\n")
    print(report.HEADER)
    for job in (job for job in options.jobs if job != "startup"):
        limit = limits.matrix_flops(WORKLOADS[job]) / flops if job in WORKLOADS and options.device == "cpu" else 0
        limit = PARAMETERS[job] * limits.BYTES_PER_PARAMETER / bandwidth if job in PARAMETERS else limit
        results[job] = {"seconds": race(job, options, pool), "limit": limit}
        print(report.row(job, results[job], with_goals=options.device == "cpu"), flush=True)
        medians = (f"{name} {statistics.median(s) * 1e6:,.0f}" for name, s in results[job]["seconds"].items())
        print(f"  µs: {'; '.join(medians)}", file=sys.stderr)
    for worker in pool.values():
        worker.shutdown()
    if options.device != "cpu":
        print(f"\n{gpu.goals(results)}")
    if options.housing:
        seconds = startup.housing_job(options.housing)
        print(report.script_row(seconds["gradcore"], seconds["torch"]))
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / "speed.json").write_text(json.dumps(results, indent=1))
        report.chart({job: results[job] for job in results if job != "one-row"}, options.out / "speed.png")
    if "startup" in options.jobs:
        time_startup(options)


if __name__ == "__main__":
    main()
