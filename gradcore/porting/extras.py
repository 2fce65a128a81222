"""PyTorch's names that are no part of gradcore: old spellings, hints about speed, and answers to feature tests.

Each function gives the names of one module, when that is first imported. None of them ignores what changes a number.
"""

from __future__ import annotations

import contextlib
import functools
import io
import operator
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Final

import gradcore
from gradcore import nn
from gradcore.core import trees
from gradcore.nn import losses, normalization
from gradcore.nn.spatial import convolution
from gradcore.porting import spellings
from gradcore.porting.gaps import placeholder

Names = dict[str, Any]
EXTRAS: dict[str, Callable[[], Names]] = {}

#: The release whose numbers gradcore gives.
_PYTORCH, _TORCHVISION = "2.13.0", "0.28.0"


def _module(*paths: str) -> Callable[[Callable[[], Names]], Callable[[], Names]]:
    def register(names: Callable[[], Names]) -> Callable[[], Names]:
        EXTRAS.update(dict.fromkeys(paths, names))
        return names

    return register


def _nothing(*args: object, **options: object) -> None:
    pass


def _no(*args: object) -> bool:
    return False


def _unchanged(thing: Any = None, *args: object, **options: object) -> Any:
    """A decorator that does nothing, with or without arguments."""
    return _unchanged if thing is None else thing


def _placeholders(path: str, names: str) -> Names:
    return {name: placeholder(f"{path}.{name}") for name in names.split()}


class _Block(contextlib.nullcontext[None], contextlib.ContextDecorator):
    """A `with` block or decorator that only labels or tunes the work inside it."""

    def __init__(self, *args: object, **options: object) -> None:
        super().__init__()


class _Tuning(SimpleNamespace):
    """The settings of PyTorch's compiler, which scripts assign at any depth."""

    def __getattr__(self, name: str) -> _Tuning:
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, inner := _Tuning())
        return inner


def _by_number(compare: Callable[[Any, Any], bool]) -> Callable[[str, Any], bool]:
    def numbers(version: object) -> list[int]:
        return [*map(int, re.findall(r"\d+", str(version).partition("+")[0])), 0, 0][:3]

    return lambda self, other: compare(numbers(self), numbers(other))


class _Version(str):
    """As in PyTorch, "2.13.0" comes after "2.2" and after (2, 2)."""

    __lt__, __le__, __gt__, __ge__ = map(_by_number, (operator.lt, operator.le, operator.gt, operator.ge))


def _version(release: str) -> _Version:
    return _Version(f"{release}+gradcore.{gradcore.__version__}")


@_module("torch")
def _torch() -> Names:
    also_functional = """alpha_dropout avg_pool1d bilinear celu conv1d conv2d conv3d conv_transpose1d conv_transpose2d
        conv_transpose3d cosine_similarity group_norm hardshrink layer_norm max_pool1d max_pool2d max_pool3d
        pairwise_distance pdist pixel_shuffle pixel_unshuffle prelu rms_norm relu_ selu threshold"""
    names = {name: getattr(nn.functional, name) for name in also_functional.split() if hasattr(nn.functional, name)}
    names |= spellings.for_lists() | _random()
    return names | {
        "__version__": _version(_PYTORCH),
        "newaxis": None,
        "range": spellings.closed_range,
        "dropout": lambda input, p, train: nn.functional.dropout(input, p, train),
        "embedding": spellings.embedding,
        "from_numpy": spellings.from_numpy,
        "set_default_tensor_type": spellings.set_default_tensor_type,
        "typename": lambda thing: thing.type() if gradcore.is_tensor(thing) else type(thing).__name__,
        "set_num_interop_threads": _nothing,
        "get_num_interop_threads": lambda: 1,
        "set_flush_denormal": _no,  # PyTorch's answer where it cannot be done.
    }


@_module("torch.random")
def _random() -> Names:
    return {"get_rng_state": spellings.get_rng_state, "set_rng_state": spellings.set_rng_state}


@_module("torch.autograd")
def _autograd() -> Names:
    return {name: getattr(gradcore, name) for name in ("no_grad", "enable_grad", "set_grad_enabled", "inference_mode")}


@_module("torch.optim.optimizer")
def _for_optimizers() -> Names:
    return {"required": spellings.REQUIRED, "ParamsT": Any, "params_t": Any, "StateDict": dict}


@_module("torch.utils._pytree")
def _trees() -> Names:
    def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
        return trees.rebuilt(tree, map(function, *map(trees.leaves, (tree, *others))))

    return {
        "tree_leaves": trees.leaves,
        "tree_flatten": lambda tree: (trees.leaves(tree), tree_map(lambda leaf: None, tree)),
        "tree_unflatten": lambda leaves, outline: trees.rebuilt(outline, leaves),
        "tree_map": tree_map,
    }


@_module("torchvision")
def _torchvision() -> Names:
    return {"__version__": _version(_TORCHVISION)}


@_module("torchvision.datasets")
def _other_data_sets() -> Names:
    return _placeholders(
        "torchvision.datasets", "CelebA DatasetFolder EMNIST Flowers102 ImageNet LSUN Omniglot STL10 SVHN"
    )


@_module("torchvision.datasets.utils")
def _downloads() -> Names:
    return _placeholders("torchvision.datasets.utils", "download_url download_and_extract_archive")


@_module("torchvision.models")
def _other_models() -> Names:
    others = "alexnet inception_v3 vgg16 vgg19 ResNet18_Weights ResNet34_Weights ResNet50_Weights VGG16_Weights"
    return _placeholders("torchvision.models", others)


@_module("torch.version")
def _built_with() -> Names:
    return {"__version__": _version(_PYTORCH), "cuda": None, "hip": None, "debug": False}


@_module("torch.mps", "torch.xpu", "torch.mtia", "torch.backends.mkl", "torch.backends.openmp")
def _other_devices() -> Names:
    names: Names = dict.fromkeys(("manual_seed", "manual_seed_all", "empty_cache"), _nothing)
    return names | {"is_available": _no, "device_count": lambda: 0}


@_module("torch.cuda")
def _cuda() -> Names:
    def set_rng_state_all(states: list[gradcore.Tensor]) -> None:
        for state in states:
            spellings.set_rng_state(state)

    return {
        "OutOfMemoryError": gradcore.OutOfMemoryError,
        "is_initialized": gradcore.cuda.is_available,
        "_is_in_bad_fork": _no,
        "get_rng_state_all": lambda: [spellings.get_rng_state() for _ in range(gradcore.cuda.device_count())],
        "set_rng_state_all": set_rng_state_all,
    }


@_module("torch.cpu")
def _cpu() -> Names:
    return {"is_available": lambda: True, "device_count": lambda: 1, "synchronize": _nothing}


@_module("torch.cpu.amp")
def _cpu_amp() -> Names:
    def autocast(enabled: bool = True, dtype: gradcore.dtype | None = None, cache_enabled: bool = True) -> object:
        return gradcore.autocast("cpu", dtype, enabled, cache_enabled)

    return {"autocast": autocast, "GradScaler": functools.partial(gradcore.GradScaler, "cpu")}


@_module("torch.nn.init")
def _initializers() -> Names:
    """Their names from before the underscore."""
    return {name[:-1]: getattr(nn.init, name) for name in nn.init.__all__ if name.endswith("_")}


@_module("torch.nn.modules.linear")
def _linear() -> Names:
    return {"NonDynamicallyQuantizableLinear": nn.Linear}


@_module("torch.nn.modules")
def _base_classes() -> Names:
    """For `isinstance`, and for subclasses."""
    return {
        "_BatchNorm": normalization._BatchNorm,
        "_InstanceNorm": normalization._InstanceNorm,
        "_ConvNd": convolution._Convolution,
        "_Loss": losses._Loss,
        "_WeightedLoss": losses._WeightedLoss,
    }


@_module("torch.nn.utils")
def _utilities() -> Names:
    return {
        "clip_grad_norm": nn.utils.clip_grad_norm_,
        "skip_init": lambda module_cls, *args, **options: module_cls(*args, **options),
    }


@_module("torch.types", "torch.nn.common_types")
def _annotations() -> Names:
    sizes = [f"_{kind}_{count}_t" for kind in ("size", "ratio") for count in ("any", 1, 2, 3, 4, 6)]
    return dict.fromkeys(("Device", "Number", "_size", "_device", "_dtype", *sizes), Any)


@_module("torch.utils.dlpack")
def _dlpack() -> Names:
    return {"from_dlpack": gradcore.from_dlpack}


@_module("torch.nn.modules.utils")
def _tuples() -> Names:
    def repeated(count: int, value: Any) -> tuple[Any, ...]:
        return tuple(value) if hasattr(value, "__iter__") else (value,) * count

    names = ("_single", "_pair", "_triple", "_quadruple")
    return {name: functools.partial(repeated, count) for count, name in enumerate(names, 1)}


# Compilers. Every repeated step is compiled anyway, so asking for it, or against it, changes nothing.


@_module("torch.jit")
def _jit() -> Names:
    names = dict.fromkeys(("script", "script_method", "export", "ignore", "unused"), _unchanged)
    return names | {"is_scripting": _no, "is_tracing": _no, "annotate": lambda kind, value: value, "Final": Final}


@_module("torch.compiler", "torch._dynamo", "torch._inductor")
def _compiler() -> Names:
    names: Names = dict.fromkeys(("disable", "allow_in_graph", "assume_constant_result"), _unchanged)
    names |= dict.fromkeys(("reset", "graph_break", "mark_dynamic", "cudagraph_mark_step_begin"), _nothing)
    return names | {"is_compiling": _no, "is_dynamo_compiling": _no, "is_exporting": _no, "config": _Tuning()}


@_module("torch._dynamo.config", "torch._inductor.config")
def _compiler_settings() -> Names:
    return {"triton": _Tuning(), "cpp": _Tuning()}


@_module("torch.profiler", "torch.autograd.profiler")
def _profiler() -> Names:
    return {
        "record_function": _Block,
        "profile": spellings.profile,
        "ProfilerActivity": SimpleNamespace(CPU="cpu", CUDA="cuda", XPU="xpu"),
    } | _placeholders("torch.profiler", "schedule tensorboard_trace_handler")


@_module("torch.nn.attention")
def _attention_kernels() -> Names:
    kernels = ("MATH", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION")
    return {"sdpa_kernel": _Block, "SDPBackend": SimpleNamespace(**{name: name for name in kernels})}


# Several processes. `gradcore.distributed` has another interface, so a script is told that it runs alone.


@_module("torch.distributed")
def _distributed() -> Names:
    used_by_several = """init_process_group destroy_process_group get_rank get_world_size barrier all_reduce all_gather
        broadcast reduce"""
    names: Names = dict.fromkeys(("is_available", "is_initialized", "is_nccl_available", "is_mpi_available"), _no)
    names["ReduceOp"] = SimpleNamespace(**{name: name for name in ("SUM", "AVG", "MIN", "MAX", "PRODUCT")})
    return names | _placeholders("torch.distributed", used_by_several)


@_module("torch.nn")
def _across_processes() -> Names:
    """Scripts list it among the kinds of layer that they initialise."""
    return _placeholders("torch.nn", "SyncBatchNorm")


@_module("torch.nn.parallel")
def _parallel() -> Names:
    return _placeholders("torch.nn.parallel", "DistributedDataParallel data_parallel")


@_module("torch.multiprocessing")
def _multiprocessing() -> Names:
    return {"set_sharing_strategy": _nothing}


@_module("torch.onnx")
def _onnx() -> Names:
    return {"is_in_onnx_export": _no}


@_module("torch.hub", "torch.fft", "torch.sparse", "torch.utils.model_zoo")
def _only_imported() -> Names:
    return {}


@_module("safetensors.torch")
def _safetensors() -> Names:
    """The real one reads PyTorch's storages."""

    def load_model(model: nn.Module, filename: str, strict: bool = True, device: str = "cpu") -> object:
        return model.load_state_dict(gradcore.load(filename, device), strict)

    return {
        "save": spellings.safetensors_bytes,
        "save_file": spellings.save_safetensors,
        "save_model": lambda model, *args, **options: spellings.save_safetensors(model.state_dict(), *args, **options),
        "load": lambda data: gradcore.load(io.BytesIO(data)),
        "load_file": lambda filename, device="cpu": gradcore.load(filename, device),
        "load_model": load_model,
    }
