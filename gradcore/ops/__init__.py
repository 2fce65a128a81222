"""Tensor operations, each beside its gradient. Importing this package gives Tensor its methods."""

from gradcore.ops import backward, indexing, inplace  # noqa: F401
from gradcore.ops.arithmetic import add, div, mul, neg, sub
from gradcore.ops.comparison import eq, ge, gt, le, lt, ne, where
from gradcore.ops.conversion import clone
from gradcore.ops.creation import arange, as_tensor, asarray, empty, from_numpy, full, ones, tensor, zeros
from gradcore.ops.elementwise import exp, log, relu, sqrt, tanh
from gradcore.ops.products import matmul
from gradcore.ops.random import rand, randn
from gradcore.ops.reductions import amax, argmax, mean, sum
from gradcore.ops.shapes import permute, reshape, transpose, unsqueeze

__all__ = [
    "add",
    "amax",
    "arange",
    "argmax",
    "as_tensor",
    "asarray",
    "clone",
    "div",
    "empty",
    "eq",
    "exp",
    "from_numpy",
    "full",
    "ge",
    "gt",
    "le",
    "log",
    "lt",
    "matmul",
    "mean",
    "mul",
    "ne",
    "neg",
    "ones",
    "permute",
    "rand",
    "randn",
    "relu",
    "reshape",
    "sqrt",
    "sub",
    "sum",
    "tanh",
    "tensor",
    "transpose",
    "unsqueeze",
    "where",
    "zeros",
]
