"""Printing tensors, in PyTorch's layout."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.checks import require_choice
from gradcore.core.devices import backend_for
from gradcore.core.tensor import Tensor

_DEFAULTS: dict[str, Any] = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80, "sci_mode": None}
_PROFILES: dict[str, dict[str, float]] = {
    "default": {},
    "short": {"precision": 2, "edgeitems": 2},
    "full": {"threshold": float("inf")},
}
_options = dict(_DEFAULTS)


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set the decimals shown, the size above which only `edgeitems` at each end are, and the width of a line.

    They start at 4, 1000, 3 and 80, which `profile="default"` brings back. "short" shows less, and "full" everything.
    """
    if profile is not None:
        require_choice("set_printoptions", "profile", profile, *_PROFILES)
        _options.update(_DEFAULTS | _PROFILES[profile])
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    _options.update({name: value for name, value in given.items() if value is not None}, sci_mode=sci_mode)


def _shown(values: HostArray) -> HostArray:
    edge = _options["edgeitems"]
    if values.size > _options["threshold"]:
        for axis, size in enumerate(values.shape):
            if size > 2 * edge:
                values = values.take([*range(edge), *range(size - edge, size)], axis)
    return values


def _float_style(magnitudes: HostArray) -> Callable[[Any], str]:
    """The one notation that suits all of these finite values other than zero."""
    whole = bool(np.all(magnitudes == np.ceil(magnitudes)))
    scientific = _options["sci_mode"]
    if scientific is None and magnitudes.size:
        low, high = float(magnitudes.min()), float(magnitudes.max())
        scientific = high > 1000 * low or high > 1e8 or low < 1e-4
    if whole and not scientific:
        return lambda value: f"{value:#.0f}"
    return lambda value: f"{value:.{_options['precision']}{'e' if scientific else 'f'}}"


def _table(values: HostArray) -> str:
    measured, style = _shown(values).ravel(), str
    if values.dtype.kind == "f":
        measured = measured[np.isfinite(measured) & (measured != 0)]
        style = _float_style(np.abs(measured))  # type: ignore[assignment]
    width = max((len(style(value)) for value in measured), default=1)
    return np.array2string(
        values,
        max_line_width=_options["linewidth"] + values.ndim - 1,
        separator=", ",
        prefix="tensor(",
        formatter={"all": lambda value: style(value).rjust(width)},
        threshold=int(min(_options["threshold"], sys.maxsize)),
        edgeitems=_options["edgeitems"],
    ).replace(", ...,", ",  ...,")


def describe(self: Tensor) -> str:
    if self._storage.levels:
        return f"tensor(<a sample of shape {tuple(self.shape)} under vmap>)"
    if self._storage.array is None and not self._storage.stale:
        return f"tensor(<no value>, shape={self.shape}, dtype={self.dtype})"
    parts = [_table(self._host().astype(np.float32) if self.dtype.is_half else self._host())]
    if self._backend is not backend_for("cpu"):
        parts.append(f"device='{self.device}'")
    if not self.numel() and self.ndim > 1:
        parts.append(f"size={self.shape}")
    if self.dtype not in (dtypes.get_default_dtype(), *((dtypes.int64, dtypes.bool_) if self.numel() else ())):
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append("requires_grad=True" if self.is_leaf else f"grad_fn={self.grad_fn}")
    return f"tensor({', '.join(parts)})"
