"""Tables of trained vectors."""

from __future__ import annotations

from typing import Any, Self

from gradcore.core.checks import require_choice, require_sizes
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import ShapeError
from gradcore.core.tensor import Tensor
from gradcore.nn import functional as F
from gradcore.nn import init
from gradcore.nn.functional.lookup import BAG_MODES, padding_row
from gradcore.nn.module import Module
from gradcore.nn.parameter import Parameter
from gradcore.ops.create import DTypeLike, empty
from gradcore.ops.operands import require_floating


class _Table(Module):
    max_norm: float | None = None
    norm_type, scale_grad_by_freq, sparse = 2.0, False, False

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        name, shape = type(self).__name__, (num_embeddings, embedding_dim)
        require_sizes(name, num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        if _weight is not None and _weight.shape != shape:
            raise ShapeError(f"{name} needs a weight of shape {shape}, not {_weight.shape}.")
        self.num_embeddings, self.embedding_dim = shape
        self.padding_idx = padding_row(name, padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.weight = Parameter(empty(shape, device=device, dtype=dtype) if _weight is None else _weight, not _freeze)
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, *args: Any, **options: Any) -> Self:
        """A layer whose weight is the given matrix. The other arguments are those that follow its two sizes."""
        require_floating("from_pretrained", embeddings)
        if embeddings.ndim != 2:
            raise ShapeError(f"from_pretrained takes a matrix of shape (rows, features), not {embeddings.shape}.")
        arguments: tuple[Any, ...] = (*embeddings.shape, *args)
        options["_weight"] = embeddings
        return cls(*arguments, **options).requires_grad_(not freeze)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"


class Embedding(_Table):
    """A vector for each index, starting standard normal. That of `padding_idx` starts at zero and is not trained."""

    def forward(self, input: Tensor) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, self.padding_idx, *options)


class EmbeddingBag(_Table):
    """The "mean", "sum" or "max" of the vectors in each bag of indices. `F.embedding_bag` says how to give bags."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        require_choice("EmbeddingBag", "mode", mode, *BAG_MODES)
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, _weight
        super().__init__(num_embeddings, embedding_dim, *options, device=device, dtype=dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse, per_sample_weights
        return F.embedding_bag(input, self.weight, offsets, *options, self.include_last_offset, self.padding_idx)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, {self._settings('mode')}"
