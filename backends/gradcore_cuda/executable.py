"""A plan linked to its memory. A call is two launches: one fills the frame, and one runs the graph."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from gradcore.compiler.memory import plan_memory
from gradcore.compiler.program import Access, Check, Kind, Program, buffers_of, described
from gradcore.core.backend import Block, Timing
from gradcore.core.primitives import Array
from gradcore.cuda import get_float32_matmul_precision
from gradcore_cuda import toolchain
from gradcore_cuda.gpu import ALIGNMENT
from gradcore_cuda.graphs import Replay, Work
from gradcore_cuda.jobs import THREADS, USES_TF32, ceil_div, itemsize
from gradcore_cuda.loops import PACK
from gradcore_cuda.plan import FRAME_WORDS, Launch, Plan, Planned, Repeated
from gradcore_cuda.products import Product
from gradcore_cuda.schedule import Callback

if TYPE_CHECKING:
    from gradcore_cuda.backend import CudaBackend

#: Each placing of the state and the temporaries needs a graph of its own. The least recently used goes first.
_MOST_LINKS = 4
_INPUTS: tuple[Kind, ...] = ("argument", "state")


class _Frame:
    """What changes between calls, in device memory: the addresses of arguments and results, and then the scalars."""

    def __init__(self, backend: CudaBackend, module: Any, addresses: int, scalars: int) -> None:
        pieces = ceil_div(addresses + scalars, FRAME_WORDS)
        self._host = np.zeros(pieces, f"V{8 * FRAME_WORDS}")
        self._pack = struct.Struct(f"{addresses}Q{scalars}d").pack_into
        self._kernel = module.get_function("fill_frame")
        self.memory = backend.allocate(self._host.nbytes)
        # CuPy passes a NumPy array of one element by value.
        self._launches = [(self.memory + n * self._host.itemsize, self._host[n : n + 1]) for n in range(pieces)]

    def fill(self, arrays: Sequence[Array], scalars: Sequence[float]) -> None:
        self._pack(self._host.data, 0, *[array.data.ptr for array in arrays], *scalars)
        for arguments in self._launches:
            self._kernel((1,), (FRAME_WORDS,), arguments)


class CudaExecutable:
    """Build it with its device current. A graph holds addresses, and is launched only while they are the inputs'."""

    timings: list[Timing] | None = None

    def __init__(self, backend: CudaBackend, program: Program) -> None:
        self._backend, self._gpu = backend, backend.gpu
        self._state = [buffer.index for buffer in buffers_of(program.kernels, "state")]
        self._scalar_count = program.scalar_count
        self._plan = Plan(program)
        packed = [access for launch in self._plan.launches for job in launch.jobs for access in job.packed]
        #: What the address of an input must be a multiple of, where that is more than its element's size.
        self._alignments = {x.buffer.index: min(PACK * itemsize(x), 16) for x in packed if x.buffer.kind in _INPUTS}
        self._written = {x.index for kind in _INPUTS for x in buffers_of(program.kernels, kind, written=True)}
        self._module = toolchain.load(self._gpu, self._plan.source())
        if self._plan.products:
            self._cublas = backend.cublas
        self._checks = any(isinstance(kernel, Check) for kernel in program.kernels)
        self._arguments = [buffer.index for buffer in buffers_of(program.kernels, "argument")]
        self._results = [(buffer.shape, np.dtype(buffer.dtype)) for buffer in program.results]
        self._frame = _Frame(backend, self._module, len(self._arguments) + len(self._results), program.scalar_count)
        self._offsets, self.temporary_bytes = plan_memory([step.accesses for step in self._plan.steps], ALIGNMENT)
        #: What runs the step, by whether it uses TF32 and is timed, and the addresses of the temporaries and the state.
        self._links: dict[tuple[int, ...], list[Callable[[], None]]] = {}

    def __call__(self, inputs: Sequence[Array], scalars: Sequence[float], scratch: Block, offset: int) -> list[Array]:
        gpu = self._gpu
        with gpu.lock, gpu.active():
            # All that can run out of memory comes before the first launch, so a failed call changes nothing.
            results = list(itertools.starmap(gpu.cupy.ndarray, self._results))
            # A slice can start anywhere, so an input that kernels take to be aligned may need a copy that is.
            copies = {n: inputs[n].copy() for n, size in self._alignments.items() if inputs[n].data.ptr % size}
            given = [copies.get(n, array) for n, array in enumerate(inputs)] if copies else inputs
            stretches = self._linked(scratch + offset, {n: given[n] for n in self._state})
            self._frame.fill([*map(given.__getitem__, self._arguments), *results], scalars[: self._scalar_count])
            for run in stretches:
                self._backend.faults.unread |= self._checks
                run()
            for n in self._written.intersection(copies):
                inputs[n][...] = copies[n]
        return results

    def _linked(self, temporaries: Block, state: Mapping[int, Array]) -> list[Callable[[], None]]:
        tf32 = get_float32_matmul_precision() != "highest"
        key = tf32, self.timings is not None, temporaries.ptr, *[array.data.ptr for array in state.values()]
        self._links[key] = self._links.pop(key, []) or self._link(partial(self._locate, temporaries, state), tf32)
        if len(self._links) > _MOST_LINKS:
            del self._links[next(iter(self._links))]
        return self._links[key]

    def _locate(self, temporaries: Block, state: Mapping[int, Array], access: Access) -> Block:
        """Where an access starts; or for one that moves, its word of the frame."""
        buffer, frame, first_result = access.buffer, self._frame.memory, len(self._arguments)
        match buffer.kind:
            case "argument":
                return frame + 8 * self._arguments.index(buffer.index)
            case "result":
                return frame + 8 * (first_result + buffer.index)
            case "scalars":
                return frame + (8 * (first_result + len(self._results)) + access.byte_offset)
            case "state":
                return state[buffer.index].data + access.byte_offset
        return temporaries + (self._offsets[buffer] + access.byte_offset)

    def _link(self, locate: Callable[[Access], Block], tf32: bool) -> list[Callable[[], None]]:
        """External calls are Python, to be run at every step, so each ends one graph and starts another."""
        cupy, faults = self._gpu.cupy, self._backend.faults

        def number(meaning: str | None) -> int:
            return tf32 if meaning is USES_TF32 else faults.number(meaning)

        tables = [launch.table(lambda access: locate(access).ptr, number) for launch in self._plan.launches]
        words = self._backend.from_host(np.array([*itertools.chain(*tables), 0], np.int64))
        starts = dict(zip(self._plan.launches, itertools.accumulate(map(len, tables), initial=0), strict=False))

        def work_of(step: Planned, round: int = 0) -> Iterator[Work]:
            if isinstance(step, Launch):
                table, kernel = words.data + 8 * starts[step], self._module.get_function(step.kernel)
                arguments = table, np.int32(len(step.jobs)), np.int32(step.stride), faults.record, np.int32(round)
                yield partial(_launch, kernel, step.blocks, arguments)
            elif isinstance(step, Product):
                addresses = [locate(x).ptr + round * x.advance * itemsize(x) for x in step.accesses]
                yield partial(self._cublas.multiply, step, addresses, tf32 or step.fits_tf32)
            elif isinstance(step, Repeated):
                for round, inner in itertools.product(range(step.count), step.steps):
                    yield from work_of(inner, round)

        stretches: list[Callable[[], None]] = []
        work: list[Work] = []
        for step in self._plan.steps:
            if isinstance(step, Callback):
                views = [cupy.ndarray(x.layout.shape, x.buffer.dtype, locate(x)) for x in step.accesses]
                stretches.append(partial(step.function, *views))
            else:
                if not work:
                    stretches.append(Replay(self._gpu, work))
                work += work_of(step)
            if self.timings is not None:
                stretches[-1] = partial(self._timed, step, stretches[-1])
            if self.timings is not None or isinstance(step, Callback):
                work = []
        return stretches

    def _timed(self, step: Planned, run: Callable[[], None]) -> None:
        assert self.timings is not None
        self._gpu.stream.synchronize()
        started = perf_counter()
        run()
        self._gpu.stream.synchronize()
        seconds, (first, *others) = perf_counter() - started, self._plan.kernels_in(step)
        name = described(first) + f" and {len(others)} more" * bool(others)
        self.timings.append(Timing(name, [at for kernel in (first, *others) for at in kernel.sources], seconds))


def _launch(kernel: Any, blocks: int, arguments: tuple[Any, ...], stream: Any) -> None:
    kernel((blocks,), (THREADS,), arguments, stream=stream)
