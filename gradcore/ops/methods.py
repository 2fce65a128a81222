"""The Tensor class: the core's `TensorBase`, with the methods that each file of ops lists at its end."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gradcore.core.checks import refuse_overrides
from gradcore.core.dtypes import get_default_dtype
from gradcore.core.tensor import TensorBase, completes_tensor
from gradcore.ops.backward import BackwardMethods
from gradcore.ops.conversion import ConversionMethods
from gradcore.ops.create import CreateMethods, from_data_or_sizes
from gradcore.ops.elementwise.arithmetic import ArithmeticMethods
from gradcore.ops.elementwise.logic import LogicMethods
from gradcore.ops.elementwise.math import MathMethods
from gradcore.ops.elementwise.piecewise import PiecewiseMethods
from gradcore.ops.index import IndexMethods
from gradcore.ops.inplace import InPlaceMethods
from gradcore.ops.linalg import LinalgMethods
from gradcore.ops.movement import MovementMethods
from gradcore.ops.printing import describe
from gradcore.ops.random import RandomMethods
from gradcore.ops.reduce import ReduceMethods
from gradcore.ops.sort import SortMethods


@completes_tensor
class Tensor(
    TensorBase,
    ArithmeticMethods,
    BackwardMethods,
    ConversionMethods,
    CreateMethods,
    InPlaceMethods,
    IndexMethods,
    LinalgMethods,
    LogicMethods,
    MathMethods,
    MovementMethods,
    PiecewiseMethods,
    RandomMethods,
    ReduceMethods,
    SortMethods,
):
    """An n-dimensional array that tracks gradients. `gradcore.tensor` and `gradcore.asarray` make one.

    It has a `shape` and a `dtype`. Called with sizes, this gives zeros; with a tensor, a view of it; and with other
    data, that data in the default dtype, sharing the memory of a NumPy array that has that dtype.
    """

    __slots__ = ()
    # Pickles name the class by its public path, whichever file holds it.
    __module__ = "gradcore"
    __repr__ = describe

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        refuse_overrides(cls, "__torch_function__", "__torch_dispatch__")

    def __init__(self, *data: Any) -> None:
        is_view = len(data) == 1 and isinstance(data[0], Tensor)
        made = from_data_or_sizes(data[0].dtype if is_view else get_default_dtype(), data)
        self._set(made._storage, made._form)
        self._node, self._requires_grad = made._node, made._requires_grad
        if made._base is not None:
            self._base, self._base_node = made._base, made._base_node

    @property
    def T(self) -> Tensor:
        """A view with the dimensions in reverse order."""
        return self.permute(list(reversed(range(self.ndim))))

    @property
    def mT(self) -> Tensor:
        """A view with the last two dimensions swapped."""
        return self.transpose(-2, -1)

    def view_as(self, other: Tensor) -> Tensor:
        """`view`, in the shape of `other`."""
        return self.view(other.shape)

    def reshape_as(self, other: Tensor) -> Tensor:
        """`reshape`, to the shape of `other`."""
        return self.reshape(other.shape)

    def expand_as(self, other: Tensor) -> Tensor:
        """`expand`, to the shape of `other`."""
        return self.expand(other.shape)

    def __pos__(self) -> Tensor:
        return self

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: object) -> bool:
        return bool((self == value).any())
