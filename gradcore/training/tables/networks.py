"""The network for a table: a bag over folds, or the single one of format 1 and of some estimators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradcore import nn
from gradcore.models import mlp
from gradcore.models.bag import Bag, Roles
from gradcore.models.tabular import Bends, RowEmbedding

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "logistic": nn.Sigmoid,
    "identity": nn.Identity,
}


class Blueprint(NamedTuple):
    """All that a network is built from, as JSON values."""

    quantities: int
    cardinalities: Sequence[int]
    bends: Bends
    outputs: int
    #: Their number, if the outputs are the logits of one label.
    classes: int
    hidden: Sequence[int]
    activation: str
    dropout: float
    boost: float
    batch_norm: bool = False

    def single(self) -> nn.Sequential:
        first = RowEmbedding(self.quantities, self.cardinalities, self.bends, self.boost)
        layers = {"activation": ACTIVATIONS[self.activation], "batch_norm": self.batch_norm, "dropout": self.dropout}
        return nn.Sequential(first, *mlp(first.out_features, self.outputs, self.hidden, **layers))  # type: ignore[arg-type]

    def bag(self, roles: Roles, copies: int) -> Bag:
        shape = self.quantities, self.cardinalities, self.bends, self.outputs, self.hidden
        activation = ACTIVATIONS[self.activation]
        return Bag(
            roles, copies, *shape, classes=self.classes, activation=activation, dropout=self.dropout, boost=self.boost
        )
