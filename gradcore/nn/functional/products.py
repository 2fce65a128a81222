"""The bilinear form of two inputs."""

from __future__ import annotations

from gradcore.core.errors import ShapeError
from gradcore.core.tensor import Tensor
from gradcore.ops.operands import require_tensor


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x₁ᵀ · weight[k] · x₂ + bias[k]` for each output k, over the last dimensions."""
    require_tensor("bilinear", input1, input2, weight)
    if input1.shape[:-1] != input2.shape[:-1] or weight.shape[1:] != (*input1.shape[-1:], *input2.shape[-1:]):
        raise ShapeError(
            f"bilinear got inputs {input1.shape} and {input2.shape} for a weight {weight.shape}. "
            "They must end in the weight's last two sizes, and agree before that."
        )
    forms = (input2 @ weight.flatten(0, 1).T).unflatten(-1, weight.shape[:2]) * input1[..., None, :]
    forms = forms.sum(-1, dtype=None if forms.is_floating_point() else forms.dtype)
    return forms if bias is None else forms + bias
