"""Contenders in processes of their own, which are timed in turns."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.speed import contenders
from benchmarks.speed.workloads import WORKLOADS

#: The contender that this process holds.
_held = None


def limit_threads(threads):
    """Every library sizes its pool by one of these."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads)))


def build(name, job, device):
    if job in contenders.OptimizerAlone.SHAPES:
        return contenders.OptimizerAlone(name, job, device)
    if job == "one-row":
        return contenders.OneRow(name, WORKLOADS["housing"], device)
    if name == "torch graph":
        return contenders.TorchGraph(name, WORKLOADS[job], device)
    return (contenders.Jax if name.startswith("jax") else contenders.Imperative)(name, WORKLOADS[job], device)


def prepare(name, job, device):
    """Build and warm up. Gives the numbers on which contenders must agree."""
    global _held
    _held = None
    _held = build(name, job, device)
    before = [_held.evaluate()] if job in WORKLOADS and WORKLOADS[job].random else None
    losses = [loss if isinstance(loss, float) else loss.item() for loss in _held.run()]
    for _ in range(3 if name.startswith("gradcore") else 0):  # A tape is compiled once it has repeated.
        _held.run()
    return before or losses[:4]


def take_turn(seconds):
    """Seconds per step."""
    steps, started = 0, time.perf_counter()
    while (spent := time.perf_counter() - started) < seconds:
        steps += len(_held.run())
    return spent / steps


def first_call(name, job, cache):
    os.environ["GRADCORE_CACHE"] = cache
    contender = build(name, job, "cpu")
    started = time.perf_counter()
    contender.first_step()
    return time.perf_counter() - started


def process(threads):
    """A fresh process on `threads` cores. Its limits are set before it starts, since NumPy reads them on import."""
    cores, environment = os.sched_getaffinity(0), dict(os.environ)
    limit_threads(threads)
    worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    worker.submit(os.getpid).result()
    os.sched_setaffinity(0, cores)
    os.environ.clear()
    os.environ.update(environment)
    return worker
