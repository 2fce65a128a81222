"""What predictions on unseen rows show about a trained model: how far to believe it, and how far off it may be."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.core.grad_mode import no_grad
from gradcore.core.tape import op_by_op
from gradcore.data.tables.scaling import robust_scale, scaled
from gradcore.data.tables.targets import Quantity
from gradcore.models.bag import Bag
from gradcore.nn import Module
from gradcore.ops import cat, tensor
from gradcore.training.examples import Rows
from gradcore.training.metrics import log_softmax
from gradcore.training.state import evaluating
from gradcore.training.tables.defaults import watched

_BELIEFS = np.geomspace(0.25, 2, 25)
#: The most clues to an error's size, and the most ratios of error to size that are kept.
_MOST_CLUES, _MOST_RATIOS = 6, 2000
_BENDS, _FEW_LEVELS = (-0.5, 0, 0.5), 12


def calibrate(bag: Bag, outputs: HostArray, targets: HostArray, weights: HostArray | None = None) -> HostArray:
    """Set the belief that best suits the outputs of members that had not seen their rows, and give them anew."""
    usual = bag.usual.cpu().numpy().astype(np.float64)
    departures, weights = outputs - usual, np.ones(len(outputs)) if weights is None else weights
    if bag.classes:
        # As in Platt's method, so that a few rows without a mistake do not make it certain.
        doubt, rows = 1 / (len(targets) + 2), np.arange(len(targets))
        logarithms = (log_softmax(belief * departures + usual) for belief in _BELIEFS)
        fits = [weights @ ((1 - doubt) * each[rows, targets] + doubt * each.mean(axis=1)) for each in logarithms]
        best = np.full(len(usual), _BELIEFS[np.argmax(fits)])
    else:
        best = (weights @ (departures * targets) / np.maximum(weights @ departures**2, 1e-12)).clip(0.25, 2)
    bag.belief.copy_(tensor(best, device=bag.belief.device))
    return np.asarray(best * departures + usual)


def fitted_intervals(
    model: Module, targets: Sequence[Quantity], cardinalities: Sequence[int], unseen: Rows, outputs: HostArray
) -> list[dict[str, Any]]:
    """For each target, from the model's outputs for some rows that it did not learn from."""
    some, is_bag = watched(np.arange(len(unseen))), isinstance(model, Bag)
    inputs, outputs, others = unseen.inputs[some], outputs[some], None
    if isinstance(model, Bag) and (inputs[:, -1] < model.roles.crossed).all():
        with evaluating(model), no_grad(), op_by_op():
            rows = tensor(inputs, dtype=model.belief.dtype, device=model.belief.device)
            wobbles = cat([model.wobbles(part) for part in rows.split(256)]).cpu().numpy()
        others = outputs[..., None] + wobbles
    return [
        asdict(
            Intervals.fit(
                inputs[:, : -1 if is_bag else None],
                cardinalities,
                target.decode(outputs[:, at]),
                target.unscaled(unseen.targets[some, at]),
                None if others is None else target.decode(others[:, at]),
            )
        )
        for at, target in enumerate(targets)
    ]


def _terms(clues: HostArray, position: int, levels: int) -> HostArray:
    """A bent line in a quantity, or a step for each level of a category."""
    clue = clues[:, position, None].astype(np.float64)
    return np.asarray(clue == np.arange(1, levels) if levels else np.c_[clue, np.abs(clue - _BENDS)])


def _regression(terms: HostArray, sizes: HostArray) -> tuple[HostArray, HostArray]:
    """The weights, and each row's fit had it been left out."""
    ridge = np.diag(np.r_[1e-9, np.ones(terms.shape[1] - 1)])
    solver = np.linalg.solve(terms.T @ terms + ridge, terms.T)
    weights, leverages = solver @ sizes, np.einsum("ij,ji->i", terms, solver)
    return weights, sizes - (sizes - terms @ weights) / np.maximum(1 - leverages, 1e-6)


@dataclass(frozen=True)
class Intervals:
    """Normalized conformal intervals for one target, as JSON values.

    The logarithm of an error's size is fitted to a few clues: encoded inputs, and the prediction. An interval is that
    size times a quantile of the errors' ratios to it.
    """

    #: Of predictions, which are the last clue.
    scale: Sequence[float]
    #: Each one's position, and its number of levels or 0.
    clues: Sequence[Sequence[int]]
    weights: Sequence[float]
    #: The range of the fitted logarithms.
    bounds: Sequence[float]
    #: Ascending, and evenly spaced among those of `rows` rows.
    ratios: Sequence[float]
    rows: int

    @classmethod
    def fit(
        cls,
        inputs: HostArray,
        cardinalities: Sequence[int],
        predicted: HostArray,
        actual: HostArray,
        others: HostArray | None = None,
    ) -> Intervals:
        """The last inputs are categories, of these numbers of levels.

        `others` are a few predictions for each row that stray from `predicted` as that strays from the kept model's.
        """
        levels = [*[0] * (inputs.shape[1] - len(cardinalities)), *cardinalities]
        errors, scale = np.abs(actual - predicted), robust_scale(predicted).tolist()
        sizes, values = np.log(errors + (0.1 * errors.mean() or 1e-30)), np.c_[inputs, scaled(predicted, *scale)]
        terms, chosen = np.ones((len(sizes), 1)), list[tuple[int, int]]()
        weights, fits = _regression(terms, sizes)
        candidates = [clue for clue in enumerate([*levels, 0]) if clue[1] <= _FEW_LEVELS]
        while candidates and len(chosen) < _MOST_CLUES:
            left = np.mean((sizes - fits) ** 2)
            tried = {clue: _regression(np.c_[terms, _terms(values, *clue)], sizes) for clue in candidates}
            gains = {clue: left - np.mean((sizes - found) ** 2) for clue, (_, found) in tried.items()}
            # A clue must do more than the best of many would by chance.
            clear = [clue for clue in candidates if gains[clue] > left * 2 * math.log(4 * len(levels)) / len(sizes)]
            if clear := sorted(clear, key=gains.__getitem__, reverse=True)[: 4 * _MOST_CLUES]:
                chosen.append(clear[0])
                terms, (weights, fits) = np.c_[terms, _terms(values, *clear[0])], tried[clear[0]]
            candidates = clear[1:]
        bounds = np.quantile(fits, [0.005, 0.995]).tolist()
        sizes = np.exp(fits.clip(*bounds))
        ratios = np.sort(errors / sizes)
        if others is not None:
            # Straying once more widens each quantile by about the factor that not straying at all narrows it by.
            wider = np.sort(np.abs(actual - others.T) / sizes, axis=None).reshape(len(ratios), -1).mean(axis=1)
            ratios = np.sort(ratios * np.clip(ratios / np.maximum(wider, 1e-30), 0.5, 1))
        kept = min(len(ratios), _MOST_RATIOS)
        ratios = ratios[-(-np.arange(1, kept + 1) * len(ratios) // kept) - 1]
        return cls(scale, chosen, weights.tolist(), bounds, ratios.tolist(), len(errors))

    def half_widths(self, inputs: HostArray, predicted: HostArray, coverage: float) -> Any:
        if (rank := math.ceil(coverage * (self.rows + 1) - 1e-9)) > self.rows:
            raise DataError(
                f"The model was scored on {self.rows:,} rows, which are too few to show an interval of {coverage}. "
                f"The most is {math.floor(1e4 * self.rows / (self.rows + 1)) / 1e4}."
            )
        values = np.c_[inputs, scaled(predicted, *self.scale)]
        terms = np.column_stack([np.ones(len(values)), *(_terms(values, *clue) for clue in self.clues)])
        ratio = self.ratios[-(-rank * len(self.ratios) // self.rows) - 1]
        return ratio * np.exp((terms @ self.weights).clip(*self.bounds))
