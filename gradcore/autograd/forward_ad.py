"""Forward mode by dual tensors, which carry a tangent through any code inside a `dual_level` block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gradcore.autograd.linear import Linearized, alias, started
from gradcore.core.context import changed, context
from gradcore.core.errors import AutogradError, DTypeError
from gradcore.core.history import edge_of
from gradcore.core.keeper import keeping
from gradcore.core.tensor import Tensor
from gradcore.ops.operands import require_tensor

__all__ = ["UnpackedDualTensor", "dual_level", "make_dual", "unpack_dual"]


class UnpackedDualTensor(NamedTuple):
    """A value, and its tangent if it has one."""

    primal: Tensor
    tangent: Tensor | None


class _Duals(Linearized):
    """The code of a block, as a function from its dual tensors to whichever tensor is unpacked."""

    def __init__(self) -> None:
        self.name, self.inputs, self._tracks = "dual_level", [], context.grad_enabled
        self._tangents: list[Tensor] = []

    def add(self, primal: Tensor, tangent: Tensor) -> Tensor:
        self._require_alike("tangent", [tangent], [primal])
        self.inputs.append(started(primal, edge_of(primal) if self._tracks else None))
        self._tangents.append(tangent)
        return alias(self.inputs[-1])

    def unpacked(self, x: Tensor) -> UnpackedDualTensor:
        if not self.inputs:
            return UnpackedDualTensor(x, None)
        self._end_at([x])
        self.check_for_no_grad()
        with changed(context, grad_enabled=self._tracks and context.grad_enabled):
            (tangent,) = self.transposed()(self._tangents)
        return UnpackedDualTensor(self.released(x), tangent)


@contextmanager
def dual_level() -> Iterator[int]:
    """A block in which `make_dual` and `unpack_dual` work. Put any `no_grad()` around it, and not inside."""
    if context.duals is not None:
        raise AutogradError("dual_level blocks do not nest. For higher derivatives, nest func.jvp.")
    with keeping(), changed(context, duals=_Duals(), grad_enabled=True, met_no_grad=False):
        yield 0


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """`tensor`, with a tangent of its shape."""
    require_tensor("make_dual", tensor, tangent)
    if context.duals is None:
        raise AutogradError("make_dual needs a `with dual_level():` block around it.")
    if not tensor.is_floating_point():
        raise DTypeError(f"make_dual takes a floating-point tensor, not {tensor.dtype.name}. Convert with .float().")
    dual: Tensor = context.duals.add(tensor, tangent)
    return dual


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """A tensor's value and tangent. That is None outside the block, or if no dual tensor led to it."""
    require_tensor("unpack_dual", tensor)
    return UnpackedDualTensor(tensor, None) if context.duals is None else context.duals.unpacked(tensor)
