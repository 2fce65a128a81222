"""Gradients of your own, and gradients as values."""

from gradcore.autograd.checking import gradcheck
from gradcore.autograd.function import Function
from gradcore.autograd.gradients import Variable, backward, grad

__all__ = ["Function", "Variable", "backward", "grad", "gradcheck"]
