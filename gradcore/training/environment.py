"""What the bits of a result depend on, besides the run's description: the compiler, the machine and BLAS's threads."""

from __future__ import annotations

import functools
import os
import platform
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

import gradcore
from gradcore.compiler.backend import CompilingBackend
from gradcore.core.backend import CannotCompile
from gradcore.core.devices import get_num_threads
from gradcore.core.player import compile_mode
from gradcore.core.tensor import Tensor
from gradcore.training.evaluation import Probe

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


def can_compile(like: Tensor) -> bool:
    if not isinstance(like._backend, CompilingBackend):
        return False
    try:
        like._backend.require_compiler()
    except CannotCompile:
        return False
    return compile_mode() != "0"


def _machine() -> str:
    """The architecture, and the widest vector instructions that NumPy finds."""
    found = np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", [])
    return " ".join([platform.machine(), *found[-1:]])


def chosen(seen: Probe, batch_size: int, compile: bool, ranks: int, before: Mapping[str, Any]) -> dict[str, Any]:
    """`before` is what a checkpoint recorded, if there is one. `threads` are those of BLAS, for eager steps."""
    device = str(seen.outputs.device)
    before = before if before.get("device") == device else {}
    compiled = compile and before.get("compiled", True) and can_compile(seen.outputs)
    threads = 1 if compiled else before.get("threads") or blas_threads(seen.parameters * batch_size)
    return {
        "version": gradcore.__version__,
        "numpy": np.__version__,
        "machine": _machine(),
        "device": device,
        "ranks": ranks,
        "compiled": compiled,
        "threads": min(threads, os.cpu_count() or 1),
    }
