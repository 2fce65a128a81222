"""Gradients of your own, and gradients as values. With `create_graph=True` they can be differentiated, to any order.

If a tensor that a gradient needs is changed in place after the forward pass, by a view or an optimizer too, `backward`
raises. It cannot see writes through `.data`, or to an array that shares the memory, as those of `asarray`,
`from_numpy`, `.numpy()` and `.array` do. `gradcore.tensor` copies, and so is safe.
"""

from gradcore.autograd import forward_ad, functional
from gradcore.autograd.checking import gradcheck, gradgradcheck
from gradcore.autograd.function import Function
from gradcore.autograd.gradients import Variable, backward, detect_anomaly, grad, set_detect_anomaly

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "forward_ad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "set_detect_anomaly",
]
