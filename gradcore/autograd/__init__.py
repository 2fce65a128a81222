"""Gradients of your own, and gradients as values.

Only first derivatives are computed: `create_graph=True` raises.

If a tensor that a gradient needs is changed in place after the forward pass, by a view or an optimizer too, `backward`
raises. It cannot see writes through `.data`, or to an array that shares the memory, as those of `asarray`,
`from_numpy`, `.numpy()` and `.array` do. `gradcore.tensor` copies, and so is safe.
"""

from gradcore.autograd.checking import gradcheck
from gradcore.autograd.function import Function
from gradcore.autograd.gradients import Variable, backward, grad

__all__ = ["Function", "Variable", "backward", "grad", "gradcheck"]
