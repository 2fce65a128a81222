"""Copies, casts and moves between devices."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gradcore.core import dtypes
from gradcore.core.backend import Backend
from gradcore.core.context import context
from gradcore.core.devices import DeviceLike, backend_for
from gradcore.core.errors import ArgumentError
from gradcore.core.history import Edge, GradNode, edge_of
from gradcore.core.mapped import outside
from gradcore.core.op import Op, from_array
from gradcore.core.tensor import Tensor
from gradcore.ops.formats import MemoryFormat, channels_last, channels_last_3d, check_format, contiguous_format

_clone = Op(lambda xp, x: xp.copy(x), lambda xp, grad: grad, name="clone")
_cast = Op(
    lambda xp, x, *, source, target: xp.astype(x, getattr(xp, target)),
    lambda xp, grad, source: xp.astype(grad, getattr(xp, source)),
    name="cast",
    converts=True,
)


def clone(input: Tensor, *, memory_format: MemoryFormat = None) -> Tensor:
    """A copy that gradients flow through."""
    check_format("clone", memory_format)
    return _clone(input)


def contiguous(input: Tensor, memory_format: MemoryFormat = None) -> Tensor:
    """The tensor itself if its elements lie in row-major order, or in that of `memory_format`; else a copy."""
    check_format("contiguous", memory_format)
    is_in_order = _has_channels_last(input) if _asks_channels_last(input, memory_format) else input.is_contiguous()
    return input if is_in_order else _clone(input)


def _asks_channels_last(x: Tensor, memory_format: MemoryFormat) -> bool:
    return memory_format is not None and memory_format is {4: channels_last, 5: channels_last_3d}.get(x.ndim)


def _has_channels_last(x: Tensor) -> bool:
    return x.ndim in (4, 5) and x.detach().movedim(1, -1).is_contiguous()


def _needs_reordering(x: Tensor, memory_format: MemoryFormat) -> bool:
    """Whether PyTorch's `to` would copy for the format's sake. A write to its result must then not reach `x`."""
    if memory_format is contiguous_format:
        return _has_channels_last(x) and not x.is_contiguous()
    return _asks_channels_last(x, memory_format) and not _has_channels_last(x)


def cast(x: Tensor, dtype: dtypes.dtype) -> Tensor:
    return x if x.dtype is dtype else _cast(x, source=x.dtype.name, target=dtypes.checked(dtype).name)


class _MoveNode(GradNode):
    __slots__ = ("source",)

    def __init__(self, source: Backend, edge: Edge) -> None:
        super().__init__("to", [edge])
        self.source = source

    def backward(self, grad: Tensor) -> Sequence[Tensor]:
        return [move(grad, self.source)]


def move(x: Tensor, backend: Backend) -> Tensor:
    """Each device has its own tape, so this reads the values."""
    if x._form.backend is backend:
        return x
    if x._storage.levels:
        return outside(lambda samples: move(samples, backend), x)
    result = from_array(backend.from_host(x._host()), backend)
    edge = edge_of(x) if context.grad_enabled else None
    if edge is not None:
        result._node, result._requires_grad = _MoveNode(x._backend, edge), True
    return result


def destination(
    targets: Sequence[object], device: DeviceLike, dtype: dtypes.dtype | None
) -> tuple[Backend | None, dtypes.dtype | None]:
    """Read the arguments of `to`: a device, a dtype, both, or a tensor to match; and then switches, which it skips."""
    backend = None if device is None else backend_for(device)
    for target in targets:
        if isinstance(target, Tensor):
            backend, dtype = target._backend, target.dtype
        elif isinstance(target, dtypes.dtype | type):
            dtype = dtypes.checked(target)
        elif target is not None and not isinstance(target, bool):
            backend = backend_for(target)  # type: ignore[arg-type]
    return backend, None if dtype is None else dtypes.checked(dtype)


def to(
    self: Tensor,
    *targets: object,
    device: DeviceLike = None,
    dtype: dtypes.dtype | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: MemoryFormat = None,
) -> Tensor:
    """The tensor on another device, in another dtype, or both; itself when nothing changes."""
    check_format("to", memory_format)
    backend, dtype = destination(targets, device, dtype)
    if len(targets) > 2 and isinstance(targets[-2], bool):  # `non_blocking`, and then `copy`.
        copy = bool(targets[-1])
    result = cast(move(self, backend or self._backend), dtype or self.dtype)
    return _clone(self) if result is self and (copy or _needs_reordering(self, memory_format)) else result


def cpu(self: Tensor, memory_format: MemoryFormat = None) -> Tensor:
    """The tensor on the CPU."""
    return to(self, "cpu", memory_format=memory_format)


def cuda(
    self: Tensor, device: DeviceLike | int = None, non_blocking: bool = False, memory_format: MemoryFormat = None
) -> Tensor:
    """The tensor on a GPU."""
    where = "cuda" if device is None else f"cuda:{device}" if isinstance(device, int) else device
    if backend_for(where).device.type != "cuda":
        raise ArgumentError(f"cuda() takes a GPU, not {device}. Use to({str(device)!r}).")
    return to(self, where, memory_format=memory_format)


def to_device(self: Tensor, device: DeviceLike, /, *, stream: None = None) -> Tensor:
    """The array API's name for `to(device)`."""
    return to(self, device)


def pin_memory(self: Tensor) -> Tensor:
    """The tensor itself: a hint about transfers that gradcore has no use for."""
    return self


def type_as(self: Tensor, other: Tensor) -> Tensor:
    """The tensor with another's dtype and device."""
    return to(self, other)


def _converter(name: str, dtype: dtypes.dtype) -> Callable[..., Tensor]:
    def convert(self: Tensor, *, memory_format: MemoryFormat = None) -> Tensor:
        return cast(self, dtype) if memory_format is None else to(self, dtype, memory_format=memory_format)

    convert.__name__, convert.__qualname__, convert.__doc__ = name, name, f"The tensor as {dtype.name}."
    return convert


class ConversionMethods:
    __slots__ = ()

    clone = clone
    contiguous = contiguous
    to = to
    to_device = to_device
    cpu = cpu
    cuda = cuda
    pin_memory = pin_memory
    type_as = type_as

    bool = _converter("bool", dtypes.bool_)
    byte = _converter("byte", dtypes.uint8)
    char = _converter("char", dtypes.int8)
    short = _converter("short", dtypes.int16)
    int = _converter("int", dtypes.int32)
    long = _converter("long", dtypes.int64)
    half = _converter("half", dtypes.float16)
    bfloat16 = _converter("bfloat16", dtypes.bfloat16)
    float = _converter("float", dtypes.float32)
    double = _converter("double", dtypes.float64)
