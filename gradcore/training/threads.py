"""Keeping NumPy's BLAS threads from spinning against compiled code, or against each other on small products."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gradcore.core.devices import get_num_threads

#: The multiply-adds in a forward pass from which a second BLAS thread helps.
_WORTH_THREADS = 1 << 24

_lock = threading.Lock()
_users = 0
_limiter: Any = None


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def blas_threads(work: float) -> int:
    """One for small work; otherwise what the quota, the affinity and the user's own settings allow."""
    return min([get_num_threads(), *(pool["num_threads"] for pool in _blas().info())]) if work >= _WORTH_THREADS else 1


@contextmanager
def limited_blas(threads: int) -> Iterator[None]:
    """The limit is the whole process's, so of fits that overlap, the first sets it and the last restores it."""
    global _users, _limiter
    with _lock:
        if not _users:
            _limiter = _blas().limit(limits=threads)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limiter.restore_original_limits()
