"""CuPy behind the Backend interface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from gradcore.compiler.backend import CompilingBackend
from gradcore.compiler.program import Program
from gradcore.core.arena import Arena
from gradcore.core.backend import Block, Executable, HostArray
from gradcore.core.devices import device
from gradcore.core.dtypes import dtype
from gradcore.core.layout import Shape
from gradcore.core.primitives import Array, Formula
from gradcore_cuda.cublas import Cublas
from gradcore_cuda.executable import CudaExecutable
from gradcore_cuda.faults import Faults
from gradcore_cuda.gpu import ALIGNMENT, Gpu
from gradcore_cuda.primitives import CupyPrimitives
from gradcore_cuda.uploads import Uploads


def _carve(arena: Arena, nbytes: int) -> Block:
    block, offset = arena.carve(nbytes)
    return block + offset


def _addresses(array: Array) -> range:
    """From an array's lowest byte to its highest."""
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return range(array.data.ptr + low, array.data.ptr + high + array.itemsize) if array.size else range(0)


class CudaBackend(CompilingBackend):
    alignment = ALIGNMENT
    compiles_each_op = True
    views_alias = True
    chunk_size = 1 << 22
    synchronous = False
    compiles_primitives = True

    def __init__(self, index: int) -> None:
        self.gpu = Gpu(index)
        self.cupy = self.gpu.cupy
        self.faults = Faults(self.gpu)
        self._uploads = Uploads(self.gpu)
        super().__init__(device("cuda", index), CupyPrimitives(self.gpu))

    def strides(self, array: Array) -> Shape:
        return tuple(stride // array.itemsize for stride in array.strides)

    def accept(self, array: Array) -> Array:
        with self.gpu.active() as theirs:
            if theirs.ptr != self.gpu.stream.ptr:
                self.gpu.stream.wait_event(theirs.record())
        return array

    def export(self, array: Array) -> tuple[Array, object | None]:
        self.faults.raise_any()
        with self.gpu.active() as theirs:
            if theirs.ptr != self.gpu.stream.ptr:
                theirs.wait_event(self.gpu.stream.record())
        return array, None

    def from_host(self, array: HostArray) -> Array:
        return self._uploads.copy(array)

    def hold(self, array: HostArray) -> Array:
        return self._uploads.copy(array) if self.has_room(array.nbytes) else self._uploads.pin(array)

    def to_host(self, array: Array) -> HostArray:
        self.faults.raise_any()
        with self.gpu.active():
            values: HostArray = array.get()
        return values

    def evaluate(
        self, formula: Formula, args: Sequence[Any], options: Mapping[str, Any], arena: Arena | None = None
    ) -> Any:
        with self.gpu.active():
            if arena is None:
                return formula(self.xp, *args, **options)
            with self.cupy.cuda.using_allocator(partial(_carve, arena)):
                return formula(self.xp, *args, **options)

    def settle(self, array: Array, arena: Arena | None) -> Array:
        if array.flags.c_contiguous and (arena is None or any(array.data.mem is block.mem for block in arena.blocks())):
            return array
        return self.evaluate(lambda xp: xp.copy(array), (), {}, arena)

    def write(self, target: Array, value: Array) -> None:
        with self.gpu.active():
            if not isinstance(value, self.cupy.ndarray):
                target[...] = value
                return
            # Dense arrays are copied by the driver, for which overlap is undefined.
            value = self.xp.copy(value) if self.overlap(target, value) else value
            if not target.flags.c_contiguous:
                target[...] = value
            elif value.flags.c_contiguous and (value.shape, value.dtype) == (target.shape, target.dtype):
                target.data.copy_from_device_async(value.data, value.nbytes)
            else:
                # Flat if it can be, since CuPy compiles a kernel for each number of axes.
                (target if value.ndim else target.reshape(-1))[...] = value

    def overlap(self, a: Array, b: Array) -> bool:
        # Not CuPy's may_share_memory, which takes two imports of the same memory for strangers.
        first, second = _addresses(a), _addresses(b)
        return max(first.start, second.start) < min(first.stop, second.stop)

    def synchronize(self) -> None:
        with self.gpu.active():
            self.gpu.stream.synchronize()
        self.faults.raise_any()

    def raise_faults(self) -> None:
        self.faults.raise_any()

    def has_room(self, nbytes: int) -> bool:
        return 2 * nbytes <= self.gpu.free_bytes()

    def allocate(self, nbytes: int) -> Block:
        return self.gpu.allocate(nbytes)

    def place(self, block: Block, offset: int, shape: Shape, dtype: dtype) -> Array:
        return self.cupy.ndarray(shape, dtype.numpy, block + offset)

    @cached_property
    def cublas(self) -> Cublas:
        return Cublas(self.gpu)

    def load(self, program: Program) -> Executable:
        with self.gpu.lock, self.gpu.active():
            return CudaExecutable(self, program)
