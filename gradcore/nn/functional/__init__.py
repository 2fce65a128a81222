"""Layers and losses as functions."""

from gradcore.nn.functional import spatial
from gradcore.nn.functional.activations import (
    elu,
    gelu,
    glu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_softmax,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    silu,
    softmax,
    softplus,
)
from gradcore.nn.functional.attention import scaled_dot_product_attention
from gradcore.nn.functional.batch_statistics import batch_norm
from gradcore.nn.functional.distances import cosine_similarity, normalize, pairwise_distance
from gradcore.nn.functional.dropouts import dropout, dropout2d
from gradcore.nn.functional.lookup import embedding, one_hot
from gradcore.nn.functional.losses.binary import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    hinge_loss,
    kl_div,
)
from gradcore.nn.functional.losses.classes import cross_entropy, nll_loss
from gradcore.nn.functional.losses.embeddings import cosine_embedding_loss, triplet_margin_loss
from gradcore.nn.functional.losses.regression import (
    huber_loss,
    l1_loss,
    l1_penalty,
    l2_penalty,
    mse_loss,
    smooth_l1_loss,
)
from gradcore.nn.functional.normalization import group_norm, layer_norm, rms_norm
from gradcore.nn.functional.spatial import *  # noqa: F403
from gradcore.ops import sigmoid, tanh
from gradcore.ops.linalg import linear

__all__ = [
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_embedding_loss",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "dropout2d",
    "elu",
    "embedding",
    "gelu",
    "glu",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hinge_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "l1_penalty",
    "l2_penalty",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsigmoid",
    "mish",
    "mse_loss",
    "nll_loss",
    "normalize",
    "one_hot",
    "pairwise_distance",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softplus",
    "tanh",
    "triplet_margin_loss",
]
__all__ += spatial.__all__
