"""Forms: all that is known of a tensor without its values."""

from __future__ import annotations

import weakref
from functools import cached_property, lru_cache
from math import prod
from typing import TYPE_CHECKING, Any

from gradcore.core.dtypes import dtype
from gradcore.core.layout import Layout, Shape, dense
from gradcore.core.views import Index, View

if TYPE_CHECKING:
    from gradcore.core.backend import Backend


class Size(tuple[int, ...]):
    """A tensor's shape: a tuple that `Tensor(...)` can tell from data."""

    __slots__ = ()

    def numel(self) -> int:
        """The number of elements."""
        return prod(self)


class Form:
    """A device, a dtype, and the views that pick some elements of a storage.

    Equal forms are one object, so the tape compares them by identity. `form_of` and `viewed` make them.
    """

    def __init__(self, backend: Backend, dtype: dtype, layout: Layout, base: Form | None, view: View | None) -> None:
        self.backend, self.dtype, self.layout = backend, dtype, layout
        self.shape = Size(layout.shape)
        self.nbytes = layout.size * dtype.itemsize
        self.views: tuple[View, ...] = () if base is None or view is None else (*base.views, view)
        #: The form before the last view.
        self.base = base
        #: False after a reshape that had to copy, when `layout` no longer describes the storage.
        self.aliases: bool = base is None or view is None or (base.aliases and view.layout(base.layout) is not None)

    @property
    def whole(self) -> Form:
        """The form of the storage."""
        return self if self.base is None else self.base.whole

    @property
    def dense(self) -> Form:
        """The form of a row-major copy."""
        return form_of(self.backend, self.shape, self.dtype)

    @cached_property
    def window(self) -> Form | None:
        """For a slice, its form as an array of its own, which is the same wherever the slice starts."""
        if self.aliases and self.nbytes and any(isinstance(view, Index) for view in self.views):
            return form_of(self.backend, self.shape, self.dtype, self.layout.strides)
        return None


_forms: weakref.WeakValueDictionary[tuple[Any, ...], Form] = weakref.WeakValueDictionary()


@lru_cache(maxsize=1024)
def form_of(backend: Backend, shape: Shape, dtype: dtype, strides: Shape | None = None) -> Form:
    """The form of a whole array, which is row-major unless `strides` says otherwise."""
    layout = dense(tuple(shape)) if strides is None else Layout(tuple(shape), strides)
    return _forms.setdefault((backend, dtype, layout), Form(backend, dtype, layout, None, None))


@lru_cache(maxsize=4096, typed=True)
def viewed(form: Form, view: View) -> Form:
    layout = view.layout(form.layout) or dense(view[0])
    return _forms.setdefault((form, type(view), view), Form(form.backend, form.dtype, layout, form, view))
