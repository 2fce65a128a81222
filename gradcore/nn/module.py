"""The base class of layers and models."""

from __future__ import annotations

import builtins
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from gradcore.core import dtypes
from gradcore.core.backend import Backend
from gradcore.core.checks import refuse_overrides
from gradcore.core.devices import DeviceLike, backend_for
from gradcore.core.devices import device as Device
from gradcore.core.errors import ArgumentError, DTypeError
from gradcore.core.grad_mode import no_grad
from gradcore.core.tensor import Tensor
from gradcore.nn.hooks import BackwardHook, Hook, HookHandle, call_with_hooks, require_hook, watch_output
from gradcore.nn.parameter import Buffer, Parameter, as_parameter, without_values
from gradcore.nn.state import ASSIGN, EXTRA_STATE, IncompatibleKeys, load_state, load_tensor
from gradcore.nn.summary import summarize
from gradcore.nn.tree import Members, Tree, unwrapped
from gradcore.ops.conversion import destination
from gradcore.ops.create import empty_like, zeros
from gradcore.ops.formats import MemoryFormat, check_format


class Module(Tree):
    """A model or a part of one. Call `super().__init__()`, assign members as attributes, and define `forward`.

    Parameters, buffers and submodules are members, and a shared one is listed once. Any other tensor or list is not
    moved, saved or trained. `copy.deepcopy` and `pickle` keep ties, modes and `requires_grad`, and drop gradients.

    A hook with `prepend` runs before the others, and one `with_kwargs` gets `kwargs` after `args`. Adding one gives a
    handle that has `remove()` and works in a `with` block.
    """

    training: bool
    _forward_pre_hooks: tuple[Hook, ...]
    _forward_hooks: tuple[Hook, ...]
    _state_dict_pre_hooks: tuple[Hook, ...] = ()
    _state_dict_hooks: tuple[Hook, ...] = ()
    _load_state_dict_pre_hooks: tuple[Hook, ...] = ()
    _load_state_dict_post_hooks: tuple[Hook, ...] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        refuse_overrides(cls, "_call_impl", "_wrapped_call_impl", "_named_members", "named_modules")

    def __init__(self) -> None:
        self._buffer_names = {}
        self._forward_pre_hooks = self._forward_hooks = ()
        self.training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes. A subclass defines it."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._forward_hooks or self._forward_pre_hooks:
            return call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(module, args)` before `forward`. What it returns, unless None, replaces the arguments."""
        return HookHandle(self, prepend, _forward_pre_hooks=Hook(hook, with_kwargs))

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(module, args, output)` after `forward`. What it returns, unless None, replaces the output."""
        return HookHandle(self, prepend, _forward_hooks=Hook(hook, with_kwargs))

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> HookHandle:
        """Call `hook(module, grad_output)` on the outputs' gradients. What it returns, unless None, replaces them."""
        require_hook(hook)
        return HookHandle(self, not prepend, _forward_hooks=Hook(partial(watch_output, hook)))

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> HookHandle:
        """Call `hook(module, grad_input, grad_output)` once the positional inputs have their gradients.

        What it returns, unless None, replaces `grad_input`.
        """
        pair = BackwardHook(hook)
        # The backward pass meets the earliest of the forward hooks last.
        return HookHandle(self, not prepend, _forward_pre_hooks=Hook(pair.before), _forward_hooks=Hook(pair.after))

    def register_backward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """The older name. In PyTorch its `grad_input` is that of the module's last op, and here it is the module's."""
        return self.register_full_backward_hook(hook)

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(module, prefix, keep_vars)` before `state_dict`."""
        return HookHandle(self, _state_dict_pre_hooks=Hook(hook))

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(module, state_dict, prefix, metadata)` after `state_dict`, which it may change."""
        return HookHandle(self, _state_dict_hooks=Hook(hook))

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(module, state_dict, prefix, metadata, strict, missing, unexpected, errors)` before loading."""
        return HookHandle(self, _load_state_dict_pre_hooks=Hook(hook))

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(module, incompatible_keys)` after loading. It may take keys off the two lists."""
        return HookHandle(self, _load_state_dict_post_hooks=Hook(hook))

    # Members are ordinary attributes, so reading one costs nothing extra.

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        was_parameter = isinstance(attributes.get(name), Parameter) and name not in self._buffer_names
        if was_parameter and not isinstance(value, Parameter | None):
            raise DTypeError(f"{name} is a parameter. Assign an nn.Parameter, or change its values with copy_.")
        if isinstance(value, Parameter | Module):
            if "_buffer_names" not in attributes:
                raise ArgumentError(f"Call super().__init__() in {type(self).__name__} before assigning {name}.")
            self._buffer_names.pop(name, None)
            if attributes.get(name) is None:
                # Members are in the order that they arrive, which is how an optimizer's state refers to them.
                attributes.pop(name, None)
        elif isinstance(value, Buffer):
            return self.register_buffer(name, value, value.persistent)
        elif value is not None and name in attributes.get("_buffer_names", ()):
            if not isinstance(value, Tensor):
                raise DTypeError(f"{name} is a buffer. Assign a tensor, not {type(value).__name__}, or use fill_.")
            value._succeed_permanent()
        return super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._buffer_names.pop(name, None)

    # Code for PyTorch often reads these three dicts, and sometimes writes to them.

    @property
    def _modules(self) -> Members:
        return Members(self, partial(self._members, Module), self.add_module)

    @property
    def _parameters(self) -> Members:
        return Members(self, self._own_parameters, lambda name, x: self.register_parameter(name, as_parameter(x)))

    @property
    def _buffers(self) -> Members:
        return Members(
            self, self._own_buffers, lambda name, x: self.register_buffer(name, x, self._buffer_names.get(name, True))
        )

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _check_member(self, name: str, value: object, kind: builtins.type, optional: bool = True) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise ArgumentError(f"{name!r} cannot name a member of {type(self).__name__}. Use text without dots.")
        if hasattr(type(self), name) or not isinstance(unwrapped(vars(self).get(name)), kind | None):
            raise ArgumentError(f"{type(self).__name__} already has an attribute {name!r}. Choose another name.")
        if isinstance(value, type) and issubclass(value, Module):
            raise DTypeError(f"{type(self).__name__} got a class for {name!r}. Make a layer of it: {value.__name__}().")
        if not isinstance(unwrapped(value), kind) and not (optional and value is None):
            raise DTypeError(f"{type(self).__name__} needs a {kind.__name__} for {name!r}, not {type(value).__name__}.")

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves and is saved with the module, but is not trained.

        One that is not `persistent` stays out of the state dict.
        """
        self._check_member(name, tensor, Tensor)
        self._buffer_names[name] = persistent
        if tensor is not None:
            tensor._make_permanent()
        vars(self)[name] = tensor  # Assigned, a Parameter would become one of this module's.

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter under a computed name."""
        self._check_member(name, param, Parameter)
        setattr(self, name, param)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a submodule under a computed name."""
        self._check_member(name, module, Module)
        setattr(self, name, module)

    register_module = add_module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. With `strict`, one must be there already."""
        if strict:
            self.get_submodule(target)
        parent, _, name = target.rpartition(".")
        self.get_submodule(parent).add_module(name, module)

    def compile(self, *args: Any, **options: Any) -> None:
        """A speed hint. A step that repeats is compiled without it."""

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every submodule, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch statistics on, or off."""
        if not isinstance(mode, bool):
            raise ArgumentError(f"train takes True or False, not {mode!r}.")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Make every gradient None, or zeros."""
        for parameter in self.parameters():
            parameter._clear_grad(set_to_none)

    def to(
        self,
        *targets: object,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
        non_blocking: bool = False,
        memory_format: MemoryFormat = None,
    ) -> Self:
        """Move the parameters and buffers to a device, or convert the floating-point ones, in place.

        Gradients follow, and parameters keep their identity. `memory_format` is a speed hint. With "meta" they
        keep their shapes and device and drop their values, for `func.functional_call`.
        """
        check_format("to", memory_format)
        if any(isinstance(each, str | Device) and each == "meta" for each in (*targets, device)):
            return self._apply(without_values)
        return self._convert(*destination(targets, device, dtype))

    def _convert(self, backend: Backend | None, dtype: dtypes.dtype | None) -> Self:
        if dtype is not None and not dtype.is_floating_point:
            raise DTypeError(f"A module converts to a floating-point dtype, not {dtype.name}.")

        def converted(x: Tensor) -> Tensor:
            return x.to(
                device=None if backend is None else backend.device, dtype=dtype if x.is_floating_point() else None
            )

        with no_grad():
            # All are converted before any is replaced, so running out of memory leaves the model as it was.
            ready = {x: converted(x) for x in (*self.parameters(), *self.buffers())}
        self._apply(lambda x: ready.pop(x) if x in ready else converted(x))
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """As in PyTorch, a subclass may extend this to convert tensors of its own."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for _, parameter in self._own_parameters():
                if (data := fn(parameter)) is not parameter:
                    grad = None if parameter.grad is None else fn(parameter.grad)
                    parameter.data, parameter.grad = data, grad
            for name, buffer in self._own_buffers():
                if (data := fn(buffer)) is not buffer:
                    setattr(self, name, data)
        return self

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self._convert(backend_for("cpu"), None)

    def cuda(self, device: int | DeviceLike = None) -> Self:
        """Move to a GPU."""
        return self.to(f"cuda:{device}" if isinstance(device, int) else device or "cuda")

    def to_empty(self, *, device: DeviceLike, recurse: bool = True) -> Self:
        """Give the parameters and buffers new memory on a device, without their values."""
        return self._apply(lambda x: empty_like(x, device=device), recurse)

    def type(self, dst_type: Any) -> Self:
        """`to`, for a dtype or a type of tensor such as `FloatTensor`. Integer buffers stay as they are."""
        return self.to(zeros(()).type(dst_type).dtype)

    def half(self) -> Self:
        """`to(float16)`."""
        return self._convert(None, dtypes.float16)

    def bfloat16(self) -> Self:
        """`to(bfloat16)`."""
        return self._convert(None, dtypes.bfloat16)

    def float(self) -> Self:
        """`to(float32)`."""
        return self._convert(None, dtypes.float32)

    def double(self) -> Self:
        """`to(float64)`."""
        return self._convert(None, dtypes.float64)

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Parameters, buffers and extra state under PyTorch's keys. The tensors share memory with the module."""
        destination = OrderedDict() if destination is None else destination
        for hook in self._state_dict_pre_hooks:
            hook.function(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._members(Module):
            child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_dict_hooks:
            hook.function(self, destination, prefix, {})
        return destination

    def get_extra_state(self) -> Any:
        """A subclass defines this to add a value to its state dict, under the key `_extra_state`."""
        raise NotImplementedError(f"{type(self).__name__} has no extra state.")

    def set_extra_state(self, state: Any) -> None:
        """A subclass defines this to take back what `get_extra_state` gave."""
        raise NotImplementedError(f"{type(self).__name__} has no extra state.")

    def _has_extra_state(self) -> tuple[bool, bool]:
        """Whether it gives some, and whether it takes some."""
        kind = type(self)
        return kind.get_extra_state is not Module.get_extra_state, kind.set_extra_state is not Module.set_extra_state

    # As in PyTorch, a subclass may extend these two, which save and load one module without its children.

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: x if keep_vars else x.detach() for name, x in self._own_saved_tensors()})
        if self._has_extra_state()[0]:
            destination[prefix + EXTRA_STATE] = self.get_extra_state()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        for hook in self._load_state_dict_pre_hooks:
            hook.function(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        own: dict[str, Tensor | None] = {prefix + name: x for name, x in self._own_saved_tensors()}
        if self._has_extra_state()[1]:
            own[prefix + EXTRA_STATE] = None
        for key, target in own.items():
            if key not in state_dict:
                missing_keys += [key] if strict else []
            elif target is None:
                self.set_extra_state(state_dict[key])
            else:
                load_tensor(key, target, state_dict[key], error_msgs, local_metadata.get(ASSIGN, False))
        children = dict(self._members(Module))
        for key in state_dict if strict else ():
            name, dot, _ = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and key not in own and not (dot and name in children):
                unexpected_keys.append(key)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy in tensors, NumPy arrays or PyTorch's CPU tensors, converting their dtype and device.

        One `StateError` names every key that does not fit, and then nothing changes. With `strict=False` only shapes
        are errors, and the result lists `missing_keys` and `unexpected_keys`. A tied weight loads from any of its keys;
        if they disagree, the last wins, with a warning. With `assign`, the module shares the given tensors' memory,
        and takes their dtype and device.
        """
        return load_state(self, state_dict, strict, assign)

    def summary(self, *inputs: Any) -> str:
        """A table of the layers and their parameter counts. Given example inputs, it shows the output shapes too."""
        return summarize(self, inputs)

    def _settings(self, *names: str) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def extra_repr(self) -> str:
        """What `repr` shows between the brackets."""
        return ""

    def _get_name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        children = "".join(f"({name}): {child!r}\n" for name, child in self._members(Module))
        body = "\n" + textwrap.indent(children, "  ") if children else ""
        return f"{self._get_name()}({self.extra_repr()}{body})"
