"""The run folder of a fitted estimator, which opens without scikit-learn."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.data.tables.encoder import Encoder
from gradcore.data.tables.format import Habits
from gradcore.data.tables.reading import Source
from gradcore.models.bag import Bag
from gradcore.nn import Module
from gradcore.serialization import save
from gradcore.training.examples import Rows
from gradcore.training.problem import Note, Queries
from gradcore.training.run_folder import RunFolder
from gradcore.training.settings import DataOptions, TrainingRecipe
from gradcore.training.tables.networks import Blueprint
from gradcore.training.tables.problem import TableProblem


@dataclass(frozen=True, kw_only=True)
class FittedProblem(TableProblem):
    #: The network's `Blueprint` without its bends, and the copies in its bag.
    network: Mapping[str, Any]
    copies: int
    #: The encoder's results in the order that the network takes them, if that is another.
    order: Sequence[int] | None

    @classmethod
    def accepts(cls, source: str) -> bool:
        return False

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        order: Sequence[int] | None,
        columns: Sequence[str],
        are_named: bool,
        blueprint: Blueprint,
        network: Module,
        targets: Mapping[str, Any],
    ) -> Self:
        bag = network if isinstance(network, Bag) else None
        return cls(
            encoder=encoder,
            order=order,
            names=[*columns, *(target.name for kind in targets.values() for target in kind)],
            habits=Habits(header=are_named),
            bends=blueprint.bends,
            network={name: value for name, value in blueprint._asdict().items() if name != "bends"},
            roles=None if bag is None else bag.roles,
            copies=1 if bag is None else bag.members // bag.roles.crossed,
            **targets,
        )

    def write(self, folder: RunFolder, network: Module, intervals: Sequence[Mapping[str, Any]]) -> None:
        with folder.claimed({"settings": {}, "kind": "estimator", "problem": self.state()}):
            save(network.state_dict(), folder.path / "model.safetensors")
            folder.keep_intervals(intervals)

    def build_model(self, recipe: TrainingRecipe) -> Module:
        blueprint = Blueprint(bends=self.bends, **self.network)
        return blueprint.bag(self.roles, self.copies) if self.roles else blueprint.single()

    def _ordered(self, inputs: HostArray) -> HostArray:
        return inputs if self.order is None else inputs[:, self.order]

    def read_queries(self, source: Source, options: DataOptions) -> Queries:
        queries = super().read_queries(source, options)
        return replace(queries, inputs=self._ordered(queries.inputs))

    def query_pieces(self, source: Source, options: DataOptions) -> Iterator[Queries]:
        return (replace(piece, inputs=self._ordered(piece.inputs)) for piece in super().query_pieces(source, options))

    def read_labelled(self, source: Source, options: DataOptions, note: Note) -> Rows:
        rows = super().read_labelled(source, options, note)
        return replace(rows, inputs=self._ordered(rows.inputs))

    def _logits(self, outputs: HostArray) -> list[HostArray]:
        """Several labels have one output each, which is the logit of a 1."""
        return super()._logits(outputs if self.network["classes"] else np.stack([np.zeros_like(outputs), outputs], 1))
