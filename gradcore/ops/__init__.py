"""Tensors, and the functions of them in `gradcore`.

They have PyTorch's names, arguments and results; docs/porting.md lists the differences. `x.` marks a method, and
Python's operators work too. Operands broadcast, and a second operand may be a Python number.

Where dtypes differ, floats beat integers, which beat booleans. Within one of those kinds, a tensor with dimensions
outranks a 0-d tensor, which outranks a Python number. Matrix products need one dtype.
"""

# isort: off
# fmt: off
from gradcore.ops.conversion import clone
from gradcore.ops.create import (
    BFloat16Tensor, BoolTensor, ByteTensor, CharTensor, DoubleTensor, FloatTensor, HalfTensor, IntTensor, LongTensor,
    ShortTensor, arange, as_tensor, asarray, can_cast, empty, empty_like, eye, finfo, from_dlpack, from_numpy, full,
    full_like, iinfo, is_complex, is_floating_point, is_nonzero, is_tensor, linspace, logspace, numel, ones, ones_like,
    promote_types, result_type, scalar_tensor, tensor, zeros, zeros_like,
)
from gradcore.ops.elementwise.arithmetic import (
    add, addcdiv, addcmul, div, divide, float_power, floor_divide, fmod, gcd, lcm, ldexp, lerp, mul, multiply, neg,
    negative, positive, pow, remainder, rsub, square, sub, subtract, true_divide,
)
from gradcore.ops.elementwise.complex import (
    adjoint, angle, conj, conj_physical, isreal, real, resolve_conj, resolve_neg,
)
from gradcore.ops.elementwise.gamma import digamma, igamma, igammac, lgamma, mvlgamma, polygamma
from gradcore.ops.elementwise.logic import (
    allclose, bitwise_and, bitwise_left_shift, bitwise_not, bitwise_or, bitwise_right_shift, bitwise_xor, eq, equal, ge,
    greater, greater_equal, gt, isclose, isfinite, isin, isinf, isnan, isneginf, isposinf, le, less, less_equal,
    logical_and, logical_not, logical_or, logical_xor, lt, masked_fill, nan_to_num, ne, not_equal, where,
)
from gradcore.ops.elementwise.math import (
    acos, acosh, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, asin, asinh, atan, atan2, atanh, cos, cosh,
    deg2rad, erf, erfc, erfinv, exp, exp2, expm1, hypot, log, log1p, log2, log10, logaddexp, logaddexp2, logit, rad2deg,
    reciprocal, rsqrt, sigmoid, sin, sinc, sinh, sqrt, tan, tanh, xlogy,
)
from gradcore.ops.elementwise.piecewise import (
    abs, absolute, ceil, clamp, clamp_max, clamp_min, clip, copysign, fix, floor, fmax, fmin, frac, heaviside, maximum,
    minimum, relu, round, sgn, sign, signbit, trunc,
)
from gradcore.ops.factors import (
    cholesky, cholesky_inverse, cholesky_solve, det, inverse, logdet, matrix_exp, matrix_power, pinverse, qr, slogdet,
    svd,
)
from gradcore.ops.formats import (
    channels_last, channels_last_3d, contiguous_format, layout, memory_format, preserve_format, strided,
)
from gradcore.ops.index import (
    argwhere, combinations, gather, index_put, index_put_, index_select, masked_select, nonzero, repeat_interleave,
    take, take_along_dim, unravel_index,
)
from gradcore.ops.inplace import fill
from gradcore.ops.linalg import (
    addbmm, addmm, addmv, addr, baddbmm, block_diag, bmm, cross, diag, diag_embed, diagflat, diagonal, dot, einsum, ger,
    inner, kron, matmul, mm, mv, outer, tensordot, trace, tril, tril_indices, triu, triu_indices, vdot,
)
from gradcore.ops.methods import Tensor as Tensor
from gradcore.ops.movement import (
    atleast_1d, atleast_2d, atleast_3d, broadcast_shapes, broadcast_tensors, broadcast_to, cartesian_prod, cat, chunk,
    column_stack, concat, concatenate, dsplit, dstack, flatten, flip, fliplr, flipud, hsplit, hstack, meshgrid,
    moveaxis, movedim, narrow, permute, ravel, reshape, roll, rot90, row_stack, select, split, split_with_sizes,
    squeeze, stack, swapaxes, swapdims, t, tensor_split, tile, transpose, unbind, unflatten, unsqueeze, vsplit, vstack,
)
from gradcore.ops.out import offer_out
from gradcore.ops.printing import set_printoptions
from gradcore.ops.random import (
    bernoulli, binomial, multinomial, normal, poisson, rand, rand_like, randint, randint_like, randn, randn_like,
    randperm,
)
from gradcore.ops.reduce import (
    all, amax, amin, aminmax, any, argmax, argmin, cdist, count_nonzero, dist, log_softmax, logsumexp, max, mean, min,
    nanmean, nansum, norm, prod, renorm, softmax, std, std_mean, sum, var, var_mean,
)
from gradcore.ops.running import (
    cummax, cummin, cumprod, cumsum, cumulative_trapezoid, diff, logcumsumexp, trapezoid, trapz,
)
from gradcore.ops.scatter import (
    diagonal_scatter, index_add, index_copy, index_fill, index_reduce, masked_scatter, put, scatter, scatter_add,
    scatter_reduce, select_scatter, slice_scatter,
)
from gradcore.ops.sort import (
    argsort, bucketize, kthvalue, median, mode, msort, nanmedian, nanquantile, quantile, searchsorted, sort, topk,
    unique, unique_consecutive,
)
from gradcore.ops.statistics import bincount, corrcoef, cov, histc, histogram

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "abs", "absolute", "acos", "acosh", "add", "addbmm", "addcdiv", "addcmul",
    "addmm", "addmv", "addr", "adjoint", "all", "allclose", "amax", "amin", "aminmax", "angle", "any", "arange",
    "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "argsort", "argwhere",
    "as_tensor", "asarray", "asin", "asinh", "atan", "atan2", "atanh", "atleast_1d", "atleast_2d", "atleast_3d",
    "baddbmm", "bernoulli", "bincount", "binomial", "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "block_diag", "bmm", "broadcast_shapes", "broadcast_tensors", "broadcast_to",
    "bucketize", "can_cast", "cartesian_prod", "cat", "cdist", "ceil", "channels_last", "channels_last_3d", "cholesky",
    "cholesky_inverse", "cholesky_solve", "chunk", "clamp", "clamp_max", "clamp_min", "clip", "clone", "column_stack",
    "combinations", "concat", "concatenate", "conj", "conj_physical", "contiguous_format", "copysign", "corrcoef",
    "cos", "cosh", "count_nonzero", "cov", "cross", "cummax", "cummin", "cumprod", "cumsum", "cumulative_trapezoid",
    "deg2rad", "det", "diag", "diag_embed", "diagflat", "diagonal", "diagonal_scatter", "diff", "digamma", "dist",
    "div", "divide", "dot", "dsplit", "dstack", "einsum", "empty", "empty_like", "eq", "equal", "erf", "erfc", "erfinv",
    "exp", "exp2", "expm1", "eye", "fill", "finfo", "fix", "flatten", "flip", "fliplr", "flipud", "float_power",
    "floor", "floor_divide", "fmax", "fmin", "fmod", "frac", "from_dlpack", "from_numpy", "full", "full_like", "gather",
    "gcd", "ge", "ger", "greater", "greater_equal", "gt", "heaviside", "histc", "histogram", "hsplit", "hstack",
    "hypot", "igamma", "igammac", "iinfo", "index_add", "index_copy", "index_fill", "index_put", "index_put_",
    "index_reduce", "index_select", "inner", "inverse", "is_complex", "is_floating_point", "is_nonzero", "is_tensor",
    "isclose", "isfinite", "isin", "isinf", "isnan", "isneginf", "isposinf", "isreal", "kron", "kthvalue", "layout",
    "lcm", "ldexp", "le", "lerp", "less", "less_equal", "lgamma", "linspace", "log", "log1p", "log2", "log10",
    "log_softmax", "logaddexp", "logaddexp2", "logcumsumexp", "logdet", "logical_and", "logical_not", "logical_or",
    "logical_xor", "logit", "logspace", "logsumexp", "lt", "masked_fill", "masked_scatter", "masked_select", "matmul",
    "matrix_exp", "matrix_power", "max", "maximum", "mean", "median", "memory_format", "meshgrid", "min", "minimum",
    "mm", "mode", "moveaxis", "movedim", "msort", "mul", "multinomial", "multiply", "mv", "mvlgamma", "nan_to_num",
    "nanmean", "nanmedian", "nanquantile", "nansum", "narrow", "ne", "neg", "negative", "nonzero", "norm", "normal",
    "not_equal", "numel", "ones", "ones_like", "outer", "permute", "pinverse", "poisson", "polygamma", "positive",
    "pow", "preserve_format", "prod", "promote_types", "put", "qr", "quantile", "rad2deg", "rand", "rand_like",
    "randint", "randint_like", "randn", "randn_like", "randperm", "ravel", "real", "reciprocal", "relu", "remainder",
    "renorm", "repeat_interleave", "reshape", "resolve_conj", "resolve_neg", "result_type", "roll", "rot90", "round",
    "row_stack", "rsqrt", "rsub", "scalar_tensor", "scatter", "scatter_add", "scatter_reduce", "searchsorted", "select",
    "select_scatter", "set_printoptions", "sgn", "sigmoid", "sign", "signbit", "sin", "sinc", "sinh", "slice_scatter",
    "slogdet", "softmax", "sort", "split", "split_with_sizes", "sqrt", "square", "squeeze", "stack", "std", "std_mean",
    "strided", "sub", "subtract", "sum", "svd", "swapaxes", "swapdims", "t", "take", "take_along_dim", "tan", "tanh",
    "tensor", "tensor_split", "tensordot", "tile", "topk", "trace", "transpose", "trapezoid", "trapz", "tril",
    "tril_indices", "triu", "triu_indices", "true_divide", "trunc", "unbind", "unflatten", "unique",
    "unique_consecutive", "unravel_index", "unsqueeze", "var", "var_mean", "vdot", "vsplit", "vstack", "where", "xlogy",
    "zeros", "zeros_like",
]
# fmt: on

offer_out(globals())
