"""Checks and type promotion shared by the ops."""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any, TypeVar

import numpy as np

from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.checks import broadcast_shapes, checked_axis
from gradcore.core.devices import backend_for
from gradcore.core.dtypes import Scalar
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError
from gradcore.core.op import from_array, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.tensor import Tensor
from gradcore.ops.conversion import cast, move

Operand = Tensor | Scalar

F = TypeVar("F", bound=Callable[..., Any])

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


def numpy_names(function: F) -> F:
    """Accept `axis=` for `dim=` and `keepdims=` for `keepdim=`, as PyTorch does."""

    @wraps(function)
    def renamed(*args: Any, **options: Any) -> Any:
        if options:
            for alias, name in _NUMPY_NAMES.items():
                if alias in options and name not in options:
                    options[name] = options.pop(alias)
        return function(*args, **options)

    return typing.cast(F, renamed)


def reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    """The operator that Python calls when the tensor is on the right."""
    return lambda self, other: function(other, self)


def require_tensor(name: str, *values: object) -> None:
    for value in values:
        if not isinstance(value, Tensor):
            raise DTypeError(f"{name} takes tensors, not {type(value).__name__}. Wrap it with gradcore.asarray.")


def unpacked(name: str, given: Sequence[Any]) -> list[Tensor]:
    """Tensors that a user gave either one by one or as a single sequence."""
    tensors = list(given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given)
    require_tensor(name, *tensors)
    return tensors


def require_floating(name: str, *tensors: Tensor | None) -> None:
    """All of one floating-point dtype, as layers and matrix products need. None is passed over."""
    first = None
    for x in tensors:
        if x is None or (isinstance(x, Tensor) and x.dtype is first):
            continue
        if not (isinstance(x, Tensor) and x.dtype.is_floating_point):
            require_tensor(name, x)
            raise DTypeError(f"{name} takes floating-point tensors, not {x.dtype.name}. Convert with .float().")
        if first is not None:
            raise DTypeError(f"{name} got {first.name} and {x.dtype.name} tensors. Convert with .float() or .double().")
        first = x.dtype


def require_mask(name: str, mask: Tensor) -> None:
    require_tensor(name, mask)
    if mask.dtype is not dtypes.bool_:
        raise DTypeError(f"{name} takes a boolean condition, not {mask.dtype.name}. Convert with .bool().")


def require_ndim(name: str, x: Tensor, *allowed: int) -> None:
    require_tensor(name, x)
    if x.ndim not in allowed:
        raise ShapeError(f"{name} takes {' or '.join(f'{n}-d' for n in allowed)} tensors, not shape {x.shape}.")


def is_at_hand(x: Tensor) -> bool:
    """Whether it is data whose values can be read with no tape run, and no wait for a device."""
    return not (x._storage.stale or x._storage.permanent) and x._form.backend.synchronous


def as_floating(name: str, x: Tensor) -> Tensor:
    require_tensor(name, x)
    return x if x.dtype.is_floating_point else cast(x, dtypes.get_default_dtype())


def _on_host(values: HostArray) -> Tensor:
    host = backend_for("cpu")
    return from_array(host.from_host(values), host)


def as_operand(name: str, value: Any) -> Operand:
    if isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, np.ndarray) and value.dtype.name in dtypes.DTYPES:
        value = _on_host(value)
    if not isinstance(value, Tensor | int | float):
        raise DTypeError(f"{name} takes tensors and numbers, not {type(value).__name__}. Use gradcore.asarray.")
    return value


def as_number(name: str, value: Scalar, dtype: dtypes.dtype) -> Scalar:
    """A Python number of the kind that `dtype` holds."""
    if dtype.category != 1:
        return float(value) if dtype.is_floating_point else bool(value)
    limits = np.iinfo(dtype.numpy)
    if not limits.min <= value <= limits.max:
        raise ArgumentError(f"{name} got {value}, which {dtype.name} cannot hold. Convert the tensor to a wider dtype.")
    return int(value)


def result_type(operands: Sequence[Operand]) -> dtypes.dtype:
    """PyTorch's rule: within a category, tensors with dimensions outrank 0-d tensors, which outrank numbers."""
    ranked = [
        (x.dtype.category, 2 if x.shape else 1, x.dtype)
        if isinstance(x, Tensor)
        else (dtypes.of_scalar(x).category, 0, dtypes.of_scalar(x))
        for x in operands
    ]
    best = max(entry[:2] for entry in ranked)
    return reduce(dtypes.promote_types, [entry[2] for entry in ranked if entry[:2] == best])


def _gathered(operands: list[Operand]) -> list[Operand]:
    """As in PyTorch, a 0-d tensor on the CPU joins tensors on another device."""
    host = backend_for("cpu")
    target = next(x._backend for x in operands if isinstance(x, Tensor) and x._backend is not host)
    return [move(x, target) if isinstance(x, Tensor) and x._backend is host and not x.shape else x for x in operands]


def _already_alike(name: str, values: Sequence[Any], like: Tensor) -> list[Any] | None:
    """`promoted`, where no tensor needs converting. The general rule costs more than a small tensor's arithmetic."""
    operands, dtype = [], like.dtype
    for x in values:
        if x is like:
            pass
        elif type(x) in (float, int) and dtype.is_floating_point:
            x = float(x)
        elif isinstance(x, Tensor) and len(values) == 2 and x.dtype is dtype and x._form.backend is like._form.backend:
            if x.shape != like.shape:
                broadcast_shapes(name, like.shape, x.shape)
        elif not (type(x) is int and dtype is dtypes.int64 and abs(x) < 1 << 63):
            return None
        operands.append(x)
    return operands


def promoted(name: str, *values: Any, floating: bool = False) -> list[Any]:
    """Operands that broadcast together, converted to one dtype. Python numbers stay numbers."""
    first = values[0]
    like = values[-1] if type(first) in (float, int) else first
    is_fit = isinstance(like, Tensor) and (like.dtype.is_floating_point or not floating)
    if is_fit and (alike := _already_alike(name, values, like)):
        return alike
    operands = [as_operand(name, value) for value in values]
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if not tensors:
        if len(values) != 2:
            require_tensor(name, *values)
        operands[0] = _on_host(np.asarray(first, dtypes.of_scalar(first).numpy))
    if len(tensors) > 1:
        broadcast_shapes(name, *[x.shape for x in tensors])
        if len({x._backend for x in tensors}) > 1:
            operands = _gathered(operands)
    dtype = result_type(operands)
    if floating and not dtype.is_floating_point:
        dtype = dtypes.get_default_dtype()
    return [cast(x, dtype) if isinstance(x, Tensor) else as_number(name, x, dtype) for x in operands]


def dtype_of(operands: Sequence[Operand]) -> dtypes.dtype:
    """The dtype that `promoted` gave some operands."""
    first = operands[0]
    return first.dtype if isinstance(first, Tensor) else dtype_of(operands[1:])


def numeric(name: str, *values: Operand) -> list[Any]:
    """`promoted`, for an op that has no meaning on booleans."""
    if len(values) == 1 and isinstance(values[0], Tensor) and values[0].dtype.is_floating_point:
        return [values[0]]
    operands = promoted(name, *values)
    if dtype_of(operands) is dtypes.bool_:
        raise DTypeError(f"{name} does not take boolean tensors. Use ~, &, | or ^, or convert with .float().")
    return operands


def require_matrices(name: str, *tensors: Tensor, square: bool = False) -> None:
    require_tensor(name, *tensors)
    for x in tensors:
        if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
            raise ShapeError(f"{name} takes a {'square ' * square}matrix or a batch of them, not shape {x.shape}.")


def existing_axis(name: str, x: Tensor, dim: int) -> int:
    """`checked_axis`, for an op that has no meaning on a 0-d tensor."""
    require_tensor(name, x)
    if not x.shape:
        raise ShapeError(f"{name} needs a tensor with at least one dimension. Add one with unsqueeze(0).")
    return checked_axis(name, dim, x.ndim)


def check_all(xp: Namespace, holds: Array, message: str) -> None:
    """Within a formula: fail with `message`, which is whole sentences, unless `holds` is true everywhere."""
    xp.check_index(xp.astype(holds, xp.int32), 1, 2, message)


@op()
def _check(xp: Namespace, holds: Array, *, message: str) -> Array:
    check_all(xp, holds, message)
    return xp.zeros((0,), dtype=xp.bool)


_check.name = "a check"


def require_all(holds: Tensor, message: str) -> None:
    """Fail when the tape runs, unless `holds` is true everywhere. Reading it now would split a compiled step."""
    _check(holds, message=message)


def host_values(name: str, x: Tensor) -> HostArray:
    require_tensor(name, x)
    return x.numpy()
