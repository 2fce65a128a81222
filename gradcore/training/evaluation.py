"""Running a model over many rows in bounded memory, and scoring it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from operator import call
from typing import NamedTuple, TypeAlias

import numpy as np

from gradcore.core.arena import Arena
from gradcore.core.backend import HostArray
from gradcore.core.context import changed, context
from gradcore.core.encore import Encore
from gradcore.core.errors import DTypeError, ShapeError, needing_memory
from gradcore.core.random import Generator
from gradcore.core.tensor import Tensor
from gradcore.distributed import World
from gradcore.nn import Module
from gradcore.ops import asarray, clone, tensor
from gradcore.training.compiling import Compilable
from gradcore.training.examples import Examples
from gradcore.training.objective import Objective, is_built_in
from gradcore.training.state import evaluating

#: A rough price list, in microseconds, for what running op by op costs beyond compiled. Nothing here is ever timed.
_CALL, _BYTE, _PARAMETER, _COMPILATION = 100, 2e-4, 5e-3, 500_000
#: A training step, with its backward pass and update, costs about this many forward passes.
_PASSES = 4
#: The memory that the activations of a chunk may take, if it has more rows than a batch.
_CHUNK_BYTES, _USUAL_CHUNK = 32 << 20, 1024
#: A probe keeps all its activations, so it takes about this many input values, in 2 to 8 rows.
_SAMPLE_VALUES = 4096
#: From this many chunks, it pays to run a model's Python only for the first few.
_MANY_CHUNKS = 16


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
        most = max(int(_CHUNK_BYTES / self.row_bytes), batch)
        # Among very many rows, a fixed size also serves the next piece of a file.
        return min(most, max(_USUAL_CHUNK, batch)) if rows >= 32 * _USUAL_CHUNK else -(-rows // -(-rows // most))


@np.errstate(all="ignore")
def probe(model: Module, inputs: list[Tensor], compiled: bool) -> Probe:
    fitting = _SAMPLE_VALUES // max(sum(part[:1].numel() for part in inputs), 1)
    # Copies, here and in predicting, since a model may overwrite its inputs.
    sample = [clone(part[: min(max(fitting, 2), 8)]) for part in inputs]
    rows, arena = len(sample[0]), Arena(device=sample[0].device)
    with evaluating(model), changed(context, grad_enabled=False, generator=Generator().manual_seed(0)):
        arena.get_pos()  # So that intermediates go into it too, and are counted.
        with arena.use():
            outputs = Compilable(model, compiled).run(*sample)
    if not isinstance(outputs, Tensor):
        raise DTypeError(f"A Trainer needs a model that returns one tensor, not a {type(outputs).__name__}.")
    if outputs.shape[:1] != (rows,):
        raise ShapeError(f"The model must give an output for each row. For {rows} it gave the shape {outputs.shape}.")
    return Probe(clone(outputs), max(arena.peak, 1) / rows, sum(p.numel() for p in model.parameters()))


class Predictor:
    """The model's outputs in evaluation mode, for the same rows again and again. The ranks share the work."""

    def __init__(
        self, model: Module, inputs: list[Tensor], seen: Probe, batch: int, compiled: bool, world: World
    ) -> None:
        self._model, self._rows, self._world = model, len(inputs[0]), world
        self.forward, self._compiled = Compilable(call, compiled), compiled
        self._size = seen.chunk_rows(-(-self._rows // world.size), batch)
        # The last chunk starts early enough to be whole.
        starts = [min(start, self._rows - self._size) for start in range(0, self._rows, self._size)]
        self._chunks = {n: [part[n : n + self._size] for part in inputs] for n in starts[world.rank :: world.size]}
        self._like = seen.outputs

    @np.errstate(all="ignore")
    def __call__(self) -> HostArray:
        shape, size = (self._rows, *self._like.shape[1:]), self._size
        with needing_memory(f"the outputs, of shape {shape}", "Give fewer rows at a time."):
            outputs = np.empty(shape, self._like.dtype.numpy)
        with (
            needing_memory(f"running the model on {size} rows", "Use a smaller batch size, model or image."),
            evaluating(self._model),
            changed(context, grad_enabled=False),
        ):
            for start, result in zip(self._chunks, self._results(), strict=True):
                outputs[start : start + size] = result._host()
        if self._world.size > 1:
            for chunks in self._world.gather({start: outputs[start : start + size] for start in self._chunks}):
                for start, values in chunks.items():
                    outputs[start : start + size] = values
        return outputs

    def _forward(self, chunk: list[Tensor]) -> Tensor:
        outputs: Tensor = self._model(*map(clone, chunk))
        return outputs

    def _results(self) -> Iterator[Tensor]:
        """Each chunk's outputs, which last until the next is asked for."""
        chunks = list(self._chunks.values())
        if not (self._compiled and len(chunks) >= _MANY_CHUNKS and all(map(is_built_in, self._model.modules()))):
            for chunk in chunks:
                yield self.forward.run(self._forward, chunk)
            return
        # An encore plays on the same tensors, so the chunks take turns in these.
        inputs, result = list(map(clone, chunks[0])), self._like.new_empty((self._size, *self._like.shape[1:]))
        encore = Encore(result._backend)
        for chunk in chunks:
            for own, part in zip(inputs, chunk, strict=True):
                own.copy_(part)
            self.forward.run(encore.run, lambda: result.copy_(self._forward(inputs)), ())
            yield result


#: Scores, by name, from a model's outputs and the targets.
Metrics: TypeAlias = Callable[[HostArray, HostArray], Mapping[str, float]]


class Scorer:
    def __init__(self, predict: Predictor, objective: Objective, examples: Examples, scores: Metrics | None) -> None:
        self.predict, self._objective, self._examples, self._scores = predict, objective, examples, scores
        self._total = Compilable(objective.total, objective.is_worth_compiling)

    @np.errstate(all="ignore")
    def __call__(self) -> dict[str, float]:
        outputs, examples, objective = self.predict(), self._examples, self._objective
        shares = examples.loss_weights / (examples.loss_weights * objective.masses(examples.values)).sum()
        with evaluating(objective.loss), changed(context, grad_enabled=False):
            predicted = tensor(outputs, device=examples.targets.device)
            weights = asarray(shares, device=predicted.device, dtype=predicted.dtype)
            loss = self._total.run(predicted, clone(examples.targets), weights).item()
        if self._scores is not None:
            if not isinstance(own := self._scores(outputs, examples.values), Mapping):
                raise DTypeError(f'metrics must return a dict of scores, such as {{"recall": 0.9}}, not {own!r}.')
            return {"loss": loss} | {name: float(value) for name, value in own.items()}
        counted = objective.counted(examples.values) & (examples.weights > 0)
        return {"loss": loss} | objective.scores(outputs[counted], examples.values[counted], examples.weights[counted])
