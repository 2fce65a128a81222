"""`profile`: where the time of a block goes, and why any of it was not compiled."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter
from types import FrameType
from typing import Any, NamedTuple, Self

from gradcore.core.backend import Backend
from gradcore.core.checks import require_choice
from gradcore.core.errors import StateError, users_frame
from gradcore.core.form import Form
from gradcore.core.steps import Operation, Step
from gradcore.core.tape import Tape, run_tapes, tapes
from gradcore.nn.module import Module

_COLUMNS = {
    "kernel": ("kernel", "op", "module", "line"),
    "op": ("op",),
    "module": ("module",),
    "line": ("line",),
}
_MOST_OPS_NAMED = 3


class _Source(NamedTuple):
    module: str = ""
    line: str = ""


class Row(NamedTuple):
    """Some work and its time. What the rows are not grouped by is empty."""

    seconds: float
    calls: int
    kernel: str = ""
    op: str = ""
    module: str = ""
    line: str = ""


class _Watching(dict[Backend, Tape]):
    """Stands in for a thread's tapes, and shows each to `watch`, even one that is made later."""

    def __init__(self, real: dict[Backend, Tape], watch: Callable[[Tape], None]) -> None:
        super().__init__(real)
        self.real, self._watch = real, watch
        for tape in real.values():
            watch(tape)

    def __missing__(self, backend: Backend) -> Tape:
        self._watch(self.setdefault(backend, self.real[backend]))
        return self[backend]


class profile:
    """Time this thread's arithmetic in a `with` block, by kernel, op, module and line. Print it afterwards.

    The block is compiled, or not, exactly as it would be without this, and gives the same numbers. So run a few steps
    first, or the table will show their compilation. A gradient's time goes to the module and line of its op. On a GPU,
    each kernel is waited for, which adds to the time of small ones.
    """

    def __init__(self) -> None:
        #: The part of `seconds` that went into generating and loading code.
        self.compile_seconds = 0.0
        #: How often arithmetic ran op by op, by the line that made it run and the reason.
        self.not_compiled: Counter[tuple[str, str]] = Counter()
        self._origins: dict[Step, _Source] = {}
        self._names: dict[int, tuple[Module, dict[int, str]]] = {}
        #: Seconds and calls, by a kernel's description and the op and origin of each of its primitives.
        self._times: dict[tuple[str, tuple[tuple[str, _Source], ...]], list[float]] = defaultdict(lambda: [0.0, 0])
        #: All the time that has been put down to something, the profile's own included.
        self._counted = self._overhead = self._finished = 0.0
        self._started: float | None = None
        self._requests = 0
        #: The line at which the waiting tape left the path of every earlier one, and how.
        self._departure: tuple[str, str] | None = None

    @property
    def seconds(self) -> float:
        """The time of the whole block so far, less that of profiling it."""
        return self._finished + (0.0 if self._started is None else perf_counter() - self._started - self._overhead)

    def __enter__(self) -> Self:
        if isinstance(tapes.on, _Watching):
            raise StateError("This thread is being profiled already. One profile cannot be opened inside another.")
        run_tapes()
        for tape in tapes.on.values():
            tape.backend.land()
        self._tapes = tapes.on = _Watching(tapes.on, self._watch)
        self._overhead, self._started = 0.0, perf_counter()
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        try:
            if kind is None:
                run_tapes()
        finally:
            self._finished, self._started, self._departure = self.seconds, None, None
            for tape in self._tapes.values():
                del tape.record, tape.write
                tape.player.observer = None
            tapes.on, self._origins, self._names = self._tapes.real, {}, {}

    # Watching

    def _watch(self, tape: Tape) -> None:
        # The tape's own methods are shadowed, so that they pay nothing for a profile that is not open.
        vars(tape).update({name: partial(self._ask, tape, getattr(tape, name)) for name in ("record", "write")})
        tape.player.observer = self

    def _ask(self, tape: Tape, method: Callable[..., Any], operation: Operation, *args: Any, **options: Any) -> Any:
        before, counted, started = tape.position, self._counted, perf_counter()
        known = len(before.next)
        self._requests = request = self._requests + 1
        answer = method(operation, *args, **options)
        if self._requests != request:  # It was asked for again in another form, as under vmap, and counted then.
            return answer
        asked, origin, step = perf_counter(), self._origin(), tape.position
        if (answer[0] is None) if answer else (step is before or step.operation is not operation):
            tape.backend.synchronize()
            self._add("at once", [(operation.name, origin)], asked - started - (self._counted - counted))
            self.not_compiled[origin.line, f"{operation.name} {_why_at_once(tape, operation)}"] += 1
        else:
            first = step
            while step is not before and step.operation is operation:
                self._origins[step], first, step = origin, step, step.previous or before
            if 0 < known < len(before.next) and step is before and (how := _how_it_differs(first, before)):
                self._departure = self._departure or (origin.line, f"{operation.name} {how}")
        self._excuse(asked)
        return answer

    def _origin(self) -> _Source:
        modules = []
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if frame.f_code is Module.__call__.__code__:
                modules.append(frame.f_locals["self"])
            frame = frame.f_back
        return _Source(self._name(modules[0], modules[-1]) if modules else "", _users_line())

    def _name(self, module: Module, outermost: Module) -> str:
        if id(outermost) not in self._names:
            self._names[id(outermost)] = outermost, {id(each): name for name, each in outermost.named_modules()}
        path, kind = self._names[id(outermost)][1].get(id(module)), type(module).__name__
        return f"{path} ({kind})" if path else kind

    def _excuse(self, since: float) -> None:
        spent = perf_counter() - since
        self._overhead, self._counted = self._overhead + spent, self._counted + spent

    def _add(self, kernel: str, sources: Sequence[tuple[str, _Source]], seconds: float) -> None:
        totals = self._times[kernel, tuple(sources) or (("", _Source()),)]
        totals[:] = totals[0] + seconds, totals[1] + 1
        self._counted += seconds

    # What a player tells its observer

    def ran(self, kernel: str, steps: Sequence[Step], seconds: float) -> None:
        """A kernel did the work of these steps. Internal."""
        started, unknown, self._departure = perf_counter(), _Source(), None
        sources = [(x.operation.name, self._origins.get(x.gradient_of or x, unknown)) for x in steps]
        self._add(kernel, sources, seconds)
        self._excuse(started)

    def compiled(self, seconds: float) -> None:
        """Code was generated and loaded. Internal."""
        self.compile_seconds += seconds
        self._counted += seconds

    def passed_over(self, reason: str) -> None:
        """A tape is about to run op by op. Internal."""
        if self._departure is not None and reason.startswith("is new"):
            line, how = self._departure
            self.not_compiled[line, f"the tape is new, because {how}"] += 1
        else:
            self.not_compiled[_users_line(), f"the tape {reason}"] += 1

    # Reading

    def rows(self, by: str = "kernel") -> list[Row]:
        """The arithmetic, slowest first, grouped by "kernel", "op", "module" or "line".

        A kernel that fuses several ops is listed under the one that has most of its primitives, and in the other
        groupings its time is shared among them by those counts.
        """
        require_choice("profile", "by", by, *_COLUMNS)
        totals: dict[Row, list[float]] = defaultdict(lambda: [0.0, 0])
        for (kernel, sources), (seconds, calls) in self._times.items():
            if by == "kernel":
                origin = Counter(origin for _, origin in sources).most_common(1)[0][0]
                keys = [Row(0, 0, kernel, _listed([name for name, _ in sources]), *origin)]
            else:
                keys = [Row(0, 0, **{by: name if by == "op" else getattr(origin, by)}) for name, origin in sources]
            for key, count in Counter(keys).items():
                totals[key][:] = totals[key][0] + seconds * count / len(keys), totals[key][1] + calls
        rows = [key._replace(seconds=seconds, calls=int(calls)) for key, (seconds, calls) in totals.items()]
        return sorted(rows, reverse=True)

    def table(self, by: str = "kernel", limit: int | None = 20) -> str:
        """The first `limit` of `rows` as text, with the totals, and the reasons for whatever was not compiled."""
        rows, whole = self.rows(by), self.seconds
        shown, arithmetic = rows[:limit], sum(row.seconds for row in rows)
        if rest := rows[len(shown) :]:
            shown.append(Row(sum(x.seconds for x in rest), sum(x.calls for x in rest), **{by: f"{len(rest)} more"}))
        cells = [["ms", "share", "calls", *_COLUMNS[by]]]
        for row in shown:
            figures = f"{1e3 * row.seconds:.3f}", f"{row.seconds / whole:.1%}", str(row.calls)
            cells.append([*figures, *(getattr(row, column) or "-" for column in _COLUMNS[by])])
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join(text.rjust(widths[n]) if n < 3 else text.ljust(widths[n]) for n, text in enumerate(row)).rstrip()
            for row in cells
        ]
        python = max(whole - arithmetic - self.compile_seconds, 0)
        parts = {"in all": whole, "arithmetic": arithmetic, "compiling": self.compile_seconds, "Python": python}
        lines += ["", ", ".join(f"{1e3 * seconds:.3f} ms {name}" for name, seconds in parts.items())]
        if self.not_compiled:
            lines += ["", "Not compiled:"]
            lines += [f"  {n} × at {line}: {why}" for (line, why), n in self.not_compiled.most_common(limit)]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.table()


def _users_line() -> str:
    frame, _ = users_frame()
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def _listed(names: Sequence[str]) -> str:
    common = [name for name, _ in Counter(names).most_common()]
    return ", ".join(common[:_MOST_OPS_NAMED] + ["..."] * (len(common) > _MOST_OPS_NAMED))


def _how_it_differs(step: Step, before: Step) -> str:
    """What sets a new step apart from those that have followed `before` in earlier tapes."""
    others = [x for x in before.next.values() if isinstance(x, Step) and x.previous is before and x is not step]
    alike = [x for x in others if x.operation is step.operation]
    if not alike:  # Tapes that open with different ops have nothing to do with each other.
        return "stands where earlier tapes had another op" if before.previous is not None else ""

    def aspects(x: Step) -> dict[str, object]:
        forms = [kind for _, kind in x.operands if isinstance(kind, Form)]
        shapes = [form and form.shape for form in (*forms, *x.outline.results)]
        return {"shapes": shapes, "dtypes": [form.dtype for form in forms], "options": x.options}

    new, old = aspects(step), aspects(alike[-1])
    return f"has other {next((name for name in new if new[name] != old[name]), 'operands')} than in earlier tapes"


def _why_at_once(tape: Tape, operation: Operation) -> str:
    if not tape.backend.defers:
        return "is on a device that has no compiler"
    if not operation.defers:
        return "needs values at once, which splits the tape"
    return "could not wait, as it uses memory that other code can see or has no compiled form"
