"""TensorBoard's event files: protocol buffers in checksummed records."""

from __future__ import annotations

import itertools
import os
import socket
import struct
import time
from pathlib import Path

_files_opened = itertools.count()


def _varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def field(number: int, value: int | float | str | bytes) -> bytes:
    """One field of a message. A float is a double, and an inner message is its fields, joined."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 1) + struct.pack("<d", value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def single(number: int, value: float) -> bytes:
    """A field that is a 32-bit float."""
    too_large = abs(value) > 3.4028235e38
    return _varint(number << 3 | 5) + struct.pack("<f", value * float("inf") if too_large else value)


def _remainder(byte: int) -> int:
    for _ in range(8):
        byte = byte >> 1 ^ 0x82F63B78 * (byte & 1)
    return byte


_REMAINDERS = [_remainder(byte) for byte in range(256)]


def _checked(content: bytes) -> bytes:
    """The bytes, and then their CRC-32C, rotated and shifted as the format asks."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc = _REMAINDERS[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return content + struct.pack("<I", (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF)


class EventFile:
    """A new file in a folder. Each event is written through, so none is lost if the file is never closed."""

    def __init__(self, folder: str, suffix: str) -> None:
        os.makedirs(folder, exist_ok=True)
        unique = f"{int(time.time()):010}.{socket.gethostname()}.{os.getpid()}.{next(_files_opened)}"
        self._path = Path(folder, f"events.out.tfevents.{unique}{suffix}").absolute()
        self.write(field(3, "brain.Event:2"))

    def write(self, content: bytes, step: int | None = None, walltime: float | None = None) -> None:
        event = field(1, float(time.time() if walltime is None else walltime)) + field(2, int(step or 0)) + content
        with self._path.open("ab") as file:
            file.write(_checked(struct.pack("<Q", len(event))) + _checked(event))
