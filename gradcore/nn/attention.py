"""Attention as a layer."""

from __future__ import annotations

from typing import Any

from gradcore.core.checks import require_fraction, require_sizes
from gradcore.core.devices import DeviceLike
from gradcore.core.tensor import Tensor
from gradcore.nn import init
from gradcore.nn.functional.multi_head import attend, project, require_heads
from gradcore.nn.layers import Linear
from gradcore.nn.module import Module
from gradcore.nn.parameter import Parameter
from gradcore.ops.create import DTypeLike, empty
from gradcore.ops.linalg import linear


class MultiheadAttention(Module):
    """Attention in `num_heads` parts of the features, between trained projections (Vaswani et al., 2017).

    Sequences are (length, batch, features), or (batch, length, features) with `batch_first`, or have no batch.
    `add_bias_kv` appends a trained key and value to each sequence, and `add_zero_attn` a pair of zeros.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        self.kdim, self.vdim = embed_dim if kdim is None else kdim, embed_dim if vdim is None else vdim
        require_sizes("MultiheadAttention", embed_dim=embed_dim, num_heads=num_heads, kdim=self.kdim, vdim=self.vdim)
        require_fraction("MultiheadAttention", "dropout", dropout)
        require_heads(embed_dim, num_heads)
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn
        self._qkv_same_embed_dim = packed = self.kdim == self.vdim == embed_dim

        def parameter(wanted: bool, *shape: int) -> Any:
            return Parameter(empty(shape, device=device, dtype=dtype)) if wanted else None

        self.in_proj_weight = parameter(packed, 3 * embed_dim, embed_dim)
        self.q_proj_weight = parameter(not packed, embed_dim, embed_dim)
        self.k_proj_weight = parameter(not packed, embed_dim, self.kdim)
        self.v_proj_weight = parameter(not packed, embed_dim, self.vdim)
        self.in_proj_bias = parameter(bias, 3 * embed_dim)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self.bias_k, self.bias_v = parameter(add_bias_kv, 1, 1, embed_dim), parameter(add_bias_kv, 1, 1, embed_dim)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for weight in (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight):
            if weight is not None:
                init.xavier_uniform_(weight)
        for bias in (self.in_proj_bias, self.out_proj.bias):
            if bias is not None:
                init.zeros_(bias)
        for extra in (self.bias_k, self.bias_v):
            if extra is not None:
                init.xavier_normal_(extra)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and with `need_weights` the weights as (batch, queries, keys). It is faster without them.

        `key_padding_mask` is (batch, keys), and `attn_mask` is (queries, keys) or (batch × heads, queries, keys). True
        hides a key, and a floating-point mask is added to the scores. `is_causal` says that `attn_mask` hides just the
        later keys, and the mask may then be left out.
        """
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = self.in_proj_weight if self._qkv_same_embed_dim else separate
        query, key, value = project((query, key, value), weights, self.in_proj_bias)
        output, shares = attend(
            query,
            key,
            value,
            self.num_heads,
            batch_first=self.batch_first,
            bias_k=self.bias_k,
            bias_v=self.bias_v,
            add_zero_attn=self.add_zero_attn,
            dropout_p=self.dropout if self.training else 0.0,
            key_padding_mask=key_padding_mask,
            attn_mask=attn_mask,
            is_causal=is_causal,
            need_weights=need_weights,
            average_attn_weights=average_attn_weights,
        )
        return linear(output, self.out_proj.weight, self.out_proj.bias), shares
