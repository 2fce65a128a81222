"""The memory that a tensor and its views share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradcore.core.errors import ArenaError, CompileError, GradcoreError

if TYPE_CHECKING:
    from gradcore.core.arena import Arena
    from gradcore.core.primitives import Array


class Storage:
    __slots__ = ("__weakref__", "arena", "array", "exported", "permanent", "shape", "temporary", "version")

    def __init__(self, array: Array) -> None:
        #: None once rewound, and for a value that exists only in a recording.
        self.array = array
        self.shape: tuple[int, ...] = () if array is None else array.shape
        #: Counts in-place writes, so that backward can tell when a saved value has changed.
        self.version = 0
        self.arena: Arena | None = None
        #: A parameter, buffer, gradient or optimizer state, which no rewind may free.
        self.permanent = False
        #: Lies above a position that its arena may be rewound to.
        self.temporary = False
        self.exported = False

    def gone(self) -> GradcoreError:
        if self.arena is None:
            return CompileError("This tensor was made by a recording that did not finish, and has no value.")
        return ArenaError(
            "This tensor's arena has been rewound, so its memory is gone. "
            "Read it inside the scope, with item() or numpy(), or make it outside."
        )
