"""Recurrent layers, and their cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradcore import ops
from gradcore.core.checks import require_choice, require_count, require_fraction, require_sizes
from gradcore.core.devices import DeviceLike
from gradcore.core.dtypes import dtype
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError, warn
from gradcore.core.tensor import Tensor
from gradcore.nn import functional as F
from gradcore.nn import init
from gradcore.nn.functional.recurrence import CELLS, recurrence
from gradcore.nn.module import Module
from gradcore.nn.parameter import Parameter
from gradcore.nn.utils.rnn import PackedSequence, on_grid, reordered
from gradcore.ops.autocasting import autocasting, converted
from gradcore.ops.create import DTypeLike, empty
from gradcore.ops.operands import require_floating, require_ndim

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


class _Recurrent(Module):
    """What a layer and a cell have in common."""

    mode: str
    input_size: int
    hidden_size: int
    bias: bool

    def _add_weights(self, suffix: str, inputs: int, projected: int, device: DeviceLike, dtype: DTypeLike) -> None:
        rows = CELLS[self.mode].gates * self.hidden_size
        biases = [(rows,) if self.bias else None] * 2
        projection = (projected, self.hidden_size) if projected else None
        shapes = [(rows, inputs), (rows, projected or self.hidden_size), *biases, projection]
        for name, shape in zip(_WEIGHTS, shapes, strict=True):
            if shape is not None:
                setattr(self, name + suffix, Parameter(empty(shape, device=device, dtype=dtype)))

    def reset_parameters(self) -> None:
        bound = self.hidden_size**-0.5
        for weight in self.parameters():
            init.uniform_(weight, -bound, bound)

    def _check_input(self, input: Tensor, least: int, most: int) -> None:
        require_ndim(self._get_name(), input, *range(least, most + 1))
        if input.shape[-1] != self.input_size:
            raise ShapeError(
                f"{self._get_name()} got an input {input.shape}. It must end in input_size, {self.input_size}."
            )

    def _state(self, hx: Any, leading: tuple[int, ...], projected: int = 0) -> list[Tensor]:
        """The user's `hx` as a list, which is empty if there is none."""
        if hx is None:
            return []
        name, is_pair = self._get_name(), self.mode == "LSTM"
        shapes = [(*leading, projected or self.hidden_size), (*leading, self.hidden_size)][: 1 + is_pair]
        state = list(hx) if is_pair and (not isinstance(hx, Tensor) or hx.ndim > len(shapes[0])) else [hx]
        if len(state) != len(shapes) or not all(isinstance(x, Tensor) for x in state):
            wanted = "a pair of tensors, (h, c)," if is_pair else "one tensor"
            raise DTypeError(f"{name} takes {wanted} as its state, not a {type(hx).__name__}.")
        for x, shape in zip(state, shapes, strict=True):
            if x.shape != shape:
                raise ShapeError(f"{name} got a state of shape {x.shape}. For this input it needs {shape}.")
        return state

    def _run(
        self,
        suffix: str,
        input: Tensor,
        state: Sequence[Tensor],
        active: Tensor | None = None,
        batch_first: bool = False,
    ) -> tuple[Tensor, list[Tensor]]:
        """The output and the last state of the weights whose names end in `suffix`."""
        tensors: list[Any] = [input, *(*state, None, None)[:2], *[getattr(self, x + suffix, None) for x in _WEIGHTS]]
        if autocasting.dtypes:
            tensors = converted(tensors, self._autocast_dtypes((state or [input])[0], active is not None))
        require_floating(self._get_name(), *tensors)
        options = {"mode": self.mode, "reverse": suffix.endswith("reverse"), "batch_first": batch_first}
        h, c, output, *_ = recurrence.results(*tensors[:3], active, *tensors[3:], **options)
        return output, [h] if c is None else [h, c]

    def _autocast_dtypes(self, like: Tensor, is_packed: bool) -> dict[str, dtype]:
        """On the CPU, PyTorch leaves the state of a GRU, an LSTMCell or a packed LSTM in its own dtype."""
        stays = self.mode == "GRU" or isinstance(self, LSTMCell) or (self.mode == "LSTM" and is_packed)
        return {kind: like.dtype if stays and kind == "cpu" else low for kind, low in autocasting.dtypes.items()}

    def _unusual(self, **defaults: object) -> str:
        changed = [name for name, default in defaults.items() if getattr(self, name, default) != default]
        return ", ".join([str(self.input_size), str(self.hidden_size), *(f"{x}={getattr(self, x)}" for x in changed)])


class RNNBase(_Recurrent):
    """The base of `RNN`, `LSTM` and `GRU`. Their weights start uniform within ±1/√hidden_size.

    `layer(input, hx=None)` gives the last layer's output at each step, and the final state of every layer.

    - `input` is (time, batch, features), or (batch, time, features) with `batch_first`, or (time, features), or a
      `PackedSequence`. The output has the same form, with the two directions side by side in its features.
    - A state is (layers × directions, batch, hidden_size), whatever `batch_first` says. It starts as zeros.
    - `dropout` applies between layers, in training.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        name = self._get_name()
        require_choice(name, "mode", mode, *CELLS)
        require_sizes(name, input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        require_fraction(name, "dropout", dropout)
        require_count(name, "proj_size", proj_size, least=0)
        if proj_size and (mode != "LSTM" or proj_size >= hidden_size):
            raise ArgumentError(f"{name} got proj_size={proj_size}. Only an LSTM takes one, below its hidden_size.")
        if dropout and num_layers == 1:
            warn(f"{name}'s dropout={dropout} has no effect with num_layers=1: it applies between layers.")
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            inputs = len(suffixes) * (proj_size or hidden_size) if layer else input_size
            for suffix in suffixes:
                self._add_weights(suffix, inputs, proj_size, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + bool(self.bidirectional)]

    @property
    def _all_weights(self) -> list[list[str]]:
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        return [[name + suffix for name in _WEIGHTS if hasattr(self, name + suffix)] for suffix in suffixes]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The weights of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """Does nothing: the weights need no special place in memory."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        depth, is_packed = self.num_layers * (1 + bool(self.bidirectional)), isinstance(input, PackedSequence)
        x = input.data if is_packed else input
        self._check_input(x, 2, 2 if is_packed else 3)
        output: Any
        if is_packed:
            grid = on_grid(input)
            state = self._state(hx, (depth, grid.padded.shape[1]), self.proj_size)
            output, state = self._layers(grid.padded, [reordered(x, input.sorted_indices) for x in state], grid.active)
            output = input._replace(data=grid.packed(output))
            state = [reordered(x, input.unsorted_indices) for x in state]
        elif x.ndim == 2:
            state = self._state(hx, (depth,), self.proj_size)
            output, state = self._layers(x.unsqueeze(1), [x.unsqueeze(1) for x in state])
            output, state = output.squeeze(1), [x.squeeze(1) for x in state]
        else:
            state = self._state(hx, (depth, x.shape[not self.batch_first]), self.proj_size)
            output, state = self._layers(x, state, batch_first=bool(self.batch_first))
        return output, tuple(state) if len(state) > 1 else state[0]

    def _layers(
        self, x: Tensor, state: Sequence[Tensor], active: Tensor | None = None, batch_first: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        if not x.shape[batch_first]:
            raise ShapeError(f"{self._get_name()} got a sequence of length 0. It needs at least one step.")
        finals: list[list[Tensor]] = []
        for layer in range(self.num_layers):
            if layer and self.dropout:
                x = F.dropout(x, self.dropout, self.training)
            outputs = []
            for suffix in self._suffixes(layer):
                initial = [part if len(part) == 1 else part[len(finals) : len(finals) + 1] for part in state]
                output, final = self._run(suffix, x, initial, active, batch_first)
                outputs.append(output)
                finals.append(final)
            x = outputs[0] if len(outputs) == 1 else ops.cat(outputs, dim=2)
        return x, finals[0] if len(finals) == 1 else [ops.cat(parts) for parts in zip(*finals, strict=True)]

    def extra_repr(self) -> str:
        return self._unusual(proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False)


def _plain_mode(owner: str, nonlinearity: str) -> str:
    require_choice(owner, "nonlinearity", nonlinearity, "tanh", "relu")
    return f"RNN_{nonlinearity.upper()}"


class RNN(RNNBase):
    """Elman's network: h = tanh(W_ih x + b_ih + W_hh h + b_hh), or with "relu". The other arguments are `RNNBase`'s."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **more: Any,
    ) -> None:
        super().__init__(_plain_mode("RNN", nonlinearity), input_size, hidden_size, num_layers, *args, **more)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory, with `RNNBase`'s arguments. Its state is the pair (h, c).

    The weights' rows are the input, forget, cell and output gates. With `proj_size`, h is projected down to that size.
    """

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **more: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *args, **more)


class GRU(RNNBase):
    """Gated recurrent units, with `RNNBase`'s arguments. The weights' rows are the reset, update and new gates."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **more: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *args, **more)


class RNNCellBase(_Recurrent):
    """The base of the cells. `cell(input, hx=None)` takes (batch, features) or (features,). It gives a state."""

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, bias: bool, device: DeviceLike, dtype: DTypeLike
    ) -> None:
        super().__init__()
        require_sizes(self._get_name(), input_size=input_size, hidden_size=hidden_size)
        self.mode, self.input_size, self.hidden_size, self.bias = mode, input_size, hidden_size, bias
        self.bias_ih = self.bias_hh = None
        self._add_weights("", input_size, 0, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._check_input(input, 1, 2)
        _, state = self._run("", input, self._state(hx, input._form.sizes[:-1]))
        return tuple(state) if len(state) > 1 else state[0]

    def extra_repr(self) -> str:
        return self._unusual(bias=True, nonlinearity="tanh")


class RNNCell(RNNCellBase):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__(_plain_mode("RNNCell", nonlinearity), input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`. Its state is the pair (h, c)."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: DeviceLike = None, dtype: DTypeLike = None
    ) -> None:
        super().__init__("LSTM", input_size, hidden_size, bias, device, dtype)


class GRUCell(RNNCellBase):
    """One step of a `GRU`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: DeviceLike = None, dtype: DTypeLike = None
    ) -> None:
        super().__init__("GRU", input_size, hidden_size, bias, device, dtype)
