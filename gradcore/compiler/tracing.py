"""Expanding a tape's formulas on symbolic arrays: to learn what one step gives, or to lower many to a program."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

from gradcore.compiler import symbols
from gradcore.compiler.graph import FREE, MEMORY, Node, Ref, needed_for, now
from gradcore.compiler.lowering import lower
from gradcore.compiler.namespace import Symbolic
from gradcore.compiler.narrowing import narrow_products
from gradcore.compiler.program import Buffer, Program
from gradcore.compiler.symbols import Symbol, astype, constant, densified, store
from gradcore.core import dtypes
from gradcore.core.backend import Backend, CannotCompile
from gradcore.core.form import Form, form_of
from gradcore.core.layout import Layout, dense
from gradcore.core.precision import formula_for
from gradcore.core.steps import Bounds, Operand, Operation, Outline, Step
from gradcore.core.views import read_through

# Estimated microseconds that generated code saves: on each call into the array library, and on each element.
_SAVING_PER_PRIMITIVE = 2.0
_SAVING_PER_ELEMENT = 0.0005
_MULTIPLY_ADDS_PER_ELEMENT = 32
# A product this large wakes the threads of the library's BLAS, which then spin beside those of generated code.
_THREADED_PRODUCT, _SAVING_PER_THREADED_PRODUCT = 1 << 20, 200.0


class _Slot:
    """The value of a storage as the tape goes on. Writes to parts of it pile up until the whole is needed."""

    def __init__(self, value: Symbol) -> None:
        self.initial = self.value = value
        self.patches: list[tuple[Layout, Symbol]] = []
        #: Whether its first write may land before the program's checks have passed.
        self.was_blank: bool | None = None

    def read(self, xp: Symbolic, form: Form) -> Symbol:
        if self.patches and self.patches[-1][0] == form.layout and form.aliases:
            return self.patches[-1][1]
        return read_through(xp, self.whole(), form.views)  # type: ignore[no-any-return]

    def write(self, form: Form, value: Any) -> None:
        dtype = form.dtype.numpy
        value = astype(value, dtype) if isinstance(value, Symbol) else constant(value, dtype)
        value = value.seen(value.layout.broadcast_to(tuple(form.shape)))
        if not form.views:
            self.value, self.patches = value, []
        elif form.layout.repeats:
            raise CannotCompile("it writes to an expanded tensor")
        elif value.size:
            self.patches.append((form.layout, value))

    def whole(self) -> Symbol:
        if self.patches:
            node = Node("assemble", self.value.node.dtype, self.value.shape)
            node.after = _stores(node, [(dense(node.shape), self.value), *self.patches])
            node.place_last()
            self.value, self.patches = symbols.whole(node), []
        return self.value

    def write_back(self) -> list[Node]:
        """The stores that leave an input as the tape does."""
        if self.value is self.initial:
            return _stores(self.initial.node, self.patches)
        return [store(densified(self.whole()), self.initial.ref)] if self.initial.size else []


def _stores(memory: Node, pieces: Sequence[tuple[Layout, Symbol]]) -> list[Node]:
    stores: list[Node] = []
    for layout, value in pieces:
        stores.append(store(value, Ref(memory, layout)))
        stores[-1].after = stores[-2:-1]
    return stores


class _Trace:
    def __init__(self, permanent: Sequence[bool] = ()) -> None:
        self.xp = Symbolic()
        self.slots: dict[int, _Slot] = {}
        self.number_count = 0
        self._permanent = permanent
        self._widened: dict[Ref, Symbol] = {}
        self._numbers = Node("buffer", "float64", (0,), detail=Buffer("scalars", "float64", ()))

    def _slot(self, where: int, form: Form) -> _Slot:
        if where not in self.slots:
            whole, index = form.whole, ~where
            stays = index < len(self._permanent) and self._permanent[index]
            dtype, shape = whole.dtype.name, tuple(whole.shape)
            node = Node("buffer", dtype, shape, detail=Buffer("state" if stays else "argument", dtype, shape, index))
            self.slots[where] = _Slot(Symbol(node, whole.layout).seen(whole.layout))
        return self.slots[where]

    def _widen(self, x: Symbol) -> Symbol:
        """Once for all its readers, so that a half-precision value that is not a result is never stored as one."""
        if x.ref not in self._widened:
            self._widened[x.ref] = astype(x, "float32")
        return self._widened[x.ref]

    @property
    def widens_bfloat16(self) -> bool:
        return any(ref.node.dtype == "bfloat16" for ref in self._widened)

    def arguments(self, operation: Operation, operands: Sequence[Operand]) -> list[Any]:
        arguments: list[Any] = []
        for position, (where, kind) in enumerate(operands):
            if type(kind) is Form:
                unread = position in operation.writes and not operation.reads_targets
                arguments.append(None if unread else self._slot(where, kind).read(self.xp, kind))
            elif kind is None:
                arguments.append(where)
            else:
                self.number_count = max(self.number_count, where + 1)
                arguments.append(Symbol(self._numbers, Layout((), (), where), weak=True))
        return arguments

    def expand(
        self, operation: Operation, operands: Sequence[Operand], arguments: list[Any], options: Mapping[str, Any]
    ) -> Sequence[Any]:
        """The formula's values, which have been written to their targets if it has any."""
        value = formula_for(operation, arguments, options, self._widen)(self.xp, *arguments, **options)
        values = value if isinstance(value, tuple) else (value,)
        for position, value in zip(operation.writes, values, strict=bool(operation.writes)):
            slot = self._slot(*operands[position])
            slot.was_blank = operation.initialises if slot.was_blank is None else slot.was_blank
            if operation.initialises and isinstance(value, Symbol) and not value.layout.repeats:
                value = densified(value)  # So that an update turns a transposed gradient once, and not once a moment.
            slot.write(operands[position].kind, value)
        return values


def outline(
    backend: Backend, operation: Operation, operands: Sequence[Operand], options: Mapping[str, Any]
) -> Outline | None:
    trace = _Trace()
    apart = [Operand(~at, x.kind) if type(x.kind) is Form else x for at, x in enumerate(operands)]
    try:
        arguments = trace.arguments(operation, apart)
        values = trace.expand(operation, apart, arguments, options)
        results = [
            None if x is None else form_of(backend, x.shape, dtypes.named(x.node.dtype))
            for x in (() if operation.writes else values)
        ]
    except Exception:
        # Run at once, it either works, as a long sort does, or raises the error that the user should see.
        return None
    xp = trace.xp
    roots = [*(x.node for x in values if isinstance(x, Symbol)), *xp.checks, *xp.externals]
    primitives, saving = _weigh(roots)
    bounds = [
        Bounds(position, *limits)
        for index, limits in xp.bounds
        for position, argument in enumerate(arguments)
        if argument is index
    ]
    acts = bool(xp.externals)
    return Outline(tuple(results), primitives, saving, len(xp.checks), tuple(bounds), acts, xp.longest_sort)


def _weigh(roots: Sequence[Node]) -> tuple[int, float]:
    """The primitives that there are to compile, and the microseconds that doing so would save at each run."""
    work = [node for node in needed_for(roots) if node.op not in FREE | MEMORY]
    elements = sum([node.inputs[0].layout.size for node in work if node.in_loop])
    products = [_multiply_adds(node) for node in work if node.op == "contract"]
    elements += sum(products) // _MULTIPLY_ADDS_PER_ELEMENT
    primitives = len(work) + 1
    saving = _SAVING_PER_PRIMITIVE * primitives + _SAVING_PER_ELEMENT * elements
    saving += _SAVING_PER_THREADED_PRODUCT * sum([size >= _THREADED_PRODUCT for size in products])
    for body in [node.detail for node in work if node.op == "recur"]:
        inner, each_round = _weigh([*body.carried, *body.outputs.values()])
        primitives, saving = primitives + inner, saving + body.rounds * each_round
    return primitives, saving


def _multiply_adds(product: Node) -> int:
    a, (_, depth) = product.inputs[0].layout.shape, product.detail
    return product.size * prod(a[len(a) - depth :])


def program_of(
    steps: Sequence[Step],
    wanted: Sequence[int],
    permanent: Sequence[bool],
    multiplies_bfloat16: Callable[[], bool] = lambda: False,
) -> Program:
    trace, ends = _Trace(permanent), []
    for step in steps:
        arguments = trace.arguments(step.operation, step.operands)
        values = trace.expand(step.operation, step.operands, arguments, step.options)
        if not step.operation.writes:
            for number, value in enumerate(values, step.first_slot):
                if value is not None:
                    trace.slots[number] = _Slot(Symbol(value.node, value.layout))
        ends.append(now())
    results, writes = [], []
    for index, value in enumerate([trace.slots[number].whole() for number in wanted]):
        results.append(buffer := Buffer("result", value.node.dtype, value.shape, index))
        if value.size:
            writes.append(store(value, symbols.whole(Node("buffer", buffer.dtype, buffer.shape, detail=buffer)).ref))
    for number, slot in trace.slots.items():
        if number < 0 and slot.was_blank is not None:
            for write in slot.write_back():
                write.after += [] if slot.was_blank else trace.xp.checks
                writes.append(write)
    for write in writes:
        write.born = write.inputs[0].node.born
    if trace.widens_bfloat16 and multiplies_bfloat16():
        narrow_products(needed_for([*writes, *trace.xp.checks, *trace.xp.externals]))
    kernels = lower(writes, trace.xp.checks, trace.xp.externals)
    for kernel in kernels:
        kernel.sources = [bisect(ends, born) for born in kernel.sources if born < ends[-1]]
    return Program(kernels, results, trace.number_count)
