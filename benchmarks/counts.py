"""Count the launches of each compiled CUDA step, and the bytes that they touch. These are counts, not timings.

It needs no GPU: a step is run on the CPU, and its program is planned for CUDA.
"""

import argparse
import re
from typing import NamedTuple

from benchmarks.speed.contenders import Imperative
from benchmarks.speed.workloads import WORKLOADS


class Counts(NamedTuple):
    kernels: int
    cublas_calls: int
    nbytes: int


def count(workload):
    contender = Imperative("gradcore compile", workload._replace(count=1), "cpu")
    for _ in range(2):  # The first step also makes the optimizer's state.
        contender.first_step()
    totals = contender.step.source("cuda").splitlines()[-1]
    return Counts(*(int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", totals)))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.counts", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    jobs = parser.parse_args().jobs or WORKLOADS
    if unknown := set(jobs) - set(WORKLOADS):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    print("| Step | Kernels | cuBLAS calls | MB touched |\n|---|--:|--:|--:|")
    for job in jobs:
        kernels, cublas_calls, nbytes = count(WORKLOADS[job])
        print(f"| {job} | {kernels} | {cublas_calls} | {nbytes / 1e6:,.1f} |", flush=True)


if __name__ == "__main__":
    main()
