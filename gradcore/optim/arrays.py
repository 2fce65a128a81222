"""Bare arrays as parameters and gradients."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, Self

import numpy as np
from array_api_compat import is_jax_array, is_torch_array

from gradcore.core.devices import backend_of, is_array
from gradcore.core.errors import ArgumentError, DeviceError, DTypeError, ShapeError
from gradcore.core.form import form_of, viewed
from gradcore.core.layout import Layout
from gradcore.core.primitives import Array
from gradcore.core.storage import holding
from gradcore.core.tape import tapes
from gradcore.core.tensor import over
from gradcore.core.views import Permute
from gradcore.ops import Tensor


def is_bare(value: object) -> bool:
    return not isinstance(value, Tensor) and is_array(value)


def _owner(array: Array) -> int:
    """Arrays with different owners share no memory, unless somebody has gone out of their way."""
    while getattr(array, "base", None) is not None:
        array = array.base
    return id(array)


def _require_writable(array: Array) -> None:
    if (
        is_jax_array(array)
        or isinstance(array, np.generic)
        or (isinstance(array, np.ndarray) and not array.flags.writeable)
    ):
        raise ArgumentError(
            f"An optimizer updates arrays in place, and the {type(array).__name__} of shape {array.shape} is "
            "read-only. Pass a copy, such as np.array(w)."
        )


class ArrayParameter(Tensor):
    """Stands for a user's array among an optimizer's parameters. Its copies stand for the array's copies."""

    __slots__ = ("is_dense", "source")

    def __init__(self, source: Array) -> None:
        if is_torch_array(source):
            raise DTypeError("An optimizer cannot update a PyTorch tensor. Pass its .detach().numpy().")
        _require_writable(source)
        backend = backend_of(source)
        array = backend.accept(source)
        if isinstance(source, np.ndarray) and not (source.flags.aligned and source.dtype.isnative):
            raise ArgumentError("An optimizer cannot update an unaligned or byte-swapped array in place. Copy it.")
        layout = Layout(tuple(array.shape), backend.strides(array))
        if layout.may_overlap:
            raise ArgumentError(f"The elements of this array of shape {array.shape} share memory. Pass a copy.")
        # Programs take row-major memory, which a transposed array is with its axes in another order.
        order = Permute(tuple(sorted(range(array.ndim), key=lambda axis: -layout.strides[axis])))
        is_transposed = not layout.is_dense and layout.permute(order.axes).is_dense
        array = order.read(backend.xp, array) if is_transposed else array
        form = form_of(backend, tuple(array.shape), backend.dtype_of(array))
        self._set(holding(array), viewed(form, order.inverse()) if is_transposed else form)
        self._storage.foreign = True
        self.source, self.is_dense = source, layout.is_dense or is_transposed

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayParameter, (self.source,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(deepcopy(self.source, memo))


def refuse_overlap(parameters: Iterable[Tensor]) -> None:
    by_owner: dict[int, list[Array]] = {}
    for p in parameters:
        if isinstance(p, ArrayParameter):
            others = by_owner.setdefault(_owner(p.source), [])
            share = np.shares_memory if isinstance(p.source, np.ndarray) else p._backend.overlap
            if any(share(p.source, other) for other in others):
                raise ArgumentError(
                    f"An array of shape {p.shape} was given twice, or overlaps another. Give each once."
                )
            others.append(p.source)


def _gradient(number: int, p: Tensor, given: Any, owners: set[int]) -> Tensor:
    """A tensor that the tape may treat as its own, because it will have run before the caller goes on."""
    backend, grad = p._backend, given
    if not p.shape and isinstance(given, float | np.generic):
        grad = backend.from_host(np.asarray(given, None if isinstance(given, np.generic) else p.dtype.numpy))
    if is_bare(grad):
        own = backend_of(grad)
        array = own.settle(own.accept(grad), None)
        grad = over(holding(own.copy(array) if _owner(array) in owners else array), own)
    if not isinstance(grad, Tensor):
        raise DTypeError(f"Gradient {number} must be an array, a tensor or None, not {type(grad).__name__}.")
    if grad._backend is not backend:
        raise DeviceError(f"Gradient {number} is on {grad.device}, and its parameter on {p.device}. Move it there.")
    if grad.shape != p.shape:
        raise ShapeError(f"Gradient {number} has shape {grad.shape}, and its parameter {p.shape}. Check their order.")
    if grad.dtype is not p.dtype:
        raise DTypeError(f"Gradient {number} is {grad.dtype.name}, and its parameter {p.dtype.name}. Convert it.")
    return grad


@contextmanager
def with_gradients(parameters: Sequence[Tensor], grads: Any) -> Iterator[None]:
    """A block in which the parameters have these gradients. The updates in it have happened when it ends."""
    if isinstance(grads, Mapping | Tensor) or is_array(grads) or not isinstance(grads, Iterable):
        raise DTypeError(f"step takes a list in grads, in the parameters' order, not a {type(grads).__name__}.")
    if len(grads := list(grads)) != len(parameters):
        raise ArgumentError(f"step got {len(grads)} gradients for {len(parameters)} parameters. Give None to skip one.")
    bare = [p for p in parameters if isinstance(p, ArrayParameter)]
    for each in bare:
        _require_writable(each.source)
        each._backend.accept(each.source)
    owners = {_owner(p.source) for p in bare}
    given = [None if x is None else _gradient(n, parameters[n], x, owners) for n, x in enumerate(grads)]
    before = [p._grad for p in parameters]
    try:
        for p, grad in zip(parameters, given, strict=True):
            p._grad = grad
        for each in bare:  # Nobody else can look before the block ends, so the update can be compiled like any other.
            each._storage.foreign = not each.is_dense
        yield
    finally:
        for p, grad in zip(parameters, before, strict=True):
            p._grad = grad
        for each in bare:
            each._storage.lend(None)
        for backend, p in {p._backend: p for p in parameters}.items():
            tapes.on[backend].run()
            if not backend.synchronous:
                backend.export(p._storage.array)  # The user's stream must wait for ours.
