"""A module's tensor as a function of others, which are trained in its place. It is computed whenever it is read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.grad_mode import no_grad
from gradcore.core.tensor import Tensor
from gradcore.nn.containers import ModuleDict, ModuleList
from gradcore.nn.module import Module
from gradcore.nn.parameter import Parameter, require_sized

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]

M = TypeVar("M", bound=Module)

_cache: ContextVar[dict[Module, Tensor] | None] = ContextVar("parametrizations", default=None)


@contextmanager
def cached() -> Iterator[None]:
    """Compute each parametrized tensor only once within this block."""
    token = _cache.set({} if _cache.get() is None else _cache.get())
    try:
        yield
    finally:
        _cache.reset(token)


class ParametrizationList(ModuleList):
    """The modules that give one tensor, in order, and the first one's inputs: `original`, or `original0` and on."""

    def __init__(self, modules: Iterable[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        self.unsafe, sources = unsafe, self._inverted(original)
        self.is_tensor = isinstance(sources, Tensor)
        self.ntensors = 1 if self.is_tensor else len(sources)
        is_parameter = isinstance(original, Parameter)
        if self.is_tensor:
            original.data, sources = sources, [original]  # An optimizer may hold it already.
        elif is_parameter:
            sources = [Parameter(x, original.requires_grad) for x in sources]
        for name, x in zip(self._names(), sources, strict=True):
            (self.register_parameter if is_parameter else self.register_buffer)(name, x)

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{n}" for n in range(self.ntensors)]

    @no_grad()
    def _inverted(self, value: Any) -> Any:
        for module in reversed(list(self)):
            value = module.right_inverse(value) if hasattr(module, "right_inverse") else value
        return value

    def right_inverse(self, value: Tensor) -> None:
        """Set the originals from a value of the tensor, by each module's own `right_inverse` if it has one."""
        sources = self._inverted(value)
        for name, x in zip(self._names(), [sources] if self.is_tensor else sources, strict=True):
            getattr(self, name).data = x

    def forward(self) -> Any:
        values: Sequence[Any] = [getattr(self, name) for name in self._names()]
        for module in self:
            values = [module(*values)]
        return values[0]


def _computed(name: str) -> property:
    def read(module: Module) -> Any:
        steps, known = module.parametrizations[name], _cache.get()
        if known is None:
            return steps()
        if steps not in known:
            known[steps] = steps()
        return known[steps]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _blank(kind: type, names: tuple[str, ...]) -> Module:
    return object.__new__(_parametrized(kind, names))


@cache
def _parametrized(kind: type, names: tuple[str, ...]) -> type[Module]:
    """A subclass in which these attributes are computed."""
    members: dict[str, Any] = {name: _computed(name) for name in names}
    members["__reduce__"] = lambda module: (_blank, (kind, names), vars(module))
    return type(f"Parametrized{kind.__name__}", (kind,), members) if names else kind


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor of the module is parametrized, or without a name whether any is."""
    steps = vars(module).get("parametrizations")
    return isinstance(steps, ModuleDict) and (len(steps) > 0 if tensor_name is None else tensor_name in steps)


def type_before_parametrizations(module: Module) -> type:
    """The module's own class. While it is parametrized it is of a subclass."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def _require_alike(name: str, before: Tensor, after: Tensor) -> None:
    if (after.shape, after.dtype) != (before.shape, before.dtype):
        raise ShapeError(
            f"The parametrization turns {name} from {before.dtype.name} {before.shape} into {after.dtype.name} "
            f"{after.shape}. If that is meant, pass unsafe=True."
        )


def register_parametrization(module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> M:
    """Make a parameter or buffer the output of `parametrization`, after any that it has already.

    The tensor moves to `module.parametrizations[tensor_name].original`, through the parametrization's
    `right_inverse` if it has one. Unless `unsafe`, the output must keep the tensor's shape and dtype.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            _require_alike(tensor_name, value := getattr(module, tensor_name), parametrization(value))
        module.parametrizations[tensor_name].append(parametrization)
        return module
    if tensor_name not in {*module._parameters, *module._buffers}:
        raise ArgumentError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r} to parametrize.")
    kind, original = type_before_parametrizations(module), getattr(module, tensor_name)
    require_sized("register_parametrization", original)
    before = original.detach()
    steps = ParametrizationList([parametrization], original, unsafe)
    try:
        if not unsafe:
            _require_alike(tensor_name, before, steps())
    except BaseException:
        original.data = before
        raise
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = steps
    delattr(module, tensor_name)
    module.__class__ = _parametrized(kind, tuple(module.parametrizations))  # type: ignore[assignment]
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make the tensor an ordinary one again, with its present value or else with its original's."""
    if not is_parametrized(module, tensor_name):
        raise ArgumentError(f"{type(module).__name__} has no parametrization of {tensor_name!r}.")
    kind, steps = type_before_parametrizations(module), module.parametrizations[tensor_name]
    if steps.is_tensor:
        tensor = steps.original
        if leave_parametrized:
            tensor.data = steps()
    elif leave_parametrized:
        tensor = (
            Parameter(steps(), steps.original0.requires_grad) if isinstance(steps.original0, Parameter) else steps()
        )
    else:
        raise ArgumentError(f"{tensor_name} has several originals, so it needs leave_parametrized=True.")
    del module.parametrizations[tensor_name]
    module.__class__ = _parametrized(kind, tuple(module.parametrizations))  # type: ignore[assignment]
    if not is_parametrized(module):
        del module.parametrizations
    (module.register_parameter if isinstance(tensor, Parameter) else module.register_buffer)(tensor_name, tensor)
    return module
