"""One recording of a function, ready to replay."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gradcore.compiler.call import Call, is_parameter
from gradcore.compiler.guards import PLAIN
from gradcore.compiler.lowering import lower
from gradcore.compiler.program import Program
from gradcore.compiler.recorder import Recorder
from gradcore.compiler.trees import describe, map_leaves
from gradcore.core import dtypes
from gradcore.core.arena import arena_on
from gradcore.core.autograd import Severed
from gradcore.core.backend import CannotCompile
from gradcore.core.context import announce_change, changed, context
from gradcore.core.devices import backend_for, device
from gradcore.core.errors import CompileError
from gradcore.core.op import edge_of
from gradcore.core.storage import Storage
from gradcore.core.tensor import Tensor, over
from gradcore.core.views import read_through


class _Result:
    """Marks where one of the program's results goes in what the function returns."""

    def __init__(self, position: int) -> None:
        self.position = position


def loses_history(result: Tensor, passes_before: int) -> bool:
    """Whether a caller might expect gradients to flow through a result, since the function ran no backward itself."""
    return context.grad_enabled and context.backward_passes == passes_before and edge_of(result) is not None


class Recording:
    def __init__(self, function: Callable[..., Any], call: Call) -> None:
        recorder = Recorder()
        try:
            with changed(recorder=recorder, arena=None):
                argument_storages = self._run(recorder, function, call)
        finally:
            recorder.restore_history()
            self.switches = recorder.watcher.flipped()
            # Like every other effect, these belong to the replay.
            for owner, name, before, _ in self.switches:
                setattr(owner, name, before)
        self.backend = recorder.backend or backend_for(None)
        self._adopt_escaped(recorder)
        self.guards = recorder.watcher.finish()
        written = recorder.write_back()
        self.written_arguments = [n for n, storage in enumerate(argument_storages) if storage in written]
        self.written_state = [storage for storage in written if storage.array is not None]
        self.grads = list(recorder.grads.items())
        self.generators = recorder.generators
        self._scalar_sources = recorder.scalar_sources
        self._state = recorder.state
        self._exclusive = {*self.written_state, *(tensor._storage for tensor in recorder.grads)}
        self._refuse_overlapping_state(recorder)
        kernels = lower(recorder.writes, recorder.xp.checks, recorder.xp.externals)
        self.program = Program(kernels, recorder.results, recorder.scalar_count)
        self._executable = self.backend.load(self.program, recorder.state)

    def _run(self, recorder: Recorder, function: Callable[..., Any], call: Call) -> list[Storage]:
        stand_ins = {t: recorder.stand_in(t, array) for t, array in zip(call.tensors, call.arrays, strict=True)}
        for argument, stand_in in stand_ins.items():
            if argument._grad is not None:
                stand_in._grad = stand_in._grad_buffer = stand_ins[argument._grad]
        args, kwargs = map_leaves(
            (call.args, call.kwargs), lambda x: stand_ins[x] if isinstance(x, Tensor) and not is_parameter(x) else x
        )
        named = {}
        with suppress(TypeError, ValueError):  # Calling the function gives the better message.
            named = inspect.signature(function).bind(*args, **kwargs).arguments
        recorder.watcher.function(function, named)
        # The function gets copies of the containers that hold tensors.
        given = zip((*args, *kwargs.values()), (*call.args, *call.kwargs.values()), strict=True)
        copies = [copy for copy, original in given if copy is not original]
        contents, passes = describe(copies, id), context.backward_passes
        self._severed: list[int] = []

        def mark(leaf: object) -> object:
            if isinstance(leaf, Tensor):
                position = recorder.result(leaf._read())
                if loses_history(leaf, passes):
                    self._severed.append(position)
                return _Result(position)
            if not isinstance(leaf, (*PLAIN, dtypes.dtype, device)):
                raise CompileError(
                    f"A compiled function cannot return a {type(leaf).__name__}. "
                    "Return tensors and plain values, in tuples, lists, dicts or dataclasses."
                )
            return leaf

        with recorder.watcher.during_call():
            self._returned = map_leaves(function(*args, **kwargs), mark)
        if describe(copies, id) != contents:
            raise CannotCompile("it changes a list or dict of tensors that it is given; return the new ones instead")
        # An argument's new gradient comes back as a result; one that it had already was updated in place.
        self._argument_grads = [
            (position, None if stand_in._grad is None else recorder.result(stand_in._grad._read()))
            for position, (argument, stand_in) in enumerate(stand_ins.items())
            if (stand_in._grad is None) != (argument._grad is None)
        ]
        return [stand_in._storage for stand_in in stand_ins.values()]

    def _adopt_escaped(self, recorder: Recorder) -> None:
        """Tensors that the function kept get their values from the first replay. Later ones replace those by name."""
        self._escaped = {
            tensor: recorder.result(read_through(recorder.xp, recorder.values[tensor._storage], tensor._views))
            for tensor in recorder.survivors()
        }
        #: Names what the function changed, if that makes this recording good for one call only.
        self.spent_by = next(recorder.watcher.rebound(recorder.outer, self._escaped), None)
        self._stores = [(put, self._escaped[tensor]) for put, tensor in recorder.watcher.stores(self._escaped)]

    def _refuse_overlapping_state(self, recorder: Recorder) -> None:
        wrapped = [s for s in recorder.initial if s.array is not None and s.arena is None and not s.permanent]
        for first, second in itertools.product(wrapped, self.written_state):
            if first is not second and self.backend.overlap(first.array, second.array):
                raise CannotCompile("it changes memory that two of its tensors wrap separately")

    def refuse_aliases(self, call: Call) -> None:
        for tensor in call.tensors:
            if tensor._storage in self._exclusive:
                raise CannotCompile("an argument shares memory with a tensor that it changes")
        for position in self.written_arguments:
            others = (*call.arrays[:position], *call.arrays[position + 1 :], *self._state)
            if any(self.backend.overlap(call.arrays[position], other) for other in others):
                raise CannotCompile("it changes an argument that shares memory with another tensor")

    def replay(self, call: Call) -> Any:
        backend = self.backend
        scalars: list[float] = []
        for source in self._scalar_sources:
            scalars += source()
        arrays = self._executable(call.arrays, scalars, arena_on(backend))
        for storage in self.written_state:
            storage.version += 1
        for position in self.written_arguments:
            call.tensors[position]._storage.version += 1
        for tensor, grad in self.grads:
            tensor._grad = grad
        for owner, name, _, after in self.switches:
            setattr(owner, name, after)
            announce_change()
        results = [over(Storage(array), backend) for array in arrays]
        for position in self._severed:
            results[position]._severed = Severed(backend)
        for position, result in self._argument_grads:
            call.tensors[position].grad = None if result is None else results[result]
        while self._escaped:
            tensor, result = self._escaped.popitem()
            tensor._share(results[result])
        for put, result in self._stores:
            put(results[result])
        if type(self._returned) is _Result:
            return results[self._returned.position]
        return map_leaves(self._returned, lambda leaf: results[leaf.position] if type(leaf) is _Result else leaf)
