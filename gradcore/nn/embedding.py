"""A table of trained vectors."""

from __future__ import annotations

from typing import Self

from gradcore.core.checks import refuse_options, require_sizes
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import ShapeError
from gradcore.core.tensor import Tensor
from gradcore.nn import functional as F
from gradcore.nn import init
from gradcore.nn.functional.lookup import padding_row
from gradcore.nn.module import Module
from gradcore.nn.parameter import Parameter
from gradcore.ops.create import DTypeLike, empty
from gradcore.ops.operands import require_floating


class Embedding(Module):
    """A vector for each index, starting standard normal. That of `padding_idx` starts at zero and is not trained."""

    max_norm, norm_type, scale_grad_by_freq, sparse = None, 2.0, False, False

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        require_sizes("Embedding", num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        refuse_options("Embedding", max_norm=max_norm, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_row("Embedding", padding_idx, num_embeddings)
        self.weight = Parameter(empty(num_embeddings, embedding_dim, device=device, dtype=dtype))
        self.reset_parameters()

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None) -> Self:
        """An Embedding whose weight is the given matrix."""
        require_floating("from_pretrained", embeddings)
        if embeddings.ndim != 2:
            raise ShapeError(f"from_pretrained takes a matrix of shape (rows, features), not {embeddings.shape}.")
        layer = cls(embeddings.shape[0], embeddings.shape[1], padding_idx, device=embeddings.device)
        layer.weight = Parameter(embeddings, requires_grad=not freeze)
        return layer

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, self.padding_idx, *options)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"
