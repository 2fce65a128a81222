"""The safetensors container, and the header that `save` puts in it."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.core.tensor import Tensor
from gradcore.serialization.elements import taken_over, vector
from gradcore.serialization.structure import FORMAT_VERSION, StructureDecoder, StructureEncoder
from gradcore.serialization.trust import Trust

ERRORS = (safetensors.SafetensorError,)

_DTYPES = {"BOOL": "bool", "BF16": "bfloat16"} | {f"F{bits}": f"float{bits}" for bits in (16, 32, 64)}
_DTYPES |= {f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)} | {f"U{bits}": f"uint{bits}" for bits in (8, 16, 32)}


def _checksum(structure: Any, stored: Mapping[str, HostArray]) -> int:
    names = sorted(stored)
    total = zlib.crc32(json.dumps([structure, [(stored[n].dtype.name, stored[n].shape) for n in names]]).encode())
    for name in names:
        total = zlib.crc32(stored[name].reshape(-1).view(np.uint8).data, total)
    return total


def encoded(obj: Any) -> bytes:
    encoder = StructureEncoder(_DTYPES.values())
    structure, stored = encoder.encode(obj, ""), encoder.stored
    # One key only: safetensors writes several in any order, and equal states should give equal files.
    header = {"version": encoder.version, "structure": structure, "crc32": _checksum(structure, stored)}
    return safetensors.numpy.save(stored, {"gradcore": json.dumps(header)})


def _stored(file: str, content: bytes) -> dict[str, HostArray]:
    stored = {}
    for name, entry in sorted(safetensors.deserialize(content)):  # type: ignore[no-untyped-call, unused-ignore]
        if (kind := entry["dtype"]) not in _DTYPES:
            raise DataError(f"{file} holds {name!r} as {kind}, which gradcore cannot read. Save it as float32.")
        stored[name] = vector(_DTYPES[kind], entry["data"]).reshape(entry["shape"])
    return stored


def _header(file: str, content: bytes) -> Any:
    """What `save` said of the file, or None if it is another program's."""
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}
    if "gradcore" not in metadata:
        if any(text.startswith('{"version": ') and '"crc32": ' in text for text in metadata.values()):
            raise DataError(f"{file} is damaged: its description has lost its name. Restore it from a copy.")
        return None
    header = json.loads(metadata["gradcore"])
    if header["version"] > FORMAT_VERSION:
        raise DataError(f"{file} has format version {header['version']}. Upgrade gradcore to read it.")
    if header["version"] < 1:
        raise ValueError(f"there is no format {header['version']}")
    return header


def decoded(file: str, content: bytes, place: Callable[[Tensor, str], Tensor], trust: Trust) -> Any:
    stored = _stored(file, content)
    if (header := _header(file, content)) is None:
        return {name: place(taken_over(array), "cpu") for name, array in stored.items()}
    if header["crc32"] != _checksum(header["structure"], stored):
        raise DataError(f"{file} is damaged: it does not match its checksum. Restore it from a copy.")
    return StructureDecoder(stored, place, trust).decode(header["structure"])
