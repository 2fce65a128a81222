"""The Tensor class: the core's `TensorBase`, with the methods that each file of ops lists at its end."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from gradcore.core.checks import refuse_overrides
from gradcore.core.devices import DeviceLike
from gradcore.core.dtypes import get_default_dtype
from gradcore.core.form import Size
from gradcore.core.tensor import TensorBase, completes_tensor
from gradcore.ops.backward import BackwardMethods
from gradcore.ops.conversion import ConversionMethods
from gradcore.ops.create import CreateMethods, from_data_or_sizes
from gradcore.ops.elementwise.arithmetic import ArithmeticMethods
from gradcore.ops.elementwise.complex import ComplexMethods
from gradcore.ops.elementwise.gamma import GammaMethods
from gradcore.ops.elementwise.logic import LogicMethods
from gradcore.ops.elementwise.math import MathMethods
from gradcore.ops.elementwise.piecewise import PiecewiseMethods
from gradcore.ops.factors import FactorMethods
from gradcore.ops.formats import MemoryFormat, channels_last, channels_last_3d, check_format, strided
from gradcore.ops.index import IndexMethods
from gradcore.ops.inplace import InPlaceMethods
from gradcore.ops.linalg import LinalgMethods
from gradcore.ops.movement import MovementMethods
from gradcore.ops.printing import describe
from gradcore.ops.random import RandomMethods
from gradcore.ops.reduce import ReduceMethods
from gradcore.ops.running import RunningMethods
from gradcore.ops.scatter import ScatterMethods
from gradcore.ops.sort import SortMethods
from gradcore.ops.statistics import StatisticsMethods


@completes_tensor
class Tensor(
    TensorBase,
    ArithmeticMethods,
    BackwardMethods,
    ComplexMethods,
    ConversionMethods,
    CreateMethods,
    FactorMethods,
    GammaMethods,
    InPlaceMethods,
    IndexMethods,
    LinalgMethods,
    LogicMethods,
    MathMethods,
    MovementMethods,
    PiecewiseMethods,
    RandomMethods,
    ReduceMethods,
    RunningMethods,
    ScatterMethods,
    SortMethods,
    StatisticsMethods,
):
    """An n-dimensional array that tracks gradients. `gradcore.tensor` and `gradcore.asarray` make one.

    It has a `shape` and a `dtype`. Called with sizes, this gives zeros; with a tensor, a view of it; and with other
    data, that data in the default dtype, sharing the memory of a NumPy array that has that dtype.
    """

    __slots__ = ()
    # Pickles name the class by its public path, whichever file holds it.
    __module__ = "gradcore"
    __repr__ = describe

    # Scripts ask these of a tensor before they take the ordinary path.
    layout = strided
    is_sparse = is_nested = is_quantized = is_meta = is_mps = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        refuse_overrides(cls, "__torch_function__", "__torch_dispatch__")

    def __init__(self, *data: Any, size: Sequence[int] | None = None, device: DeviceLike = None) -> None:
        data = data if size is None else (Size(size),)
        is_view = len(data) == 1 and isinstance(data[0], Tensor)
        made = from_data_or_sizes(data[0].dtype if is_view else get_default_dtype(), data)
        made = made if device is None else made.to(device)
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

    @property
    def is_cpu(self) -> bool:
        """Whether it is on the CPU."""
        return self.device.type == "cpu"

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all the elements."""
        return self.numel() * self.dtype.itemsize

    def is_pinned(self) -> bool:
        """False: no memory is pinned, or shared between processes."""
        return False

    is_shared = is_pinned

    def is_signed(self) -> bool:
        """Whether the dtype has negative numbers."""
        return self.dtype.is_signed

    def get_device(self) -> int:
        """The number of its GPU, or -1."""
        return (self.device.index or 0) if self.is_cuda else -1

    def data_ptr(self) -> int:
        """The address of the first element, which shows whether two tensors share memory."""
        array = self._read()
        return int((getattr(array, "__array_interface__", None) or array.__cuda_array_interface__)["data"][0])

    def is_contiguous(self, memory_format: MemoryFormat = None) -> bool:
        """Whether the elements lie with no gaps in row-major order, or in that of `memory_format`."""
        check_format("is_contiguous", memory_format)
        if memory_format in (channels_last, channels_last_3d):
            return self.ndim == 4 + (memory_format is channels_last_3d) and self.detach().movedim(1, -1).is_contiguous()
        return TensorBase.is_contiguous(self)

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
