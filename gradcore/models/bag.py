"""Several networks for one table, trained side by side as one model, each blind to a fold of the rows.

Inside, tensors are (members, features, rows), so that each layer of all members is one batched product.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gradcore import nn, ops
from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.checks import require_fraction
from gradcore.core.grad_mode import no_grad
from gradcore.core.tensor import Tensor
from gradcore.models.tabular import CURVES, LEVEL_WIDTH, Bends, Curves

#: A category with more levels than this is also given as the mean of its level's targets, of at most this many classes.
_MANY_LEVELS, _MOST_MEANS = 20, 8
#: A level's vector counts half when the level has this many rows.
_ROWS_TO_TRUST = 10
#: Among more levels than this, one with fewer rows than this has no vector, and is known only by its mean.
_CROWD, _ROWS_IN_A_CROWD = 100, 30
#: The shares of the inputs' boost that the curves get, and the linear path beside the perceptron.
_CURVES_SHARE, _SHORTCUT_SHARE = 0.04, 0.02


class Roles(NamedTuple):
    """Which members learn from which rows, and which speak for them. A row's *seat* says which kind it is.

    The first seats are the folds. With a forecaster, as many follow for the latest rows. Then come the seat of a new
    row, for which all members but the forecaster speak, and that of a row which is put to the forecaster.
    """

    folds: int
    #: Of the folds, how many have members that are blind to them. With none, validation rows are kept apart.
    crossed: int
    #: Whether a last member is blind to the latest rows. It serves only to score them.
    forecasts: bool = False

    @property
    def new(self) -> int:
        return self.folds * (1 + self.forecasts)

    @property
    def ahead(self) -> int:
        return self.new + 1

    def tables(self, copies: int) -> tuple[HostArray, HostArray]:
        """Whether each member learns from each seat, and its share in the seat's prediction."""
        seats, members = np.arange(self.ahead + 1)[:, None], np.arange(copies * max(self.crossed, 1))
        blind = (seats < self.new) & (seats % self.folds == members % max(self.crossed, 1)) & bool(self.crossed)
        learns, speaks = ~blind, blind | ~blind.any(axis=1, keepdims=True)
        if self.forecasts:
            learns = np.c_[learns, seats < self.folds]
            speaks = np.c_[speaks & (seats != self.ahead), seats == self.ahead]
        return learns, speaks / speaks.sum(axis=1, keepdims=True)


def seated(inputs: HostArray, seats: HostArray | int) -> HostArray:
    """Encoded rows with their seats as a last column."""
    return np.column_stack([inputs, np.broadcast_to(np.asarray(seats, inputs.dtype), len(inputs))])


def _floats(values: Any) -> Tensor:
    return ops.tensor(np.asarray(values, float), dtype=dtypes.get_default_dtype())


def _fill(buffer: Tensor, values: HostArray) -> None:
    buffer.copy_(ops.tensor(values, dtype=buffer.dtype, device=buffer.device).reshape(buffer.shape))


class Linears(nn.Module):
    """A linear layer for each member."""

    def __init__(self, members: int, in_features: int, out_features: int) -> None:
        super().__init__()
        self.weight, self.bias = (
            nn.Parameter((2 * ops.rand(members, out_features, width) - 1) * in_features**-0.5)
            for width in (in_features, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return ops.add(self.weight @ x, self.bias)


class Levels(nn.Module):
    """A trained vector for each level and member. Those of rare levels are damped, or they would learn their rows."""

    trust: Tensor

    def __init__(self, members: int, levels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.1 * ops.randn(levels, members, LEVEL_WIDTH))
        self.register_buffer("trust", ops.zeros(levels, 1, 1))

    def count(self, levels: HostArray, sizes: HostArray) -> None:
        counts = np.bincount(levels.ravel(), minlength=len(self.trust))
        counts[np.repeat(sizes > _CROWD, sizes) & (counts < _ROWS_IN_A_CROWD)] = 0
        _fill(self.trust, counts / (counts + _ROWS_TO_TRUST))

    def forward(self, levels: Tensor) -> Tensor:
        return (self.weight[levels] * self.trust[levels]).permute(2, 1, 3, 0).flatten(1, 2)


class LevelMeans(nn.Module):
    """How common each level is, and the mean of its targets, drawn towards that of all rows.

    The mean is over the rows that the member learns from, without the row's own fold, so no row meets its own target.
    """

    #: By level and seat: the sums of the standardized targets, and then the number of rows.
    sums: Tensor
    #: By level: the rows of average target that are added to it, and the logarithm of its own number, centred.
    priors: Tensor
    #: By a row's seat: which seats' rows each member counts.
    sources: Tensor

    def __init__(self, roles: Roles, learns: HostArray, levels: int, width: int) -> None:
        super().__init__()
        seats = np.arange(len(learns))[:, None]
        apart = (seats % roles.folds != np.arange(roles.new) % roles.folds) | (seats >= roles.new)
        self.register_buffer("sources", _floats(apart[:, :, None] & learns[: roles.new]), persistent=False)
        self.register_buffer("sums", ops.zeros(levels, width + 1, roles.new))
        self.register_buffer("priors", ops.ones(levels, 2, 1))

    def count(self, levels: HostArray, seats: HostArray, targets: HostArray, starts: HostArray) -> None:
        sums, priors = np.zeros(self.sums.shape), np.ones(self.priors.shape[:2])
        terms = np.c_[(targets - targets.mean(axis=0)) / np.maximum(targets.std(axis=0), 1e-9), np.ones(len(targets))]
        for column, (start, stop) in zip(levels.T, pairwise(starts), strict=True):
            np.add.at(sums.transpose(0, 2, 1), (column, seats), terms)
            *totals, counts = sums[start:stop].sum(axis=2).T
            # The noise within levels, against the spread between them, says how many rows make a mean worth trusting.
            explained = np.mean(np.square(totals), axis=0) @ (1 / np.maximum(counts, 1))
            within = (len(column) - explained) / max(len(column) - np.count_nonzero(counts), 1)
            priors[start:stop, 0] = np.clip(within / max(1 - within, 1e-3), 0.5, 100)
            priors[start:stop, 1] = (np.log1p(counts) - np.log1p(counts[column - start]).mean()) / 2
        _fill(self.sums, sums)
        _fill(self.priors, priors)

    def forward(self, levels: Tensor, seats: Tensor) -> Tensor:
        sums = (self.sums[levels].unsqueeze(-1) * self.sources[seats][:, None, None]).sum(-2)
        prior, commonness = self.priors[levels].chunk(2, dim=2)
        means = sums[:, :, :-1] / (sums[:, :, -1:] + prior)
        return ops.cat([means, commonness.expand(-1, -1, -1, sums.shape[-1])], dim=2).flatten(1, 2).permute(2, 1, 0)


class Bag(nn.Module):
    """From rows of scaled quantities, then category codes, and then perhaps a seat, to logits or scaled targets.

    In training the members stay apart on a last axis, so that each has its own loss. In evaluation the result is the
    calibrated mean of those that speak for the row.
    """

    learns: Tensor
    speaks: Tensor
    #: The outputs of a model that knows nothing, which the members add to.
    usual: Tensor
    #: The calibration: how far the members' departures from that are believed.
    belief: Tensor

    def __init__(
        self,
        roles: Roles,
        copies: int,
        quantities: int,
        cardinalities: Sequence[int],
        bends: Bends,
        outputs: int,
        hidden: Sequence[int],
        *,
        classes: int = 0,
        activation: Callable[[], nn.Module],
        dropout: float,
        boost: float,
    ) -> None:
        """`classes` is their number, if the outputs are the logits of one label. `boost` is as in `RowEmbedding`."""
        super().__init__()
        require_fraction("mlp", "dropout", dropout)
        learns, speaks = roles.tables(copies)
        self.roles, self.members, self.classes, self.boost = roles, learns.shape[1], classes, boost
        self.quantities, self.in_features = quantities, quantities + len(cardinalities)
        sizes = np.array(cardinalities, np.int64)
        many = np.flatnonzero(sizes > _MANY_LEVELS)
        self._starts, self._many, self._many_starts = np.cumsum([0, *sizes]), many, np.cumsum([0, *sizes[many]])
        for name, values in {
            "learns": ops.tensor(learns),
            "speaks": _floats(speaks),
            "starts": ops.tensor(self._starts[:-1]),
            "many": ops.tensor(many),
            "many_starts": ops.tensor(self._many_starts[:-1]),
        }.items():
            self.register_buffer(name, values, persistent=False)
        self.register_buffer("usual", ops.zeros(outputs))
        self.register_buffer("belief", ops.ones(outputs))

        self._means = min(1 if classes == 2 else outputs, _MOST_MEANS)
        bends = bends._replace(rise=bends.rise * max(_CURVES_SHARE * boost, 1))
        self.curves = Curves(bends, CURVES * self.members, first_slope=0.25) if bends.knots else None
        self.levels = Levels(self.members, sizes.sum()) if len(sizes) else None
        self.level_means = LevelMeans(roles, learns, sizes[many].sum(), self._means) if len(many) else None
        width = quantities * (CURVES if bends.knots else 1) + LEVEL_WIDTH * len(sizes) + (self._means + 1) * len(many)
        self.gain = nn.Parameter(ops.zeros(self.members, width, 1))
        self.shortcut = nn.Parameter(ops.zeros(self.members, outputs, width))
        self._shortcut_scale = max(_SHORTCUT_SHARE * boost, 1) * width**-0.5
        self.layers = nn.Sequential()
        for size in hidden:
            self.layers.extend([Linears(self.members, width, size), activation(), nn.Dropout(dropout)])
            width = size
        self.layers.append(Linears(self.members, width, outputs))
        # So that the members start from what is usual, with no noise to unlearn.
        for part in self.layers[-1].parameters():
            nn.init.zeros_(part)

    def count(self, rows: HostArray, targets: HostArray) -> None:
        """Take what is counted and not trained from the training rows, which have their seats."""
        codes, seats = rows[:, self.quantities : -1].astype(np.int64), rows[:, -1].astype(np.int64)
        targets = targets.reshape(len(rows), -1)
        if self.classes:
            counts = np.bincount(targets[:, 0], minlength=self.classes)
            _fill(self.usual, np.log((counts + 0.5) / len(rows)))
            targets = targets == np.argsort(-counts, kind="stable")[: self._means]
        if self.levels is not None:
            self.levels.count(codes + self._starts[:-1], np.diff(self._starts))
        if self.level_means is not None:
            columns = np.arange(self._means) % targets.shape[1]
            levels = codes[:, self._many] + self._many_starts[:-1]
            self.level_means.count(levels, seats, targets[:, columns].astype(float), self._many_starts)

    @no_grad()
    def absorb_belief(self) -> None:
        """Move the calibration into the weights. Training does not see it, and so could never undo it."""
        for part in (self.shortcut, *self.layers[-1].parameters()):
            part.mul_(self.belief.unsqueeze(-1))
        self.belief.fill_(1)

    def _embedded(self, rows: Tensor, seats: Tensor) -> Tensor:
        quantities, parts = rows[:, : self.quantities], []
        if self.curves is not None:
            parts.append(self.curves.bent(quantities).unflatten(1, (self.members, -1)).transpose(0, 1).flatten(1, 2))
        elif self.quantities:
            parts.append(quantities.T.expand(self.members, -1, -1))
        codes = rows[:, self.quantities : self.in_features].to(dtypes.int64)
        if self.levels is not None:
            parts.append(self.levels(codes + self.starts))
        if self.level_means is not None:
            parts.append(self.level_means(codes[:, self.many] + self.many_starts, seats))
        return ops.cat(parts, dim=1) * (1 + self.boost * self.gain)

    def _each(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The members' departures from the usual, as (rows, outputs, members), and the rows' seats."""
        if rows.shape[1] > self.in_features:
            seats = rows[:, -1].to(dtypes.int64)
        else:
            seats = ops.full((len(rows),), self.roles.new, device=rows.device)
        embedded = self._embedded(rows, seats)
        return (self.layers(embedded) + self.shortcut @ embedded * self._shortcut_scale).permute(2, 1, 0), seats

    def wobbles(self, rows: Tensor) -> Tensor:
        """For rows of the folds: how far each member that learned from one is from the mean of those that did.

        A fold's own members stray as far from the whole bag, whose errors are therefore smaller than theirs.
        """
        each, seats = self._each(rows)
        learners = each.transpose(1, 2)[self.learns[seats]].unflatten(0, (len(rows), -1)).transpose(1, 2)
        copies = self.members - learners.shape[-1]
        return ops.mul(learners - learners.mean(-1, keepdim=True), self.belief.unsqueeze(-1) * copies**-0.5)

    def forward(self, rows: Tensor) -> Tensor:
        each, seats = self._each(rows)
        if not self.training:
            return (each * self.speaks[seats].unsqueeze(1)).sum(-1) * self.belief + self.usual
        # In a blind member's place stands the mean of the others, so that the loss is one of training rows alone.
        learns = self.learns[seats].unsqueeze(1)
        others = (each.detach() * learns).sum(-1, keepdim=True) / learns.sum(-1, keepdim=True)
        return ops.where(learns, each, others) + self.usual.unsqueeze(-1)
