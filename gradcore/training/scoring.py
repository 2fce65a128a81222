"""Scoring a model on held-out rows, and keeping the weights that scored best."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.context import changed, context
from gradcore.core.errors import DTypeError
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.nn import Module
from gradcore.ops import asarray, clone
from gradcore.training.inference import Predictor
from gradcore.training.objective import Examples, Objective

#: Scores, by name, from a model's outputs and the targets.
Metrics: TypeAlias = Callable[[HostArray, HostArray], Mapping[str, float]]


class Scorer:
    def __init__(self, predict: Predictor, objective: Objective, examples: Examples, scores: Metrics | None) -> None:
        self._predict, self._objective, self._examples, self._scores = predict, objective, examples, scores
        self._targets = examples.targets.numpy()

    @np.errstate(all="ignore")
    def __call__(self) -> dict[str, float]:
        outputs, examples = self._predict(), self._examples
        with changed(context, grad_enabled=False):
            predicted = asarray(outputs, device=examples.targets.device)
            shares = asarray(examples.weights / examples.masses.sum(), device=predicted.device, dtype=predicted.dtype)
            loss = self._objective.total(predicted, examples.targets, shares).item()
        if self._scores is not None:
            if not isinstance(own := self._scores(outputs, self._targets), Mapping):
                raise DTypeError(f'metrics must return a dict of scores, such as {{"recall": 0.9}}, not {own!r}.')
            return {"loss": loss} | {name: float(value) for name, value in own.items()}
        counted = examples.masses > 0
        scores = self._objective.scores(outputs[counted], self._targets[counted], examples.weights[counted])
        return {"loss": loss} | scores


def _is_finite(xp: Namespace, x: Array) -> bool:
    return bool(xp.sum(x * 0) == 0)


class Snapshot:
    """A copy of a model's parameters and buffers, on its device."""

    def __init__(self, model: Module) -> None:
        self._live, self._parameters = model.state_dict(), list(model.parameters())
        self.tensors = {name: clone(tensor) for name, tensor in self._live.items()}

    def model_is_finite(self) -> bool:
        return all(p._backend.evaluate(_is_finite, (p._read(),), {}) for p in self._parameters)

    def take(self) -> None:
        _copy(self._live, self.tensors)

    def restore(self) -> None:
        _copy(self.tensors, self._live)


def _copy(source: Mapping[str, Tensor], target: Mapping[str, Tensor]) -> None:
    for name, tensor in target.items():
        tensor._write(source[name])
