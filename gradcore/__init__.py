"""Train neural networks on the arrays you already have, with the whole step compiled.

A name is public, and kept in every later release, if it is in an `__all__` and in the reference, or is a flag of the
command line. The Backend interface, the primitives and the generated source are internal.
"""

from math import e, inf, nan, pi

from gradcore import autograd, cuda, distributed, linalg, nn, ops, optim, utils
from gradcore.compiler import CompiledFunction, compile
from gradcore.core.arena import Arena
from gradcore.core.devices import device, get_num_threads, set_num_threads
from gradcore.core.dtypes import bool_ as bool
from gradcore.core.dtypes import (
    dtype,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    set_default_dtype,
    uint8,
)
from gradcore.core.errors import (
    ArenaError,
    ArgumentError,
    AutogradError,
    CompileError,
    DataError,
    DeviceError,
    DTypeError,
    GradcoreError,
    GradcoreWarning,
    OutOfMemoryError,
    OutOfRangeError,
    ShapeError,
    StateError,
)
from gradcore.core.form import Size
from gradcore.core.grad_mode import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from gradcore.core.random import Generator, get_rng_state, manual_seed, set_rng_state
from gradcore.cuda import get_float32_matmul_precision, set_float32_matmul_precision
from gradcore.ops import *  # noqa: F403
from gradcore.ops import Tensor
from gradcore.serialization import load, save

__version__ = "0.1.0"

float, double, int, long = float32, float64, int32, int64

__all__ = [
    "Arena",
    "ArenaError",
    "ArgumentError",
    "AutogradError",
    "CompileError",
    "CompiledFunction",
    "DTypeError",
    "DataError",
    "DeviceError",
    "Generator",
    "GradcoreError",
    "GradcoreWarning",
    "OutOfMemoryError",
    "OutOfRangeError",
    "ShapeError",
    "Size",
    "StateError",
    "Tensor",
    "autograd",
    "bool",
    "compile",
    "cuda",
    "device",
    "distributed",
    "double",
    "dtype",
    "e",
    "enable_grad",
    "float",
    "float32",
    "float64",
    "get_default_dtype",
    "get_float32_matmul_precision",
    "get_num_threads",
    "get_rng_state",
    "inf",
    "inference_mode",
    "int",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_grad_enabled",
    "linalg",
    "load",
    "long",
    "manual_seed",
    "nan",
    "nn",
    "no_grad",
    "optim",
    "pi",
    "save",
    "set_default_dtype",
    "set_float32_matmul_precision",
    "set_grad_enabled",
    "set_num_threads",
    "set_rng_state",
    "uint8",
    "utils",
]
__all__ += ops.__all__
