"""Saving to safetensors files, and loading those and PyTorch's. Loading a file runs no code from it.

Tensors are stored under their dotted paths, so a flat state dict is a plain safetensors file. The structure and the
other values are JSON in the file's metadata, under "gradcore", with a checksum of it all.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import IO, Any

from gradcore.core.devices import DeviceLike, backend_for
from gradcore.core.errors import DataError, DTypeError, GradcoreError
from gradcore.core.files import replacing
from gradcore.core.tensor import Tensor
from gradcore.serialization.trust import Trust, add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals

__all__ = ["add_safe_globals", "clear_safe_globals", "get_safe_globals", "load", "safe_globals", "save"]

File = str | os.PathLike[str] | IO[bytes]
Location = DeviceLike | Mapping[str, DeviceLike] | Callable[[Tensor, str], Tensor | None]

#: What reading a damaged file can raise, apart from the errors of the libraries that read it.
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, EOFError, RecursionError)


def save(obj: Any, f: File, *, pickle_protocol: int = 2, _use_new_zipfile_serialization: bool = True) -> None:
    """Write tensors, arrays, plain values and containers of them to a path, or to a file that is open for bytes.

    A whole module, or an object that holds settings, is stored as its class's name and its attributes. A tensor keeps
    `requires_grad`, its being a `Parameter`, and its tie to any other that shows the same elements. At a path, only a
    whole file replaces an old one. The other arguments are about PyTorch's format, and change nothing.
    """
    from gradcore.serialization import native

    if isinstance(f, str | os.PathLike):
        content = native.encoded(obj)
        with replacing(f) as partial:
            partial.write_bytes(content)
    elif hasattr(f, "write"):
        f.write(native.encoded(obj))
        getattr(f, "flush", bool)()
    else:
        raise DTypeError(f"save takes the object and then a path or an open file, not {type(f).__name__}.")


def _placer(map_location: Location) -> Callable[[Tensor, str], Tensor]:
    """What moves a tensor from the CPU, given the name of the device that it was saved from."""
    if isinstance(map_location, Mapping):
        return lambda x, saved_on: x.to(map_location.get(saved_on))
    if callable(map_location):
        return lambda x, saved_on: x if (moved := map_location(x, saved_on)) is None else moved
    device = backend_for("cpu" if map_location is None else map_location).device
    return lambda x, saved_on: x.to(device)


def _content(f: File) -> tuple[str, bytes]:
    if isinstance(f, str | os.PathLike):
        with open(f, "rb") as file:
            return os.fspath(f), file.read()
    if not hasattr(f, "read") or not isinstance(f.read(0), bytes):
        raise DTypeError(f'load takes a path, or a file that was opened with "rb", not {type(f).__name__}.')
    return str(getattr(f, "name", "the open file")), f.read()


def load(f: File, map_location: Location = None, *, weights_only: bool | None = None, mmap: bool | None = None) -> Any:
    """Read what `save` or `torch.save` wrote, or any safetensors file, onto a device: by default the CPU.

    Of PyTorch's files it reads tensors, arrays and plain values, but no whole model. Of its own, it also rebuilds
    modules, and what `safe_globals` lists; with `weights_only=False`, optimizers, data sets and the program's own
    classes and functions too. It imports nothing and calls no constructor. A damaged file raises `DataError`, as far
    as it can tell: files from before PyTorch 1.6, and other programs' safetensors, have no checksum. `mmap` changes
    nothing.
    """
    from gradcore.serialization import native, pytorch

    place, (name, content) = _placer(map_location), _content(f)
    if content.startswith(b"version https://git-lfs"):
        raise DataError(f"{name} is only Git LFS's pointer to a file. Fetch that with: git lfs pull")
    reader = pytorch if pytorch.recognises(content) else native
    try:
        return reader.decoded(name, content, place, Trust(name, own_code=weights_only is False))
    except GradcoreError:
        raise
    except (*_DAMAGE, *reader.ERRORS) as error:
        raise DataError(
            f"Cannot read {name}: it is damaged, or is neither a safetensors file nor one from torch.save ({error})."
        ) from None
