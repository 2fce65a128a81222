"""Where in gradcore each of PyTorch's modules finds its names."""

from __future__ import annotations

import functools
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from gradcore.porting.extras import EXTRAS

_ROOTS = {"torch": "gradcore", "torchvision": "gradcore.vision", "functorch": "gradcore.func"}

#: PyTorch's files, which scripts import from, under the package that has their public names.
_FILES = {
    "torch": "functional",
    "torch.amp": "autocast_mode grad_scaler",
    "torch.autograd": "function gradcheck variable",
    "torch.cuda": "memory random",
    "torch.cuda.amp": "autocast_mode grad_scaler",
    "torch.nn": "modules parallel parameter",
    "torch.nn.modules": "activation batchnorm container conv distance dropout flatten fold instancenorm lazy linear "
    "loss module normalization padding pixelshuffle pooling rnn sparse transformer upsampling",
    "torch.nn.parallel": "distributed",
    "torch.nn.utils": "clip_grad convert_parameters spectral_norm weight_norm",
    "torch.optim": "adadelta adagrad adam adamax adamw asgd lbfgs nadam optimizer radam rmsprop rprop sgd sparse_adam",
    "torch.utils.data": "dataloader dataset distributed sampler _utils",
    "torch.utils.data._utils": "collate",
    "torch.utils.tensorboard": "writer",
    "torchvision.datasets": "cifar folder mnist vision",
    "torchvision.models": "resnet",
    "torchvision.transforms": "transforms",
}
_ALSO_SHOWS = {f"{package}.{file}": package for package, files in _FILES.items() for file in files.split()}
_ALSO_SHOWS |= {
    "torch.autograd.grad_mode": "torch",
    "torch.multiprocessing": "multiprocessing",
    "torchvision.transforms.v2": "torchvision.transforms",
    "torchvision.transforms.v2.functional": "torchvision.transforms.functional",
}


def is_ours(path: str) -> bool:
    return path.partition(".")[0] in _ROOTS or path in EXTRAS


def _counterpart(path: str) -> str | None:
    """The module of gradcore that has the same path, if there is one."""
    root, dot, rest = path.partition(".")
    if root not in _ROOTS:
        return None
    name = _ROOTS[root] + dot + rest
    try:
        import_module(name.rpartition(".")[0] or name)  # A package may register modules that have no file.
        return name if find_spec(name) else None
    except ModuleNotFoundError:
        return None


@functools.cache
def exists(path: str) -> bool:
    return path in EXTRAS or path in _ALSO_SHOWS or _counterpart(path) is not None


def sources(path: str) -> list[ModuleType]:
    """The modules to look a name up in, in order."""
    if not is_ours(path):
        return [import_module(path)]
    own = [] if (name := _counterpart(path)) is None else [import_module(name)]
    return [*sources(_ALSO_SHOWS[path]), *own] if path in _ALSO_SHOWS else own


def extras(path: str) -> dict[str, Any]:
    """The names that only a stand-in has."""
    inherited = extras(_ALSO_SHOWS[path]) if path in _ALSO_SHOWS else {}
    return inherited | (EXTRAS[path]() if path in EXTRAS else {})
