"""`GRADCORE_COMPILE=check`: run each call eagerly too, from the same state, and compare."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gradcore.compiler.call import Call
from gradcore.compiler.recording import Recording
from gradcore.compiler.trees import map_leaves
from gradcore.core.backend import HostArray
from gradcore.core.context import announce_change
from gradcore.core.errors import CompileError
from gradcore.core.tensor import Tensor


def _values(returned: Any) -> list[HostArray]:
    found: list[HostArray] = []
    map_leaves(returned, lambda leaf: found.append(np.array(leaf.numpy() if isinstance(leaf, Tensor) else leaf)))
    return found


def _compare(what: str, eager: HostArray, compiled: HostArray, exempt: Any = False) -> None:
    if eager.dtype.kind == "f" and eager.shape == compiled.shape:
        scale = np.abs(eager[np.isfinite(eager)]).max(initial=0)
        agree = np.isclose(compiled, eager, rtol=0, atol=1e-3 * scale + 1e-5, equal_nan=True) | exempt
    else:
        agree = np.array(np.array_equal(eager, compiled))
    if not agree.all():
        raise CompileError(
            f"The replay differs from eager execution in {what}:\n{compiled}\nagainst\n{eager}\n"
            "The function may depend on Python state that was read only when it was recorded."
        )


def replay_and_compare(function: Callable[..., Any], recording: Recording, call: Call) -> Any:
    backend = recording.backend
    arrays = [s.array for s in recording.written_state] + [call.arrays[n] for n in recording.written_arguments]

    def snapshot() -> list[HostArray]:
        return [np.array(backend.to_host(array)) for array in arrays]

    holders = [*(tensor for tensor, _ in recording.grads), *call.tensors]
    start, grads = snapshot(), [tensor._grad for tensor in holders]
    streams = [generator.get_state() for generator in recording.generators]
    expected, expected_state = _values(function(*call.args, **call.kwargs)), snapshot()
    # An adaptive optimizer turns a gradient that is only rounding noise into a full step, of either sign.
    noisy = {
        id(tensor._storage.array): np.abs(tensor._grad_buffer.numpy()) < 1e-5
        for tensor in holders
        if tensor._grad_buffer is not None and not tensor._views
    }
    for array, values in zip(arrays, start, strict=True):
        backend.write(array, backend.from_host(values))
    for tensor, grad in zip(holders, grads, strict=True):
        tensor._grad = grad
    for generator, stream in zip(recording.generators, streams, strict=True):
        generator.set_state(stream)
    announce_change()
    returned = recording.replay(call)
    for number, (eager, compiled) in enumerate(zip(expected, _values(returned), strict=True)):
        _compare(f"result {number}", eager, compiled)
    for array, eager, compiled in zip(arrays, expected_state, snapshot(), strict=True):
        _compare("a tensor that it updates", eager, compiled, noisy.get(id(array), False))
    return returned
