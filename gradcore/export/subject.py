"""The model and example that are being exported, as a function from a list of tensors to a list of tensors."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.arena import outside_arenas
from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, ExportError
from gradcore.core.form import form_of
from gradcore.core.grad_mode import no_grad
from gradcore.core.layout import Shape
from gradcore.core.tape import op_by_op
from gradcore.core.tensor import Tensor
from gradcore.core.trees import leaves, map_leaves
from gradcore.export.recording import Recording, record
from gradcore.nn import Module
from gradcore.nn.lazy import _Lazy


class Subject:
    """As in PyTorch, `args` is one argument or a tuple of them, and a dict at its end holds keyword arguments."""

    def __init__(
        self,
        model: Callable[..., Any],
        args: Any,
        kwargs: Mapping[str, Any] | None = None,
        training: bool | None = False,
    ) -> None:
        if not callable(model):
            raise ArgumentError(f"The model to export must be a module or a function, not a {type(model).__name__}.")
        args = args if isinstance(args, tuple) else (args,)
        if kwargs is None and args and isinstance(args[-1], dict):
            args, kwargs = args[:-1], args[-1]
        self._model, self._training = model, training
        given = args, dict(kwargs or {})
        self._arguments = map_leaves(given, lambda x: ops.tensor(x) if isinstance(x, np.ndarray) else x)
        self._tensors = [x for x in leaves(self._arguments) if isinstance(x, Tensor)]
        if not self._tensors:
            raise ArgumentError("Export needs an example: give the tensors that the model takes as `args`.")
        self.examples = [np.array(x._host()) for x in self._tensors]
        owner = getattr(model, "__self__", model)
        self._root = owner if isinstance(owner, Module) else Module()
        held = [*self._root.named_parameters(), *self._root.named_buffers()]
        self._weights = {x._storage: (name, x._backend.to_host(x._storage.values())) for name, x in held}
        for module in self._root.modules():
            if isinstance(module, _Lazy):
                raise ExportError(f"The model's {type(module).__name__} has no weights yet. Call the model once first.")

    @contextmanager
    def _left_as_it_was(self) -> Iterator[None]:
        """Whatever a call stores on the modules is undone, so that no call sees another's caches."""
        tables = [vars(module) for module in self._root.modules()]
        tables += [x for table in tables for x in table.values() if isinstance(x, dict)]
        before = [dict(table) for table in tables]
        try:
            if self._training is not None:
                self._root.train(self._training)
            yield
        finally:
            for table, entries in zip(tables, before, strict=True):
                table.clear()
                table.update(entries)

    def _call(self, tensors: list[Tensor]) -> list[Tensor]:
        remaining = iter(tensors)
        args, kwargs = map_leaves(self._arguments, lambda x: next(remaining) if isinstance(x, Tensor) else x)
        with self._left_as_it_was():
            results = [x for x in leaves(self._model(*args, **kwargs)) if x is not None]
        if not results or not all(isinstance(x, Tensor) for x in results):
            found = next(
                (f"a value of type {type(x).__name__}" for x in results if not isinstance(x, Tensor)), "nothing"
            )
            raise ExportError(f"A file can give only tensors, and the model returns {found}.")
        if any(x.dtype is dtypes.bfloat16 for x in (*tensors, *results)):
            raise ExportError("A file cannot take or give bfloat16. Convert the model and its inputs with float().")
        return results

    def record(self, shapes: Sequence[Shape] | None = None) -> Recording:
        shapes = [x.shape for x in self.examples] if shapes is None else shapes
        forms = [form_of(x._backend, shape, x.dtype) for x, shape in zip(self._tensors, shapes, strict=True)]
        with no_grad(), outside_arenas():
            recording = record(self._call, forms, self._weights)
        for function in (self._model, *(module.forward for module in self._root.modules())):
            if hasattr(function, "__code__") and not str(function.__module__).startswith("gradcore."):
                recording.callers.add(function.__code__)
        return recording

    def results(self, arrays: Sequence[HostArray]) -> list[HostArray]:
        with no_grad(), outside_arenas(), op_by_op():
            tensors = [ops.tensor(array, device=x.device) for array, x in zip(arrays, self._tensors, strict=True)]
            return [np.array(x._host()) for x in self._call(tensors)]

    def trial(self, shapes: Sequence[Shape]) -> tuple[list[HostArray], list[HostArray]]:
        """Inputs of these shapes that resemble the example, with the model's results."""
        arrays, random = [], np.random.default_rng(0)
        for array, shape in zip(self.examples, shapes, strict=True):
            array = array if array.size else np.zeros(shape, array.dtype)
            for axis, size in enumerate(shape):
                array = array if size == array.shape[axis] else array.take(range(size), axis, mode="wrap")
            arrays.append(array)
        # An example of zeros would hide most mistakes.
        shaken = [np.asarray(x + random.random(x.shape) / 4, x.dtype) if x.dtype.kind == "f" else x for x in arrays]
        # But the model may take only certain values, and an index in the example may not suit a shorter axis.
        for inputs in (shaken, arrays, [np.array(x.clip(0, 1)) if x.dtype.kind == "i" else x for x in shaken]):
            with suppress(ValueError, AssertionError):
                return inputs, self.results(inputs)
        zeros = [np.zeros_like(x) if x.dtype.kind == "i" else x for x in arrays]
        return zeros, self.results(zeros)


def difference(found: Sequence[HostArray], expected: Sequence[HostArray]) -> str | None:
    """How a file's results differ from the model's by more than rounding, if they do."""
    if len(found) != len(expected):
        return f"the model returns {len(expected)} tensor(s), and the file {len(found)}"
    for number, (ours, true) in enumerate(zip(found, expected, strict=True)):
        # `squeeze()` drops a batch of one, where the file keeps its number of dimensions.
        ours, true = np.squeeze(ours), np.squeeze(true)
        if ours.shape != true.shape:
            return f"output {number} has the shape {found[number].shape}, not {expected[number].shape}"
        if true.dtype.kind == "f":
            share, known = max(1e-3, 8 * float(np.finfo(true.dtype).eps)), np.isfinite(true)
            limit = share * float(np.abs(true[known]).max(initial=0)) + 1e-5
            with np.errstate(all="ignore"):
                wrong = known & ~(np.abs(ours.astype(np.float64) - true) <= limit)
        else:
            wrong = ours != true
        # Among very many, rounding may tip a comparison or a tie.
        if wrong.sum() > wrong.size // 5000:
            return f"output {number} has {ours[wrong][0]} where the model has {true[wrong][0]}"
    return None


def destination(path: str | os.PathLike[str]) -> Path:
    """A path that a file can be written to."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"Export needs the path of a file to write, not {path!r}.")
    if (path := Path(path)).is_dir():
        raise ArgumentError(f"{path} is a folder. Give the name of a file to write.")
    if not path.parent.is_dir():
        raise ArgumentError(f"There is no folder {path.parent} to write {path.name} in. Make it first.")
    return path
