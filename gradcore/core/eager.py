"""Running one operation on real arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gradcore.core.form import Form
from gradcore.core.layout import dense
from gradcore.core.precision import formula_for
from gradcore.core.primitives import Array, Namespace
from gradcore.core.steps import Operation
from gradcore.core.views import Repeating, Reshape, read_through, write_through

if TYPE_CHECKING:
    from gradcore.core.arena import Arena
    from gradcore.core.backend import Backend


def copy(xp: Namespace, x: Array) -> Array:
    return xp.copy(x)


def compute(
    backend: Backend, operation: Operation, arguments: Sequence[Any], options: Mapping[str, Any], arena: Arena | None
) -> list[Array]:
    """The results of an operation that writes nothing."""
    value = backend.evaluate(formula_for(operation, arguments, options), arguments, options, arena)
    results = list(value) if isinstance(value, tuple) else [value]
    if operation.public:
        # A user may write to the first result or to an argument, and no other tensor must change with it.
        others = list(arguments)
        for number, result in enumerate(results):
            if result is not None and any(result is other for other in others):
                results[number] = backend.evaluate(copy, (result,), {}, arena)
            others.append(result)
        results[0] = backend.settle(results[0], arena)
    return results


def overwrite(
    backend: Backend, operation: Operation, wholes: Sequence[Any], forms: Sequence[Any], options: Mapping[str, Any]
) -> None:
    """Run an operation that writes in place. Where `forms` has a Form, `wholes` has the array of a whole storage."""
    unread = () if operation.reads_targets else operation.writes
    arguments = [
        None if position in unread else read_through(backend.xp, x, form.views) if isinstance(form, Form) else x
        for position, (x, form) in enumerate(zip(wholes, forms, strict=True))
    ]
    if operation.elementwise and _divides(backend, operation, wholes, forms):
        _overwrite_in_chunks(backend, operation, arguments, options)
        return
    for position, value in zip(operation.writes, _new_values(backend, operation, arguments, options), strict=True):
        _write(backend, wholes[position], forms[position], value)


def _new_values(
    backend: Backend, operation: Operation, arguments: Sequence[Any], options: Mapping[str, Any]
) -> Sequence[Array]:
    values = backend.evaluate(formula_for(operation, arguments, options), arguments, options)
    if not isinstance(values, tuple):
        return [values]
    # One target's old values may be another's new ones.
    targets = [arguments[position] for position in operation.writes]
    return [
        backend.evaluate(copy, (value,), {}) if value is not own and any(value is x for x in targets) else value
        for value, own in zip(values, targets, strict=True)
    ]


def _write(backend: Backend, whole: Array, form: Form, value: Array) -> None:
    kinds = {Repeating if isinstance(view, Repeating) else type(view) for view in form.views}
    if not kinds:
        backend.write(whole, value)
    elif backend.views_alias and Repeating not in kinds and (Reshape not in kinds or _is_dense(backend, whole)):
        backend.write(read_through(backend.xp, whole, form.views), value)
    else:
        backend.write(whole, backend.evaluate(write_through, (whole, value, form.views), {}))


def _is_dense(backend: Backend, array: Array) -> bool:
    return backend.strides(array) == dense(array.shape).strides


def _divides(backend: Backend, operation: Operation, wholes: Sequence[Any], forms: Sequence[Any]) -> bool:
    """Whether the work is large, and can be done on flat pieces of the operands."""
    first = forms[operation.writes[0]]
    return (
        backend.views_alias
        and first.layout.size > backend.chunk_size
        and all(
            form.shape in ((), first.shape) and not form.views and _is_dense(backend, whole)
            for whole, form in zip(wholes, forms, strict=True)
            if isinstance(form, Form)
        )
    )


def _overwrite_in_chunks(
    backend: Backend, operation: Operation, arguments: Sequence[Any], options: Mapping[str, Any]
) -> None:
    """A piece at a time, which bounds the temporaries and keeps them in the cache."""
    flat = {at: backend.xp.reshape(x, (-1,)) for at, x in enumerate(arguments) if getattr(x, "shape", ())}
    size = flat[operation.writes[0]].shape[0]
    for start in range(0, size, backend.chunk_size):
        end = min(start + backend.chunk_size, size)
        pieces = [flat[at][start:end] if at in flat else x for at, x in enumerate(arguments)]
        for position, value in zip(operation.writes, _new_values(backend, operation, pieces, options), strict=True):
            if position in flat or end == size:  # Every piece must see a 0-d operand's old value.
                backend.write(pieces[position], value)
