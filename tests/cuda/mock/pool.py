"""Following CuPy's memory pool, so that a kernel may touch only the bytes that were asked of it and not yet returned.

A driver sees only the pool's large blocks, within which an overrun or a stale address goes unnoticed.
"""

from __future__ import annotations

import atexit
import functools
from typing import Any

from tests.cuda.mock import machine
from tests.cuda.mock.native import library


@functools.cache
def _hook() -> Any:
    from cupy.cuda.memory_hook import MemoryHook

    class Watcher(MemoryHook):  # type: ignore[misc]
        name = "mock"

        def alloc_postprocess(self, *, mem_size: int, mem_ptr: int, **_: int) -> None:
            library().remove_allocations(mem_ptr, mem_size * bool(mem_ptr))

        def malloc_postprocess(self, *, size: int, mem_ptr: int, **_: int) -> None:
            if mem_ptr:
                machine.lend(mem_ptr, size, machine.current.device)

        def free_preprocess(self, *, mem_size: int, mem_ptr: int, **_: int) -> None:
            library().remove_allocations(mem_ptr, mem_size)

    watcher = Watcher()
    atexit.register(watcher.__exit__)  # Arrays outlive this module.
    return watcher


def watch() -> None:
    """Hooks belong to a thread. The pool asks for the current device before it allocates, and that calls this."""
    if not machine.current.watches_pool:
        machine.current.watches_pool = True
        _hook().__enter__()
