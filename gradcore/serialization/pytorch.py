"""The weights in a file from `torch.save`: a pickle that refers to storages, in a zip archive or followed by them."""

from __future__ import annotations

import io
import math
import pickle
import zipfile
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradcore.core import dtypes
from gradcore.core.devices import device
from gradcore.core.errors import DataError
from gradcore.core.layout import dense
from gradcore.core.tensor import Tensor
from gradcore.nn.parameter import Parameter
from gradcore.serialization import elements
from gradcore.serialization.pickles import Builder, PickledCall, recorded
from gradcore.serialization.trust import Trust

#: `zipfile` raises RuntimeError where damage makes a member seem encrypted, or packed in an unknown way.
ERRORS = (pickle.UnpicklingError, zipfile.BadZipFile, zlib.error, RuntimeError)

#: The first pickle of a file from before PyTorch 1.6.
_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {"Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16", "Bool": "bool"}
_STORAGE_DTYPES |= {"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8"}


def recognises(content: bytes) -> bool:
    """A safetensors file could start with the same bytes, but has its table's brace after eight."""
    return content.startswith((b"PK\x03\x04", b"\x80")) and content[8:9] != b"{"


class _Storage(NamedTuple):
    key: str
    dtype: str
    saved_on: str


class _Weights(Builder):
    def __init__(self, file: str, read: Callable[[str], bytes], place: Callable[[Tensor, str], Tensor]) -> None:
        super().__init__(file)
        self._read, self._place = read, place
        self._vectors: dict[_Storage, Tensor] = {}
        for package in ("torch", "torch.cuda"):
            self.constants |= {f"{package}.{kind}Storage": name for kind, name in _STORAGE_DTYPES.items()}
        self.constants |= {f"torch.{name}": dtype for name, dtype in dtypes.DTYPES.items()}
        self.makers |= {
            "persistent": lambda about: _Storage(about[2], about[1], about[3]),
            "torch.Size": tuple,
            "torch.device": _device,
            "torch.torch_version.TorchVersion": str,
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_parameter": _parameter,
            "torch._utils._rebuild_parameter_with_state": _parameter,
        }

    def _made(self, part: Any) -> Any:
        if isinstance(part, PickledCall) and type(part).name == "torch._tensor._rebuild_from_type_v2":
            # A subclass, or a tensor with attributes, such as `nn.Buffer`. Only its values are kept.
            rebuild, _, args, _ = part.args
            return self.build(rebuild(*args))
        return super()._made(part)

    def unknown(self, name: str) -> Any:
        if name.startswith(("torch._utils._rebuild_", "torch.Complex", "torch.Q")):
            raise DataError(
                f"{self.file} holds a tensor of a kind that gradcore lacks, such as a sparse, complex, quantized or "
                f"float8 one ({name}). Convert it in PyTorch, and save it again."
            )
        return super().unknown(name)

    def _tensor(
        self,
        storage: _Storage,
        offset: int,
        shape: Sequence[int],
        strides: Sequence[int],
        requires_grad: bool = False,
        hooks: object = None,
        flags: object = None,
    ) -> Tensor:
        """Tensors that shared a storage still do, unless they skip or repeat elements."""
        if storage not in self._vectors:
            vector = elements.taken_over(elements.vector(storage.dtype, self._read(storage.key)))
            self._vectors[storage] = self._place(vector, storage.saved_on)
        vector, count = self._vectors[storage], math.prod(shape)
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if flags or min(offset, *shape, *strides, 0) < 0 or (count and last >= len(vector)):
            raise ValueError("a tensor lies outside its storage, or is a negated view")
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        sizes = tuple(shape[axis] for axis in order)
        if all(
            shape[axis] == 1 or strides[axis] == step for axis, step in zip(order, dense(sizes).strides, strict=True)
        ):
            values = vector[offset : offset + count].view(sizes).permute(np.argsort(order).tolist())
        else:
            positions = offset + sum(np.ix_(*(np.arange(n) * step for n, step in zip(shape, strides, strict=True))))
            values = vector[positions]
        return values.detach().requires_grad_(bool(requires_grad))


def _parameter(data: Tensor, requires_grad: bool, *hooks_and_attributes: object) -> Parameter:
    return Parameter(data, requires_grad)


def _device(kind: str, index: int | None = None) -> device | str:
    """Among saved settings, one that gradcore lacks is only a name."""
    return device(kind, index) if kind in ("cpu", "cuda") else kind


def _archived(file: str, content: bytes) -> tuple[Any, Callable[[str], bytes]]:
    archive = zipfile.ZipFile(io.BytesIO(content))
    members = {name.partition("/")[2]: name for name in archive.namelist()}
    if "constants.pkl" in members:
        raise DataError(f"{file} is a TorchScript program, which gradcore never runs. Save the model's state_dict().")
    if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
        raise DataError(f"{file} was written on a big-endian machine. Load it in PyTorch here, and save it again.")
    return recorded(io.BytesIO(archive.read(members["data.pkl"]))), lambda key: archive.read(members[f"data/{key}"])


def _storages_in(part: Any, found: dict[str, int], seen: set[int]) -> None:
    """Note the bytes in an element of each storage. The old format gives only their counts."""
    if id(part) in seen or not isinstance(part, PickledCall | dict | list | tuple):
        return
    seen.add(id(part))
    if isinstance(part, PickledCall) and type(part).name == "persistent" and part.args[0][0] == "storage":
        _, kind, key, *_ = part.args[0]
        name = _STORAGE_DTYPES[kind.name.rpartition(".")[2].removesuffix("Storage")]
        found[key] = dtypes.named(name).itemsize
    members = vars(part) if isinstance(part, PickledCall) else part
    for inner in members.values() if isinstance(members, dict) else members:
        _storages_in(inner, found, seen)


def _streamed(file: str, content: bytes) -> tuple[Any, Callable[[str], bytes]]:
    stream = io.BytesIO(content)
    if recorded(stream, "latin-1") != _OLD_MAGIC:
        raise DataError(f"{file} is a plain pickle, which gradcore never runs. Write it with torch.save.")
    _version, _machine, saved, keys = (recorded(stream, "latin-1") for _ in range(4))
    itemsizes: dict[str, int] = {}
    _storages_in(saved, itemsizes, set())
    storages = {key: stream.read(int.from_bytes(stream.read(8), "little") * itemsizes[key]) for key in keys}
    return saved, storages.__getitem__


def decoded(file: str, content: bytes, place: Callable[[Tensor, str], Tensor], trust: Trust) -> Any:
    saved, read = (_archived if content.startswith(b"PK") else _streamed)(file, content)
    return _Weights(file, read, place).build(saved)
