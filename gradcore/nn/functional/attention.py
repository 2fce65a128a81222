"""Attention."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

from gradcore import ops
from gradcore.core import dtypes
from gradcore.core.checks import broadcast_shapes, require_fraction
from gradcore.core.errors import DTypeError, ShapeError
from gradcore.core.op import op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.random import next_key
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.dropouts import survivors, thinned
from gradcore.ops.autocasting import autocast_lowers
from gradcore.ops.conversion import cast
from gradcore.ops.operands import require_floating, require_tensor

_NAME = "scaled_dot_product_attention"
#: Causal attention takes its queries in blocks, each with only the keys that it sees.
_MOST_BLOCKS, _BLOCK_UNIT = 4, 64


def _as_bias(xp: Namespace, allowed: Array, dtype: Any) -> Array:
    return xp.where(allowed, xp.zeros((), dtype=dtype), -math.inf)


def _as_factor(xp: Namespace, x: Array, in_bfloat16: bool) -> Array:
    """Rounded as the inputs are, so that a processor's bfloat16 instructions can multiply it. PyTorch does the same."""
    return xp.astype(xp.astype(x, xp.bfloat16), x.dtype) if in_bfloat16 else x


def _dropped(xp: Namespace, weights: Array, kept: Array, p: float, in_bfloat16: bool) -> Array:
    return _as_factor(xp, thinned(xp, weights, kept, p), in_bfloat16) if p else weights


@op(keeps=["weights", "total", "kept"])
def _attention(
    xp: Namespace,
    query: Array,
    key: Array,
    value: Array,
    mask: Array,
    *draw: Any,
    causal_from: int | None,
    scale: float,
    p: float,
    in_bfloat16: bool,
) -> tuple[Array, Array, Array, Array]:
    # The query is the smaller array to scale, but would no longer fit bfloat16.
    scores = query @ key.mT * scale if in_bfloat16 else (query * scale) @ key.mT
    if mask is not None:
        scores = scores + (_as_bias(xp, mask, scores.dtype) if mask.dtype == xp.bool else mask)
    if causal_from is not None:
        rows, columns = (xp.arange(n, dtype=xp.int32) for n in scores.shape[-2:])
        scores = scores + _as_bias(xp, rows[:, None] + causal_from >= columns, scores.dtype)
    # The two floors matter only to a query that may see no key, which gets zeros.
    peak = xp.maximum(xp.max(scores, axis=-1, keepdims=True), float(xp.finfo(scores.dtype).min))
    weights = _as_factor(xp, xp.exp(scores - peak), in_bfloat16)
    total = xp.maximum(xp.sum(weights, axis=-1, keepdims=True), 0.5)
    kept = survivors(xp, draw, weights.shape, p) if p else None
    # Dividing the result, and not the weights, spares a pass over the largest array.
    return _dropped(xp, weights, kept, p, in_bfloat16) @ value / total, weights, total, kept


@_attention.gradient("query", "key", "value", "mask")
def _(
    xp: Namespace,
    grad: Array,
    query: Array,
    key: Array,
    value: Array,
    out: Array,
    weights: Array,
    total: Array,
    kept: Array,
    scale: float,
    p: float,
    in_bfloat16: bool,
) -> tuple[Array, Array, Array, Array]:
    grad = _as_factor(xp, grad / total, in_bfloat16)
    for_value = _dropped(xp, weights, kept, p, in_bfloat16).mT @ grad
    for_weights = thinned(xp, grad @ value.mT, kept, p) if p else grad @ value.mT
    # The softmax's gradient needs Σ weights · for_weights, which equals this much shorter sum (Dao et al., 2022).
    for_scores = weights * (for_weights - xp.sum(grad * out, axis=-1, keepdims=True))
    for_scores = _as_factor(xp, for_scores, in_bfloat16)
    return for_scores @ key * scale, for_scores.mT @ query * scale, for_value, for_scores


def _with_heads(x: Tensor, heads: int) -> Tensor:
    """Repeat each head of the keys or values for the group of query heads that shares it."""
    *batch, own, length, features = x.shape
    if heads % own:
        raise ShapeError(f"{_NAME} cannot share {own} heads of keys or values evenly among {heads} query heads.")
    repeated = ops.unsqueeze(x, -3).expand(*batch, own, heads // own, length, features)
    return ops.reshape(repeated, (*batch, heads, length, features))


def _checked_mask(mask: Tensor, query: Tensor, key: Tensor) -> Tensor:
    require_tensor(_NAME, mask)
    if mask.dtype.category == 1:
        raise DTypeError(f"{_NAME} got a mask of {mask.dtype.name}. Use .bool(), where True lets a query see a key.")
    scores = (*query.shape[:-1], key.shape[-2])
    if broadcast_shapes(_NAME, mask.shape, scores) != scores:
        raise ShapeError(f"{_NAME} got a mask {mask.shape}, which must broadcast to the scores' shape, {scores}.")
    return mask if mask.dtype is dtypes.bool_ else cast(mask, query.dtype)


@autocast_lowers
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query · keyᵀ · scale + mask) · value, with `scale` 1/√features by default (Vaswani et al., 2017).

    The shapes are (..., L, E), (..., S, E) and (..., S, V). The L × S weights are stored for the backward pass.

    - `attn_mask` broadcasts to (..., L, S). A boolean one is True where a query may see a key, and a floating-point one
      is added to the scores. A query that sees no key gets zeros.
    - With `is_causal`, query i sees keys 0 to i. It combines with `attn_mask`.
    - `dropout_p` always applies: pass 0 to evaluate.
    - With `enable_gqa`, keys and values have fewer heads, in dimension −3, each shared by a group of query heads.
    """
    require_floating(_NAME, query, key, value)
    require_fraction(_NAME, "dropout_p", dropout_p)
    too_flat = min(query.ndim, key.ndim, value.ndim) < (3 if enable_gqa else 2)
    if too_flat or query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2] or 0 in key.shape[-2:]:
        raise ShapeError(
            f"{_NAME} got query {query.shape}, key {key.shape} and value {value.shape}. "
            "It needs (..., L, E), (..., S, E) and (..., S, V), with S and E above 0."
        )
    if enable_gqa:
        key, value = _with_heads(key, query.shape[-3]), _with_heads(value, query.shape[-3])
    batch = broadcast_shapes(_NAME, query.shape[:-2], key.shape[:-2], value.shape[:-2])
    if query.shape[:-2] != batch:
        query = query.expand(*batch, *query.shape[-2:])
    mask = None if attn_mask is None else _checked_mask(attn_mask, query, key)
    scale = query.shape[-1] ** -0.5 if scale is None else float(scale)
    options = {"scale": scale, "p": float(dropout_p), "in_bfloat16": query.dtype is dtypes.bfloat16}

    def attend(query: Tensor, key: Tensor, value: Tensor, causal_from: int | None) -> Tensor:
        draw = next_key() if dropout_p else ()
        return _attention(query, key, value, mask, *draw, causal_from=causal_from, **options)

    length = query.shape[-2]
    if not is_causal or mask is not None or length < 2 * _BLOCK_UNIT:
        return attend(query, key, value, 0 if is_causal else None)
    cuts = [*range(0, length, math.ceil(length / (_MOST_BLOCKS * _BLOCK_UNIT)) * _BLOCK_UNIT), length]
    parts = [attend(query[..., a:b, :], key[..., :b, :], value[..., :b, :], a) for a, b in pairwise(cuts)]
    return ops.cat(parts, dim=-2)
