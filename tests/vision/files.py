"""Writers of the forms of image data, for images of (count, channels, height, width)."""

import gzip
import struct

import numpy as np

from tests import needs


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def write_idx(path, array):
    data = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def write_batch(path, images, labels):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(bytes([label]) + image.tobytes() for image, label in zip(images, labels, strict=True)))


def picture(image):
    return needs.module("PIL.Image").fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))


def write_pictures(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        picture(image).save(folder / label / f"{number:03}.png")
