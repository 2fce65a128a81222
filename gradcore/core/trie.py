"""What a thread remembers of its tapes on one device: their steps, and what each op gives. Both are bounded."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Any

from gradcore.core.backend import Backend, mixed_devices
from gradcore.core.form import Form
from gradcore.core.steps import Operand, Operation, Outline, Route, Step

#: The trie is cut back to its compiled paths when it has gained this many steps.
MOST_NEW_STEPS = 1 << 15
MOST_OUTLINES = 1 << 13
#: In the key of a step that keeps its programs, but is not to be found until the trie grows for it again.
_SET_ASIDE = object()


class Trie:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.root = Step()
        #: How many it has gained since it was last cut back.
        self.new_steps = 0
        self._outlines: dict[Hashable, Outline | None] = {}

    def outline(self, operation: Operation, operands: list[Operand], options: Mapping[str, Any]) -> Outline | None:
        """None if only running the operation can tell."""
        # An op's results do not depend on how its operands lie in memory.
        kinds = [x if x.kind is None else x.kind for x in operands]
        if not operation.writes:
            kinds = [kind.dense if type(kind) is Form else kind for kind in kinds]
        key = operation, *options.items(), None, *kinds
        if key in self._outlines:
            outline = self._outlines.pop(key)
        else:
            for kind in kinds:
                if type(kind) is Form and kind.backend is not self._backend:
                    raise mixed_devices(operation.name, self._backend, kind.backend)
            plain = [x if x.kind is None else Operand(x.where, kind) for x, kind in zip(operands, kinds, strict=True)]
            outline = self._backend.outline(operation, plain, options)
            if len(self._outlines) >= MOST_OUTLINES:
                del self._outlines[next(iter(self._outlines))]
        self._outlines[key] = outline
        return outline

    def add(self, at: Step, key: Hashable, *computation: Any, follows_preparation: bool = False) -> Step:
        """A step after `at`. The `computation`, if it has one, is its operation, operands, options and outline."""
        self.new_steps += 1
        step: Step = at.next.pop((_SET_ASIDE, key), None) or Step(at, key, *computation)
        at.next[key], step.key, step.follows_preparation = step, key, follows_preparation
        return step

    def prune(self, kept: Collection[Route]) -> None:
        """Forget every path but those of the `kept` routes."""
        self.new_steps, steps = 0, [self.root]
        while steps:
            step = steps.pop()
            steps += [later for later in step.next.values() if isinstance(later, Step) and later.previous is step]
            step.next, step.routes = {}, None
        for route in kept:
            step = route.last
            step.routes = {**(step.routes or {}), route.wanted: route}
            while step.previous is not None:
                step.previous.next[step.key] = step
                step = step.previous

    def keep_in_bounds(self, kept: Collection[Route]) -> None:
        if self.new_steps > MOST_NEW_STEPS:
            self.prune(kept)

    def count_afresh(self, kept: Collection[Route]) -> None:
        for route in kept:
            for step in route.last.path():
                if step.follows_preparation:  # Only growing counts a preparation, so the trie must grow here again.
                    step.key, step.follows_preparation = (_SET_ASIDE, step.key), False
        self.prune(kept)
        for outline in filter(None, self._outlines.values()):
            outline.runs, outline.preparations = 0, ()
