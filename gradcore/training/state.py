"""All that a fit changes in the user's objects: their modes, their tensors, and their plain settings."""

from __future__ import annotations

import copy
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from gradcore.core.errors import StateError
from gradcore.core.primitives import Array, Namespace
from gradcore.core.storage import Mark
from gradcore.core.tensor import Tensor
from gradcore.nn import Module, Parameter
from gradcore.nn.tree import unwrapped
from gradcore.ops import clone, equal
from gradcore.optim import Optimizer

Modes = list[tuple[Module, bool]]


def modes_of(*roots: Module) -> Modes:
    """Parents come first, since setting one sets its children."""
    return [(module, module.training) for root in roots for _, module in root.named_modules(remove_duplicate=False)]


def set_modes(modes: Modes) -> None:
    for module, training in modes:
        if module.training != training:
            module.train() if training else module.eval()
            module.training = training  # An override may hold out against it.


@contextmanager
def evaluating(*owners: object) -> Iterator[None]:
    """Evaluation mode, for those of `owners` that are modules."""
    roots = [root for root in map(unwrapped, owners) if isinstance(root, Module)]
    before = modes_of(*roots)
    try:
        for root in roots:
            root.eval()
        yield
    finally:
        set_modes(before)


@contextmanager
def training(model: Module) -> Iterator[None]:
    """Training mode, but for the parts that were left in evaluation mode inside a model that was not."""
    before = modes_of(model)
    try:
        frozen = {module for module, mode in before if model.training and not mode}
        model.train()
        set_modes([(module, mode and module not in frozen) for module, mode in modes_of(model)])
        yield
    finally:
        set_modes(before)


def _is_finite(xp: Namespace, x: Array) -> bool:
    return bool(xp.sum(x * 0) == 0)


class Learner(Module):
    """A model with its loss and optimizer. It looks their tensors up at every use, since any step may replace them."""

    def __init__(self, model: Module, loss: object, optimizer: Optimizer) -> None:
        super().__init__()
        self.model, self.loss, self.optimizer = model, loss, optimizer

    def forward(self, *inputs: Tensor) -> Any:
        return self.model(*inputs)

    def tensors(self) -> dict[str, Tensor]:
        named = {
            f"{path}.{name}": value
            for path, module in self._walk()
            for name, value in vars(module).items()
            if isinstance(value, Parameter) or (value is not None and name in module._buffer_names)
        }
        known = set(named.values())
        return named | {f"optimizer.{n}": p for n, p in enumerate(self.optimizer._parameters()) if p not in known}

    def is_finite(self) -> bool:
        trained = {*self.parameters(), *self.optimizer._parameters()}
        return all(p._backend.evaluate(_is_finite, (p._read(),), {}) for p in trained)

    # Values

    def values(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The model's state dict, and all that it leaves out."""
        weights, live = self.model.state_dict(), self.tensors()
        saved = {live.get(f"model.{key}") for key in weights}
        others: dict[str, Any] = {name: t.detach() for name, t in live.items() if t not in saved}
        if isinstance(loss := unwrapped(self.loss), Module):
            others |= {f"loss.{key}": value for key, value in loss.state_dict().items() if f"loss.{key}" not in live}
        return weights, others

    def load_values(
        self, weights: Mapping[str, Any], others: Mapping[str, Any], marks: Mapping[str, Mark] | None = None
    ) -> None:
        """`marks` say where each tensor lay when it had these values. One that has moved may be in another's memory."""
        live = self.tensors()
        taken: dict[object, Tensor] = {}
        for name, value in ({f"model.{key}": value for key, value in weights.items()} | dict(others)).items():
            if (tensor := live.get(name)) is None:
                self._set_buffer(name, value)
                continue
            value, memory = value.to(tensor.device), tensor._mark().memory
            twin = taken.setdefault(memory, value)
            fits = (value.shape, value.dtype) == (tensor.shape, tensor.dtype) and 0 not in tensor.stride()
            moved = marks is not None and name in marks and marks[name].memory != memory
            if moved or not fits or not (twin is value or equal(twin, value)):
                if not self._set_buffer(name, value):
                    tensor.data = clone(value)
            elif name in others:
                tensor.detach()._write(value)
        for name in live.keys() - marks.keys() if marks is not None else ():
            self._set_buffer(name, None)
        if lacking := self.model.load_state_dict(_copied(weights, False), strict=False).unexpected_keys:
            raise StateError(f"The model has no {lacking[0]} to put its trained value in. Make it in __init__.")
        extra = {name[5:]: value for name, value in others.items() if name.startswith("loss.") and name not in live}
        if extra and isinstance(loss := unwrapped(self.loss), Module):
            loss.load_state_dict(_copied(extra, False), strict=False)

    def _set_buffer(self, name: str, value: Any) -> bool:
        path, _, attribute = name.rpartition(".")
        owner = dict(self.named_modules(remove_duplicate=False)).get(path)
        if owner is None or attribute not in owner._buffer_names:
            return False
        like = getattr(owner, attribute)
        device = (next(self.parameters()) if like is None else like).device
        setattr(owner, attribute, None if value is None else clone(value).to(device))
        return True

    # Settings

    def settings(self) -> dict[tuple[str, str], Any]:
        """What a step or a callback may change besides tensors, by owner and attribute, and the global generators."""
        found: dict[tuple[str, str], Any] = {}
        for path, owner in self._owners().items():
            own = {"requires_grad": owner.requires_grad} if isinstance(owner, Tensor) else vars(owner)
            plain = ((name, x.item() if isinstance(x, np.number | np.bool_) else x) for name, x in own.items())
            found |= {(path, name): x for name, x in plain if type(x) in (bool, int, float, str, type(None))}
        kind, words, *rest = np.random.get_state()
        return found | {
            ("", "random"): random.getstate(),
            ("", "numpy"): (kind, tuple(np.asarray(words).tolist()), *rest),
        }

    def load_settings(self, settings: Mapping[tuple[str, str], Any]) -> None:
        owners = self._owners()
        set_modes([(m, settings.get((path, "training"), m.training)) for path, m in self.named_modules() if path])
        for (path, name), value in settings.items():
            if not path:
                (random.setstate if name == "random" else np.random.set_state)(value)
            elif path in owners:
                setattr(owners[path], name, value)

    def _owners(self) -> dict[str, Any]:
        leaves = {name: t for name, t in self.tensors().items() if t.is_leaf}
        return {path: module for path, module in self.named_modules() if path} | leaves | {"optimizer": self.optimizer}


def _copied(state: Mapping[str, Any], tensors_too: bool) -> dict[str, Any]:
    """A layer's extra state may be any object, which the layer goes on changing."""
    return {
        key: (clone(value.detach()) if tensors_too else value) if isinstance(value, Tensor) else copy.deepcopy(value)
        for key, value in state.items()
    }


class Snapshot:
    """The values that a learner had at some moment, on its device."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self.take()

    def take(self) -> None:
        self.weights, self.others = (_copied(part, True) for part in self._learner.values())
        self._marks = {name: tensor._mark() for name, tensor in self._learner.tensors().items()}

    def restore(self) -> None:
        self._learner.load_values(self.weights, self.others, self._marks)
