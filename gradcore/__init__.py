"""Train neural networks on the arrays you already have, with the whole step compiled.

A name is public, and kept in every later release, if it is in an `__all__` and in the reference, or is a flag of the
command line. The Backend interface, the primitives and the generated source are internal.
"""

from math import e, inf, nan, pi
from typing import TYPE_CHECKING

from gradcore import autograd, cuda, distributed, linalg, nn, ops, optim, random, serialization, utils
from gradcore.compiler import CompiledFunction, compile
from gradcore.core.arena import Arena
from gradcore.core.devices import device, get_default_device, get_num_threads, set_default_device, set_num_threads
from gradcore.core.dtypes import (
    bfloat16,
    dtype,
    float16,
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
from gradcore.core.dtypes import bool_ as bool
from gradcore.core.errors import (
    ArenaError,
    ArgumentError,
    AutogradError,
    CompileError,
    DataError,
    DeviceError,
    DTypeError,
    ExportError,
    GradcoreError,
    GradcoreWarning,
    OutOfMemoryError,
    OutOfRangeError,
    ShapeError,
    StateError,
)
from gradcore.core.form import Size
from gradcore.core.grad_mode import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from gradcore.core.lazy import lazily
from gradcore.core.random import Generator, get_rng_state, manual_seed, set_rng_state
from gradcore.cuda import get_float32_matmul_precision, set_float32_matmul_precision
from gradcore.ops import *  # noqa: F403
from gradcore.ops import Tensor
from gradcore.random import (
    are_deterministic_algorithms_enabled,
    default_generator,
    initial_seed,
    seed,
    use_deterministic_algorithms,
)
from gradcore.serialization import load, save

if TYPE_CHECKING:
    from gradcore import accelerator, amp, backends, func, onnx, special, testing
    from gradcore.amp import GradScaler, autocast, get_autocast_dtype, is_autocast_enabled
    from gradcore.export.c.model import export_c
    from gradcore.func import vmap
    from gradcore.profiling import profile
else:
    __getattr__ = lazily(
        __name__,
        *("accelerator", "amp", "backends", "distributions", "func", "onnx", "special", "testing"),
        **dict.fromkeys(("GradScaler", "autocast", "get_autocast_dtype", "is_autocast_enabled"), "amp"),
        export_c="export.c.model",
        vmap="func",
        profile="profiling",
    )

__version__ = "0.1.0"

half, float, double, short, int, long = float16, float32, float64, int16, int32, int64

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
    "ExportError",
    "Generator",
    "GradScaler",
    "GradcoreError",
    "GradcoreWarning",
    "OutOfMemoryError",
    "OutOfRangeError",
    "ShapeError",
    "Size",
    "StateError",
    "Tensor",
    "accelerator",
    "amp",
    "are_deterministic_algorithms_enabled",
    "autocast",
    "autograd",
    "backends",
    "bfloat16",
    "bool",
    "compile",
    "cuda",
    "default_generator",
    "device",
    "distributed",
    "double",
    "dtype",
    "e",
    "enable_grad",
    "export_c",
    "float",
    "float16",
    "float32",
    "float64",
    "func",
    "get_autocast_dtype",
    "get_default_device",
    "get_default_dtype",
    "get_float32_matmul_precision",
    "get_num_threads",
    "get_rng_state",
    "half",
    "inf",
    "inference_mode",
    "initial_seed",
    "int",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_autocast_enabled",
    "is_grad_enabled",
    "linalg",
    "load",
    "long",
    "manual_seed",
    "nan",
    "nn",
    "no_grad",
    "onnx",
    "optim",
    "pi",
    "profile",
    "random",
    "save",
    "seed",
    "serialization",
    "set_default_device",
    "set_default_dtype",
    "set_float32_matmul_precision",
    "set_grad_enabled",
    "set_num_threads",
    "set_rng_state",
    "short",
    "special",
    "testing",
    "uint8",
    "use_deterministic_algorithms",
    "utils",
    "vmap",
]
__all__ += ops.__all__
