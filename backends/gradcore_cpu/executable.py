"""A program linked to its memory, which runs in one native call."""

from __future__ import annotations

import ctypes
import struct
import threading
import weakref
from collections.abc import Sequence
from functools import partial
from itertools import chain
from operator import call
from typing import Any

import numpy as np

from gradcore.compiler.memory import plan_memory
from gradcore.compiler.program import Access, Check, Contraction, External, Program, Repeat, buffers_of, described
from gradcore.core.backend import Block, HostArray, Timing
from gradcore_cpu import contraction, flight, libraries
from gradcore_cpu.flight import CpuFlight, Memory
from gradcore_cpu.kernels import Launch, generate, work
from gradcore_cpu.pool import ALIGNMENT, DATA_FIELD, Pool, address, aligned_memory
from gradcore_cpu.threads import get_num_threads

# Every pointer is an offset from a base: null for fixed addresses, the temporaries, then each argument and result.
_FIXED, _TEMPORARIES, _FIRST_ARGUMENT = range(3)
_PACE_WORDS, _CALLS_ON_TRIAL = 6, 16
#: Less work than this, about 20 microseconds, does not repay being handed to another thread.
_BRIEF_WORK, _BRIEF_BYTES = 1 << 17, 1 << 16
#: From this size malloc hands freed memory back to the system, and each step would fault its results in again.
_POOLED_BYTES = 128 << 10


def _callback(kernel: External, raised: list[BaseException]) -> Any:
    """A Python function as a kernel. Its exception stops the step, to be raised once the native call is over."""

    def view(access: Access, pointer: int) -> HostArray:
        dtype = np.dtype(access.buffer.dtype)
        memory = (ctypes.c_char * (access.layout.size * dtype.itemsize)).from_address(pointer)
        return np.ndarray(access.layout.shape, dtype, memoryview(memory))

    def entry(pointers: Any, begin: int, end: int) -> int:
        try:
            kernel.function(*map(view, kernel.accesses, pointers[:2]))
        except BaseException as error:
            raised.append(error)
        return len(raised)

    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_void_p), ctypes.c_int64, ctypes.c_int64)(entry)


class CpuExecutable:
    timings: list[Timing] | None = None

    def __init__(self, program: Program, pool: Pool) -> None:
        generated = generate(program)
        self._launches = generated.launches
        self._libraries = libraries.load(generated)
        self._runtime = self._libraries.runtime
        #: What makes the array for each result.
        self._results = [
            partial(pool.empty if x.nbytes >= _POOLED_BYTES else np.empty, x.shape, np.dtype(x.dtype))
            for x in program.results
        ]
        inputs = [buffer.index for kind in ("argument", "state") for buffer in buffers_of(program.kernels, kind)]
        #: For each input that the program uses, its base.
        self._arguments = {index: base for base, index in enumerate(inputs, _FIRST_ARGUMENT)}
        self._offsets, self.temporary_bytes = plan_memory([x.accesses for x in self._launches], ALIGNMENT)
        self._scratch: tuple[weakref.ref[Block], int] | None = None
        is_brief = sum(map(work, program.kernels)) < _BRIEF_WORK and self.temporary_bytes <= _BRIEF_BYTES
        #: A brief program has temporaries of its own, so that it can run beside a flight.
        self._own_scratch = aligned_memory(self.temporary_bytes) if is_brief else None
        written = {x.buffer: row for row, launch in enumerate(self._launches, 1) for x in launch.accesses if x.writes}
        #: After how many rows each result is complete, and every check has passed.
        self._result_rows = [written.get(buffer, 0) for buffer in program.results]
        self._checked_rows = max([n for n, x in enumerate(self._launches, 1) if isinstance(x.kernel, Check)], default=0)
        # The C struct Step: its pace, six fields, the bases, and then the scalars.
        words = 6 + _FIRST_ARGUMENT + len(self._arguments) + len(self._results)
        self._step = (ctypes.c_int64 * (_PACE_WORDS + words + program.scalar_count))()
        if program.sizes_vary:  # Most such programs have too few calls to repay a trial of fewer threads.
            self._step[0] = _CALLS_ON_TRIAL
        self._scalar_count = program.scalar_count
        self._pack = struct.Struct(f"{words}Q{program.scalar_count}d").pack_into
        self._scalars_address = ctypes.addressof(self._step) + 8 * (_PACE_WORDS + words)
        #: What the table points to besides buffers, which must live as long as it does.
        self._pointed_to: list[object] = []
        #: By the id of each check: its bounds, and then the value that it found outside them.
        self._bounds: dict[int, HostArray] = {}
        self._raised: list[BaseException] = []
        self._times = np.zeros(len(self._launches), np.int64)
        self._table_address = self._table(self._launches)

    def _table(self, launches: Sequence[Launch]) -> int:
        return self._kept(np.array([*chain(*map(self._row, launches)), 0], np.int64))

    def _kept(self, record: HostArray) -> int:
        self._pointed_to.append(record)
        return address(record)

    def _place(self, access: Access) -> tuple[int, int]:
        buffer, offset = access.buffer, access.byte_offset
        if buffer.kind == "temporary":
            return _TEMPORARIES, self._offsets[buffer] + offset
        if buffer.kind == "result":
            return _FIRST_ARGUMENT + len(self._arguments) + buffer.index, offset
        if buffer.kind == "scalars":
            return _FIXED, self._scalars_address + offset
        return self._arguments[buffer.index], offset

    def _row(self, launch: Launch) -> list[int]:
        """The C struct Row."""
        kernel, items = launch.kernel, launch.items
        entry: Any = self._libraries.kernels.get(launch.function)
        pointers = [
            (*self._place(access), access.advance * access.buffer.itemsize, gap * access.buffer.itemsize)
            for access, gap in zip(launch.accesses, launch.gaps or [0] * len(launch.accesses), strict=True)
        ]
        fixed: list[int] = []
        if isinstance(kernel, Contraction):
            (a, b, _), library = kernel.accesses, self._libraries.products[libraries.products_of(launch)]
            entry = library[launch.function]
            if launch.windows:
                fixed = [self._kept(np.array(launch.windows, np.int64))]
            else:
                plan = contraction.plan(library, a.layout, b.layout, kernel.batch, kernel.depth, launch.prepacked)
                self._pointed_to.append(plan)
                fixed, items = [address(plan.record)], plan.items[launch.function]
        elif isinstance(kernel, Repeat):
            entry, pointers = self._runtime.repeat, []
            fixed = [ctypes.addressof(self._step), self._table(launch.body), kernel.rounds]
        elif isinstance(kernel, Check):
            self._bounds[id(kernel)] = bounds = np.array([kernel.low, kernel.high, 0], np.int64)
            fixed = [address(bounds)]
        elif isinstance(kernel, External):
            self._pointed_to.append(entry := _callback(kernel, self._raised))
        elif launch.sizes is not None:
            words = np.array(launch.sizes.integers, np.int64), np.array(launch.sizes.floats, np.float64).view(np.int64)
            fixed = [self._kept(np.concatenate([*words, [0]]))]
        pointers += [(_FIXED, word, 0, 0) for word in fixed]
        function = ctypes.cast(entry, ctypes.c_void_p).value or 0
        return [function, items, launch.most_threads, len(pointers), *chain(*pointers)]

    def _fill_step(
        self, inputs: Sequence[HostArray], scalars: Sequence[float], scratch: Block, offset: int, results: list[Any]
    ) -> list[HostArray]:
        """Gives the arrays that the Step now names. A flight lands first, unless this program can run beside it."""
        arrays = [*map(inputs.__getitem__, self._arguments), *results]
        if self._own_scratch is not None:
            scratch, offset = self._own_scratch, 0
        if self._scratch is None or self._scratch[0]() is not scratch:
            self._scratch = weakref.ref(scratch), address(scratch)
        times = 0 if self.timings is None else address(self._times)
        header = self._table_address, times, get_num_threads(), 0, len(arrays), DATA_FIELD
        fields = *header, 0, self._scratch[1] + offset, *map(id, arrays), *scalars[: self._scalar_count]
        if self._own_scratch is None:
            flight.land()
        self._pack(self._step, 8 * _PACE_WORDS, *fields)
        return arrays

    def can_fly(self) -> bool:
        return self._own_scratch is None and get_num_threads() > 1 and threading.current_thread() is CpuFlight.starter

    def fly(
        self,
        inputs: Sequence[HostArray],
        scalars: Sequence[float],
        scratch: Block,
        offset: int,
        results: list[HostArray] | None,
        may_fail: bool,
    ) -> tuple[list[HostArray], CpuFlight]:
        results = results or list(map(call, self._results))
        arrays = self._fill_step(inputs, scalars, scratch, offset, results)
        started = CpuFlight(self._runtime, Memory(results, self._result_rows, (self, arrays, scratch)))
        started.start(self._step)
        if may_fail and (stopped_by := started.wait_for_rows(self._checked_rows)):
            started.land()
            raise self._fault(stopped_by - 1)
        return results, started

    def __call__(
        self, inputs: Sequence[HostArray], scalars: Sequence[float], scratch: Block, offset: int
    ) -> list[HostArray]:
        results = list(map(call, self._results))
        self._fill_step(inputs, scalars, scratch, offset, results)
        if stopped_by := self._runtime.run_step(self._step):
            raise self._raised.pop() if self._raised else self._fault(stopped_by - 1)
        if self.timings is not None:
            for launch, nanoseconds in zip(self._launches, self._times.tolist(), strict=True):
                name = "packing" if launch.function == "pack_all" else described(launch.kernel)
                self.timings.append(Timing(name, launch.kernel.sources, nanoseconds / 1e9))
        return results

    def _fault(self, number: int) -> Exception:
        check = self._launches[number].kernel
        assert isinstance(check, Check)
        return check.error(int(self._bounds[id(check)][2]))
