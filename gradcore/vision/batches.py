"""A transform's last steps, `ToTensor` and `Normalize`, on a whole batch at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from gradcore.core.backend import HostArray
from gradcore.ops import Tensor
from gradcore.vision.transforms import Compose, Normalize, ToTensor, functional


class BatchTransform(NamedTuple):
    #: The steps before `ToTensor`, which take one image at a time.
    before: list[Callable[[Any], Any]]
    after: list[Normalize]

    @classmethod
    def of(cls, transform: Any) -> BatchTransform | None:
        """None unless the transform ends so. A subclass may do anything, so only the classes themselves count."""
        steps = list(transform.transforms) if type(transform) is Compose else [transform]
        after: list[Normalize] = []
        while steps and type(steps[-1]) is Normalize:
            after.insert(0, steps.pop())
        return cls(steps, after) if steps and type(steps.pop()) is ToTensor else None

    def planes(self, image: Any) -> HostArray:
        for step in self.before:
            image = step(image)
        return functional.planes(image)

    def finish(self, batch: HostArray) -> Tensor:
        batch = functional.fractions(batch)
        if batch.dtype.kind != "f":
            return Compose(self.after)(functional.on_cpu(batch))  # type: ignore[no-any-return]
        for step in self.after:
            batch = functional.standardized(batch, step.mean, step.std)
        return functional.on_cpu(batch)
