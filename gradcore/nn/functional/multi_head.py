"""Attention with several heads, between its input and output projections."""

from __future__ import annotations

import math
from typing import Any

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.attention import scaled_dot_product_attention
from gradcore.nn.functional.dropouts import dropout
from gradcore.nn.functional.spatial.padding import pad
from gradcore.ops.linalg import linear
from gradcore.ops.operands import require_tensor

_NAME = "MultiheadAttention"


def causal_mask(rows: int, columns: int, **where: Any) -> Tensor:
    """−inf where the column is later than the row, and 0 elsewhere."""
    return ops.full((rows, columns), -math.inf, **where).triu(1)


def require_heads(embed_dim: int, num_heads: int) -> None:
    if embed_dim % num_heads:
        raise ArgumentError(f"{_NAME} cannot split embed_dim={embed_dim} evenly among num_heads={num_heads}.")


def project(
    inputs: tuple[Tensor, Tensor, Tensor], weights: Tensor | tuple[Tensor, ...], bias: Tensor | None
) -> list[Tensor]:
    """The queries, keys and values. Self-attention with one packed weight needs only one product."""
    query, key, value = inputs
    require_tensor(_NAME, *inputs)
    if query.ndim not in (2, 3) or key.ndim != query.ndim or key.shape[:-1] != value.shape[:-1]:
        raise ShapeError(
            f"{_NAME} got query {query.shape}, key {key.shape} and value {value.shape}. Each needs a length, a batch "
            "or none, and features, and there must be a value for each key."
        )
    if isinstance(weights, Tensor):
        if query is key is value:
            return list(linear(query, weights, bias).chunk(3, -1))
        weights = weights.chunk(3)
    biases = [None] * 3 if bias is None else bias.chunk(3)
    return [linear(*operands) for operands in zip(inputs, weights, biases, strict=True)]


def _added(role: str, mask: Tensor, dtype: dtypes.dtype, *shapes: Shape) -> Tensor:
    """A mask as what is added to the scores. Here True hides a key, unlike in scaled_dot_product_attention."""
    require_tensor(_NAME, mask)
    if mask.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ShapeError(f"{_NAME} needs {role} of shape {wanted}, not {mask.shape}. Is batch_first set as you meant?")
    if mask.dtype.category == 1:
        raise DTypeError(f"{_NAME} got {role} of {mask.dtype.name}. Use .bool(), where True hides a key.")
    return (
        mask.to(dtype) if mask.is_floating_point() else ops.zeros_like(mask, dtype=dtype).masked_fill(mask, -math.inf)
    )


def _joint_mask(query: Tensor, keys: int, attn_mask: Tensor | None, key_padding_mask: Tensor | None) -> Tensor | None:
    """Both masks as one that broadcasts to (batch, heads, queries, keys)."""
    batch, heads, queries, _ = query.shape
    mask = None
    if attn_mask is not None:
        mask = _added("attn_mask", attn_mask, query.dtype, (queries, keys), (batch * heads, queries, keys))
        mask = mask if mask.ndim == 2 else mask.unflatten(0, (batch, heads))
    if key_padding_mask is not None:
        padding = _added("key_padding_mask", key_padding_mask, query.dtype, (batch, keys))[:, None, None]
        mask = padding if mask is None else mask + padding
    return mask


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    heads: int,
    *,
    batch_first: bool,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    key_padding_mask: Tensor | None,
    attn_mask: Tensor | None,
    is_causal: bool,
    need_weights: bool,
    average_attn_weights: bool,
    static: tuple[Tensor | None, Tensor | None] = (None, None),
) -> tuple[Tensor, Tensor | None]:
    """From projected sequences to the heads' joined outputs, which are laid out as the queries, and the weights."""
    single = query.ndim == 2
    if single and key_padding_mask is not None:
        key_padding_mask = key_padding_mask[None]

    def split(x: Tensor) -> Tensor:
        x = x.unflatten(-1, (heads, x.shape[-1] // heads))
        return x.transpose(0, 1)[None] if single else x.permute((0, 2, 1, 3) if batch_first else (1, 2, 0, 3))

    query, key, value = split(query), split(key), split(value)
    if len(query) != len(key):
        raise ShapeError(
            f"{_NAME} got a batch of {len(query)} for the queries and of {len(key)} for the keys, with "
            f"batch_first={batch_first}. Is that set as you meant?"
        )
    key, value = (
        x if fixed is None else fixed.unflatten(0, (len(query), heads))
        for x, fixed in zip((key, value), static, strict=True)
    )
    keys = key.shape[2]
    if is_causal and key_padding_mask is None and not need_weights:
        attn_mask = None
    elif is_causal:
        is_causal = False
        attn_mask = causal_mask(query.shape[2], keys, device=query.device) if attn_mask is None else attn_mask
    mask = _joint_mask(query, keys, attn_mask, key_padding_mask)
    if bias_k is not None and bias_v is not None:
        key, value = (
            ops.cat([x, extra.reshape(heads, 1, -1).expand(len(x), -1, -1, -1)], 2)
            for x, extra in ((key, bias_k), (value, bias_v))
        )
    if add_zero_attn:
        key, value = pad(key, (0, 0, 0, 1)), pad(value, (0, 0, 0, 1))
    if mask is not None and key.shape[2] > keys:
        mask = pad(mask, (0, key.shape[2] - keys))

    weights = None
    if need_weights:
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        weights = dropout((scores if mask is None else scores + mask).softmax(-1), dropout_p)
        output = weights @ value
        weights = weights.mean(1) if average_attn_weights else weights
        weights = weights[0] if single else weights
    else:
        output = scaled_dot_product_attention(query, key, value, mask, dropout_p, is_causal)
    output = output[0].transpose(0, 1) if single else output.permute((0, 2, 1, 3) if batch_first else (2, 0, 1, 3))
    return output.flatten(-2), weights


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes, for (length, batch, features).

    `static_k` and `static_v`, of (batch × heads, length, features of a head), replace the projected keys and values.
    """
    given: Any = (q_proj_weight, k_proj_weight, v_proj_weight) if use_separate_proj_weight else (in_proj_weight,)
    require_tensor(_NAME, query, *given)
    if query.shape[-1:] != (embed_dim_to_check,):
        raise ShapeError(f"{_NAME} got a query {query.shape}, which must end in embed_dim, {embed_dim_to_check}.")
    require_heads(embed_dim_to_check, num_heads)
    query, key, value = project((query, key, value), given if use_separate_proj_weight else given[0], in_proj_bias)
    output, weights = attend(
        query,
        key,
        value,
        num_heads,
        batch_first=False,
        bias_k=bias_k,
        bias_v=bias_v,
        add_zero_attn=add_zero_attn,
        dropout_p=dropout_p if training else 0.0,
        key_padding_mask=key_padding_mask,
        attn_mask=attn_mask,
        is_causal=is_causal,
        need_weights=need_weights,
        average_attn_weights=average_attn_weights,
        static=(static_k, static_v),
    )
    return linear(output, out_proj_weight, out_proj_bias), weights
