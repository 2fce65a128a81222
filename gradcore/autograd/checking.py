"""Checking a gradient against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradcore.autograd.gradients import grad, listed
from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, AutogradError, GradcoreWarning
from gradcore.core.grad_mode import enable_grad
from gradcore.core.tensor import Tensor
from gradcore.ops.create import tensor
from gradcore.ops.movement import cat


def _by_backward(output: Tensor, x: Tensor) -> HostArray:
    """The Jacobian, with a row for each element of the output."""
    jacobian = np.zeros((output.numel(), x.numel()))
    for row in range(output.numel() if output.requires_grad else 0):
        jacobian[row] = grad(output[row], x, retain_graph=True, materialize_grads=True)[0].numpy().ravel()
    return jacobian


def _by_differences(run: Callable[[], Tensor], x: Tensor, eps: float) -> HostArray:
    # `x` itself is moved, so a function may reach it by other ways than its arguments, as a module does a parameter.
    start = x.numpy().copy()

    def at(index: tuple[int, ...], distance: float) -> HostArray:
        moved = start.copy()
        moved[index] += distance
        x.detach().copy_(tensor(moved))
        return run().numpy()

    try:
        columns = [(at(index, eps) - at(index, -eps)) / (2 * eps) for index in np.ndindex(x.shape)]
    finally:
        x.detach().copy_(tensor(start))
    return np.stack(columns, axis=1)


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Whether the Jacobian of `func(*inputs)` matches central differences, for each input that requires gradients.

    Give it `float64` inputs. Its error names the first wrong element.
    """
    arguments = listed(inputs)
    checked = {n: x for n, x in enumerate(arguments) if isinstance(x, Tensor) and x.requires_grad and x.numel()}
    if not checked:
        raise ArgumentError("gradcheck needs an input that requires gradients. Call requires_grad_() on one.")
    if any(x.dtype is not dtypes.float64 for x in checked.values()):
        message = "gradcheck will probably fail on float32 inputs, from rounding alone. Convert them with .double()."
        warnings.warn(message, GradcoreWarning, stacklevel=3)

    def run() -> Tensor:
        outputs = [x for x in listed(func(*arguments)) if isinstance(x, Tensor) and x.is_floating_point()]
        if not outputs:
            raise ArgumentError("gradcheck needs a function that returns a floating-point tensor.")
        # As in PyTorch, outputs without history are passed over, unless they are all there is.
        return cat([x.flatten().double() for x in [x for x in outputs if x.requires_grad] or outputs])

    for position, x in checked.items():
        computed, measured = _by_backward(run(), x), _by_differences(run, x, eps)
        wrong = np.argwhere(~np.isclose(computed, measured, rtol=rtol, atol=atol))
        if len(wrong):
            if not raise_exception:
                return False
            row, column = wrong[0]
            raise AutogradError(
                f"The gradient for input {position} is wrong in {len(wrong)} of {computed.size} places. Of output "
                f"element {row} by input element {column}, backward gives {computed[row, column]:.8g}, and finite "
                f"differences give {measured[row, column]:.8g}."
            )
    return True
