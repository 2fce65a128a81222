"""The tape: the arithmetic that a thread has asked of a device, and that has not been done yet.

The user's Python always runs. Each op walks one edge of a trie, which knows the form of its result, and the values
are computed when something needs them. docs/architecture.md gives the rules.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gradcore.core import batched, forks
from gradcore.core.backend import Backend, Flight, mixed_devices
from gradcore.core.context import changed, context
from gradcore.core.eager import compute, overwrite
from gradcore.core.errors import GradcoreError, users_frame
from gradcore.core.form import Form, around, form_of
from gradcore.core.interrupts import Uninterrupted, reentrant_lock
from gradcore.core.player import Player, StepFailed
from gradcore.core.primitives import Array
from gradcore.core.steps import Operand, Operation, Outline, Route, Step
from gradcore.core.storage import Elements, Failure, Storage, holding
from gradcore.core.trie import Trie
from gradcore.core.views import read_through

if TYPE_CHECKING:
    from gradcore.core.arena import Arena

#: A tape runs by itself when it has this many steps, or keeps this many bytes of inputs alive.
MOST_STEPS = 1 << 14
MOST_HELD_BYTES = 64 << 20
#: From this length, a tape that tracks no gradients runs when its first op comes round again.
LOOP_STEPS = 256
#: After this many ways to prepare a model's input, a new way runs as a tape of its own until it has come as often.
USUAL_PREPARATIONS = 4
#: Memory that others can see is copied up to this size. An op that reads more of it runs at once.
MOST_COPIED_BYTES = 4 << 20
#: Integers from here on would lose digits among the tape's numbers, so they are part of its structure.
_EXACT = 1 << 53
#: Calling the class would take half as long again.
_allocate, _initialise = object.__new__, Storage.__init__


class _RunFirst(Exception):
    """The op can be recorded only after `tape` has run."""

    def __init__(self, tape: Tape | None) -> None:
        self.tape = tape


class _RunNow(Exception):
    """The op cannot go on the tape as it is: it cannot wait, or is under `vmap`."""


class Placed(NamedTuple):
    """A value, with where an earlier step found it. That holds for as long as the tape has these `marks`."""

    value: Any
    operand: Operand
    marks: object


class Played(NamedTuple):
    route: Route
    inputs: list[Array]
    numbers: list[float]


class Tape:
    # shortcuts.c reads these, and follows `record`, `write`, `_locate`, `pending` and `_let_go`. Change both together.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_claimed",
        "_failure",
        "_inputs",
        "_numbers",
        "_results",
        "backend",
        "lock",
        "marks",
        "position",
    )
    #: Whether its steps are written to a file, and not run.
    exports = False

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        #: Where new tensors go. It changes only while the tape is empty.
        self.arena: Arena | None = None
        self.player = Player(backend)
        #: Another thread runs this tape when it needs a storage that is on it.
        self.lock = reentrant_lock()
        self._hint, self._thread = context.hint, threading.get_ident()
        #: A failure that this tape's thread may not have heard of.
        self._failure: Failure | None = None
        #: While it is a list, it is told of each run, and with None of each op that could not wait.
        self.audience: list[Played | None] | None = None
        self._trie = Trie(backend)
        self._start()
        forks.watch(self)

    def _start(self) -> None:
        self.position = self._trie.root
        #: Names the autograd graph's parts in the steps' keys: a node made here by its step, and any other edge by
        #: its position in this dict. It is a new object for each stretch of tape.
        self.marks: dict[Any, Step | int] = {}
        self.backward_passes = 0
        #: Whether something has been done to the autograd graph that the steps do not show.
        self.opaque = False
        self._inputs: list[Array] = []
        self._claimed: list[Storage] = []
        self._numbers: list[float] = []
        self._results: list[weakref.ref[Storage]] = []
        self._held_bytes = 0
        self._origins: dict[Step, tuple[str, int]] = {}

    # Recording

    def record(
        self, operation: Operation, operands: Sequence[Any], options: Mapping[str, Any], edges: Sequence[Any] = ()
    ) -> tuple[Step | None, list[Any], Sequence[Any]]:
        """Ask for an operation's results: its step unless it ran at once, their storages, and their forms.

        `edges` says where each operand's gradient goes, which is part of the structure.
        """
        while operation.defers and self.backend.defers:
            try:
                with self.lock:
                    if self._failure is not None:
                        self._raise_failure()
                    key: list[Any] = [operation, *options.items()] if options else [operation]
                    self._locate(operation, operands, key)
                    marks = self.marks
                    for edge in edges:
                        key.append(None if edge is None else marks.setdefault(edge, len(marks)))
                    step = self.position.next.get(found := tuple(key))
                    if step is None:
                        places = key[1 + len(options) : len(key) - len(edges)]
                        step = self._grow(self.position, found, operation, _paired(places), options, bool(edges))
                    if step.outline.may_fail:
                        self._guard(step, operands)
                    self.position = step
                    forms = step.outline.results
                    storages: list[Storage | None] = [self.pending(step.first_slot)]
                    if len(forms) > 1:
                        for slot, form in enumerate(forms[1:], step.first_slot + 1):
                            storages.append(None if form is None else self.pending(slot))
                    return step, storages, forms
            except _RunFirst as obstacle:
                if not self._make_way(obstacle.tape):
                    break
            except _RunNow:
                break
        if batched.levels_among(operands):
            return batched.record(self, operation, operands, options)
        self._tell_of_no_wait()
        return None, *self._compute_now(operation, operands, options)

    def write(
        self,
        operation: Operation,
        rows: Sequence[Sequence[Any]],
        shared: Sequence[Any] = (),
        options: Mapping[str, Any] = {},
    ) -> None:
        """Ask for an operation that writes in place, once on each row of operands followed by the `shared` ones."""
        writes = operation.writes
        counts = not rows[0][writes[0]]._is_data
        if not counts:
            for row in rows:
                for position in writes:
                    row[position]._storage.hidden_writes += 1
        while self.backend.defers:
            try:
                with self.lock:
                    if self._failure is not None:
                        self._raise_failure()
                    key = [operation, *options.items(), (len(shared), counts)]
                    operands, written = [*shared], []
                    for row in rows:
                        operands += row
                        for position in writes:
                            written.append(storage := row[position]._storage)
                            if storage.windows is not None or storage.home is None:
                                self._claim_to_write(row[position], operation, rows)
                    self._locate(operation, operands, key)
                    for storage in written:
                        storage.stale = True
                        storage.version += 1 if counts else 0
                    step = self.position.next.get(found := tuple(key))
                    if step is None:
                        places = _paired(key[2 + len(options) :])
                        step = self.position.next[found] = self._grow_rows(
                            operation, places, len(shared), rows, options
                        )
                    self.position = step
                    return
            except _RunFirst as obstacle:
                if not self._make_way(obstacle.tape):
                    break
            except _RunNow:
                break
        if any(batched.levels_among([*row, *shared]) for row in rows):
            for row in rows:
                batched.write(self, operation, [*row, *shared], options)
        else:
            self._tell_of_no_wait()
            self._write_now(operation, rows, shared, options)

    def note(self, key: Hashable) -> Step:
        """Record a piece of structure that computes nothing. The caller holds the lock."""
        self.position = self.position.next.get(key) or self._trie.add(self.position, key)
        return self.position

    def track(self, node: Any, kind: Hashable) -> None:
        """Record an autograd node whose forward pass computes nothing."""
        if self.backend.defers:
            with self.lock:
                if self.position.length >= MOST_STEPS:
                    self.run()
                marks, key = self.marks, [kind]
                for edge in node.edges:
                    key.append(None if edge is None else marks.setdefault(edge, len(marks)))
                marks[node] = self.note(tuple(key))

    def _locate(self, operation: Operation, operands: Sequence[Any], key: list[Any]) -> None:
        """Add the two fields of an Operand to `key` for each of `operands`."""
        for x in operands:
            if isinstance(x, Elements):
                storage = x._storage
                if storage.tape is None and storage.home is self.backend:
                    storage.tape = self
                    self._claimed.append(storage)
                    self._inputs.append(storage.array)
                    storage.slot = -len(self._inputs)
                elif storage.tape is not self or storage.slot is None:
                    key += self._enter(x, operation)
                    continue
                key.append(storage.slot)
                key.append(x._form)
            elif type(x) is float or (type(x) is int and -_EXACT < x < _EXACT):
                key += len(self._numbers), type(x)
                self._numbers.append(x)
            elif type(x) is Placed:
                if x.marks is self.marks:
                    key += x.operand
                else:
                    self._locate(operation, [x.value], key)
            else:
                key += x, None

    def _enter(self, x: Elements, operation: Operation, whole: bool = False) -> tuple[int, Form]:
        """Make a tensor that already has its values an input of the tape."""
        if x._storage.levels:
            raise _RunNow
        storage, form = x._storage, x._form
        if form.backend is not self.backend:
            raise mixed_devices(operation.name, self.backend, form.backend)
        if self._held_bytes > MOST_HELD_BYTES and not storage.lasting and self.position is not self._trie.root:
            raise _RunFirst(self)
        if (storage.foreign or storage.loans) and storage.is_shared():
            if form.nbytes > (1 << 14 if operation.selects and form.dtype.is_floating_point else MOST_COPIED_BYTES):
                raise _RunNow
            self._held_bytes += form.nbytes
            self._inputs.append(self.backend.copy(x._read()))
            return -len(self._inputs), form_of(form.backend, form.shape, form.dtype)
        if storage.tape is None:
            if storage.array is None:
                raise storage.gone()
            storage.tape = self
            self._claimed.append(storage)
        elif storage.tape is not self or (storage.stale and (whole or not storage.has_room_for(form))):
            raise _RunFirst(storage.tape)
        if not storage.lasting:
            storage.lasting = True
            # A new parameter's model may be dropped at once. Under `compile` the tape ends soon, and must not be split.
            if not (storage.permanent and self._hint.programs is not None):
                self._held_bytes += form.whole.nbytes
        if form.views and not (whole or storage.permanent) and form.window is not None:
            storage.windows = form.box if storage.windows is None else around(storage.windows, form.box)
            self._inputs.append(read_through(self.backend.xp, storage.array, form.views))
            return -len(self._inputs), form.window
        if storage.permanent:
            storage.home = self.backend
        self._inputs.append(storage.array)
        storage.slot = -len(self._inputs)
        return storage.slot, form

    def _claim_to_write(self, target: Elements, operation: Operation, rows: Sequence[Sequence[Any]]) -> None:
        """See that no other input of the tape will overlap `target`, as a program assumes."""
        storage = target._storage
        alone = len(rows) == 1 and [getattr(x, "_storage", None) for x in rows[0]].count(storage) == 1
        if storage.windows is not None and not (alone and storage.has_room_for(target._form)):
            raise _RunFirst(storage.tape)
        if (storage.foreign or storage.loans) and storage.is_shared():
            raise _RunNow
        if storage.slot is None and not (storage.permanent or alone):
            self._enter(target, operation, whole=True)

    def _make_way(self, tape: Tape | None) -> bool:
        """Run the tape that is in the way, and say whether that can help."""
        helps = tape is not self or self.position is not self._trie.root
        if tape is not None:
            tape.run()
        return helps

    def _follows_varied_preparation(self, outline: Outline) -> bool:
        """Whether the steps before a first tracked op keep changing, and would make it a new tape each time."""
        if self._hint.programs is not None:
            return False
        recent = outline.preparations = [*outline.preparations[1 - 2 * USUAL_PREPARATIONS :], self.position]
        return len(recent) > USUAL_PREPARATIONS > recent.count(self.position)

    def _grow(
        self,
        at: Step,
        key: Hashable,
        operation: Operation,
        operands: list[Operand],
        options: Mapping[str, Any],
        is_tracked: bool = False,
    ) -> Step:
        outline = self._trie.outline(operation, operands, options)
        if outline is None:
            raise _RunNow
        follows_preparation = is_tracked and at is not self._trie.root and Step not in map(type, self.marks.values())
        if follows_preparation and self._follows_varied_preparation(outline):
            raise _RunFirst(self)
        if at.length >= MOST_STEPS or (at.length >= LOOP_STEPS and not self.marks and outline is at.opening):
            raise _RunFirst(self)
        return self._trie.add(at, key, operation, operands, options, outline, follows_preparation=follows_preparation)

    def _grow_rows(
        self,
        operation: Operation,
        operands: list[Operand],
        shared: int,
        rows: Sequence[Sequence[Any]],
        options: Mapping[str, Any],
    ) -> Step:
        step, start = self.position, shared
        for row in rows:
            own = [*operands[start : start + len(row)], *operands[:shared]]
            key = operation, tuple(options.items()), tuple(own), rows[0][operation.writes[0]]._is_data
            step = step.next.get(key) or self._grow(step, key, operation, own, options)
            start += len(row)
        return step

    def _guard(self, step: Step, operands: Sequence[Any]) -> None:
        """Check the indices that are at hand, or else note whose line this is, in case the step fails."""
        checked = 0
        for position, *bounds in step.outline.bounds if self.backend.synchronous else ():
            index = operands[position]
            if isinstance(index, Elements) and not index._storage.stale:
                self.backend.xp.check_index(index._read(), *bounds)
                checked += 1
        if checked < step.outline.may_fail:
            frame, _ = users_frame()
            self._origins[step] = frame.f_code.co_filename, frame.f_lineno

    def pending(self, slot: int) -> Storage:
        """A storage for a result that is still to be computed. The caller holds the lock."""
        storage = _allocate(Storage)
        _initialise(storage, None, self, slot)
        self._results.append(weakref.ref(storage))
        return storage

    def forget(self, storage: Storage) -> None:
        """Leave alone a storage that is about to stand for other memory. The steps that use it keep its values."""
        with self.lock:
            storage.await_flight()
            self._results = [result for result in self._results if result() is not storage]
            self._claimed = [claimed for claimed in self._claimed if claimed is not storage]

    @property
    def intake(self) -> tuple[int, int]:
        """How many arrays and numbers the tape has taken in."""
        return len(self._inputs), len(self._numbers)

    # What cannot wait

    @np.errstate(all="ignore")
    def _compute_now(
        self, operation: Operation, operands: Sequence[Any], options: Mapping[str, Any]
    ) -> tuple[list[Storage | None], list[Form | None]]:
        backend, operands = self.backend, self._on_this_device(operation, operands)
        arguments = [x._read() if isinstance(x, Elements) else x for x in operands]
        results = compute(backend, operation, arguments, options, self.arena)
        if backend.defers:  # Programs take row-major inputs.
            results = [None if array is None else backend.settle(array, self.arena) for array in results]
        storages = [None if array is None else self.adopt(array) for array in results]
        return storages, [None if x is None else form_of(backend, x.shape, backend.dtype_of(x)) for x in results]

    def adopt(self, array: Array) -> Storage:
        """A storage for a new array, which lies in the arena if one is in use."""
        storage = holding(array)
        if self.arena is not None:
            self.arena.admit(storage)
        return storage

    @np.errstate(all="ignore")
    def _write_now(
        self, operation: Operation, rows: Sequence[Sequence[Any]], shared: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        self.run()
        self.backend.raise_faults()
        with Uninterrupted():
            for row in rows:
                operands = self._on_this_device(operation, [*row, *shared])
                for position in operation.writes:
                    row[position]._storage.settle()
                wholes = [x._storage.values() if isinstance(x, Elements) else x for x in operands]
                forms = [x._form if isinstance(x, Elements) else None for x in operands]
                overwrite(self.backend, operation, wholes, forms, options)
                for position in operation.writes:
                    row[position]._storage.version += not row[position]._is_data

    def _on_this_device(self, operation: Operation, operands: Sequence[Any]) -> list[Any]:
        values = [x.value if type(x) is Placed else x for x in operands]
        for x in values:
            if isinstance(x, Elements) and x._form.backend is not self.backend:
                raise mixed_devices(operation.name, self.backend, x._form.backend)
        return values

    # Running

    def run(self, may_fly: bool = False) -> None:
        """Do the arithmetic. Of its results, only those that a tensor can still reach are written.

        If it `may_fly`, a program may be left running. Each storage then waits for it when it has to.
        """
        with self.lock:
            if self._failure is not None:
                self._raise_failure()
            last = self.position
            if last is self._trie.root and not self._inputs:
                return
            self.marks.clear()  # It keeps nodes alive, and they their saved values.
            self.marks, self.opaque = {}, True
            results = [storage for result in self._results if (storage := result()) is not None]
            route = last.route(tuple([storage.slot for storage in results]))
            compiled = self.player.prepare(route, self._permanent_inputs, self._hint)
            if self.audience is not None:
                self.audience.append(Played(route, self._inputs, self._numbers))
            flies = may_fly and self.player.can_fly(route, compiled, self.arena)
            for storage in () if flies else self._claimed:
                if storage.flight is not None:
                    storage.await_flight()
            with Uninterrupted():
                try:
                    given, flight = (self._inputs, self._numbers, self.arena), None
                    if flies:
                        arrays, flight = self.player.fly(route, *given, self.may_fail)
                    else:
                        arrays = self.player.play(route, compiled, *given)
                except BaseException as failure:
                    self._abandon(results, failure)
                    self._raise_failure()
                else:
                    self._finish(results, arrays, flight)

    def play_again(self, played: Played) -> None:
        """Run a tape that left no results, on the same arrays."""
        with self.lock:
            self.run()
            self.backend.land()
            self._inputs, self._numbers, self.position = played.inputs, played.numbers, played.route.last
            self.run()

    def _tell_of_no_wait(self) -> None:
        if self.audience is not None:
            self.audience.append(None)

    def _raise_failure(self) -> None:
        if self._failure is not None and threading.get_ident() == self._thread:
            failure, self._failure = self._failure, None
            failure.deliver()

    @property
    def may_fail(self) -> bool:
        """Whether some step has values that are still to be checked."""
        return bool(self._origins)

    def count_afresh(self) -> None:
        """Choose what to compile as a new process would, so that the same code rounds the same way again."""
        with self.lock:
            self.run()
            self._trie.count_afresh(self.player.programs)
            self.player.count_afresh()

    def _permanent_inputs(self) -> list[bool]:
        permanent = {storage.slot for storage in self._claimed if storage.permanent}
        return [~n in permanent for n in range(len(self._inputs))]

    def _finish(self, results: list[Storage], arrays: Sequence[Array], flight: Flight | None = None) -> None:
        for storage, array in zip(results, arrays, strict=True):
            storage.array = array
            if self.arena is not None:
                self.arena.admit(storage)
        self._let_go(results + self._claimed, flight)
        self._start()
        self._trie.keep_in_bounds(self.player.programs)

    def _let_go(self, storages: list[Storage], flight: Flight | None) -> None:
        for storage in storages:
            if flight is not None:
                storage.flight, storage.arriving = flight, storage.stale
            storage.slot = storage.windows = None
            storage.stale = False
            storage.tape = None

    def _abandon(self, results: list[Storage], failure: BaseException) -> None:
        """Keep what was computed before the failure, and drop the rest of the tape."""
        self.backend.land()  # A signal's handler may have raised just after the program was started.
        steps = self.position.path()
        failed = failure if isinstance(failure, StepFailed) else StepFailed(self._trie.root, failure, {})
        error, undone = failed.error, [step for step in steps if step.length >= failed.step.length]
        if isinstance(error, GradcoreError) and failed.step in self._origins:
            file, line = self._origins[failed.step]
            error.args = (f"{error} It was {failed.step.operation.name}, at line {line} of {file}.",)
        for step in undone:
            if step.operation.initialises and (slot := step.operands[0].where) < 0:
                self.backend.write(self._inputs[~slot], 0)
        arrays = [failed.values.get(storage.slot) for storage in results]  # type: ignore[arg-type]
        self._failure = Failure(error, self._thread)
        for storage, array in zip(results, arrays, strict=True):
            storage.failure = self._failure if array is None else None
        self._finish(results, [None if x is None else self.backend.settle(x, self.arena) for x in arrays])


#: Shared among steps, which gives the garbage collector half as many objects to walk.
_operand = lru_cache(maxsize=1 << 12, typed=True)(Operand)


def _paired(places: list[Any]) -> list[Operand]:
    return list(map(_operand, places[::2], places[1::2]))


class _Tapes(threading.local):
    """Each thread's tapes, by device."""

    def __init__(self) -> None:
        self.on: dict[Backend, Tape] = TapesByDevice()


class TapesByDevice(dict[Backend, Tape]):
    def __missing__(self, backend: Backend) -> Tape:
        return self.setdefault(backend, Tape(backend))


tapes = _Tapes()


def run_tapes(may_fly: bool = False) -> bool:
    """Do all the arithmetic that this thread has asked for, and say whether it is using an arena."""
    scoped = False
    for tape in tuple(tapes.on.values()):
        tape.run(may_fly)
        scoped = scoped or tape.arena is not None
    return scoped


@contextmanager
def op_by_op() -> Iterator[None]:
    """A block in which only `compile` compiles, so that its rounding does not depend on what ran before."""
    with changed(context.hint, only_on_request=True):
        yield
        run_tapes()


def end_step() -> None:
    """Run the tapes, unless a function given to `compile` is still adding to them."""
    if context.hint.programs is None:
        run_tapes(may_fly=True)
