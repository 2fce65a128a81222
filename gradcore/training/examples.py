"""A user's rows and loss, made ready for training: checked once, on the device, and with a weight for each row."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from gradcore import nn
from gradcore.compiler.function import CompiledFunction
from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.devices import is_array
from gradcore.core.errors import ArgumentError, DataError, DTypeError, ShapeError
from gradcore.core.primitives import out_of_range
from gradcore.core.tensor import Tensor
from gradcore.data.gather import held, row_major, selected
from gradcore.ops import asarray
from gradcore.training import metrics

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


def placed(name: str, values: Any, like: Tensor) -> Tensor:
    """Rows on the device of `like`, and in its dtype if they are floats. What is there already is not copied."""
    if not isinstance(values, Tensor) and (isinstance(values, np.ndarray) or not is_array(values)):
        if isinstance(values, np.ma.MaskedArray) and values.mask.any():
            raise DataError(f"{name} have masked values. Fill them, or drop their rows.")
        values = np.asarray(values)
        if values.dtype.kind not in "biuf":
            raise DTypeError(
                f"{name} must be an array of numbers, not of {values.dtype}. Encode text as numbers, and convert a "
                "DataFrame of mixed dtypes with to_numpy(float)."
            )
        if values.dtype.kind == "f" or (values.dtype.kind == "u" and values.itemsize > 1):
            values = values.astype(like.dtype.numpy if values.dtype.kind == "f" else np.int64, copy=False)
    rows = asarray(values).detach()
    if not rows.ndim or not len(rows):
        raise ShapeError(f"{name} must have at least one row, and have the shape {rows.shape}.")
    rows = rows.to(like.dtype) if rows.is_floating_point() else rows
    return row_major(rows) if rows._backend is like._backend else held(rows.numpy(), like._backend)


def placed_inputs(inputs: Inputs, like: Tensor) -> list[Tensor]:
    parts = [placed("The inputs", part, like) for part in (inputs if isinstance(inputs, tuple) else (inputs,))]
    if len({len(part) for part in parts}) != 1:
        raise ShapeError(f"The inputs must have the same number of rows, not {[len(part) for part in parts]}.")
    return parts


def require_finite(name: str, inputs: list[Tensor]) -> None:
    for part in inputs:
        if len(bad := np.argwhere(~np.isfinite(part.numpy()))):
            raise DataError(f"Row {bad[0, 0]} of the {name} holds NaN or infinity. Fill it, or drop it.") from None


def row_weights(weights: Any, count: int) -> HostArray:
    """One checked weight for each row, on the host."""
    if weights is None:
        return np.ones(count)
    values = asarray(weights).numpy() if is_array(weights) else weights
    values = np.asarray(values, np.float64)
    if values.shape != (count,):
        raise ShapeError(f"sample_weight needs the shape ({count},), a weight for each row, not {values.shape}.")
    if not np.all(np.isfinite(values) & (values >= 0)) or not values.any():
        raise DataError("Sample weights must be finite, none negative, and not all zero.")
    return values


Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]
ClassWeight: TypeAlias = Literal["balanced"] | Mapping[int, float] | None

#: The losses of classes, whose labels and scores the Trainer has to know about.
_AS_MODULES: dict[Any, type[nn.Module]] = {
    nn.functional.cross_entropy: nn.CrossEntropyLoss,
    nn.functional.nll_loss: nn.NLLLoss,
    nn.functional.binary_cross_entropy_with_logits: nn.BCEWithLogitsLoss,
    nn.functional.binary_cross_entropy: nn.BCELoss,
    nn.functional.kl_div: nn.KLDivLoss,
    nn.functional.hinge_loss: nn.HingeLoss,
}


@dataclass(frozen=True)
class Examples:
    inputs: list[Tensor]
    targets: Tensor
    #: These stay on the host. A mean loss is `sum(weights * losses) / sum(masses)`.
    weights: HostArray
    masses: HostArray

    def __len__(self) -> int:
        return len(self.targets)

    def select(self, rows: HostArray) -> Examples:
        *inputs, targets = (selected(column, rows) for column in (*self.inputs, self.targets))
        return Examples(inputs, targets, self.weights[rows], self.masses[rows])


@functools.lru_cache(maxsize=32)
def _without_reduction(kind: type) -> type:
    return type(kind.__name__, (kind,), {"reduction": property(lambda self: "none")})


def _unreduced(loss: Any) -> Loss:
    """The loss with `reduction="none"`, where it has that choice."""
    reduction = getattr(loss, "reduction", None)
    if reduction == "sum":
        raise ArgumentError(f'A Trainer averages the loss over rows. Give {type(loss).__name__} reduction="mean".')
    if reduction == "mean":
        # The two share their attributes, so each sees what a callback or the loss itself changes later.
        loss = loss.__wrapped__ if isinstance(loss, CompiledFunction) else loss
        kind: type = type(loss)
        twin: Loss = object.__new__(_without_reduction(kind))
        object.__setattr__(twin, "__dict__", vars(loss))
        return twin
    if inspect.isfunction(loss) and "reduction" in inspect.signature(loss).parameters:
        return functools.partial(loss, reduction="none")
    return loss  # type: ignore[no-any-return]


class Objective:
    """A loss, fitted to a few rows of a model's outputs."""

    def __init__(self, loss: Loss | None, outputs: Tensor, targets: Any) -> None:
        self._like, self._shape = outputs, outputs.shape[1:]
        targets = placed("The targets", targets, outputs)
        self.classes = 0
        if not targets.is_floating_point() and outputs.ndim == targets.ndim + 1 and outputs.shape[1] > 1:
            self.classes = outputs.shape[1]
        if loss is None:
            loss = nn.CrossEntropyLoss() if self.classes else nn.MSELoss()
        loss = next((kind() for function, kind in _AS_MODULES.items() if loss is function), loss)
        self._loss = _unreduced(loss.to(outputs.device) if isinstance(loss, nn.Module) else loss)
        self._takes_labels = hasattr(loss, "ignore_index")
        if self._takes_labels and not targets.is_floating_point() and not self.classes:
            raise ShapeError(
                f"{type(loss).__name__} takes a label for each row and an output for each of two or more classes, "
                f"not targets of shape {targets.shape} and outputs of shape {(len(targets), *self._shape)}."
            )
        sample = self._fitted(targets)[: len(outputs)]
        #: False for a function that takes the mean itself, so that no row can be weighted or masked.
        self.by_row = self._loss(outputs[: len(sample)], sample).ndim > 0

    def total(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum of the rows' losses."""
        if outputs.shape[1:-1] == self._shape and outputs.ndim == len(self._shape) + 2:
            # An ensemble in training has an axis more than in evaluation, and its members share the targets.
            targets = targets.unsqueeze(-1).expand(*targets.shape, outputs.shape[-1])
        losses = self._loss(outputs, targets)
        if losses.ndim > 1:
            losses = losses.reshape(len(losses), -1)
            losses = losses.mean(1) if losses.shape[1] > 1 else losses.reshape(-1)
        return (losses * weights).sum()

    def examples(
        self, inputs: list[Tensor], targets: Any, weights: Any = None, class_weight: ClassWeight = None
    ) -> Examples:
        targets = self._fitted(placed("The targets", targets, self._like))
        if len(targets) != len(inputs[0]):
            raise ShapeError(f"There are {len(inputs[0])} rows of inputs, and {len(targets)} of targets.")
        if not self.by_row and (weights is not None or class_weight is not None):
            raise ArgumentError("Rows can be weighted only by a loss that returns a value for each row, not the mean.")
        values = targets.numpy()
        if not self.classes and not (finite := np.isfinite(values)).all():
            raise DataError(f"The target in row {np.argwhere(~finite)[0, 0]} is NaN or infinite. Leave such rows out.")
        weights = row_weights(weights, len(values))
        masses = self._label_masses(values) if self.classes and self._takes_labels else 1.0
        if class_weight is not None:
            weights = row_weights(weights * self._class_weights(values, weights, class_weight), len(values))
        return Examples(inputs, targets, weights, weights * masses)

    @np.errstate(all="ignore")
    def scores(self, outputs: HostArray, targets: HostArray, weights: HostArray) -> dict[str, float]:
        """The standard scores that suit the loss. The RMSE of logits, say, would mean nothing."""
        if isinstance(self._loss, nn.BCELoss):
            shares = outputs.astype(np.float64).clip(1e-15, 1 - 1e-15)
            return metrics.binary(np.log(shares / (1 - shares)), targets, weights)
        if isinstance(self._loss, nn.BCEWithLogitsLoss):
            return metrics.binary(outputs, targets, weights)
        if not self.classes and isinstance(self._loss, tuple(_AS_MODULES.values())):
            return {}
        return metrics.standard(outputs, targets, weights)

    def strata(self, examples: Examples) -> HostArray | None:
        """The labels whose proportions a split should keep: classes, or the zeros and ones of a single output."""
        values = examples.targets.numpy()
        labelled = values.size == len(values) and (self.classes or np.isin(values, (0, 1)).all())
        return values.ravel() if labelled else None

    def _fitted(self, targets: Tensor) -> Tensor:
        if self.classes:
            if targets.is_floating_point() and (targets.numpy() % 1).any():
                raise DataError("The training targets are labels, so the validation targets must be whole numbers too.")
            return targets.to(dtypes.int64)
        # One number a row pairs with one output a row in only one way.
        if {targets.shape[1:], self._shape} == {(), (1,)}:
            targets = targets.reshape(len(targets), *self._shape)
        return targets.to(self._like.dtype) if targets.shape[1:] == self._shape else targets

    def _label_masses(self, labels: HostArray) -> HostArray:
        """What each row adds to the divisor of PyTorch's mean, which skips ignored labels and follows `weight`."""
        loss: Any = self._loss
        counted = labels != loss.ignore_index
        if len(outside := labels[counted & ((labels < 0) | (labels >= self.classes))]):
            raise out_of_range("The class label", outside[0], 0, self.classes)
        weight = getattr(loss, "weight", None)
        masses = counted if weight is None else counted * asarray(weight).numpy()[labels * counted]
        return np.asarray(masses.reshape(len(labels), -1).mean(axis=1))

    def _class_weights(self, labels: HostArray, weights: HostArray, wanted: ClassWeight) -> HostArray:
        if labels.size != len(labels) or np.any(labels != np.round(labels)):
            raise ArgumentError("Classes can be weighted only where each row has one label, a whole number.")
        classes, positions = np.unique(labels.ravel(), return_inverse=True)
        if wanted == "balanced":
            totals = np.bincount(positions, weights)
            return np.asarray((totals.mean() / np.where(totals > 0, totals, 1))[positions])
        known = set(range(self.classes or 2)) | set(classes.tolist())
        if not isinstance(wanted, Mapping) or not wanted.keys() <= known:
            raise ArgumentError(f'class_weight is "balanced" or a dict from labels to weights, not {wanted!r}.')
        return np.array([wanted.get(label, 1.0) for label in classes.tolist()], np.float64)[positions]
