"""The jobs of scatters, running sums and index checks, as calls into indexed.cuh."""

from __future__ import annotations

from gradcore.compiler.expressions import memory_type
from gradcore.compiler.program import Check, Scan, Scatter
from gradcore_cuda.jobs import THREADS, Job, ceil_div, operator, temporary, written

#: The runs that a pass of the sort merges. Single keys take one comparison each, so the first pass takes more.
_FIRST_WAYS, _WAYS = 64, 8


def scatter_jobs(scatter: Scatter) -> list[Job]:
    keys, values, result = scatter.accesses
    count, (rows, width), dtype = keys.layout.size, result.layout.shape, result.buffer.dtype
    jobs: list[Job] = []
    run, ways = 1, _FIRST_WAYS
    while not jobs or run < count:
        merged = temporary("int64", (count,))
        call = f"merge_runs<{count}, {rows}, {run}, {ways}>(job, p0, p1);"
        jobs.append(Job("sort", [call], [keys, written(merged)], ceil_div(count, THREADS)))
        keys, run, ways = merged, run * ways, _WAYS
    combine = operator(scatter.combine, dtype, memory_type(dtype))
    call = f"total_runs<{count}, {rows}, {width}>(job, p0, p1, p2, {combine});"
    return [*jobs, Job("scatter", [call], [keys, values, result], ceil_div(rows * width, THREADS))]


def scan_job(scan: Scan) -> Job:
    (outer, length, inner), dtype = scan.accesses[-1].layout.shape, scan.accesses[-1].buffer.dtype
    lines, total = outer * inner, "float64" if dtype.startswith("float") else "int64"
    team = THREADS if length > max(lines, THREADS) else 1
    call = f"running_sum<{total}, {lines}, {length}, {inner}, {team}>(job, p0, p1);"
    return Job("scan", [call], scan.accesses, ceil_div(lines * team, THREADS))


def check_job(check: Check) -> Job:
    return Job("check", ["check_range(job, p0, p1);"], check.accesses, 1, (check.low, check.high, check.what))
