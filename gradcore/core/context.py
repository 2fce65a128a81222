"""What the current thread is doing, apart from its tapes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gradcore.core.keeper import Keeper
    from gradcore.core.random import Generator


@dataclass
class Hint:
    """What a thread has said about when its tapes should be compiled."""

    #: Inside a function given to `compile`: the programs that have run for it, as an ordered set.
    programs: dict[Any, None] | None = None
    #: Outside such a function, everything runs op by op.
    only_on_request: bool = False
    #: Inside such a function: says which routes are compiled, in place of the player's own counts.
    chooses: Callable[[Any], bool] | None = None


class Context(threading.local):
    grad_enabled = True
    generator: Generator | None = None
    backward_passes = 0
    #: Whether the backward pass looks for NaN after each node.
    detects_anomalies = False
    #: Whether the backward pass that is running will be transposed, to give a derivative in forward mode.
    transposing = False
    #: Set by each `no_grad` block, for forward mode to see.
    met_no_grad = False
    #: While a function runs in forward mode: what saves its values from being overwritten.
    keeper: Keeper | None = None
    #: Inside `dual_level`: its dual tensors.
    duals: Any = None
    #: The name of the transform whose function is running, if that takes a derivative.
    differentiating: str | None = None
    #: Under `vmap`: what becomes of the key of each random draw.
    draws: Callable[[tuple[int, int]], tuple[Any, Any]] | None = None

    def __init__(self) -> None:
        self.hint = Hint()


context = Context()
#: How many calls of `vmap` have begun, in any thread. It tells the memory made inside one from what was there before.
vmaps_begun = [0]
#: Under `gradcore run`. As in PyTorch, NumPy's functions then give arrays, and a loss broadcasts with a warning.
runs_a_script = threading.Event()


@contextmanager
def changed(owner: object, /, **settings: Any) -> Iterator[None]:
    """Set attributes of the context, a hint or a tape for the length of a block."""
    before = {name: getattr(owner, name) for name in settings}
    try:
        vars(owner).update(settings)
        yield
    finally:
        vars(owner).update(before)
