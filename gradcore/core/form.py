"""Forms: all that is known of a tensor without its values."""

from __future__ import annotations

import weakref
from functools import cached_property, lru_cache
from math import prod
from typing import TYPE_CHECKING, Any, cast

from gradcore.core.dtypes import dtype
from gradcore.core.layout import Layout, Shape, dense
from gradcore.core.views import Index, Repeating, Reshape, View

if TYPE_CHECKING:
    from gradcore.core.backend import Backend


_item = tuple.__getitem__


class Size(tuple[int, ...]):
    """A tensor's shape: a tuple that `Tensor(...)` can tell from data. So are its slices, sums and multiples."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        return Size(_item(self, key)) if type(key) is slice else _item(self, key)

    def __add__(self, other: Any) -> Any:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, times: Any) -> Size:
        return Size(tuple(self) * times)

    __rmul__ = __mul__

    def numel(self) -> int:
        """The number of elements."""
        return prod(self)


#: The least and the greatest position along some axes.
Box = tuple[tuple[int, int], ...]


def around(a: Box, b: Box) -> Box:
    return tuple([(min(x[0], y[0]), max(x[1], y[1])) for x, y in zip(a, b, strict=False)])


def apart(a: Box, b: Box) -> bool:
    return any(x[1] < y[0] or y[1] < x[0] for x, y in zip(a, b, strict=False))


class Form:
    """A device, a dtype, and the views that pick some elements of a storage.

    Equal forms are one object, so the tape compares them by identity. `form_of` and `viewed` make them.
    """

    __slots__ = ("__dict__", "__weakref__", "backend", "dtype", "shape", "views")

    def __init__(
        self, backend: Backend, dtype: dtype, layout: Layout, base: Form | None, view: View | None, copies: bool = False
    ) -> None:
        self.backend, self.dtype, self.layout = backend, dtype, layout
        self.shape = Size(layout.shape)
        #: The shape as a plain tuple, which is quicker to index, for the checks that every step makes.
        self.sizes = tuple(layout.shape)
        self.nbytes = prod(layout.shape) * dtype.itemsize
        self.views: tuple[View, ...] = () if base is None or view is None else (*base.views, view)
        #: The form before the last view.
        self.base = base
        self._is_dense = base is None and layout == dense(self.sizes)
        #: False after a reshape that had to copy, when `layout` no longer describes the storage.
        self.aliases: bool = not copies and (base is None or base.aliases)

    @property
    def whole(self) -> Form:
        """The form of the storage."""
        return self if self.base is None else self.base.whole

    @property
    def dense(self) -> Form:
        """The form of a row-major copy."""
        return self if self._is_dense else form_of(self.backend, self.shape, self.dtype)

    @cached_property
    def may_overlap(self) -> bool:
        """Whether it may show some element twice."""
        return any(isinstance(view, Repeating) for view in self.views) and self.layout.may_overlap

    @cached_property
    def box(self) -> Box:
        """For a slice that has elements: bounds on those, along the storage's leading axes."""
        picks = self.views[0].picks if isinstance(self.views[0], Index) else ()
        ends = [(pick[0], pick[-1]) if isinstance(pick, range) else (pick, pick) for pick in picks]
        return tuple(
            [(min(a % n, b % n), max(a % n, b % n)) for (a, b), n in zip(ends, self.whole.sizes, strict=False)]
        )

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
    layout = view.layout(form.layout)
    new = Form(form.backend, form.dtype, layout or dense(cast(Reshape, view).shape), form, view, layout is None)
    return _forms.setdefault((form, type(view), view), new)
