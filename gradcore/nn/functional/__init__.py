"""Layers and losses as functions."""

from gradcore.nn.functional import spatial
from gradcore.nn.functional.activations import relu
from gradcore.nn.functional.dropout import dropout
from gradcore.nn.functional.losses import cross_entropy, huber_loss, mse_loss
from gradcore.nn.functional.normalization import batch_norm
from gradcore.nn.functional.spatial import *  # noqa: F403
from gradcore.ops.products import linear

__all__ = ["batch_norm", "cross_entropy", "dropout", "huber_loss", "linear", "mse_loss", "relu"]
__all__ += spatial.__all__
