"""Other ways that PyTorch has to ask for what gradcore does."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

import gradcore
from gradcore import Tensor
from gradcore.core.errors import ArgumentError, StateError
from gradcore.core.files import replacing

#: The default of a setting that a hand-written optimizer's caller must give.
REQUIRED = object()

_MAPPED = "abs add addcdiv addcmul clamp_max clamp_min copy div exp lerp maximum minimum mul neg norm pow reciprocal "
_MAPPED += "sign sqrt sub zero"


def _mapped(method: str) -> Callable[..., Any]:
    def foreach(tensors: Sequence[Tensor], *args: Any, **options: Any) -> tuple[Tensor, ...] | None:
        columns = [x if isinstance(x, list | tuple) else [x] * len(tensors) for x in args]
        if any(len(column) != len(tensors) for column in columns):
            raise ArgumentError(f"_foreach_{method} needs lists of one length.")
        if method.startswith("addc") and len(columns) == 3:  # The method takes its factor only by name.
            rows = zip(tensors, *columns, strict=True)
            results = [getattr(x, method)(a, b, value=value) for x, a, b, value in rows]
        else:
            results = [getattr(x, method)(*rest, **options) for x, *rest in zip(tensors, *columns, strict=True)]
        return None if method.endswith("_") else tuple(results)

    return foreach


def for_lists() -> dict[str, Callable[..., Any]]:
    """`_foreach_add_` and its like, which hand-written optimizers use: a method, of each tensor in a list."""
    methods = map("".join, itertools.product(_MAPPED.split(), ("", "_")))
    return {f"_foreach_{method}": _mapped(method) for method in methods if hasattr(Tensor, method)}


def closed_range(start: float, end: float, step: float = 1, dtype: Any = None, **options: Any) -> Tensor:
    count = math.floor((end - start) / step) + 1
    values = gradcore.arange(start, start + (count - 0.5) * step, step, dtype=gradcore.float64, **options)
    return values.to(dtype or gradcore.get_default_dtype())


def from_numpy(ndarray: Any) -> Tensor:
    """Tokens are often stored in unsigned types that gradcore lacks. Those are copied into a wider one."""
    is_wide_unsigned = isinstance(ndarray, np.ndarray) and ndarray.dtype.char in "HI"
    return gradcore.from_numpy(ndarray.astype(np.int64) if is_wide_unsigned else ndarray)


def embedding(weight: Tensor, indices: Tensor, padding_idx: int = -1) -> Tensor:
    return gradcore.nn.functional.embedding(indices, weight, None if padding_idx < 0 else padding_idx)


def safetensors_bytes(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    import safetensors.numpy

    return safetensors.numpy.save({name: np.asarray(x.numpy(), order="C") for name, x in tensors.items()}, metadata)


def save_safetensors(tensors: Mapping[str, Tensor], filename: str, metadata: dict[str, str] | None = None) -> None:
    with replacing(filename) as partial:
        partial.write_bytes(safetensors_bytes(tensors, metadata))


def set_default_tensor_type(kind: Any) -> None:
    example = gradcore.zeros((), device="cpu").type(kind)
    gradcore.set_default_dtype(example.dtype)
    gradcore.set_default_device(example.device)


def get_rng_state() -> Tensor:
    """As bytes, since scripts move it and compare it as a tensor."""
    state = gradcore.get_rng_state()
    return gradcore.tensor(np.array([state["seed"], state["draws"]], "<u8").view(np.uint8), device="cpu")


def set_rng_state(new_state: Tensor) -> None:
    if not (isinstance(new_state, Tensor) and new_state.shape == (16,) and new_state.dtype is gradcore.uint8):
        raise StateError("gradcore does not support another library's random state. Seed the generator instead.")
    seed, draws = np.frombuffer(new_state.numpy().tobytes(), "<u8").tolist()
    gradcore.set_rng_state({"seed": seed, "draws": draws})


@contextlib.contextmanager
def profile(*args: object, **what_to_record: object) -> Iterator[SimpleNamespace]:
    """`gradcore.profile`, whose table is at `key_averages().table()`."""
    with gradcore.profile() as timed:
        averages = SimpleNamespace(table=lambda sort_by=None, row_limit=100, **layout: timed.table("op", row_limit))
        yield SimpleNamespace(key_averages=lambda *args, **grouping: averages, step=lambda: None)
