"""Nested state dicts in one safetensors file. Nothing is pickled, so loading a file runs no code.

Tensors are stored under their dotted paths, so a flat state dict is a plain safetensors file. The structure and the
other values are JSON in the file's metadata, under "gradcore", with a checksum of it all.
"""

from __future__ import annotations

import json
import math
import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.devices import DeviceLike, backend_for
from gradcore.core.errors import DataError, DTypeError, GradcoreError
from gradcore.core.files import replacing
from gradcore.core.tensor import Tensor
from gradcore.ops.create import asarray

FORMAT_VERSION = 1


def _encode(value: Any, path: str, arrays: dict[str, HostArray]) -> Any:
    if isinstance(value, Tensor | np.ndarray):
        name = path or "tensor"
        while name in arrays or name == "__metadata__":
            name += "_"
        arrays[name] = np.asarray(asarray(value).numpy(), order="C")
        return {"tensor" if isinstance(value, Tensor) else "array": name}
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


def _decode(encoded: Any, arrays: Mapping[str, HostArray], device: DeviceLike) -> Any:
    match encoded:
        case {"tensor": name}:
            return asarray(arrays[name], device=device)
        case {"array": name}:
            return arrays[name]
        case {"float": text}:
            return float(text)
        case {"dict": pairs}:
            return {_decode(key, arrays, device): _decode(value, arrays, device) for key, value in pairs}
        case {"tuple": items}:
            return tuple(_decode(items, arrays, device))
        case list():
            return [_decode(item, arrays, device) for item in encoded]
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

    Only a whole file replaces an old one.
    """
    import safetensors.numpy

    arrays: dict[str, HostArray] = {}
    structure = _encode(obj, "", arrays)
    # One key only: safetensors writes several in any order, and equal states should give equal files.
    header = {"version": FORMAT_VERSION, "structure": structure, "crc32": _checksum(structure, arrays)}
    with replacing(f) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays, {"gradcore": json.dumps(header)}))


def load(f: str | os.PathLike[str], map_location: DeviceLike = None, *, weights_only: bool = True) -> Any:
    """Read what `save` wrote, or any safetensors file, onto a device: by default the CPU.

    A damaged file raises `DataError`. `weights_only` changes nothing, since no file is ever unpickled.
    """
    import safetensors

    backend_for(map_location)
    with open(f, "rb"):  # For the usual errors about missing files and folders.
        pass
    try:
        with safetensors.safe_open(os.fspath(f), "numpy") as file:  # type: ignore[no-untyped-call, unused-ignore]
            description = (file.metadata() or {}).get("gradcore")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if description is None:
            return {name: asarray(array, device=map_location) for name, array in arrays.items()}
        header = json.loads(description)
        if header["version"] > FORMAT_VERSION:
            raise DataError(f"{os.fspath(f)} has format version {header['version']}. Upgrade gradcore to read it.")
        if header["crc32"] != _checksum(header["structure"], arrays):
            raise DataError(f"{os.fspath(f)} is damaged: it does not match its checksum. Restore it from a copy.")
        return _decode(header["structure"], arrays, map_location)
    except GradcoreError:
        raise
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"Cannot read {os.fspath(f)}: it is damaged, or not a safetensors file of supported dtypes ({error}). "
            "Pickles, such as torch.save writes, are never loaded: use safetensors.torch.save_file."
        ) from None
