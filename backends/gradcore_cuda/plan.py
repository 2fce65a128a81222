"""A program as CUDA C, and the launches and library calls that run it. Making one needs no GPU."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from gradcore.compiler.expressions import PRELUDE, TUNED
from gradcore.compiler.program import Access, Check, Contraction, External, Kernel, Loop, Program, Repeat, Scan, Scatter
from gradcore.core.layout import dense
from gradcore_cuda.indexed import check_job, scan_job, scatter_jobs
from gradcore_cuda.jobs import THREADS, Job, braced, footprint, moves, named_by_content, temporary, written
from gradcore_cuda.loops import PACK, copy_job, loop_jobs
from gradcore_cuda.products import Product, product_steps
from gradcore_cuda.schedule import Callback, Rounds, Step, schedule

#: The words that one launch of `fill_frame` carries.
FRAME_WORDS = 128


@cache
def prelude() -> str:
    macros = {"THREADS": THREADS, "PACK": PACK, "FRAME_WORDS": FRAME_WORDS, "INLINE": "__device__ __forceinline__"}
    macros |= {f"{name}_float32": f"{name}f" for name in TUNED} | {f"{name}_float64": name for name in TUNED}
    macros |= {"bits_of": "__float_as_int", "float_of": "__int_as_float"}
    files = (Path(__file__).with_name(name).read_text() for name in ("prelude.cuh", "indexed.cuh", "tiles.cuh"))
    return "\n".join([*(f"#define {name} {value}" for name, value in macros.items()), "", PRELUDE, *files, ""])


class Launch:
    """Independent jobs as one kernel. prelude.cuh describes its table."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs = jobs
        self.accesses = [access for job in jobs for access in job.accesses]
        self.blocks = sum(job.blocks for job in jobs)
        self.stride = 1 + max(len(job.accesses) + len(job.numbers) for job in jobs)
        self._functions = sorted({job.function for job in jobs})
        self.kernel = named_by_content("kernel", self._functions)

    def definition(self) -> str:
        *others, last = self._functions
        calls = [f"if (job.function == {number}) return {name}(job);" for number, name in enumerate(others)]
        parameters = "const int64 *__restrict__ table, int32 jobs, int32 stride, Fault *fault, int32 round"
        body = ["const Job job = find_job(table, jobs, stride, fault, round);", *calls, f"{last}(job);"]
        return "\n".join(braced(f"KERNEL {self.kernel}({parameters})", body))

    def table(self, address: Callable[[Access], int], number: Callable[[str | None], int]) -> list[int]:
        words = list(itertools.accumulate((job.blocks for job in self.jobs[:-1]), initial=0))
        for job in self.jobs:
            record = [self._functions.index(job.function), *map(address, job.accesses)]
            record += [value if isinstance(value, int) else number(value) for value in job.numbers]
            words += record + [0] * (self.stride - len(record))
        return words


def _external_steps(external: External) -> Iterator[Step]:
    """It takes addresses that do not follow the frame, so arguments and results go through temporaries."""
    source, result = external.accesses
    given, staged = (temporary(x.buffer.dtype, x.layout.shape) if moves(x.buffer) else x for x in (source, result))
    if given is not source:
        yield copy_job(source, given)
    yield Callback([given, written(staged)], external.function)
    if staged is not result:
        yield copy_job(staged, result)


def _steps(kernel: Kernel) -> Sequence[Step]:
    match kernel:
        case Loop():
            return loop_jobs(kernel)
        case Scatter():
            return scatter_jobs(kernel)
        case Scan():
            return [scan_job(kernel)]
        case Check():
            return [check_job(kernel)]
        case Contraction():
            return list(product_steps(kernel))
        case Repeat():
            body = [step for inner in kernel.body for step in _steps(inner)]
            touched = dict.fromkeys((access.buffer, access.writes) for step in body for access in step.accesses)
            return [Rounds([Access(x, dense(x.shape), writes) for x, writes in touched], body, kernel.rounds)]
    return list(_external_steps(kernel))


class Repeated:
    """Steps that are queued once for each round. They are the same kernels each time, told which round it is."""

    def __init__(self, rounds: Rounds) -> None:
        self.rounds, self.accesses, self.count, self.steps = (
            rounds,
            rounds.accesses,
            rounds.count,
            _planned(rounds.body),
        )


Planned = Launch | Product | Callback | Repeated


def _planned(steps: Sequence[Step]) -> list[Planned]:
    return [Launch(x) if isinstance(x, list) else Repeated(x) if isinstance(x, Rounds) else x for x in schedule(steps)]


class Plan:
    def __init__(self, program: Program) -> None:
        self._kernels = {step: kernel for kernel in program.kernels for step in _steps(kernel)}
        self.steps = _planned(list(self._kernels))
        distinct = [each for step in self.steps for each in (step.steps if isinstance(step, Repeated) else [step])]
        self.launches = [step for step in distinct if isinstance(step, Launch)]
        self.products = [step for step in distinct if isinstance(step, Product)]

    def kernels_in(self, step: Planned) -> list[Kernel]:
        """The program's kernels that one of `steps` does all or part of."""
        parts = step.jobs if isinstance(step, Launch) else [step.rounds if isinstance(step, Repeated) else step]
        return [self._kernels[part] for part in parts]

    def source(self) -> str:
        jobs = {job.function: job for launch in self.launches for job in launch.jobs}
        kernels = {launch.kernel: launch for launch in self.launches}
        definitions = [job.definition() for job in jobs.values()] + [launch.definition() for launch in kernels.values()]
        return prelude() + "\n\n".join(definitions)

    def listing(self) -> str:
        steps = [f"//   {_summary(step)}; {_traffic(step):,} bytes" for step in self.steps]
        products, traffic = len(self.products), sum(map(_traffic, self.steps))
        totals = f"// In all: {len(self.launches)} kernels and {products} cuBLAS calls, which touch {traffic:,} bytes."
        return "\n".join([self.source(), "", "// The step runs, in order:", *steps, totals, ""])


def _traffic(step: Planned) -> int:
    """The bytes that it reads, and those that it writes, as if it had a perfect cache that started empty."""
    if isinstance(step, Launch):
        return sum(job.traffic or sum(map(footprint, job.accesses)) for job in step.jobs)
    if isinstance(step, Repeated):
        return step.count * sum(map(_traffic, step.steps))
    return sum(map(footprint, step.accesses))


def _summary(step: Planned) -> str:
    if isinstance(step, Launch):
        return f"{step.kernel}<<<{step.blocks}, {THREADS}>>>: {', '.join(job.kind for job in step.jobs)}"
    if isinstance(step, Product):
        a, b, _ = (access.layout.shape for access in step.accesses)
        return f"cuBLAS: {a} @ {b}"
    if isinstance(step, Repeated):
        return f"repeat {step.count} times: [{'; '.join(map(_summary, step.steps))}]"
    return "external"
