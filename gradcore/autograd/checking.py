"""Checking first and second derivatives against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradcore.autograd.gradients import grad, listed
from gradcore.autograd.linear import Linearized
from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, AutogradError, DTypeError, GradcoreWarning
from gradcore.core.grad_mode import enable_grad
from gradcore.core.tensor import Tensor
from gradcore.ops.create import eye, tensor
from gradcore.ops.movement import cat

_HINTS = {
    *("nondet_tol", "fast_mode", "masked", "check_undefined_grad", "check_grad_dtypes"),
    *("check_batched_forward_grad", "check_rev_over_rev"),
}


def _by_backward(output: Tensor, x: Tensor) -> HostArray:
    """The Jacobian, with a row for each element of the output."""
    jacobian = np.zeros((output.numel(), x.numel()))
    for row in range(output.numel() if output.requires_grad else 0):
        jacobian[row] = grad(output[row], x, retain_graph=True, materialize_grads=True)[0].numpy().ravel()
    return jacobian


def _by_batched_backward(output: Tensor, x: Tensor) -> HostArray:
    if not output.requires_grad:
        return np.zeros((output.numel(), x.numel()))
    basis = eye(len(output), dtype=output.dtype, device=output.device)
    rows: Tensor = grad(output, x, basis, is_grads_batched=True, materialize_grads=True)[0]
    return rows.numpy().reshape(output.numel(), x.numel())


def _by_forward_mode(function: Callable[[Tensor], Tensor], x: Tensor) -> HostArray:
    call = Linearized("gradcheck", lambda inputs: ([function(*inputs)], None), [x], False)
    push, size = call.transposed(), call.outputs[0].numel()
    columns = [push([vector.reshape(x.shape)])[0] for vector in eye(x.numel(), dtype=x.dtype, device=x.device)]
    return np.stack([np.zeros(size) if column is None else column.numpy() for column in columns], axis=1)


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
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    check_batched_grad: bool = False,
    **hints: Any,
) -> bool:
    """Whether the Jacobian of `func(*inputs)` matches central differences, for each input that requires gradients.

    Give it `float64` inputs. Its error names the first wrong element. `check_forward_ad` checks forward mode too, and
    `check_batched_grad` the backward pass under `vmap`. PyTorch's other options are accepted, and change nothing.
    """
    if unknown := sorted(hints.keys() - _HINTS):
        raise DTypeError(f"gradcheck has no option {unknown[0]}.")
    if not (check_forward_ad or check_backward_ad):
        raise ArgumentError("gradcheck has nothing to check. Pass check_forward_ad=True or check_backward_ad=True.")
    arguments = listed(inputs)
    checked = {n: x for n, x in enumerate(arguments) if isinstance(x, Tensor) and x.requires_grad and x.numel()}
    if not checked:
        raise ArgumentError("gradcheck needs an input that requires gradients. Call requires_grad_() on one.")
    if any(x.dtype is not dtypes.float64 for x in checked.values()):
        message = "gradcheck will probably fail on float32 inputs, from rounding alone. Convert them with .double()."
        warnings.warn(message, GradcoreWarning, stacklevel=3)

    def run(position: int = 0, *replacement: Tensor) -> Tensor:
        given = [*arguments[:position], *replacement, *arguments[position + len(replacement) :]]
        outputs = [x for x in listed(func(*given)) if isinstance(x, Tensor) and x.is_floating_point()]
        if not outputs:
            raise ArgumentError("gradcheck needs a function that returns a floating-point tensor.")
        # As in PyTorch, outputs without history are passed over, unless they are all there is.
        return cat([x.flatten().double() for x in [x for x in outputs if x.requires_grad] or outputs])

    for position, x in checked.items():
        ways = {"backward": _by_backward(run(), x)} if check_backward_ad else {}
        if check_batched_grad:
            ways["batched backward"] = _by_batched_backward(run(), x)
        if check_forward_ad:
            ways["forward mode"] = _by_forward_mode(partial(run, position), x)
        measured = _by_differences(run, x, eps)
        for way, computed in ways.items():
            wrong = np.argwhere(~np.isclose(computed, measured, rtol=rtol, atol=atol))
            if len(wrong):
                if not raise_exception:
                    return False
                row, column = wrong[0]
                raise AutogradError(
                    f"The gradient for input {position} is wrong in {len(wrong)} of {computed.size} places. Of output "
                    f"element {row} by input element {column}, {way} gives {computed[row, column]:.8g}, and finite "
                    f"differences give {measured[row, column]:.8g}."
                )
    return True


@enable_grad()
def gradgradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    check_fwd_over_rev: bool = False,
    gen_non_contig_grad_outputs: bool = False,
    **options: Any,
) -> bool:
    """`gradcheck` of the gradient of `func`, by its inputs and by `grad_outputs`, which are random unless given."""
    arguments = listed(inputs)

    def tracked(values: Any) -> list[Tensor]:
        return [x for x in listed(values) if isinstance(x, Tensor) and x.requires_grad]

    if not (outputs := tracked(func(*arguments))):
        raise ArgumentError("gradgradcheck needs an output that requires gradients. Call requires_grad_() on an input.")
    if grad_outputs is None:
        draw = np.random.default_rng(0).uniform
        grad_outputs = [tensor(draw(-1, 1, y.shape), dtype=y.dtype, device=y.device).requires_grad_() for y in outputs]

    def gradient(*given: Any) -> Any:
        own, vectors = given[: len(arguments)], given[len(arguments) :]
        return grad(tracked(func(*own)), tracked(own), vectors, create_graph=True, materialize_grads=True)

    return gradcheck(gradient, [*arguments, *listed(grad_outputs)], check_forward_ad=check_fwd_over_rev, **options)
