"""Finding CuPy, a GPU, and the parts of NVIDIA's toolkit without which CuPy fails only once it is at work."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from numpy.lib import NumpyVersion

from gradcore.core.errors import DeviceError

_OLDEST_CUPY = "14.2"
_EXTRAS = '"gradcore[cuda13]", or "gradcore[cuda12]" if nvidia-smi shows CUDA 12'

_started_in: int | None = None


def refuse_forked() -> None:
    if _started_in not in (None, os.getpid()):
        raise DeviceError(
            "CUDA was started before this process was forked, and cannot be used in it. "
            'Start workers with multiprocessing\'s "spawn" method.'
        )


def _import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"failed to load ({str(error).strip()})"
        raise DeviceError(
            f'The device "cuda" needs CuPy, which {problem}. Run pip install {_EXTRAS}; or use the device "cpu".'
        ) from None
    if NumpyVersion(cupy.__version__) < f"{_OLDEST_CUPY}.0":
        raise DeviceError(
            f'The device "cuda" needs CuPy {_OLDEST_CUPY} or later, and this is {cupy.__version__}. '
            f'Run pip install --upgrade {_EXTRAS}; or use the device "cpu".'
        )
    return cupy


def load_cublas() -> Any:
    from cuda import pathfinder  # CuPy depends on it, and finds its own cuBLAS the same way.

    return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)


def _find_headers() -> None:
    from cuda import pathfinder

    if pathfinder.find_nvidia_header_directory("cudart") is None:
        raise FileNotFoundError("cuda_runtime.h is in no package or CUDA_PATH")


def _require_toolkit(cupy: Any) -> None:
    parts = {"NVRTC": lambda: cupy.cuda.nvrtc.getVersion(), "cuBLAS": load_cublas, "the CUDA headers": _find_headers}
    for name, load in parts.items():
        try:
            load()
        except (ImportError, OSError, RuntimeError) as error:
            reason = str(error).partition("\n")[0]
            raise DeviceError(
                f'CuPy cannot load {name} ({reason}). Run pip install "cupy-cuda13x[ctk]", '
                'or "cupy-cuda12x[ctk]" for CUDA 12; or use the device "cpu".'
            ) from None


def find() -> tuple[Any, int]:
    """CuPy and the number of GPUs, or an error that says what is missing."""
    global _started_in
    refuse_forked()
    cupy = _import_cupy()
    try:
        count, problem = cupy.cuda.runtime.getDeviceCount(), "the driver lists none"
    except RuntimeError as error:
        count, problem = 0, str(error)
    if not count:
        raise DeviceError(
            f"CuPy is installed, but finds no GPU ({problem}). "
            'Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES; or use the device "cpu".'
        )
    _started_in = os.getpid()
    _require_toolkit(cupy)
    return cupy, count
