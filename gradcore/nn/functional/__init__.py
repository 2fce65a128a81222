"""Layers and losses as functions."""

# isort: off
# fmt: off
from gradcore.nn.functional import spatial
from gradcore.nn.functional.activations import (
    celu, celu_, elu, elu_, gelu, glu, gumbel_softmax, hardshrink, hardsigmoid, hardswish, hardtanh, hardtanh_,
    leaky_relu, leaky_relu_, log_softmax, logsigmoid, mish, prelu, relu, relu6, relu_, rrelu, rrelu_, selu, selu_, silu,
    softmax, softmin, softplus, softshrink, softsign, tanhshrink, threshold, threshold_,
)
from gradcore.nn.functional.attention import scaled_dot_product_attention
from gradcore.nn.functional.batch_statistics import batch_norm
from gradcore.nn.functional.distances import cosine_similarity, normalize, pairwise_distance, pdist
from gradcore.nn.functional.dropouts import (
    alpha_dropout, dropout, dropout1d, dropout2d, dropout3d, feature_alpha_dropout,
)
from gradcore.nn.functional.lookup import embedding, embedding_bag, one_hot
from gradcore.nn.functional.losses.alignment import ctc_loss
from gradcore.nn.functional.losses.binary import (
    binary_cross_entropy, binary_cross_entropy_with_logits, hinge_loss, kl_div, multilabel_soft_margin_loss,
    soft_margin_loss,
)
from gradcore.nn.functional.losses.classes import (
    cross_entropy, linear_cross_entropy, multi_margin_loss, multilabel_margin_loss, nll_loss,
)
from gradcore.nn.functional.losses.embeddings import (
    cosine_embedding_loss, hinge_embedding_loss, margin_ranking_loss, triplet_margin_loss,
    triplet_margin_with_distance_loss,
)
from gradcore.nn.functional.losses.regression import (
    gaussian_nll_loss, huber_loss, l1_loss, l1_penalty, l2_penalty, mse_loss, poisson_nll_loss, smooth_l1_loss,
)
from gradcore.nn.functional.multi_head import multi_head_attention_forward
from gradcore.nn.functional.normalization import group_norm, instance_norm, layer_norm, local_response_norm, rms_norm
from gradcore.nn.functional.products import bilinear
from gradcore.nn.functional.spatial import *  # noqa: F403
from gradcore.ops import sigmoid, tanh
from gradcore.ops.linalg import linear

__all__ = [
    "alpha_dropout", "batch_norm", "bilinear", "binary_cross_entropy", "binary_cross_entropy_with_logits", "celu",
    "celu_", "cosine_embedding_loss", "cosine_similarity", "cross_entropy", "ctc_loss", "dropout", "dropout1d",
    "dropout2d", "dropout3d", "elu", "elu_", "embedding", "embedding_bag", "feature_alpha_dropout", "gaussian_nll_loss",
    "gelu", "glu", "group_norm", "gumbel_softmax", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "hardtanh_",
    "hinge_embedding_loss", "hinge_loss", "huber_loss", "instance_norm", "kl_div", "l1_loss", "l1_penalty",
    "l2_penalty", "layer_norm", "leaky_relu", "leaky_relu_", "linear", "linear_cross_entropy", "local_response_norm",
    "log_softmax", "logsigmoid", "margin_ranking_loss", "mish", "mse_loss", "multi_head_attention_forward",
    "multi_margin_loss", "multilabel_margin_loss", "multilabel_soft_margin_loss", "nll_loss", "normalize", "one_hot",
    "pairwise_distance", "pdist", "poisson_nll_loss", "prelu", "relu", "relu6", "relu_", "rms_norm", "rrelu", "rrelu_",
    "scaled_dot_product_attention", "selu", "selu_", "sigmoid", "silu", "smooth_l1_loss", "soft_margin_loss", "softmax",
    "softmin", "softplus", "softshrink", "softsign", "tanh", "tanhshrink", "threshold", "threshold_",
    "triplet_margin_loss", "triplet_margin_with_distance_loss",
]
# fmt: on
__all__ += spatial.__all__
