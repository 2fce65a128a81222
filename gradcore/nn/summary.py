"""A model as a table of text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from gradcore.core.grad_mode import no_grad
from gradcore.core.tensor import Tensor

if TYPE_CHECKING:
    from gradcore.nn.module import Module


def _describe(output: object) -> str:
    if isinstance(output, tuple | list):
        return ", ".join(map(_describe, output))
    return str(output.shape) if isinstance(output, Tensor) else type(output).__name__


@no_grad()
def _output_shapes(model: Module, inputs: Sequence[Any]) -> dict[int, str]:
    """What each module first returns, by its id. Evaluation mode leaves statistics and random streams alone."""
    shapes: dict[int, str] = {}

    def note(module: Module, args: object, output: object) -> None:
        shapes.setdefault(id(module), _describe(output))

    with ExitStack() as afterwards:
        for module in model.modules():
            afterwards.enter_context(module.register_forward_hook(note))
            afterwards.callback(setattr, module, "training", module.training)
        model.eval()(*inputs)
    return shapes


def _count(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.numel() for tensor in tensors)


def summarize(model: Module, inputs: Sequence[Any]) -> str:
    shapes = _output_shapes(model, inputs) if inputs else {}
    rows = [("layer", "type", "output" if inputs else "", "parameters")]
    for path, module in model.named_modules():
        count = f"{_count(module.parameters()):,}"
        rows.append((path or "(model)", type(module).__name__, shapes.get(id(module), ""), count))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for *cells, count in rows:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=False) if width]
        lines.append("  ".join([*padded, count.rjust(widths[-1])]))
    trainable = _count(parameter for parameter in model.parameters() if parameter.requires_grad)
    total, buffered = _count(model.parameters()), _count(model.buffers())
    return "\n".join([*lines, f"{total:,} parameters, {trainable:,} trainable; {buffered:,} in buffers"])
