"""What happens when a NumPy function is given a tensor."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gradcore import ops
from gradcore.arrays import linalg, namespace, shapes, special
from gradcore.arrays.operands import Lacking, as_dtype, as_tensor, tensors
from gradcore.core import dtypes
from gradcore.core.context import context, runs_a_script
from gradcore.core.errors import AutogradError, GradcoreError
from gradcore.core.trees import leaves, map_leaves
from gradcore.ops import Tensor

#: PyTorch programs call these to turn results into arrays. They give tensors only where an array would not do.
_GATHERING = {
    *("append", "block", "column_stack", "concatenate", "dstack", "hstack", "insert", "stack", "vstack"),
    *("copy", "empty_like", "full_like", "ones_like", "zeros_like"),
    *("apply_along_axis", "isin", "nonzero", "partition", "select", "sort", "where"),
    *("bincount", "convolve", "corrcoef", "correlate", "cov", "interp", "median", "percentile", "quantile"),
}
#: Of these, NumPy's callers need NumPy's own dtypes and arrays.
_NOT_FOR_NUMPY = {"can_cast", "result_type", "unique_all", "unique_counts", "unique_inverse", "unique_values"}
_MODULES = {"numpy": namespace, "numpy.lib.stride_tricks": shapes, "numpy.linalg": linalg}
_WRITING = {"copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
_FOLDS: dict[tuple[str, str], Callable[..., Any]] = {
    ("add", "reduce"): namespace.sum,
    ("multiply", "reduce"): namespace.prod,
    ("maximum", "reduce"): namespace.max,
    ("minimum", "reduce"): namespace.min,
    ("logaddexp", "reduce"): ops.logsumexp,
    ("add", "accumulate"): namespace.cumsum,
    ("maximum", "accumulate"): lambda x, axis: ops.cummax(x, axis).values,
    ("minimum", "accumulate"): lambda x, axis: ops.cummin(x, axis).values,
    ("multiply", "accumulate"): namespace.cumprod,
}


class _NumpyCall:
    def __init__(self, name: str, args: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.name, self.args, self.options = name, args, options
        self.tensors = [x for x in leaves((args, options)) if isinstance(x, Tensor)]
        self.is_tracked = context.grad_enabled and any(x.requires_grad for x in self.tensors)
        self.needs_tensors = any(x.requires_grad or x._storage.levels or not x.is_cpu for x in self.tensors)

    def by_ops(self, function: Callable[..., Any] | None, **options: Any) -> Any:
        """The result, or NotImplemented where ours lacks an option, or NumPy has its own rules for integers."""
        if function is None or not (self.needs_tensors or any(x.is_floating_point() for x in self.tensors)):
            return NotImplemented
        try:
            return function(*self.args, **options)
        except GradcoreError:
            if self.needs_tensors:
                raise
        except (TypeError, Lacking):
            pass
        return NotImplemented

    def by_numpy(self, function: Callable[..., Any], writes: bool) -> Any:
        if self.is_tracked and writes:
            raise AutogradError(
                f"{self.name} would write a tensor into a NumPy array, and lose its gradient. "
                "Write `a = a + x` for `a += x`, or pass x.detach()."
            )
        args, options = map_leaves(
            (self.args, self.options), lambda x: x.numpy(force=True) if isinstance(x, Tensor) else x
        )
        result = function(*args, **options)
        # A count, a position or a truth value has no gradient to lose.
        if self.is_tracked and not all(map(_has_no_slope, leaves(result))):
            how = f" with {', '.join(self.options)}" if self.options else ""
            raise AutogradError(
                f"gradcore has no {self.name}{how}, and NumPy's would lose the gradient. Compose it from other "
                "functions, wrap it in an autograd.Function, or pass x.detach() if no gradient is wanted."
            )
        return result


def _has_no_slope(x: Any) -> bool:
    if isinstance(x, Tensor):
        return not x.is_floating_point()
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind in "biuUS"
    return isinstance(x, int | str | np.dtype | None)


def _wrapped(result: Any) -> Any:
    def wrap(x: Any) -> Any:
        return ops.tensor(x) if isinstance(x, np.ndarray | np.generic) and x.dtype.name in dtypes.DTYPES else x

    return map_leaves(result, wrap)


def _outer(function: Callable[..., Any]) -> Callable[..., Any]:
    def outer(a: Any, b: Any) -> Any:
        a, b = tensors(a, b)
        return function(a.reshape((*a.shape, *[1] * b.ndim)), b)

    return outer


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    name = ufunc.__name__
    if any(hasattr(type(x), "__array_ufunc__") and not _is_known(x) for x in inputs):
        return NotImplemented
    full_name = f"np.{name}" if hasattr(np, name) else name
    call = _NumpyCall(full_name if method == "__call__" else f"{full_name}.{method}", inputs, options)
    (out, *_), rest = options.get("out", [None]), {key: value for key, value in options.items() if key != "out"}
    ours = getattr(namespace, name, None) or getattr(special, name, None)
    if method == "outer":
        ours = ours and _outer(ours)
    elif method != "__call__":
        ours, rest = _FOLDS.get((name, method)), {"axis": 0} | rest
    elif ours is not None and (dtype := rest.pop("dtype", None)) is not None:
        call.args = [as_tensor(x).to(as_dtype(dtype)) for x in inputs]
    mask = rest.pop("where", True) if method == "__call__" and isinstance(out, Tensor) else True
    if mask is not True:  # What is left out, such as a division by zero, must not reach the gradient.
        call.args = [x if np.isscalar(x) else namespace.where(mask, x, 1) for x in call.args]
    if not isinstance(out, np.ndarray) and (result := call.by_ops(ours, **rest)) is not NotImplemented:
        result = result if mask is True else namespace.where(mask, result, out)
        return result if out is None else out.copy_(result)
    call.args = inputs
    result = call.by_numpy(getattr(ufunc, method), writes=out is not None or method == "at")
    return _wrapped(result) if out is None else out


def _is_known(x: Any) -> bool:
    return isinstance(x, Tensor | np.ndarray | np.generic) or type(x).__module__.startswith("cupy")


def _without_dispatch(function: Callable[..., Any]) -> Callable[..., Any]:
    """A tensor may still hide where `map_leaves` does not look, as in a deque."""
    return lambda *args, **options: np.empty(0).__array_function__(function, (np.ndarray,), args, options)


def _calls_a_method(name: str) -> bool:
    """NumPy hands these to the tensor's own method, so they give a tensor in PyTorch too, or fail."""
    return name in ("amax", "amin", "around", "array_split", "linspace", "moveaxis", "split") or (
        hasattr(np.ndarray, name) and name not in ("dot", "ravel", "sort", "diagonal", "trace")
    )


def call_function(function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    name, module = function.__name__, function.__module__
    # An axis or a count that NumPy computed.
    others, options = map_leaves((args[1:], options), lambda x: int(x) if isinstance(x, np.integer) else x)
    call = _NumpyCall(f"{module.replace('numpy', 'np')}.{name}", (*args[:1], *others), options)
    ours = getattr(_MODULES[module], name, None) if module in _MODULES else None
    writes = name in _WRITING or options.get("out") is not None
    gives_array = name in _GATHERING or (runs_a_script.is_set() and not _calls_a_method(name))
    if ours is None or name in _NOT_FOR_NUMPY or (gives_array and not call.needs_tensors):
        return call.by_numpy(_without_dispatch(function), writes)
    given = {key: value for key, value in options.items() if not (key == "out" and value is None)}
    if (result := call.by_ops(ours, **given)) is not NotImplemented:
        return result
    result = call.by_numpy(_without_dispatch(function), writes)
    return options["out"] if writes else _wrapped(result)
