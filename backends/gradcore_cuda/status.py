"""What a GPU is, and how full, for `gradcore.cuda`."""

from __future__ import annotations

from typing import Any

from gradcore_cuda.backend import CudaBackend


def properties(backend: CudaBackend) -> dict[str, Any]:
    found = backend.cupy.cuda.runtime.getDeviceProperties(backend.gpu.index)
    major, minor = divmod(backend.gpu.capability(), 10)
    return {"name": found["name"].decode(), "total_memory": found["totalGlobalMem"], "major": major, "minor": minor}


def memory(backend: CudaBackend) -> dict[str, int]:
    with backend.gpu.active():
        pool, (free, total) = backend.cupy.get_default_memory_pool(), backend.cupy.cuda.runtime.memGetInfo()
        return {"allocated": pool.used_bytes(), "reserved": pool.total_bytes(), "free": free, "total": total}


def release(backend: CudaBackend) -> None:
    with backend.gpu.active():
        backend.cupy.get_default_memory_pool().free_all_blocks()
