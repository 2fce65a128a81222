"""Examples held as arrays whose rows belong together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

#: An array or tensor, or a tuple of them for a model that is called as `model(*inputs)`.
Inputs: TypeAlias = Any


@dataclass(frozen=True)
class Rows:
    """Inputs with their targets: int64 labels of shape (N,), or floats shaped like the model's outputs."""

    inputs: Inputs
    targets: Any
    weights: Any = None

    def __len__(self) -> int:
        return int(self.targets.shape[0])
