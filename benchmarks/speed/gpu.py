"""What is timed on a GPU, its copy bandwidth, and the goals that the CUDA backend is tuned toward."""

import time

import numpy as np

import gradcore
from benchmarks.speed import report

CONTENDERS = ["gradcore compile", "gradcore plain", "torch eager", "torch fused", "torch graph"]
#: For each job, the least speed that is wanted against each of these. "limit" is the copy bandwidth.
GOALS = {
    "adamw-256M": {"limit": 0.9, "torch fused": 1},
    "housing": {"torch eager": 8, "torch graph": 1},
    "mnist": {"torch eager": 8, "torch graph": 1},
    "wide-4096": {"torch eager": 1},
    "gpt": {"torch eager": 1},
    "shake-shake-128": {"torch eager": 0.5},
}


def bandwidth(device, size=1 << 28, copies=20):
    """The bytes read and written per second by a copy within the GPU."""
    source, target, best = gradcore.ones(size, device=device), gradcore.empty(size, device=device), np.inf
    for _ in range(5):
        gradcore.cuda.synchronize(device)
        started = time.perf_counter()
        for _ in range(copies):
            target.copy_(source)
        gradcore.cuda.synchronize(device)
        best = min(best, time.perf_counter() - started)
    return 2 * size * source.element_size() * copies / best


def goals(results):
    lines = ["| workload | against | goal | measured | |", "|---|---|---|---|---|"]
    for job, result in results.items():
        seconds = {name: np.median(found) for name, found in result["seconds"].items()} | {"limit": result["limit"]}
        ours = seconds[report.OURS]
        for name, least in GOALS.get(job, {}).items():
            if name in seconds:
                ratio = seconds[name] / ours
                lines.append(f"| {job} | {name} | {least} | {ratio:.2f} | {'met' if ratio >= least else 'missed'} |")
    return "\n".join(lines)
