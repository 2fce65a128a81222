"""What a tape is made of: steps, kept in a trie that all of a thread's tapes on one device share."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from gradcore.core.form import Form
from gradcore.core.layer import Layer
from gradcore.core.primitives import Formula, Namespace

if TYPE_CHECKING:
    from gradcore.core.backend import Executable


class Operation:
    """A formula `forward(xp, *operands, **options)`, with what the tape must know about it."""

    name: str
    forward: Formula
    #: The operands that the results overwrite, in order. With none, the results are new tensors.
    writes: tuple[int, ...] = ()
    #: Whether the formula looks at what it overwrites. If not, it gets None there.
    reads_targets = True
    #: Whether it gives its target the first values that mean anything.
    initialises = False
    #: Whether each element of the results depends only on the same element of the operands, or on 0-d ones.
    elementwise = False
    #: Whether the first result becomes a user's tensor, which must be row-major and share no memory.
    public = False
    #: Whether it reads only a few elements of its first operand, which is then not worth copying.
    selects = False
    #: False if it needs values at once: to learn its result's shape, say, or to cross to another device.
    defers = True
    #: Whether the formula changes dtypes itself, and so takes and gives half precision as it is.
    converts = False
    #: Whether it takes any leading axes, equal on all its operands, as a batch. `vmap` then need not look inside.
    stacked = False

    def within(self, xp: Namespace, /, *operands: Any, **options: Any) -> Any:
        """Run as a part of another formula. If that one is differentiated, this is by its own gradient formulas."""
        return xp.call(self, operands, options) if isinstance(xp, Layer) else self.forward(xp, *operands, **options)


class Update(Operation):
    """An operation that writes in place. Autograd does not follow it."""

    def __init__(self, name: str, forward: Formula, writes: Iterable[int] = (0,), **traits: bool) -> None:
        self.name, self.forward, self.writes = name, forward, tuple(writes)
        vars(self).update(traits)


class Operand(NamedTuple):
    """Where a step finds one of its formula's arguments.

    With a Form, `where` is a slot: `~n` for the tape's nth input, and from 0 up for the results of its steps.
    With `float` or `int`, it is a position in the tape's numbers. With None, it is the argument itself.
    """

    where: Any
    kind: Any


class Bounds(NamedTuple):
    """An operand that holds indices, which must lie in `low <= index < high` or equal `ignored`."""

    position: int
    low: int
    high: int
    what: str
    ignored: int | None


@dataclass(eq=False, slots=True)
class Outline:
    """What an operation gives and costs on operands of some forms, learned without computing it."""

    #: None for a result that the formula leaves out.
    results: tuple[Form | None, ...]
    primitives: int
    #: Estimated microseconds that generated code would save on each run.
    saving: float
    #: How many checks it makes on values, any of which may raise when it runs.
    may_fail: int
    bounds: tuple[Bounds, ...]
    #: Whether it does something besides giving results, such as talking to other processes.
    acts: bool
    #: The most elements that it sorts together. Compiled, that takes time quadratic in their number.
    longest_sort: int = 0
    runs: int = 0
    #: The last places where the trie has grown for it, as the first tracked op of a tape.
    preparations: Sequence[Step] = ()
    #: The operation compiled alone, for tapes that run op by op.
    compiled: Compiled | None = None
    refused: bool = False


class Compiled(NamedTuple):
    program: Any
    executable: Executable


@dataclass(eq=False)
class Route:
    """A path from the trie's root, with the results that were still wanted when it was run."""

    last: Step
    wanted: tuple[int, ...]
    runs: int = 0
    #: How much never-seen work the thread had done at each of this route's last runs.
    novelty: list[float] = field(default_factory=list)
    #: Whether it runs as its program from now on.
    due: bool = False
    #: How many runs its family had had before this route's first.
    family_runs: int = 0
    compiled: Compiled | None = None
    #: Whether that program's kernels serve other sizes too.
    sizes_vary: bool = False
    refused: bool = False
    #: The steps that matter, each with the slots that nothing needs after it.
    schedule: list[tuple[Step, tuple[int, ...]]] | None = None

    def scheduled(self) -> list[tuple[Step, tuple[int, ...]]]:
        found = self.schedule or schedule(self.last.path(), self.wanted)
        if self.runs > 1:  # Most routes that run once never come again.
            self.schedule = found
        return found

    def count_afresh(self) -> None:
        self.runs, self.novelty, self.due = 0, [], False


class Step:
    """An operation on some operands, after all the steps on the path to it."""

    __slots__ = (
        "acts",
        "family",
        "first_slot",
        "follows_preparation",
        "gradient_of",
        "key",
        "length",
        "next",
        "next_slot",
        "opening",
        "operands",
        "operation",
        "options",
        "outline",
        "previous",
        "routes",
        "saving",
        "way_back",
    )

    def __init__(
        self,
        previous: Step | None = None,
        key: Hashable = None,
        operation: Any = None,
        operands: Sequence[Operand] = (),
        options: Mapping[str, Any] | None = None,
        outline: Any = None,
    ) -> None:
        """Without an operation it computes nothing: it is the root, or it records a turn in the autograd graph."""
        self.previous, self.key, self.operands, self.options = previous, key, operands, options or {}
        self.operation: Operation = operation
        self.outline: Outline = outline
        #: By key: the next step, or a later one where several are recorded at once.
        self.next: dict[Hashable, Any] = {}
        self.routes: dict[tuple[int, ...], Route] | None = None
        #: Autograd's plan for this step's gradient.
        self.way_back: Any = None
        #: The step whose gradient this last was, for a profile.
        self.gradient_of: Step | None = None
        #: Whether it is the first tracked op of its tape, and other steps come before it.
        self.follows_preparation = False
        #: The outline of the path's first step.
        self.opening: Outline | None = (previous and previous.opening) or outline
        #: Whether some step on the path acts, and so must not be run twice.
        self.acts: bool = bool(previous and previous.acts) or bool(outline and outline.acts)
        #: Equal for paths of the same ops, whatever their sizes.
        self.family: int = hash((previous.family, operation and operation.name)) if previous else 0
        self.length: int = previous.length + 1 if previous else 0
        self.saving: float = (previous.saving if previous else 0) + (outline.saving if outline else 0)
        self.first_slot: int = previous.next_slot if previous else 0
        self.next_slot: int = self.first_slot + (len(outline.results) if outline else 0)

    def route(self, wanted: tuple[Any, ...]) -> Route:
        if self.routes is None:
            self.routes = {}
        return self.routes.get(wanted) or self.routes.setdefault(wanted, Route(self, wanted))

    def path(self) -> list[Step]:
        """The steps from the root to this one that compute something."""
        steps, step = [], self
        while step.previous is not None:
            if step.operation is not None:
                steps.append(step)
            step = step.previous
        return steps[::-1]

    def slots_read(self) -> list[int]:
        return [where for where, kind in self.operands if type(kind) is Form]


def schedule(steps: Sequence[Step], wanted: Iterable[int]) -> list[tuple[Step, tuple[int, ...]]]:
    """The steps that matter to the `wanted` results or have effects, each with the slots that it uses last."""
    needed, scheduled = set(wanted), []
    for step in reversed(steps):
        made, outline = range(step.first_slot, step.next_slot), step.outline
        matters = outline.may_fail or outline.acts or not needed.isdisjoint(made)
        for position in step.operation.writes:
            slot = step.operands[position].where
            matters = matters or slot < 0 or slot in needed
        if matters:
            last_used = tuple({*made, *step.slots_read()} - needed)
            needed.update(last_used)
            scheduled.append((step, last_used))
    return scheduled[::-1]
