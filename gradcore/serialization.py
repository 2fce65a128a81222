"""Nested state dicts in one safetensors file. Nothing is pickled, so loading a file runs no code.

Tensors are stored under their dotted paths, so a flat state dict is a plain safetensors file. The structure and the
other values are JSON in the file's metadata, under "gradcore", with a checksum of it all.
"""

from __future__ import annotations

import functools
import json
import math
import os
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.devices import DeviceLike, backend_for
from gradcore.core.errors import DataError, DTypeError, GradcoreError
from gradcore.core.files import replacing
from gradcore.core.storage import holding
from gradcore.core.tensor import Tensor, over
from gradcore.nn.parameter import Parameter
from gradcore.ops.conversion import to
from gradcore.ops.create import asarray

FORMAT_VERSION = 1
#: For each dtype of safetensors that can be read, the one of ours that holds all its values.
_STORED_DTYPES = {"BOOL": "bool", "U8": "uint8", "U16": "int32", "U32": "int64"}
_STORED_DTYPES |= {"I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64"}
_STORED_DTYPES |= {"BF16": "float32", "F16": "float32", "F32": "float32", "F64": "float64"}


class _Arrays(dict[str, HostArray]):
    """The arrays of a file that is being written, by name."""

    def __init__(self) -> None:
        self._first_names: dict[object, str] = {}

    def entry_for(self, value: Tensor | HostArray, path: str) -> dict[str, Any]:
        name = path or "tensor"
        while name in self or name == "__metadata__":
            name += "_"
        self[name] = np.asarray(asarray(value).numpy(), order="C")
        if not isinstance(value, Tensor):
            return {"array": name}
        first = self._first_names.setdefault((value._storage, value._form), name)
        traits = {
            "shares": first != name and first,
            "parameter": isinstance(value, Parameter),
            "requires_grad": value.requires_grad,
        }
        return {"tensor": name} | {trait: setting for trait, setting in traits.items() if setting}


def _encode(value: Any, path: str, arrays: _Arrays) -> Any:
    if isinstance(value, Tensor | np.ndarray):
        return arrays.entry_for(value, path)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    prefix = f"{path}." if path else ""
    if isinstance(value, Mapping):
        return {"dict": [[_encode(k, path, arrays), _encode(v, f"{prefix}{k}", arrays)] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        items = [_encode(item, f"{prefix}{n}", arrays) for n, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    raise DTypeError(
        f"Cannot save the {type(value).__name__} at {path or 'the top'!r}. Save its state_dict(): only tensors, "
        "numbers, strings and None are stored, in dicts, lists and tuples."
    )


def _decode(encoded: Any, arrays: Mapping[str, HostArray], placed: Callable[[str], Tensor]) -> Any:
    match encoded:
        case {"tensor": name}:
            values, tracked = placed(encoded.get("shares", name)).detach(), encoded.get("requires_grad", False)
            return Parameter(values, tracked) if encoded.get("parameter") else values.requires_grad_(tracked)
        case {"array": name}:
            return arrays[name]
        case {"float": text}:
            return float(text)
        case {"dict": pairs}:
            return {_decode(key, arrays, placed): _decode(value, arrays, placed) for key, value in pairs}
        case {"tuple": items}:
            return tuple(_decode(items, arrays, placed))
        case list():
            return [_decode(item, arrays, placed) for item in encoded]
        case dict():
            raise ValueError(f"unknown entry {list(encoded)}")
    return encoded


def _checksum(structure: Any, arrays: Mapping[str, HostArray]) -> int:
    names = sorted(arrays)
    total = zlib.crc32(json.dumps([structure, [(arrays[n].dtype.name, arrays[n].shape) for n in names]]).encode())
    for name in names:
        total = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, total)
    return total


def save(obj: Any, f: str | os.PathLike[str]) -> None:
    """Write tensors, arrays, numbers, strings and None, nested in dicts, lists and tuples, to the path `f`.

    A tensor keeps `requires_grad`, its being a `Parameter`, and its tie to any other that shows the same elements. Only
    a whole file replaces an old one.
    """
    import safetensors.numpy

    arrays = _Arrays()
    structure = _encode(obj, "", arrays)
    # One key only: safetensors writes several in any order, and equal states should give equal files.
    header = {"version": FORMAT_VERSION, "structure": structure, "crc32": _checksum(structure, arrays)}
    with replacing(f) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays, {"gradcore": json.dumps(header)}))


def _read(path: str) -> tuple[dict[str, str], dict[str, HostArray]]:
    """A file's metadata, and its arrays in dtypes that gradcore has."""
    import safetensors

    with safetensors.safe_open(path, "numpy") as file:  # type: ignore[no-untyped-call, unused-ignore]
        metadata = file.metadata() or {}
        kinds = {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
        for name, kind in kinds.items():
            if kind not in _STORED_DTYPES:
                raise DataError(f"{path} holds {name!r} as {kind}, which gradcore cannot read. Save it as float32.")
        arrays = {name: file.get_tensor(name) for name, kind in kinds.items() if kind != "BF16"}
    if "BF16" in kinds.values():  # NumPy has no bfloat16, which is the upper half of a float32.
        for name, stored in safetensors.deserialize(Path(path).read_bytes()):  # type: ignore[no-untyped-call, unused-ignore]
            if kinds[name] == "BF16":
                bits = np.frombuffer(stored["data"], "<u2").astype(np.uint32) << 16
                arrays[name] = bits.view(np.float32).reshape(stored["shape"])
    return metadata, {name: arrays[name].astype(_STORED_DTYPES[kind], copy=False) for name, kind in kinds.items()}


def _header(path: str, metadata: Mapping[str, str]) -> Any:
    """What `save` said of the file, or None if it is another program's."""
    if "gradcore" not in metadata:
        if any(text.startswith('{"version": ') and '"crc32": ' in text for text in metadata.values()):
            raise DataError(f"{path} is damaged: its description has lost its name. Restore it from a copy.")
        return None
    header = json.loads(metadata["gradcore"])
    if header["version"] > FORMAT_VERSION:
        raise DataError(f"{path} has format version {header['version']}. Upgrade gradcore to read it.")
    if header["version"] < 1:
        raise ValueError(f"there is no format {header['version']}")
    return header


def load(f: str | os.PathLike[str], map_location: DeviceLike = None, *, weights_only: bool = True) -> Any:
    """Read what `save` wrote, or any safetensors file, onto a device: by default the CPU.

    `bfloat16` and `float16` become `float32`, with the same values. A damaged file raises `DataError`. `weights_only`
    changes nothing, since no file is ever unpickled.
    """
    import safetensors

    backend_for(map_location)
    with open(f, "rb"):  # For the usual errors about missing files and folders.
        pass
    try:
        metadata, arrays = _read(os.fspath(f))
        placed = functools.cache(lambda name: to(over(holding(arrays[name]), backend_for(None)), device=map_location))
        if (header := _header(os.fspath(f), metadata)) is None:
            return {name: placed(name) for name in arrays}
        if header["crc32"] != _checksum(header["structure"], arrays):
            raise DataError(f"{os.fspath(f)} is damaged: it does not match its checksum. Restore it from a copy.")
        return _decode(header["structure"], arrays, placed)
    except GradcoreError:
        raise
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"Cannot read {os.fspath(f)}: it is damaged, or not a safetensors file ({error}). "
            "Pickles, such as torch.save writes, are never loaded: use safetensors.torch.save_file."
        ) from None
