"""Running a model over many rows in bounded memory, and scoring it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradcore.compiler.function import CompiledFunction
from gradcore.core.arena import Arena
from gradcore.core.backend import HostArray
from gradcore.core.context import changed, context
from gradcore.core.errors import DTypeError, ShapeError
from gradcore.core.random import Generator
from gradcore.core.tensor import Tensor
from gradcore.distributed import World
from gradcore.nn import Module
from gradcore.ops import asarray, clone
from gradcore.training.examples import Examples, Objective

#: A rough price list, in microseconds, for what running op by op costs beyond compiled. Nothing here is ever timed.
_CALL, _BYTE, _PARAMETER, _COMPILATION = 100, 2e-4, 5e-3, 500_000
#: A training step, with its backward pass and update, costs about this many forward passes.
_PASSES = 4
#: The memory that the activations of a chunk may take, if it has more rows than a batch.
_CHUNK_BYTES = 32 << 20
#: A probe keeps all its activations, so it takes about this many input values, in 2 to 8 rows.
_SAMPLE_VALUES = 4096


@contextmanager
def in_mode(model: Module, training: bool) -> Iterator[None]:
    before = [(module, module.training) for module in model.modules()]
    model.train(training)
    try:
        yield
    finally:
        for module, mode in before:
            module.training = mode


class Probe(NamedTuple):
    """What a few rows show about a model."""

    outputs: Tensor
    #: All the activations of one row, of which only a few are alive at a time.
    row_bytes: float
    parameters: int

    def repays_training(self, steps: int, batch_size: int) -> bool:
        each = _PASSES * (_CALL + batch_size * self.row_bytes * _BYTE) + self.parameters * _PARAMETER
        return steps * each >= _COMPILATION

    def repays_inference(self, passes: int, rows: int) -> bool:
        return passes * (_CALL + rows * self.row_bytes * _BYTE) >= _COMPILATION / 2

    def chunk_rows(self, rows: int, batch: int) -> int:
        """Equal chunks, so that one program serves them all, and no more of them than there would be batches."""
        chunks = -(-rows // max(int(_CHUNK_BYTES / self.row_bytes), batch))
        return -(-rows // chunks)


@np.errstate(all="ignore")
def probe(model: Module, inputs: list[Tensor]) -> Probe:
    fitting = _SAMPLE_VALUES // max(sum(part[:1].numel() for part in inputs), 1)
    sample = [part[: min(max(fitting, 2), 8)] for part in inputs]
    rows, arena = len(sample[0]), Arena(device=sample[0].device)
    with in_mode(model, False), changed(context, grad_enabled=False, generator=Generator().manual_seed(0)):
        arena.get_pos()  # So that intermediates go into it too, and are counted.
        with arena.use():
            outputs = model(*sample)
    if not isinstance(outputs, Tensor):
        raise DTypeError(f"A Trainer needs a model that returns one tensor, not a {type(outputs).__name__}.")
    if outputs.shape[:1] != (rows,):
        raise ShapeError(f"The model must give an output for each row. For {rows} it gave the shape {outputs.shape}.")
    return Probe(clone(outputs), max(arena.peak, 1) / rows, sum(p.numel() for p in model.parameters()))


class Compilable:
    """A function that is compiled from its first call or never, so that a resumed run gives the same bits."""

    def __init__(self, function: Callable[..., Any], wanted: bool) -> None:
        self._compiled = CompiledFunction(function)
        #: Call this. It is an attribute, to keep a Python frame out of the training loop.
        self.run: Callable[..., Any] = self._compiled if wanted else function

    @property
    def compiled(self) -> bool:
        return self._compiled.recordings > 0


class Predictor:
    """The model's outputs in evaluation mode, for the same rows again and again. The ranks share the work."""

    def __init__(
        self, model: Module, inputs: list[Tensor], seen: Probe, batch: int, compiled: bool, world: World
    ) -> None:
        self._model, self._rows, self._world = model, len(inputs[0]), world
        self._forward = Compilable(model, compiled)
        self._size = seen.chunk_rows(-(-self._rows // world.size), batch)
        # The last chunk starts early enough to be whole.
        starts = [min(start, self._rows - self._size) for start in range(0, self._rows, self._size)]
        self._chunks = {n: [part[n : n + self._size] for part in inputs] for n in starts[world.rank :: world.size]}
        self._generator, self._like = Generator(), seen.outputs

    @np.errstate(all="ignore")
    def __call__(self) -> HostArray:
        outputs = np.empty((self._rows, *self._like.shape[1:]), self._like.dtype.numpy)
        with (
            in_mode(self._model, False),
            changed(context, grad_enabled=False, generator=self._generator.manual_seed(0)),
        ):
            own = {start: self._forward.run(*chunk).numpy() for start, chunk in self._chunks.items()}
        for chunks in self._world.gather(own):
            for start, values in chunks.items():
                outputs[start : start + self._size] = values
        return outputs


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
