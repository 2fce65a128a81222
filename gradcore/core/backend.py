"""What gradcore asks of a device, with a portable default for any array-API library. Internal."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import array_api_compat
import numpy as np

from gradcore.core import dtypes
from gradcore.core.dtypes import dtype
from gradcore.core.errors import DeviceError
from gradcore.core.layout import Shape, dense
from gradcore.core.primitives import Array, Formula, Namespace

if TYPE_CHECKING:
    from gradcore.core.arena import Arena
    from gradcore.core.devices import device
    from gradcore.core.steps import Compiled, Operand, Operation, Outline, Step

Block: TypeAlias = Any
HostArray: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"


class CannotCompile(Exception):
    """The work has to run op by op. The message says why."""


class Timing(NamedTuple):
    kernel: str
    #: For each primitive in the kernel, the position of its step among those that were compiled.
    sources: Sequence[int]
    seconds: float


class Flight(Protocol):
    """A program that runs while Python goes on. Any thread may wait for it."""

    def wait_for(self, array: Array) -> None:
        """Until an array that it writes is complete."""

    def land(self) -> None:
        """Until it is over."""


class Executable(Protocol):
    temporary_bytes: int
    #: While it is a list, each call adds the time of each kernel to it.
    timings: list[Timing] | None

    def __call__(
        self, inputs: Sequence[Array], numbers: Sequence[float], scratch: Block, offset: int, /
    ) -> list[Array]:
        """Run once, with the temporaries at `offset` in `scratch`, and return the results in new arrays."""


class Flier(Executable, Protocol):
    """The executable of a device that `flies`."""

    def can_fly(self) -> bool:
        """Whether `fly` would gain anything just now."""

    def fly(
        self,
        inputs: Sequence[Array],
        numbers: Sequence[float],
        scratch: Block,
        offset: int,
        results: list[Array] | None,
        may_fail: bool,
        /,
    ) -> tuple[list[Array], Flight]:
        """Start a run after any earlier flight, into `results` or new arrays. If it `may_fail`, wait for its checks."""


class Backend:
    """One device. This default computes through the standard alone: it cannot carve memory or generate code."""

    alignment = 64
    #: Whether the array library compiles a kernel for each new kind of op, so that one program is the cheaper start.
    compiles_each_op = False
    #: Whether slices, transposes and reshapes share memory, which the standard leaves open.
    views_alias = False
    #: Elements that an eager optimizer updates at a time, which bounds its temporaries.
    chunk_size = 1 << 14
    #: Whether ops wait on the tape. Where no code can be generated, waiting would gain nothing.
    defers = False
    #: Whether work is over when its call returns, so that reading a value costs no wait.
    synchronous = True
    #: Whether its executables are `Flier`s. A device that queues all its work has no need of that.
    flies = False
    #: Whether one compilation of a program's kernels can serve other sizes.
    opens_sizes = False
    #: Whether its library compiles a kernel for each new primitive, so that one program is quicker to come by.
    compiles_primitives = False

    def __init__(self, device: device, xp: Namespace) -> None:
        self.device = device
        self.xp = xp
        self._dtypes: dict[object, dtype] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy is the registry's one backend for the device.
        return getattr, (self.device, "_backend")

    # Arrays

    def dtype_of(self, array: Array) -> dtype:
        found = self._dtypes.get(array.dtype)
        if found is None:
            found = self._dtypes[array.dtype] = dtypes.named(str(array.dtype).rpartition(".")[2])
        return found

    def strides(self, array: Array) -> Shape:
        """In elements."""
        return dense(tuple(array.shape)).strides

    def accept(self, array: Array) -> Array:
        """A user's own array, ready to compute on, without a copy where possible."""
        return array

    def export(self, array: Array) -> tuple[Array, object | None]:
        """An array for the user to use at once, and if possible an object that lives as long as any view of it."""
        return array, None

    def copy(self, array: Array) -> Array:
        """A row-major copy."""
        return self.settle(self.evaluate(lambda xp, x: xp.copy(x), (array,), {}), None)

    def from_host(self, array: HostArray) -> Array:
        """A copy on this device."""
        return self.xp.asarray(array, copy=True)

    def hold(self, array: HostArray) -> Array:
        """A copy of a data set that this device can read, even one that it has no room for."""
        return self.from_host(array)

    def to_host(self, array: Array) -> HostArray:
        """The values as a NumPy array, which may share memory."""
        default = self.xp.__array_namespace_info__().default_device()
        return np.from_dlpack(array if array.device == default else array_api_compat.to_device(array, default))

    def evaluate(
        self, formula: Formula, args: Sequence[Any], options: Mapping[str, Any], arena: Arena | None = None
    ) -> Any:
        """Run `formula(xp, *args, **options)`, with each primitive's result in `arena` if there is one."""
        return formula(self.xp, *args, **options)

    def settle(self, array: Array, arena: Arena | None) -> Array:
        """A formula's result as a row-major array that lies in `arena`, if there is one."""
        if arena is not None:
            arena.carve(array.size * self.dtype_of(array).itemsize)
        return array

    def write(self, target: Array, value: Array) -> None:
        target[...] = value

    def overlap(self, a: Array, b: Array) -> bool:
        """Whether two arrays may share memory."""
        return True

    def land(self) -> None:
        """Wait for the flight, if there is one, and let go of its memory."""

    def synchronize(self) -> None:
        """Wait for queued work, and raise any index error that it met."""

    def raise_faults(self) -> None:
        """Raise any index error that a compiled step has met. It waits only if there could be one."""

    # Memory

    def has_room(self, nbytes: int) -> bool:
        """Whether data of this size can stay on the device, and leave room to train."""
        return True

    def allocate(self, nbytes: int) -> Block:
        """An aligned block from the device's pool. It goes back when the last array in it is dropped."""
        return None

    def place(self, block: Block, offset: int, shape: Shape, dtype: dtype) -> Array:
        """An uninitialised array at a byte offset in a block."""
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype.name))

    # Generated code

    def outline(self, operation: Operation, operands: Sequence[Operand], options: Mapping[str, Any]) -> Outline | None:
        """What an operation would give, or None if only running it can tell. A device that defers has this."""
        raise NotImplementedError

    def compile(
        self, steps: Sequence[Step], wanted: Sequence[int], permanent: Sequence[bool], sizes_vary: bool
    ) -> Compiled:
        """One program that gives the `wanted` slots. The `permanent` inputs are likely to stay where they are.

        If `sizes_vary`, programs that differ from it only in their sizes are likely.
        """
        raise NotImplementedError

    def note_long_loop(self) -> None:
        """A thread has run enough programs to repay a second of getting ready for more."""

    def host_library(self, source: str, headers: Path) -> ctypes.CDLL:
        """Compile and load C for the processor that Python runs on. Only that one's backend can."""
        raise NotImplementedError

    def require_agreement(self, compiled: Array, op_by_op: Array, what: str) -> None:
        """Raise unless the two differ only by rounding."""
        raise NotImplementedError


def mixed_devices(name: str, first: Backend, second: Backend) -> DeviceError:
    return DeviceError(f"{name} got tensors on {first.device} and on {second.device}. Move one with .to(device).")
