"""Basic layers."""

from __future__ import annotations

from gradcore.core.autograd import no_grad
from gradcore.core.devices import DeviceLike
from gradcore.core.tensor import Tensor
from gradcore.nn import functional as F
from gradcore.nn.checks import require_fraction, require_sizes
from gradcore.nn.module import Module
from gradcore.nn.parameter import Parameter
from gradcore.ops.creation import DTypeLike, empty


class Linear(Module):
    """`x @ weight.T + bias`, both starting uniform within ±1/√in_features."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: DeviceLike = None, dtype: DTypeLike = None
    ) -> None:
        super().__init__()
        require_sizes("Linear", in_features=in_features, out_features=out_features)
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter(empty(out_features, in_features, device=device, dtype=dtype))
        self.bias = Parameter(empty(out_features, device=device, dtype=dtype)) if bias else None
        self.reset_parameters()

    @no_grad()
    def reset_parameters(self) -> None:
        bound = self.in_features**-0.5
        for parameter in self.parameters():
            parameter.uniform_(-bound, bound)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class Dropout(Module):
    """In training, zero each element with probability `p` and scale the rest by 1/(1−p)."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        require_fraction("Dropout", "p", p)
        self.p = p

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}"
