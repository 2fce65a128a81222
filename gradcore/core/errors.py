"""Every error that gradcore raises on purpose. Each is also the built-in type that fits."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

#: Our packages, and the modules whose decorators stand between our functions.
_OURS = "gradcore.", "gradcore_cpu.", "gradcore_cuda.", "contextlib.", "functools.", "numpy._core._ufunc_config."


class GradcoreError(Exception):
    """The base of all gradcore errors."""


class ArgumentError(GradcoreError, ValueError):
    """An argument has a value that is invalid or not supported."""


class ShapeError(GradcoreError, ValueError, RuntimeError):
    """Shapes do not fit together. It has the base that PyTorch scripts catch, too."""


class DTypeError(GradcoreError, TypeError):
    """A value has the wrong type or dtype."""


class OutOfRangeError(GradcoreError, IndexError, ValueError, RuntimeError):
    """An index, label or dimension is out of range, or a value is, such as an integer divisor of 0."""


class DeviceError(GradcoreError, RuntimeError):
    """A device is missing, or tensors are on different devices."""


class AutogradError(GradcoreError, RuntimeError):
    """A gradient cannot be computed."""


class ArenaError(GradcoreError, RuntimeError):
    """Arena memory was used after its rewind, or a rewind would free something live."""


class OutOfMemoryError(ArenaError, MemoryError):
    """An arena reached its cap, or the device is full."""


class CompileError(GradcoreError, RuntimeError):
    """Generated code was asked for and there is none, or it disagrees with running op by op."""


class ExportError(GradcoreError, RuntimeError):
    """A model cannot be written as ONNX or C, or the file would not give its results."""


class StateError(GradcoreError, ValueError, RuntimeError):
    """A state dict does not fit the object that it is loaded into."""


class DataError(GradcoreError, ValueError):
    """A file or data set cannot be read as what it was given as."""


class GradcoreWarning(UserWarning):
    """Results are right, but something deserves attention, such as a missing C compiler."""


@contextmanager
def needing_memory(purpose: str, advice: str) -> Iterator[None]:
    """Say what memory was wanted for, if it runs out. An allocator knows only the size."""
    try:
        yield
    except MemoryError as error:
        detail = f" ({str(error).rstrip('.')})" if str(error) else ""
        raise OutOfMemoryError(f"Out of memory for {purpose}{detail}. {advice}") from error


def users_frame() -> tuple[FrameType, int]:
    """The innermost frame that is not gradcore's, and its `stacklevel` for the caller."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and f"{frame.f_globals.get('__name__')}.".startswith(_OURS):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str) -> None:
    """A warning that points at the user's line, however deep in the tape it arises."""
    warnings.warn(message, GradcoreWarning, stacklevel=users_frame()[1])
