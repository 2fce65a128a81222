"""Validation of hyperparameters."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from gradcore.core.errors import ArgumentError


def require_range(owner: str, name: str, value: Any, below: float = math.inf) -> None:
    """`0 <= value < below`."""
    if isinstance(value, str | bool) or not hasattr(value, "__float__") or not 0 <= float(value) < below:
        limit = "finite" if below == math.inf else f"below {below}"
        raise ArgumentError(f"{owner} needs {name} to be a number, at least 0 and {limit}, not {value!r}.")


def require_nonnegative(owner: str, group: Mapping[str, Any], *names: str) -> None:
    for name in names:
        require_range(owner, name, group[name])
