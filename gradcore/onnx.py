"""Writing a model as an ONNX file. [Export](../export.md) has the rules and an example."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

from gradcore.core.errors import ArgumentError, warn
from gradcore.core.files import replacing
from gradcore.export.onnx.file import NEWEST_OPSET, OLDEST_OPSET, USUAL_OPSET
from gradcore.export.onnx.model import Axes, exported
from gradcore.export.subject import Subject, destination

__all__ = ["TrainingMode", "export"]

#: PyTorch's arguments that choose how its exporters go about their work.
_HINTS = {
    *("do_constant_folding", "dynamo", "external_data", "fallback", "keep_initializers_as_inputs", "optimize"),
    *("report", "verify", "profile", "artifacts_dir", "dump_exported_program", "autograd_inlining"),
}


class TrainingMode(enum.Enum):
    """The mode that a model is exported in: `EVAL`, `TRAINING`, or `PRESERVE` for the one that it is in."""

    EVAL = False
    TRAINING = True
    PRESERVE = None


def _by_position(dynamic_shapes: Any, input_names: Sequence[str] | None) -> list[Axes]:
    if isinstance(dynamic_shapes, Mapping):
        by_name = input_names and set(dynamic_shapes) <= set(input_names)
        dynamic_shapes = [dynamic_shapes.get(x) for x in input_names or ()] if by_name else dynamic_shapes.values()
    specs = [spec if isinstance(spec, Mapping) else dict(enumerate(spec or ())) for spec in dynamic_shapes or ()]
    return [{axis: name for axis, name in spec.items() if name is not None} for spec in specs]


def export(
    model: Callable[..., Any],
    args: Any = (),
    path: str | os.PathLike[str] | IO[bytes] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Axes] | None = None,
    dynamic_shapes: Any = None,
    opset_version: int | None = None,
    training: TrainingMode = TrainingMode.EVAL,
    export_params: bool = True,
    verbose: bool | None = None,
    f: str | os.PathLike[str] | IO[bytes] | None = None,
    **hints: Any,
) -> None:
    """Write what `model(*args, **kwargs)` computes, with its weights, to a path or a binary file.

    The tensors among the arguments are the file's inputs. `dynamic_axes` frees some of their axes, as in
    `{"input": {0: "batch"}}`. `f` is PyTorch's name for `path`, and its speed hints are accepted.
    """
    target: Any = f if path is None else path
    target = target if hasattr(target, "write") else destination(target)
    if unknown := sorted(hints.keys() - _HINTS):
        raise ArgumentError(f"export does not support {unknown[0]}=. Leave it out.")
    if not export_params:
        raise ArgumentError("export always stores the weights in the file. Leave out export_params=False.")
    if not isinstance(training, TrainingMode):
        raise ArgumentError(f"training must be one of onnx.TrainingMode, not {training!r}.")
    opset = USUAL_OPSET if opset_version is None else opset_version
    if not isinstance(opset, int) or not 0 < opset <= NEWEST_OPSET:
        raise ArgumentError(f"opset_version must be from {OLDEST_OPSET} to {NEWEST_OPSET}, not {opset!r}.")
    if opset < OLDEST_OPSET:
        warn(f"The file has opset {OLDEST_OPSET}, which is the oldest that gradcore writes, and not {opset}.")
    subject, by_position = Subject(model, args, kwargs, training.value), _by_position(dynamic_shapes, input_names)
    data = exported(subject, input_names, output_names, dynamic_axes or {}, by_position, max(opset, OLDEST_OPSET))
    if hasattr(target, "write"):
        target.write(data)
    else:
        with replacing(target) as partial:
            partial.write_bytes(data)
