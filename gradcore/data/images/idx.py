"""The `idx` files that MNIST and its relatives come in, gzipped or not."""

from __future__ import annotations

import gzip
import re
from math import prod
from pathlib import Path

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import DataError
from gradcore.data.images.sets import Images, ImageSets, as_labels, as_pixels, reading

_NAME = re.compile(r"([^.].*)?(train|t10k|test)-(images|labels)[-.]idx\d-ubyte(\.gz)?", re.IGNORECASE)
_UNSIGNED_BYTES = b"\0\0\x08"


def is_idx(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name)) and path.is_file()


def read_idx(path: Path) -> HostArray:
    with reading(path, "an idx file"):
        data = path.read_bytes()
        # Browsers sometimes unpack a download and keep its name.
        data = data if data.startswith(_UNSIGNED_BYTES) or path.suffix.lower() != ".gz" else gzip.decompress(data)
        if len(data) < 4 or not data.startswith(_UNSIGNED_BYTES):
            raise ValueError("it does not start as one of unsigned bytes does")
        shape, start = tuple(np.frombuffer(data, ">u4", data[3], 4).tolist()), 4 + 4 * data[3]
        if len(data) - start != prod(shape):
            raise ValueError(f"its shape {shape} takes {prod(shape):,} bytes, but {len(data) - start:,} follow")
        return np.frombuffer(data, np.uint8, offset=start).reshape(shape).copy()


def read_idx_pixels(path: Path) -> HostArray:
    return as_pixels(read_idx(path), str(path), [])


def read_idx_folder(folder: Path) -> ImageSets:
    # A gzipped file and its unpacked copy may lie side by side; either will do.
    matches = {
        path: match for path in sorted(folder.iterdir()) if is_idx(path) and (match := _NAME.fullmatch(path.name))
    }
    if len(families := {match[1] or "" for match in matches.values()}) > 1:
        raise DataError(f"{folder} mixes idx files that start with {sorted(families)}. Give each set its own folder.")
    files = {(match[2].lower().replace("t10k", "test"), match[3].lower()): path for path, match in matches.items()}

    def read_part(part: str) -> Images:
        for kind in ("images", "labels"):
            if (part, kind) not in files:
                found = ", ".join(path.name for path in matches)
                raise DataError(f"{folder} lacks the idx file of {part} {kind}. Put it beside {found}.")
        pixels, labels = read_idx_pixels(files[part, "images"]), files[part, "labels"]
        return Images(pixels, as_labels(read_idx(labels), len(pixels), str(labels)))

    return ImageSets(read_part("train"), test=read_part("test") if any("test" in key for key in files) else None)
