"""The contract between the commands and a kind of data, such as tables or images."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.nn import Module
from gradcore.training import metrics
from gradcore.training.examples import Inputs, Rows
from gradcore.training.settings import DataOptions, TrainingRecipe

#: The columns of a CSV file, in order, by heading.
Columns: TypeAlias = Mapping[str, "Sequence[Any] | HostArray"]


@dataclass(frozen=True, kw_only=True)
class Data:
    """A data set that is ready to train on, as NumPy arrays."""

    problem: Problem
    train: Rows
    #: What early stopping and sweeps choose by. It shares no row with `train` or `test`.
    validation: Rows
    #: A test set that came with the data. It is only ever reported.
    test: Rows | None = None
    #: The defaults for this data.
    recipe: TrainingRecipe
    #: A digest of the data as read, before any arithmetic, so that it is the same on every machine.
    fingerprint: str
    #: Plain lines that say what was decided.
    notes: Sequence[str] = ()

    @property
    def rows(self) -> int:
        return len(self.train) + len(self.validation) + len(self.test or ())


@dataclass(frozen=True)
class Queries:
    """Rows to predict, one for each row of the source."""

    inputs: Inputs
    #: Columns to write before the predictions, such as the names of image files.
    names: Columns = field(default_factory=dict)
    notes: Sequence[str] = ()
    #: Each row's line below the source's header, from 0. The lines between them are not data.
    places: HostArray | None = None


class Problem(ABC):
    """What was learned about the data from the training rows: all that a model needs to be rebuilt and used."""

    @classmethod
    @abstractmethod
    def accepts(cls, source: str) -> bool:
        """Whether a path or a data set's name is of this kind, judged without reading it."""

    @classmethod
    @abstractmethod
    def read(cls, source: str, options: DataOptions, learned: Self | None = None) -> Data:
        """Read, split and encode. A resumed run passes the problem that it `learned`, which is then used as it is."""

    @abstractmethod
    def read_queries(self, source: str, options: DataOptions) -> Queries:
        """Read rows to predict. `options` are those given to `gradcore predict`, not the run's."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """What `from_state` needs, as JSON values. Every later version must read it."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self: ...

    @abstractmethod
    def build_model(self, recipe: TrainingRecipe) -> Module:
        """A new model on the CPU, from the recipe's `model`, `hidden` and `dropout`.

        It takes batches of inputs just as they are stored. Work on a batch, such as normalizing or augmenting images,
        is therefore its first layer, and runs on the device inside the compiled step.
        """

    @abstractmethod
    def decode(self, outputs: HostArray, probabilities: bool) -> Columns:
        """The model's outputs in the user's units or labels, under `prediction` or `prediction_COLUMN`."""

    def metrics(self, outputs: HostArray, targets: HostArray) -> dict[str, float]:
        """The scores to report. A problem that scales its targets undoes that first."""
        return metrics.standard(outputs, targets)


def fingerprint(*parts: bytes | HostArray) -> str:
    """A digest of bytes and numeric arrays."""
    digest = hashlib.sha256()
    for part in parts:
        array = np.frombuffer(part, np.uint8) if isinstance(part, bytes) else np.ascontiguousarray(part)
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()
