"""A running average of the weights, which is free of the noise that the latest steps put into them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from gradcore.core.dtypes import float32
from gradcore.core.grad_mode import no_grad
from gradcore.core.tensor import Tensor
from gradcore.ops import clone


class Average:
    """It spans a share of the steps so far, so that it follows closely at first, and grows calmer."""

    def __init__(self, parameters: Iterable[Tensor], share: float) -> None:
        self._parameters, self._share = list(parameters), share
        self._means = [clone(p.detach()) for p in self._parameters]
        self._span = self._means[0].new_ones((), dtype=float32)

    @no_grad()
    def follow(self) -> None:
        """After each step."""
        rate = 1 / self._span
        for mean, parameter in zip(self._means, self._parameters, strict=True):
            mean.lerp_(parameter, rate.to(mean.dtype))
        self._span += self._share

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """The model has the averaged weights in this block."""
        latest = [clone(p.detach()) for p in self._parameters]
        try:
            _overwrite(self._parameters, self._means)
            yield
        finally:
            _overwrite(self._parameters, latest)

    def state(self) -> list[Tensor]:
        return [self._span, *self._means]

    def load(self, state: Sequence[Tensor]) -> None:
        _overwrite(self.state(), state)


@no_grad()
def _overwrite(tensors: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)
