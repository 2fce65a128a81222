"""Gradient clipping, and other tools that work on a module's parameters."""

from gradcore.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_
from gradcore.nn.utils.clip_grad import clip_to_norm as clip_to_norm

__all__ = ["clip_grad_norm_", "clip_grad_value_"]
