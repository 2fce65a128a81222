"""The ufuncs of `scipy.special`, on tensors."""

from __future__ import annotations

from gradcore import ops, special
from gradcore.arrays.operands import elementwise, on_tensors

_SAME_NAME = "entr erf erfc erfcx erfinv expit gammaln log_ndtr logit ndtr ndtri psi xlog1py xlogy"
for _name in _SAME_NAME.split():
    globals()[_name] = elementwise(getattr(special, _name))

betaln = on_tensors(lambda a, b: ops.lgamma(a) + ops.lgamma(b) - ops.lgamma(a + b))
log_expit = on_tensors(lambda x: -ops.logaddexp(-x, ops.zeros_like(x)))
