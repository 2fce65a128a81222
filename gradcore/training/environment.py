"""What the bits of a result depend on, besides the run's description. A resumed run keeps to it where it can."""

from __future__ import annotations

import os
import platform
from collections.abc import Mapping
from typing import Any

import numpy as np

import gradcore
from gradcore.training.inference import Probe, can_compile
from gradcore.training.threads import blas_threads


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
