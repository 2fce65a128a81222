"""The contract between the commands and a kind of data, such as tables or images."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError
from gradcore.nn import Module
from gradcore.training import metrics
from gradcore.training.examples import Inputs, Rows
from gradcore.training.settings import DataOptions, TrainingRecipe

#: The columns of a CSV file, in order, by heading.
Columns: TypeAlias = Mapping[str, "Sequence[Any] | HostArray"]
#: Hears of what was decided, a line at a time.
Note: TypeAlias = Callable[[str], object]
#: The rows that give a run its score: each fold in turn, the latest, or some that were set aside.
ScoredOn: TypeAlias = Literal["folds", "latest", "validation"]

#: In the order that they are asked. Each is imported only then, since tables need pandas.
KINDS = {
    "images": ("images.problem", "ImageProblem"),
    "table": ("tables.problem", "TableProblem"),
    "estimator": ("tables.fitted", "FittedProblem"),
}
LESS_DATA = "Give it fewer rows or images at a time, or smaller images."


@dataclass(frozen=True, kw_only=True)
class Data:
    """A data set that is ready to train on, as NumPy arrays."""

    problem: Problem
    train: Rows
    #: What picks the best epoch. Whatever predicts one of these rows has not learned from it.
    validation: Rows
    #: The rows behind the run's score, where those are others, and which of a few parts each is in.
    scored: Rows | None = None
    parts: HostArray | None = None
    scored_on: ScoredOn = "validation"
    #: Gives the user's own cells for some positions among the scored rows.
    cite: Callable[[HostArray], Columns] | None = None
    #: A test set. It is only ever reported.
    test: Rows | None = None
    #: The defaults for this data.
    recipe: TrainingRecipe
    #: A digest of the data as read, before any arithmetic, so that it is the same on every machine.
    fingerprint: str
    #: Plain lines that say what was decided.
    notes: Sequence[str] = ()
    #: Those of them that put the score in doubt.
    warnings: Sequence[str] = ()

    @property
    def rows(self) -> int:
        apart = 0 if self.scored else len(self.validation)
        return len(self.train) + apart + len(self.test or ())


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
    def read(cls, source: str, options: DataOptions, learned: Self | None = None, model: str | None = None) -> Data:
        """Read, split and encode. A resumed run passes the problem that it `learned`, which is then used as it is.

        `model` is the one that was asked for, if any, which the defaults should suit.
        """

    @abstractmethod
    def read_queries(self, source: str, options: DataOptions) -> Queries:
        """Read rows to predict. `options` are those given to `gradcore predict`, not the run's."""

    def query_pieces(self, source: str, options: DataOptions) -> Iterator[Queries]:
        """The same, some rows at a time."""
        yield self.read_queries(source, options)

    @abstractmethod
    def read_labelled(self, source: str, options: DataOptions, note: Note) -> Rows:
        """Read rows to score."""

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

    @abstractmethod
    def outcomes(self, outputs: HostArray, targets: HostArray) -> list[metrics.Outcome]:
        """For each target, what was predicted and what is true, in the user's units."""

    def metrics(self, outputs: HostArray, targets: HostArray) -> dict[str, float]:
        return metrics.mean_scores(self.outcomes(outputs, targets))

    # A kind of data may also have these.

    def prepare(self, model: Module, train: Rows) -> None:  # noqa: B027
        """Give a new model what it counts in the training rows, and does not train."""

    def load_pretrained(self, model: Module, recipe: TrainingRecipe, train: Rows) -> None:  # noqa: B027
        """Give a new model, on its device, the weights that it starts from. A checkpoint makes this needless."""

    def calibrate(self, model: Module, predict: Callable[[Inputs], HostArray], validation: Rows) -> bool:
        """Adjust a trained model to how it did on rows that it had not seen. Returns whether it did."""
        return False

    def intervals(self, model: Module, rows: Rows, outputs: HostArray) -> list[dict[str, Any]]:
        """What `bounds` needs, as JSON values, from the scored rows."""
        return []

    def bounds(self, inputs: Inputs, outputs: HostArray, intervals: Any, coverage: float) -> Columns:
        """The columns `lower` and `upper`."""
        raise ArgumentError("This model predicts classes, which have no interval. Ask for their probabilities.")

    def spans(self) -> Mapping[str, slice]:
        """Where each of the user's columns lies in a row of inputs."""
        return {}

    def typed_classes(self) -> Mapping[str, Mapping[str, Any]]:
        """For the columns of `decode` whose texts all stand for numbers or truths, those values."""
        return {}


def problem_class(kind: str) -> type[Problem]:
    module, name = KINDS[kind]
    return getattr(import_module(f"gradcore.training.{module}"), name)  # type: ignore[no-any-return]


def fingerprint(*parts: bytes | HostArray) -> str:
    """A digest of bytes and numeric arrays."""
    digest = hashlib.sha256()
    for part in parts:
        array = np.frombuffer(part, np.uint8) if isinstance(part, bytes) else np.ascontiguousarray(part)
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()
