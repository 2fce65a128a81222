"""NumPy behind the Backend interface."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gradcore.compiler.backend import CompilingBackend
from gradcore.compiler.program import Program
from gradcore.core.arena import Arena
from gradcore.core.backend import Block, Executable, HostArray
from gradcore.core.devices import device
from gradcore.core.dtypes import dtype
from gradcore.core.errors import DTypeError
from gradcore.core.layout import Shape
from gradcore.core.primitives import Array, Formula
from gradcore.core.steps import Operand, Operation, Outline
from gradcore_cpu import bfloat16, flight, toolchain
from gradcore_cpu.executable import CpuExecutable
from gradcore_cpu.placement import carve, evaluate_placed
from gradcore_cpu.pool import ALIGNMENT, Pool
from gradcore_cpu.primitives import NumpyPrimitives, require_writeable

#: NumPy is quicker at a longer one, even though that splits the tape.
_LONGEST_COMPILED_SORT = 128


class CpuBackend(CompilingBackend):
    alignment = ALIGNMENT
    views_alias = flies = opens_sizes = True

    def __init__(self) -> None:
        super().__init__(device("cpu"), NumpyPrimitives())
        self._pool = Pool()

    def strides(self, array: Array) -> Shape:
        return tuple(stride // array.itemsize for stride in array.strides)

    def accept(self, array: Array) -> Array:
        if type(array) is not np.ndarray and np.ma.is_masked(array):
            raise DTypeError("A masked array's mask would be lost. Fill it first, with array.filled(value).")
        array = np.asarray(array)
        usable = array.flags.aligned and array.dtype.isnative
        return array if usable else array.astype(array.dtype.newbyteorder("="))

    def export(self, array: Array) -> tuple[Array, object | None]:
        # NumPy makes a view's base the first array whose own base is something else.
        if array.dtype.kind == "V":  # The buffer protocol has no bfloat16.
            bits, loan = self.export(array.view(np.uint16))
            return bits.view(array.dtype), loan
        lent = np.asarray(memoryview(array.view())) if array.size else array.view()
        return lent, lent

    def copy(self, array: Array) -> Array:
        return np.array(array, order="C")

    def from_host(self, array: HostArray) -> Array:
        return np.array(array, order="C")

    def to_host(self, array: Array) -> HostArray:
        return np.asarray(array)

    def evaluate(
        self, formula: Formula, args: Sequence[Any], options: Mapping[str, Any], arena: Arena | None = None
    ) -> Any:
        if arena is None:
            return formula(self.xp, *args, **options)
        return evaluate_placed(self.xp, formula, args, options, arena)

    def settle(self, array: Array, arena: Arena | None) -> Array:
        array = np.asarray(array, order="C")
        if not array.flags.writeable:
            array = array.copy()
        if arena is None or any(np.may_share_memory(array, block) for block in arena.blocks()):
            return array
        placed = carve(arena, array.shape, array.dtype)
        placed[...] = array
        return placed

    def write(self, target: Array, value: Array) -> None:
        require_writeable(target)
        target[...] = value

    def overlap(self, a: Array, b: Array) -> bool:
        return bool(np.may_share_memory(a, b))

    def land(self) -> None:
        flight.land()

    synchronize = land

    def allocate(self, nbytes: int) -> Block:
        flight.land()  # It may be all that still holds a dropped model's memory.
        return self._pool.allocate(nbytes)

    def place(self, block: Block, offset: int, shape: Shape, dtype: dtype) -> Array:
        return np.ndarray(shape, dtype.numpy, block, offset)

    def outline(self, operation: Operation, operands: Sequence[Operand], options: Mapping[str, Any]) -> Outline | None:
        found = super().outline(operation, operands, options)
        return None if found is not None and found.longest_sort > _LONGEST_COMPILED_SORT else found

    def require_compiler(self) -> None:
        toolchain.find()

    def multiplies_bfloat16(self) -> bool:
        return bfloat16.is_quicker(toolchain.find().target)

    def load(self, program: Program) -> Executable:
        return CpuExecutable(program, self._pool)

    def host_library(self, source: str, headers: Path) -> ctypes.CDLL:
        found = toolchain.find()
        return toolchain.build(found._replace(command=(*found.command, "-I", str(headers))), source)
