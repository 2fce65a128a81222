"""Running a function on symbolic tensors. No real tensor changes until the recording is replayed."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence

from gradcore.compiler.graph import Node
from gradcore.compiler.namespace import Symbolic
from gradcore.compiler.program import Buffer, Kind
from gradcore.compiler.symbols import Symbol, densified, store
from gradcore.compiler.watcher import Watcher
from gradcore.core.backend import Backend, CannotCompile
from gradcore.core.layout import Layout, dense
from gradcore.core.primitives import Array
from gradcore.core.random import Generator
from gradcore.core.storage import Storage
from gradcore.core.tensor import Tensor, symbolic


class Recorder:
    """See `core.context.Recorder`."""

    def __init__(self) -> None:
        self.watcher = Watcher()
        self.xp = Symbolic()
        self.backend: Backend | None = None
        #: The current value of every storage met so far.
        self.values: weakref.WeakKeyDictionary[Storage, Symbol] = weakref.WeakKeyDictionary()
        #: What each real storage, and each argument's stand-in, held at the start.
        self.initial: dict[Storage, Symbol] = {}
        self.state: list[Array] = []
        #: Real tensors that the function used, with the history that they came with.
        self.outer: dict[Tensor, object] = {}
        self.inner: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        #: The gradients that real tensors will show after the call.
        self.grads: dict[Tensor, Tensor | None] = {}
        self.generators: list[Generator] = []
        self.scalar_sources: list[Callable[[], Sequence[float]]] = []
        self.scalar_count = 0
        self.results: list[Buffer] = []
        self.writes: list[Node] = []
        self._scalars = Node("buffer", "float64", (0,), detail=Buffer("scalars", "float64", ()))
        self._arguments = 0
        self._wrapped: set[Storage] = set()

    def namespace(self, backend: Backend) -> Symbolic:
        if self.backend is None:
            backend.require_compiler()
            self.backend = backend
        elif backend is not self.backend:
            raise CannotCompile(f"it works on both {self.backend.device} and {backend.device}")
        return self.xp

    def _memory(self, kind: Kind, index: int, backend: Backend, array: Array) -> Symbol:
        self.namespace(backend)
        shape, dtype = tuple(array.shape), backend.dtype_of(array).name
        node = Node("buffer", dtype, shape, detail=Buffer(kind, dtype, shape, index))
        layout = Layout(shape, backend.strides(array))
        return Symbol(node, layout).seen(layout)

    def stand_in(self, argument: Tensor, array: Array) -> Tensor:
        """A symbolic tensor for the next argument."""
        value = self._memory("argument", self._arguments, argument._backend, array)
        self._arguments += 1
        tensor = symbolic(value, argument._backend)
        tensor._requires_grad, tensor._node = argument._requires_grad, argument._node
        tensor._severed = argument._severed
        self.initial[tensor._storage] = value
        return tensor

    def constant(self, backend: Backend, array: Array) -> Symbol:
        self.state.append(array)
        return self._memory("state", len(self.state) - 1, backend, array)

    def created(self, tensor: Tensor) -> None:
        self.inner[id(tensor)] = tensor
        self.watcher.callers()

    def wrapped(self, storage: Storage) -> None:
        self._wrapped.add(storage)

    def part_from_aliases(self, tensor: Tensor) -> None:
        snapshot = symbolic(self.read(tensor), tensor._backend)._storage
        for alias in self.inner.values():
            if alias._storage is tensor._storage and alias is not tensor:
                alias._storage, alias._array = snapshot, None

    def read(self, tensor: Tensor) -> Symbol:
        storage = tensor._storage
        if storage not in self.values:
            if storage.array is None:
                raise storage.gone()
            self.values[storage] = self.initial[storage] = self.constant(tensor._backend, storage.array)
            if storage.arena is not None and not storage.permanent:
                self.watcher.value("a tensor that its arena rewound", functools.partial(getattr, storage, "array"))
        if id(tensor) not in self.inner and tensor not in self.outer:
            self.outer[tensor] = tensor._node
            for name in ("_storage", "_views"):
                self.watcher.value("a tensor's storage", functools.partial(getattr, tensor, name), announced=True)
            self.watcher.switch("a tensor's requires_grad", tensor, "_requires_grad")
        return self.values[storage]

    def write(self, storage: Storage, value: Symbol) -> None:
        # Later readers should follow the order that the real memory has.
        self.values[storage] = densified(value) if storage.array is not None and not value.layout.repeats else value

    def scalars(self, count: int, get: Callable[[], Sequence[float]]) -> list[Symbol]:
        self.scalar_sources.append(get)
        first, self.scalar_count = self.scalar_count, self.scalar_count + count
        return [Symbol(self._scalars, Layout((), (), at), weak=True) for at in range(first, self.scalar_count)]

    def draw(self, generator: Generator) -> list[Symbol]:
        self.generators.append(generator)
        return self.scalars(2, generator._next_key)

    def get_grad(self, tensor: Tensor) -> Tensor | None:
        if id(tensor) in self.inner:
            return tensor._grad
        if tensor not in self.grads:
            self.read(tensor)
            self.watcher.value("whether a tensor has a gradient", functools.partial(getattr, tensor, "_grad"))
            self.grads[tensor] = tensor._grad
        return self.grads[tensor]

    def set_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        if id(tensor) in self.inner:
            tensor._grad = grad
        else:
            self.read(tensor)
            self.grads[tensor] = grad

    def result(self, value: Symbol) -> int:
        """Have the program return a value. Gives its position among the results."""
        buffer = Buffer("result", value.node.dtype, value.shape, len(self.results))
        self.results.append(buffer)
        if value.size:
            target = Symbol(Node("buffer", buffer.dtype, buffer.shape, detail=buffer), dense(buffer.shape))
            self.writes.append(store(value, target.ref))
        return buffer.index

    def write_back(self) -> list[Storage]:
        """Have the program update what the function changed in place. Gives those storages."""
        changed = [s for s, before in self.initial.items() if self.values[s] is not before and before.size]
        for storage in changed:
            if self.initial[storage].layout.repeats:
                raise CannotCompile("it writes to an expanded tensor")
            if storage in self._wrapped:
                raise CannotCompile("it changes an array that it wraps; make that tensor with zeros or tensor")
            self.writes.append(store(self.values[storage], self.initial[storage].ref))
        return changed

    def survivors(self) -> list[Tensor]:
        """The symbolic tensors that are still referred to once the function has returned."""
        for reference in self.inner.valuerefs():
            if (tensor := reference()) is not None:
                tensor._node = tensor._base = tensor._base_node = tensor._grad = tensor._grad_buffer = None
                tensor._requires_grad, tensor = False, None
        return [tensor for tensor in self.inner.values() if tensor._storage.array is None]

    def restore_history(self) -> None:
        """Real tensors keep no history from a recording, as results keep none."""
        for tensor, node in self.outer.items():
            if tensor._node is not node:
                tensor._node, tensor._requires_grad = node, node is not None  # type: ignore[assignment]
