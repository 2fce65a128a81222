"""Running a tape: op by op while it is new, and as one program once it repeats."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any, Protocol, cast
from weakref import WeakKeyDictionary

import numpy as np

from gradcore.core.backend import Backend, Block, CannotCompile, Flier, Flight, Timing
from gradcore.core.budget import Budget, why_not_allowed
from gradcore.core.context import Hint
from gradcore.core.dtypes import named
from gradcore.core.eager import compute, overwrite
from gradcore.core.errors import ArgumentError, OutOfRangeError, warn
from gradcore.core.form import Form
from gradcore.core.primitives import Array
from gradcore.core.steps import Compiled, Operand, Route, Step
from gradcore.core.views import read_through

if TYPE_CHECKING:
    from gradcore.core.arena import Arena

#: Programs kept for a thread and a device. The least recently run goes first.
MOST_PROGRAMS = 64
#: After this many programs, a function given to `compile` has its tapes compiled only when they repeat.
MOST_PROGRAMS_ON_REQUEST = 8
#: The runs of programs after which a thread is taken to be in a long loop.
LONG_LOOP = 32
#: In an arena, a program is left running only if its results are as small as a few losses.
MOST_FLOWN_ARENA_BYTES = 256


def compile_mode() -> str:
    mode = os.environ.get("GRADCORE_COMPILE") or "1"
    if mode not in ("0", "1", "check"):
        raise ArgumentError(f"GRADCORE_COMPILE is {mode!r}. It can be 0, 1 or check.")
    return mode


class StepFailed(Exception):
    """A step raised `error`. The steps before it took effect, and gave `values`."""

    def __init__(self, step: Step, error: BaseException, values: dict[int, Array]) -> None:
        self.step, self.error, self.values = step, error, values


class Observer(Protocol):
    """A profile."""

    def ran(self, kernel: str, steps: Sequence[Step], seconds: float) -> None: ...

    def compiled(self, seconds: float) -> None: ...

    def passed_over(self, reason: str) -> None: ...


class Player:
    """Runs one thread's tapes on one device, and keeps their programs."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        #: The compiled routes, from the least recently run.
        self.programs: dict[Route, None] = {}
        self.observer: Observer | None = None
        self._program_runs = 0
        self._budget = Budget(backend.opens_sizes)
        self._reasons_given: set[str] = set()
        #: Why each refused route could not be compiled, and why the latest attempt failed.
        self._obstacles: WeakKeyDictionary[Route, str] = WeakKeyDictionary()
        self._obstacle = ""
        self._mode = "1"
        self._scratch: tuple[Block, int] = (None, -1)

    def prepare(self, route: Route, permanent: Callable[[], Sequence[bool]], hint: Hint) -> Compiled | None:
        """Count a run of the route, and give its program if it has one or now deserves one."""
        self._mode = "0" if hint.only_on_request and hint.programs is None else compile_mode()
        if self._mode == "0":
            return None
        self._budget.earn(route)
        if hint.chooses is not None and hint.programs is not None:
            if route.refused or not ((route.due or route.scheduled()) and hint.chooses(route)):
                self._mode = "0"
                return None
        elif route.refused or not (route.due or self._is_due(route, hint)):
            return None
        if not route.due and not self._make_due(route, permanent, asked=hint.programs is not None):
            return None
        self._program_runs += 1
        if self._program_runs == LONG_LOOP:
            self.backend.note_long_loop()
        if hint.programs is not None and route.compiled:
            hint.programs.setdefault(route.compiled.program)
        self.programs[route] = self.programs.pop(route, None)
        if len(self.programs) > MOST_PROGRAMS:
            oldest = next(iter(self.programs))
            del self.programs[oldest]
            oldest.compiled = None
            oldest.count_afresh()
        return route.compiled

    def _make_due(self, route: Route, permanent: Callable[[], Sequence[bool]], asked: bool) -> bool:
        family = self._budget.family_of(route)
        sizes_vary = family.sizes_vary and not asked
        if route.compiled is None or route.sizes_vary != sizes_vary:  # The two kinds may round differently.
            steps = [step for step, _ in route.scheduled()]
            route.compiled = self._compile(steps, route.wanted, permanent(), sizes_vary or len(steps) == 1, asked)
            route.sizes_vary, route.schedule = sizes_vary, None
        family.has_kernels |= sizes_vary
        route.due, route.refused = route.compiled is not None, route.compiled is None
        if route.refused:
            self._obstacles[route] = self._obstacle
            self.programs.pop(route, None)
        return route.due

    def count_afresh(self) -> None:
        """Forget how often each tape has run. The programs stay, for when their tapes are due again."""
        self._budget = Budget(self.backend.opens_sizes)
        for route in self.programs:
            route.count_afresh()
            for step in route.last.path():
                step.outline.runs = 0

    def _is_due(self, route: Route, hint: Hint) -> bool:
        if hint.programs is not None and len(hint.programs) < MOST_PROGRAMS_ON_REQUEST:
            return bool(route.scheduled())
        return self._budget.allows(route)

    def _why_not_compiled(self, route: Route) -> str:
        if route.refused:
            return f"cannot be compiled, because {self._obstacles.get(route, 'an earlier attempt failed')}"
        return "ran with compiling off" if self._mode == "0" else why_not_allowed(route)

    def _compile(
        self, steps: Sequence[Step], wanted: Sequence[int], permanent: Sequence[bool], sizes_vary: bool, asked: bool
    ) -> Compiled | None:
        started = perf_counter()
        try:
            return self.backend.compile(steps, wanted, permanent, sizes_vary)
        except CannotCompile as obstacle:
            self._obstacle = reason = str(obstacle)
            if asked and reason not in self._reasons_given:
                self._reasons_given.add(reason)
                warn(f"A compiled function runs op by op, because {reason}.")
            return None
        finally:
            if self.observer is not None:
                self.observer.compiled(perf_counter() - started)

    def play(
        self, route: Route, compiled: Compiled | None, inputs: list[Array], numbers: list[float], arena: Arena | None
    ) -> list[Array]:
        """The wanted results, each in memory of its own or in `arena`."""
        if compiled is not None:
            try:
                if self._mode == "check" and not route.last.acts:
                    results = self._checked(route, compiled, inputs, numbers, arena)
                elif self.observer is not None:
                    results = self._timed(self.observer, route, compiled, inputs, numbers, arena)
                else:
                    results = self._launch(compiled, inputs, numbers, arena)
                return results if arena is None else [self.backend.settle(result, arena) for result in results]
            except OutOfRangeError:
                # A program writes nothing before its checks pass. Op by op, the steps before the bad one count.
                if route.last.acts or not self.backend.synchronous:
                    raise
        elif self.observer is not None and route.scheduled():
            self.observer.passed_over(self._why_not_compiled(route))
        values = self._op_by_op(route, inputs, numbers, arena)
        return [self.backend.settle(values[slot], arena) for slot in route.wanted]

    def _launch(
        self, compiled: Compiled, inputs: list[Array], numbers: list[float], arena: Arena | None
    ) -> list[Array]:
        nbytes = compiled.executable.temporary_bytes
        if arena is not None:
            return compiled.executable(inputs, numbers, *arena.borrow(nbytes))
        return compiled.executable(inputs, numbers, self._scratch_of(nbytes), 0)

    def _scratch_of(self, nbytes: int) -> Block:
        if nbytes > self._scratch[1]:
            self._scratch = None, -1  # The old block goes back first.
            self._scratch = self.backend.allocate(nbytes), nbytes
        return self._scratch[0]

    def can_fly(self, route: Route, compiled: Compiled | None, arena: Arena | None) -> bool:
        if compiled is None or not self.backend.flies or route.last.acts:
            return False
        if arena is not None:  # A flight's results lie under its temporaries, and not in their place.
            result_bytes = sum([x.nbytes for x in compiled.program.results])
            if not arena.growable or result_bytes > MOST_FLOWN_ARENA_BYTES:
                return False
        return self._mode == "1" and self.observer is None and cast(Flier, compiled.executable).can_fly()

    def fly(
        self, route: Route, inputs: list[Array], numbers: list[float], arena: Arena | None, may_fail: bool
    ) -> tuple[list[Array], Flight | None]:
        """`play`, without waiting for the end of the route's program."""
        program, flier = cast("tuple[Any, Flier]", route.compiled)
        if arena is None:
            results, scratch = None, (self._scratch_of(flier.temporary_bytes), 0)
        else:
            results = [self.backend.place(*arena.carve(x.nbytes), x.shape, named(x.dtype)) for x in program.results]
            scratch = arena.borrow(flier.temporary_bytes)
        try:
            return flier.fly(inputs, numbers, *scratch, results, may_fail)
        except OutOfRangeError:
            return self.play(route, None, inputs, numbers, arena), None

    def _timed(self, observer: Observer, route: Route, compiled: Compiled, *given: Any) -> list[Array]:
        timings: list[Timing] = []
        compiled.executable.timings = timings
        try:
            results = self._launch(compiled, *given)
        finally:
            compiled.executable.timings = None
        scheduled = route.scheduled()
        for kernel, sources, seconds in timings:
            observer.ran(kernel, [scheduled[position][0] for position in sources], seconds)
        return results

    def _checked(
        self, route: Route, compiled: Compiled, inputs: list[Array], numbers: list[float], arena: Arena | None
    ) -> list[Array]:
        """Run the program, and then the steps on copies of what it changed, and compare."""
        backend = self.backend
        last_writers: dict[int, Step] = {}
        for step, _ in route.scheduled():
            last_writers |= {step.operands[position].where: step for position in step.operation.writes}
        copies = [backend.copy(array) if ~n in last_writers else array for n, array in enumerate(inputs)]
        results = self._launch(compiled, inputs, numbers, arena)

        def compare_writes(step: Step, values: dict[int, Array]) -> None:
            for slot in [slot for slot in step.slots_read() if slot < 0 and last_writers.get(slot) is step]:
                backend.require_agreement(inputs[~slot], values[slot], f"what {step.operation.name} wrote")
                # Going on from the program's gradients keeps Adam from magnifying their rounding errors.
                backend.write(values[slot], inputs[~slot])

        values = self._op_by_op(route, copies, numbers, None, compare_writes)
        for slot, result in zip(route.wanted, results, strict=True):
            backend.require_agreement(result, values[slot], "a result")
        return results

    @np.errstate(all="ignore")
    def _op_by_op(
        self,
        route: Route,
        inputs: list[Array],
        numbers: list[float],
        arena: Arena | None,
        inspect: Callable[[Step, dict[int, Array]], None] | None = None,
    ) -> dict[int, Array]:
        backend, xp = self.backend, self.backend.xp
        values = {~n: array for n, array in enumerate(inputs)}
        # An arena that is never rewound would keep every intermediate for good.
        scratch = arena if arena is not None and arena.rewinds else None
        may_compile, observer = self._mode == "1", self.observer
        for step, last_used in route.scheduled():
            operation, kinds = step.operation, [kind for _, kind in step.operands]
            arguments = [
                values[where] if type(kind) is Form else where if kind is None else numbers[where]
                for where, kind in step.operands
            ]
            try:
                if operation.writes:
                    backend.raise_faults()
                else:
                    for at, kind in enumerate(kinds):
                        if type(kind) is Form and kind.views:
                            arguments[at] = read_through(xp, arguments[at], kind.views)
                alone = self._compiled_alone(step) if may_compile and step.outline.saving > 60 else None
                started = perf_counter() if observer else 0.0
                if alone:
                    results = self._launch_alone(step, alone, arguments, scratch)
                elif operation.writes:
                    results = []
                    overwrite(backend, operation, arguments, kinds, step.options)
                else:
                    results = compute(backend, operation, arguments, step.options, scratch)
                values.update(enumerate(results, step.first_slot))
                if observer:
                    backend.synchronize()
                    observer.ran("compiled alone" if alone else "op by op", [step], perf_counter() - started)
                if inspect is not None:
                    inspect(step, values)
            except BaseException as error:
                raise StepFailed(step, error, values) from None
            del arguments, results
            for slot in last_used:
                del values[slot]
        return values

    def _compiled_alone(self, step: Step) -> Compiled | None:
        """A program for one heavy step that keeps coming, such as an optimizer's, in tapes that do not repeat."""
        outline, operation = step.outline, step.operation
        if operation.writes:
            slots = step.slots_read()
            if len(set(slots)) < len(slots) or any(type(kind) is Form and kind.base for _, kind in step.operands):
                return None
        if outline.acts or not self._budget.allows_alone(step):
            return None
        if outline.compiled is None and not outline.refused:
            operands = [
                Operand(~at, kind if operation.writes else kind.dense)
                if type(kind) is Form
                else Operand(where if kind is None else at, kind)
                for at, (where, kind) in enumerate(step.operands)
            ]
            alone = Step(Step(), None, operation, operands, step.options, outline)
            wanted = [slot for slot, form in enumerate(outline.results) if form is not None]
            outline.compiled = self._compile([alone], wanted, [False] * len(operands), sizes_vary=True, asked=False)
            outline.refused = outline.compiled is None
        return outline.compiled

    def _launch_alone(self, step: Step, alone: Compiled, arguments: list[Any], arena: Arena | None) -> list[Array]:
        backend, numbers = self.backend, [0.0] * len(arguments)
        for at, (_, kind) in enumerate(step.operands):
            if type(kind) is not Form:
                numbers[at] = 0.0 if kind is None else arguments[at]
            elif not step.operation.writes or kind.layout.is_dense:
                arguments[at] = backend.settle(arguments[at], None)
        results = iter(self._launch(alone, arguments, numbers, arena))
        return [None if form is None else backend.settle(next(results), arena) for form in step.outline.results]
