"""Functions that take a function and give another: its gradient, its Jacobian, or the same for a whole batch.

They nest in any order, and inside `backward`. Arguments and results may be tensors in tuples, lists and dicts.
docs/derivatives.md shows them at work.
"""

from gradcore.autograd.mapping import vmap
from gradcore.func.derivatives import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, linearize, vjp
from gradcore.func.modules import functional_call, replace_all_batch_norm_modules_, stack_module_state

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "replace_all_batch_norm_modules_",
    "stack_module_state",
    "vjp",
    "vmap",
]
