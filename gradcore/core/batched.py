"""Tensors under `vmap`. Each has one sample's shape, and a storage that stands for every sample's values.

Views, autograd and the ops' checks therefore know nothing of the batch. The tape meets it here, and gets in each
operation's place the same formula run on a batching `xp`, over the real memory.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from gradcore.core.batching import Batching, Sample
from gradcore.core.context import vmaps_begun
from gradcore.core.errors import AutogradError, GradcoreError, ShapeError, users_frame
from gradcore.core.form import Form, form_of, viewed
from gradcore.core.layer import Unsupported, is_array, listed
from gradcore.core.layout import Shape
from gradcore.core.primitives import Array, Namespace
from gradcore.core.steps import Operation, Update
from gradcore.core.storage import Elements, Storage
from gradcore.core.views import Expand, Index, Permute, Reshape, Windows

if TYPE_CHECKING:
    from gradcore.core.tape import Tape


class Level:
    """One call of `vmap`. It is open while its function runs."""

    def __init__(self, size: int, randomness: str) -> None:
        vmaps_begun[0] += 1
        self.number, self.size, self.randomness, self.open = vmaps_begun[0], size, randomness, True


Levels = tuple[Level, ...]


def in_order(levels: Iterable[Level]) -> Levels:
    return tuple(sorted(set(levels), key=lambda level: level.number))


def levels_among(operands: Iterable[Any]) -> Levels:
    return in_order([level for x in operands if isinstance(x, Elements) for level in x._storage.levels])


class BatchedStorage(Storage):
    """Has no array. `whole` shows the `real` storage with an axis for each level, and then those of one sample."""

    __slots__ = ()

    real: Storage
    whole: Form

    def __init__(self, real: Storage, whole: Form, levels: Levels) -> None:
        self.born = vmaps_begun[0]
        self._stand_for(real, whole, levels)

    def _stand_for(self, real: Storage, whole: Form, levels: Levels) -> None:
        self.real, self.whole, self.levels = real, whole, levels
        self.array = self.tape = self.slot = self.windows = self.home = self.flight = None
        self.stale = True

    @property
    def version(self) -> int:  # type: ignore[override]
        return self.real.version

    def gone(self) -> GradcoreError:
        return AutogradError(
            f"{_asker()} needs a tensor's values, and under vmap each sample has its own. Choose with where, keep "
            "shapes independent of values, and return a tensor from the mapped function to read it outside."
        )


_ASKERS = {
    "bool": "`if tensor:`",
    "getitem": "Indexing by a mask or a slice",
    "setitem": "Indexing by a mask or a slice",
    **dict.fromkeys(("array", "array_function", "array_ufunc"), "NumPy"),
}


def _asker() -> str:
    """The function of gradcore that the user called, or gave to a transform, without its decorators."""
    name = ""
    for depth in range(1, users_frame()[1] - 1):
        frame = sys._getframe(depth)
        if frame.f_globals["__name__"].startswith(("gradcore.autograd.", "gradcore.func.")):
            break
        if "<" not in frame.f_code.co_qualname:
            name = frame.f_code.co_name.strip("_")
    return _ASKERS.get(name, name)


class VaryingKey(Elements):
    """A word of a random draw's key, from which each sample of some levels gets another."""

    __slots__ = ("word",)

    def __init__(self, word: int, levels: Levels) -> None:
        self.word, self._storage = word, Storage()
        self._storage.levels = levels


@lru_cache(maxsize=4096)
def real_form(whole: Form, depth: int, form: Form) -> Form:
    """The views of one sample's `form`, taken of all the samples behind the first `depth` axes of `whole`."""
    if form.base is None:
        return whole
    base, view, batch = real_form(whole, depth, form.base), form.views[-1], whole.sizes[:depth]
    if isinstance(view, Expand):
        base = viewed(base, Reshape((*batch, *[1] * (len(view.shape) - len(form.base.shape)), *form.base.sizes)))
        view = Expand((*batch, *view.shape))
    elif isinstance(view, Reshape):
        view = Reshape((*batch, *view.shape))
    elif isinstance(view, Permute):
        view = Permute((*range(depth), *[axis + depth for axis in view.axes]))
    elif isinstance(view, Index):
        view = Index((*map(range, batch), *view.picks))
    elif isinstance(view, Windows):
        view = view._replace(axis=view.axis + depth)
    return viewed(base, view)


def real_parts(x: Elements) -> tuple[Storage, Form]:
    storage = x._storage
    if isinstance(storage, BatchedStorage):
        return storage.real, real_form(storage.whole, len(storage.levels), x._form)
    return storage, x._form


def sample_parts(real: Storage, whole: Form, levels: Levels) -> tuple[Storage, Form]:
    if not levels:
        return real, whole
    return BatchedStorage(real, whole, levels), form_of(whole.backend, whole.sizes[len(levels) :], whole.dtype)


def _elements(storage: Storage, form: Form, is_data: bool = False) -> Elements:
    x = Elements()
    x._storage, x._form, x._is_data = storage, form, is_data
    return x


def _real(x: Any) -> Any:
    if isinstance(x, VaryingKey):
        return x.word
    return _elements(*real_parts(x), x._is_data) if isinstance(x, Elements) and x._storage.levels else x


class _Batch(NamedTuple):
    """What one level means to an operation. It names no Level, so that the next call of `vmap` gives the same key."""

    size: int
    #: Positions among the operands.
    varying: tuple[int, ...]
    keys: tuple[int, ...]
    #: Positions among the results.
    summed: tuple[int, ...]


class _OverBatches(Operation):
    def __init__(self, operation: Operation, batches: tuple[_Batch, ...], target_ndims: Shape) -> None:
        for trait in ("name", "writes", "reads_targets", "initialises", "public", "defers", "converts"):
            setattr(self, trait, getattr(operation, trait))
        self.operation, self.batches, self.target_ndims = operation, batches, target_ndims

    def forward(self, xp: Namespace, /, *operands: Any, **options: Any) -> tuple[Array, ...]:
        try:
            return tuple(self._from_level(0, xp, operands, options))
        except Unsupported as lack:
            raise AutogradError(f"vmap cannot batch {self.name}, which uses {lack}. Call it in a loop.") from None

    def _from_level(self, depth: int, xp: Namespace, operands: Sequence[Any], options: Mapping[str, Any]) -> list[Any]:
        if depth == len(self.batches):
            return listed(self.operation.within(xp, *operands, **options))
        size, varying, keys, summed = self.batches[depth]
        layer, operands = Batching(xp, size), list(operands)
        for at in keys:
            # Steps by an odd number, so that no two samples of any of the levels get the same word.
            stride = 0x9E3779B1 * prod([batch.size for batch in self.batches[:depth] if at in batch.keys]) % (1 << 32)
            operands[at] = xp.arange(size, dtype=xp.uint32) * stride + operands[at]
        samples = [Sample(layer, x, at in varying) if is_array(x) else x for at, x in enumerate(operands)]
        results = self._from_level(depth + 1, layer, samples, options)
        for at, x in enumerate(results):
            if isinstance(x, Sample) and self.writes:
                results[at] = layer.aligned(x, self.target_ndims[at] + len(self.batches) - depth - 1)
            elif isinstance(x, Sample):
                results[at] = x.total() if at in summed else x.array if x.varies else xp.copy(x.each())
        return results


_over_batches = lru_cache(maxsize=4096)(_OverBatches)


def _lifted(
    operation: Operation, operands: Sequence[Any], levels: Levels, summed: Sequence[Collection[Level]] = ()
) -> Operation:
    batches = []
    for level in levels:
        varying = [at for at, x in enumerate(operands) if isinstance(x, Elements) and level in x._storage.levels]
        keys = [at for at in varying if isinstance(operands[at], VaryingKey)]
        totals = [at for at, over in enumerate(summed) if level in over]
        batches.append(_Batch(level.size, tuple(varying), tuple(keys), tuple(totals)))
    return _over_batches(operation, tuple(batches), tuple([len(operands[at]._form.shape) for at in operation.writes]))


def record(
    tape: Tape,
    operation: Operation,
    operands: Sequence[Any],
    options: Mapping[str, Any],
    summed: Sequence[Collection[Level]] = (),
    levels: Levels = (),
) -> tuple[None, list[Any], Sequence[Any]]:
    """`Tape.record` for every sample. `summed` has for each result the levels whose samples it is to add up."""
    levels = levels or levels_among(operands)
    _, reals, wholes = tape.record(_lifted(operation, operands, levels, summed), list(map(_real, operands)), options)
    storages, forms = [], []
    for at, (real, whole) in enumerate(zip(reals, wholes, strict=True)):
        kept = tuple([level for level in levels if level not in summed[at]]) if summed else levels
        storage, form = (None, None) if whole is None else sample_parts(real, whole, kept)
        storages.append(storage)
        forms.append(form)
    return None, storages, forms


def write(tape: Tape, operation: Operation, operands: Sequence[Any], options: Mapping[str, Any]) -> None:
    """`Tape.write` for every sample, on one row."""
    levels = levels_among(operands)
    for target in [operands[at] for at in operation.writes]:
        if target._storage.levels != levels:
            _give_each_sample_a_copy(tape, operation.name, target, levels)
        form = real_parts(target)[1]
        if form.may_overlap or not form.aliases:
            raise ShapeError("vmap cannot write in place to this expanded or strided argument. Change a clone() of it.")
    tape.write(_lifted(operation, operands, levels), [list(map(_real, operands))], (), options)


_REPAIRS = {
    "backward": "Use func.grad, which returns gradients.",
    "batch_norm": "Call eval(), or set track_running_stats=False.",
}
_copy = Update("vmap", lambda xp, x: x, writes=(), public=True)


def _give_each_sample_a_copy(tape: Tape, name: str, target: Elements, levels: Levels) -> None:
    """A tensor that the mapped function made, such as by `zeros`, is shared by the samples until they write to it."""
    storage = target._storage
    gained = [level for level in levels if level not in storage.levels]
    if storage.born < gained[-1].number or storage.permanent or storage.is_shared():
        who = "an in-place change" if name == "write" else name
        repair = _REPAIRS.get(name, "Return them instead, or pass that tensor as a mapped argument.")
        raise AutogradError(
            f"Under vmap, {who} would write each sample's values to one tensor of shape {target._form.shape} from "
            f"outside. {repair}"
        )
    copy: Any = record(tape, _copy, [_elements(storage, target._form.whole)], {}, levels=levels)[1][0]
    copy.real.version = storage.version
    tape.forget(storage)
    storage.__class__ = BatchedStorage
    storage._stand_for(copy.real, copy.whole, levels)  # type: ignore[attr-defined]
