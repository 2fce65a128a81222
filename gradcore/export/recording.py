"""A model's steps, taken down in the tape's own terms. No arithmetic is done, so any size of input costs the same."""

from __future__ import annotations

import gc
import itertools
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import numpy as np

from gradcore.compiler import tracing
from gradcore.core import batched
from gradcore.core.backend import Backend, HostArray, mixed_devices
from gradcore.core.context import changed, context
from gradcore.core.devices import backend_for
from gradcore.core.errors import ExportError, users_frame
from gradcore.core.form import Form, form_of
from gradcore.core.precision import formula_for
from gradcore.core.primitives import Array, Namespace
from gradcore.core.steps import Operand, Operation, Outline, Step
from gradcore.core.storage import Elements, Failure, Storage
from gradcore.core.tape import Placed, Tape, run_tapes, tapes
from gradcore.core.tensor import Tensor, showing
from gradcore.core.views import read_through, write_through
from gradcore.ops.conversion import clone

#: An op whose results can only be learned by running it is tried on zeros, up to this size.
_MOST_TRIED_BYTES = 1 << 27
_READERS = {"bool": "A branch on a tensor", "getitem": "Indexing by a mask or a 0-d tensor", "array": "NumPy"}
_ZEROS = Operation()
_ZEROS.name, _ZEROS.forward = "empty", lambda xp, *, shape, kind: xp.zeros(shape, dtype=getattr(xp, kind))

#: A module's tensors, each with its name and its values on the host.
Weights = Mapping[Storage, tuple[str, HostArray]]


@dataclass
class Recording:
    """Slot `~n` is the nth input, and the constants follow. No step writes to either."""

    inputs: Sequence[Form]
    steps: list[Step] = field(default_factory=list)
    #: Each step's op, with the user's line.
    origins: dict[Step, str] = field(default_factory=dict)
    constants: dict[int, HostArray] = field(default_factory=dict)
    #: Of the constants that are a module's.
    names: dict[int, str] = field(default_factory=dict)
    #: The slots whose values depend on the inputs.
    varying: set[int] = field(default_factory=set)
    outputs: list[Operand] = field(default_factory=list)
    #: The user's functions that are known to have run.
    callers: set[CodeType] = field(default_factory=set)

    def add_constant(self, array: HostArray) -> int:
        self.constants[slot := ~(len(self.inputs) + len(self.constants))] = array
        return slot

    def steps_for(self, wanted: Iterable[int]) -> list[Step]:
        needed, found = set(wanted), []
        for step in reversed(self.steps):
            written = [step.operands[position].where for position in step.operation.writes]
            if not needed.isdisjoint([*range(step.first_slot, step.next_slot), *written]):
                needed.update(step.slots_read())
                found.append(step)
        return found[::-1]

    def replay(
        self,
        wanted: Sequence[int],
        xp: Namespace,
        given: Callable[[int], Array],
        run: Callable[[Step, list[Any]], Any],
        begin: Callable[[Step], None] = lambda step: None,
    ) -> list[Array]:
        """The `wanted` slots, as arrays of `xp`. `given` gives an input or constant, and `run` a step's results."""
        values: dict[int, Array] = {}

        def whole(slot: int) -> Array:
            return values[slot] if slot in values else values.setdefault(slot, given(slot))

        for step in self.steps_for(wanted):
            begin(step)
            operation = step.operation
            unread = () if operation.reads_targets else operation.writes
            arguments = [
                None if at in unread else where if kind is None else read_through(xp, whole(where), kind.views)
                for at, (where, kind) in enumerate(step.operands)
            ]
            results = found if isinstance(found := run(step, arguments), tuple) else (found,)
            for position, value in zip(operation.writes, results, strict=False):
                where, form = step.operands[position]
                value = xp.astype(value if hasattr(value, "shape") else xp.asarray(value), form.dtype.numpy)
                values[where] = write_through(xp, whole(where), value, form.views)
            if not operation.writes:
                values.update(enumerate(results, step.first_slot))
        return [whole(slot) for slot in wanted]

    @np.errstate(all="ignore")
    def value_of(self, slot: int) -> HostArray:
        """Of a slot that does not depend on the inputs."""
        xp = backend_for("cpu").xp

        def run(step: Step, arguments: list[Any]) -> Any:
            return formula_for(step.operation, arguments, step.options)(xp, *arguments, **step.options)

        return np.array(self.replay([slot], xp, self.constants.__getitem__, run)[0], order="C")


def _users_line() -> str:
    frame, _ = users_frame()
    return f"at line {frame.f_lineno} of {frame.f_code.co_filename}"


def _reader() -> str:
    """The function of ours that is reading values, as the user would know it."""
    known = ("gradcore.core.tensor", "gradcore.ops.", "gradcore.nn.functional.", "gradcore.nn.utils.")
    user, reader = users_frame()[0], "An op"
    for frame, _ in itertools.takewhile(lambda entry: entry[0] is not user, traceback.walk_stack(sys._getframe())):
        if frame.f_globals["__name__"].startswith(known) and "<locals>" not in frame.f_code.co_qualname:
            name = frame.f_code.co_name.strip("_")
            reader = _READERS.get(name, f"{name}()")
    return reader


class _Recorded(Storage):
    """Its values are what the recording says."""

    __slots__ = ()
    recorder: _Recorder

    def values(self) -> Array:
        return self.recorder.read(self)


class _Recorder:
    def __init__(self, inputs: Sequence[Form], weights: Weights) -> None:
        self.recording, self.weights = Recording(inputs), weights
        self.slots = weakref.WeakKeyDictionary[Storage, int]()
        self.backends = weakref.WeakKeyDictionary[Storage, Backend]()
        #: The storages that the model filled from its own data, and those that it wrote to with the step's origin.
        self.adopted = weakref.WeakSet[Storage]()
        self.overwritten = weakref.WeakKeyDictionary[Storage, str]()
        self.is_drawing = False
        self._last = Step()

    def pending(self, slot: int, backend: Backend) -> Storage:
        storage = _Recorded()
        storage.recorder, storage.stale = self, True
        self.slots[storage], self.backends[storage] = slot, backend
        return storage

    def read(self, storage: Storage) -> Array:
        if self.slots[storage] in self.recording.varying:
            raise ExportError(
                f"{_reader()}, {_users_line()}, reads values that depend on the inputs, and the file would hold only "
                "what follows from this example's. Choose with gradcore.where, keep shapes independent of values, "
                "or move that part out of the exported model."
            )
        return self.backends[storage].from_host(self.recording.value_of(self.slots[storage]))

    def note_draw(self, key: tuple[int, int]) -> tuple[int, int]:
        self.is_drawing = True
        return key

    def operand(self, x: Any) -> Operand:
        x = x.value if type(x) is Placed else x
        if not isinstance(x, Elements):
            return Operand(x, None)
        storage = x._storage
        if storage not in self.slots:
            name, array = self.weights.get(storage) or ("", x._form.backend.to_host(storage.values()))
            is_fleeting = not storage.permanent and storage.is_shared()
            self.slots[storage] = slot = self.recording.add_constant(array.copy() if is_fleeting else array)
            self.recording.names[slot] = name
        return Operand(self.slots[storage], x._form)

    def prepare_target(self, target: Tensor, name: str) -> None:
        """Give what is about to be overwritten a slot of its own. The memory behind it is never touched."""
        storage, whole = target._storage, target._form.whole
        if self.slots.get(storage, -1) >= 0:
            return
        if storage in self.slots or storage in self.adopted or storage.permanent or storage.foreign:
            slot = self.slots[clone(showing(storage, whole))._storage]
        else:
            slot = self.add(whole.backend, _ZEROS, [], {"shape": whole.sizes, "kind": whole.dtype.name}).first_slot
        if not isinstance(storage, _Recorded):
            self.overwritten[storage], storage.__class__ = f"{name}, {_users_line()}", _Recorded
            vars(storage)["recorder"] = self
        self.slots[storage], self.backends[storage] = slot, whole.backend

    def add(self, backend: Backend, operation: Operation, given: Sequence[Any], options: Mapping[str, Any]) -> Step:
        recording, origin = self.recording, f"{operation.name}, {_users_line()}"
        if self.is_drawing:
            raise ExportError(
                f"{origin}, draws random numbers, which a file cannot do. Export the model in eval mode, or give it "
                "the random numbers as an input."
            )
        operands = [self.operand(x) for x in given]
        forms = [kind for _, kind in operands if kind is not None]
        if other := next((form.backend for form in forms if form.backend is not backend), None):
            raise mixed_devices(operation.name, backend, other)
        varies = any(kind is not None and where in recording.varying for where, kind in operands)
        outline = tracing.outline(backend, operation, operands, options) if operation.defers else None
        if (varies and not operation.defers) or (outline is not None and outline.acts):
            raise ExportError(f"{origin}, cannot be exported: it calls a library that the file would not have.")
        outline = outline or self._tried(backend, operation, operands, options)
        step = self._last = Step(self._last, None, operation, operands, options, outline)
        recording.steps.append(step)
        recording.origins[step] = origin
        recording.callers.add(users_frame()[0].f_code)
        if varies:
            recording.varying.update(range(step.first_slot, step.next_slot))
            recording.varying.update(operands[position].where for position in operation.writes)
        return step

    @np.errstate(all="ignore")
    def _tried(
        self, backend: Backend, operation: Operation, operands: Sequence[Operand], options: Mapping[str, Any]
    ) -> Outline:
        """For an op that the compiler lacks, such as a long sort. A bad call raises its own error here."""
        if any(kind is not None and kind.nbytes > _MOST_TRIED_BYTES for _, kind in operands):
            raise MemoryError(f"The inputs of {operation.name} are too large to export.")
        host = backend_for("cpu")
        arguments = [x if kind is None else np.zeros(kind.shape, kind.dtype.numpy) for x, kind in operands]
        found = formula_for(operation, arguments, options)(host.xp, *arguments, **options)
        results = () if operation.writes else found if isinstance(found, tuple) else (found,)
        forms = tuple([None if x is None else form_of(backend, x.shape, host.dtype_of(x)) for x in results])
        return Outline(forms, primitives=0, saving=0, may_fail=0, bounds=(), acts=False, refused=True)

    def release(self) -> None:
        """Make ordinary storages of those that outlive the call, as in a cache of masks."""
        for storage, slot in list(self.slots.items()):
            if isinstance(storage, _Recorded):
                if storage.array is None and slot not in self.recording.varying:
                    storage.array = storage.values()
                elif storage.array is None:
                    cause = ExportError("it was made during an export, which does no arithmetic.")
                    storage.failure = Failure(cause, threading.get_ident() + 1)
                del storage.recorder
                storage.stale = False
                storage.__class__ = Storage  # type: ignore[assignment]


class _RecordingTape(Tape):
    """Takes a device's place among the thread's tapes. It stays empty itself."""

    exports = True

    def __init__(self, backend: Backend, recorder: _Recorder) -> None:
        super().__init__(backend)
        self.recorder, self.opaque = recorder, True

    def record(
        self, operation: Operation, operands: Sequence[Any], options: Mapping[str, Any], edges: Sequence[Any] = ()
    ) -> tuple[Step | None, list[Any], Sequence[Any]]:
        if batched.levels_among(operands):
            return batched.record(self, operation, operands, options)
        recorder = self.recorder
        slots = [recorder.slots.get(x._storage) for x in operands if isinstance(x, Elements)]
        if not operation.defers and recorder.recording.varying.isdisjoint(slots):
            return None, *self._compute_now(operation, operands, options)
        step = recorder.add(self.backend, operation, operands, options)
        forms = step.outline.results
        return None, [x and recorder.pending(n, self.backend) for n, x in enumerate(forms, step.first_slot)], forms

    def write(
        self,
        operation: Operation,
        rows: Sequence[Sequence[Any]],
        shared: Sequence[Any] = (),
        options: Mapping[str, Any] = {},
    ) -> None:
        for row in rows:
            if batched.levels_among([*row, *shared]):
                batched.write(self, operation, [*row, *shared], options)
                continue
            for position in operation.writes:
                self.recorder.prepare_target(row[position], operation.name)
            self.recorder.add(self.backend, operation, [*row, *shared], options)

    def adopt(self, array: Array) -> Storage:
        self.recorder.adopted.add(storage := super().adopt(array))
        return storage

    def track(self, node: Any, kind: Hashable) -> None:
        pass

    def run(self, may_fly: bool = False) -> None:
        pass


class _RecordingTapes(dict[Backend, Tape]):
    def __init__(self, recorder: _Recorder) -> None:
        self.recorder = recorder

    def __missing__(self, backend: Backend) -> Tape:
        return self.setdefault(backend, _RecordingTape(backend, self.recorder))


def record(function: Callable[[list[Tensor]], list[Tensor]], inputs: Sequence[Form], weights: Weights) -> Recording:
    """What `function` does to tensors of these forms."""
    run_tapes()
    recorder = _Recorder(inputs, weights)
    recording = recorder.recording
    recording.varying.update(~n for n in range(len(inputs)))
    try:
        with changed(tapes, on=_RecordingTapes(recorder)), changed(context, draws=recorder.note_draw):
            arguments = [showing(recorder.pending(~n, form.backend), form) for n, form in enumerate(inputs)]
            recording.outputs = [recorder.operand(clone(x)) for x in function(arguments)]
        if recorder.overwritten:
            gc.collect()
        for origin in recorder.overwritten.values():
            raise ExportError(
                f"{origin}, changes a tensor that outlives the call, and a file keeps nothing from one call to the "
                "next. Export the model in eval mode, or make that state an input and an output."
            )
    finally:
        recorder.release()
    return recording
