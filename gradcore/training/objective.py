"""A user's loss, as a weighted sum over rows."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from gradcore import autograd, nn
from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, DataError, ShapeError
from gradcore.core.primitives import out_of_range
from gradcore.core.random import Generator
from gradcore.core.tensor import Tensor
from gradcore.data.gather import selected
from gradcore.nn.tree import unwrapped
from gradcore.ops import asarray, clone, ones
from gradcore.training import metrics
from gradcore.training.compiling import Compilable
from gradcore.training.examples import Examples, placed, row_weights
from gradcore.training.state import evaluating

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
#: A loss of the user's own is tried out on about this many outputs, in 16 to 2,048 rows.
_TRIAL_VALUES = 1 << 21


def is_built_in(part: Any) -> bool:
    """Whether a layer, loss, optimizer or schedule runs only gradcore's code, so that what it does is known."""
    part = unwrapped(part)
    if isinstance(part, functools.partial):
        return is_built_in(part.func)
    if isinstance(part, nn.Module) and (part._forward_hooks or part._forward_pre_hooks):
        return False
    methods = [getattr(part, name) for name in ("forward", "step") if hasattr(part, name)]
    return all(str(getattr(code, "__module__", "")).startswith("gradcore.") for code in (part, *methods))


def balancing(totals: HostArray) -> HostArray:
    """The weights that give equal shares to classes of these total weights."""
    return np.asarray(totals.mean() / np.where(totals > 0, totals, 1))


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
        loss = unwrapped(loss)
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
        if isinstance(module := unwrapped(loss), nn.Module):
            module.to(outputs.device)
        #: As it was given, and as it is called.
        self.loss, self._loss = loss, _unreduced(loss)
        self._takes_labels = hasattr(loss, "ignore_index")
        if self._takes_labels and not targets.is_floating_point() and not self.classes:
            raise ShapeError(
                f"{type(loss).__name__} takes a label for each row and an output for each of two or more classes, "
                f"not targets of shape {targets.shape} and outputs of shape {(len(targets), *self._shape)}."
            )
        targets = self._fitted(targets)
        rows = min(len(outputs), len(targets))
        #: Whether the loss alone is compiled sooner than the kernels of all its primitives are.
        self.is_worth_compiling = outputs._backend.compiles_primitives and is_built_in(loss)
        with self._on_trial():
            shape = (
                Compilable(self._loss, self.is_worth_compiling).run(clone(outputs[:rows]), clone(targets[:rows])).shape
            )
            #: False for a function that takes the mean itself, so that no row can be weighted or masked.
            self.by_row = shape[:1] == (rows,)
            if not self.by_row and np.prod(shape) != 1:
                raise ShapeError(f"The loss must give one number, or values for each row. For {rows} it gave {shape}.")
            if self.by_row and self._loss is not loss and not is_built_in(loss) and self._averages_otherwise(targets):
                self._loss, self.by_row = loss, False

    @property
    def is_plain(self) -> bool:
        """Whether each row's loss is known to depend on that row alone."""
        return self.by_row and is_built_in(self.loss)

    @contextmanager
    def _on_trial(self) -> Iterator[None]:
        with evaluating(self.loss), Generator().manual_seed(0).use():
            yield

    def _averages_otherwise(self, targets: Tensor) -> bool:
        """Whether the loss's own mean is not the one that its unreduced values would be given here."""

        def ours(outputs: Tensor, targets: Tensor) -> Tensor:
            return self._sum(outputs, targets) / float(self.masses(targets.numpy()).sum())

        return self._agree(cast(Loss, unwrapped(self.loss)), ours, targets) is False

    def require_divisible(self, examples: Examples) -> None:
        """Refuse a loss whose gradient for a batch cannot be added up from the batch's parts."""

        def in_parts(outputs: Tensor, targets: Tensor) -> Tensor:
            parts = (slice(start, stop) for start, stop in ((0, 2), (2, 5), (5, None)) if start < len(targets))
            first, *others = (self._sum(outputs[part], targets[part]) for part in parts)
            return sum(others, first)

        if self.is_plain:
            return
        with self._on_trial():
            agree = self._agree(self._sum, in_parts, examples.targets)
        if agree is False or (agree is None and not self.by_row):
            raise ArgumentError(
                "With accumulate or several ranks a batch is run in parts, and this loss does not add up from parts: "
                "it may ignore or weight some labels, or compare rows. Use a built-in loss, or return a value for "
                "each row that depends on that row alone."
            )

    def _agree(self, first: Loss, second: Loss, targets: Tensor) -> bool | None:
        """Whether two losses have the same value and gradient, or None if the first is random or needs real outputs."""
        count = min(max(_TRIAL_VALUES // (2 * max(self._like[0].numel(), 1)), 8), 1024)
        values = targets.numpy().reshape(len(targets), -1)
        # Rows with the extreme targets and with each label come first, as those are what a loss may single out.
        places = [values.argmin(), values.argmax(), *(np.unique(values, True)[1][:count] if self.classes else ())]
        spread = np.linspace(0, len(values) - 1, count).astype(int)
        rows = np.array(list(dict.fromkeys([*np.array(places) // values.shape[1], *spread])))
        outputs, targets = selected(self._like, np.arange(len(rows)) % len(self._like)), selected(targets, rows)

        def results(loss: Loss) -> list[HostArray]:
            leaf = outputs.detach().requires_grad_()
            value = loss(clone(leaf), clone(targets))
            slopes = autograd.grad(value, leaf, materialize_grads=True) if value.requires_grad else ()
            return [x.detach().numpy() for x in (value, *slopes)]

        def close(some: list[HostArray], others: list[HostArray]) -> bool:
            return all(np.abs(a - b).max() <= 1e-4 * np.abs(a).max() for a, b in zip(some, others, strict=False))

        try:
            expected = results(first)
            return close(expected, results(second)) if close(expected, results(first)) else None
        except ShapeError:
            return None

    def _sum(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.total(outputs, targets, ones(len(targets), dtype=outputs.dtype, device=outputs.device))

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

    def examples(self, inputs: list[Tensor], targets: Any, weights: Any = None) -> Examples:
        targets = self._fitted(placed("The targets", targets, self._like))
        if len(targets) != len(inputs[0]):
            raise ShapeError(f"There are {len(inputs[0])} rows of inputs, and {len(targets)} of targets.")
        if weights is not None:
            self._require_rows()
        values = targets.numpy()
        if not self.classes and not (finite := np.isfinite(values)).all():
            raise DataError(f"The target in row {np.argwhere(~finite)[0, 0]} is NaN or infinite. Leave such rows out.")
        self.masses(values)  # It checks the labels.
        weights = row_weights(weights, len(values))
        return Examples(inputs, targets, values, weights, weights)

    def with_class_weights(self, examples: Examples, wanted: ClassWeight) -> Examples:
        if wanted is None:
            return examples
        self._require_rows()
        weights = examples.weights * self._class_weights(examples.values, examples.weights, wanted)
        return replace(examples, loss_weights=row_weights(weights, len(weights)))

    def _require_rows(self) -> None:
        if not self.by_row:
            raise ArgumentError("Rows can be weighted only by a loss that returns a value for each row, not the mean.")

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
        values = examples.values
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

    def counted(self, labels: HostArray) -> HostArray:
        """Whether each row has a target that the loss does not ignore."""
        ignored = getattr(self.loss, "ignore_index", None) if self.classes else None
        return np.asarray(np.not_equal(labels, np.nan if ignored is None else ignored).reshape(len(labels), -1).any(1))

    def masses(self, labels: HostArray) -> HostArray:
        """What each row adds to the divisor of PyTorch's mean, which skips ignored labels and follows `weight`."""
        if not (self.classes and self._takes_labels and self.by_row):
            return np.ones(len(labels))
        loss: Any = self.loss
        counted = labels != loss.ignore_index
        if len(outside := labels[counted & ((labels < 0) | (labels >= self.classes))]):
            raise out_of_range("The class label", outside[0], 0, self.classes)
        weight = getattr(loss, "weight", None)
        masses = counted if weight is None else counted * asarray(weight).numpy()[labels * counted]
        return np.asarray(masses.reshape(len(labels), -1).mean(axis=1, dtype=np.float64))

    def _class_weights(self, labels: HostArray, weights: HostArray, wanted: ClassWeight) -> HostArray:
        if labels.size != len(labels) or np.any(labels != np.round(labels)):
            raise ArgumentError("Classes can be weighted only where each row has one label, a whole number.")
        classes, positions = np.unique(labels.ravel(), return_inverse=True)
        if wanted == "balanced":
            return np.asarray(balancing(np.bincount(positions, weights))[positions])
        known = set(range(self.classes or 2)) | set(classes.tolist())
        if not isinstance(wanted, Mapping) or not wanted.keys() <= known:
            raise ArgumentError(f'class_weight is "balanced" or a dict from labels to weights, not {wanted!r}.')
        return np.array([wanted.get(label, 1.0) for label in classes.tolist()], np.float64)[positions]
