"""cuBLAS through ctypes, with a handle of our own. CuPy refuses to call it while a stream is being captured."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any

from gradcore.core.errors import DeviceError, OutOfMemoryError
from gradcore_cuda import installation
from gradcore_cuda.gpu import Gpu
from gradcore_cuda.products import Product, as_matrices

CUDA_R_32F, CUDA_R_64F = 0, 1
CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 70, 77
CUBLAS_GEMM_DEFAULT = -1
CUBLAS_STATUS_ALLOC_FAILED = 3

_HEAD = (c_void_p, c_int, c_int, c_int, c_int, c_int, c_void_p)
_MATRIX = (c_void_p, c_int, c_int)
_STACK = (*_MATRIX, c_longlong)
#: Each returns a status.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmEx": (*_HEAD, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int),
    "cublasGemmStridedBatchedEx": (*_HEAD, *_STACK, *_STACK, c_void_p, *_STACK, c_int, c_int, c_int),
}
#: What NVIDIA recommends for Hopper. With a workspace of ours, cuBLAS allocates nothing during capture.
_WORKSPACE_BYTES = 32 << 20


class Cublas:
    """One device's handle. Its device must be current."""

    def __init__(self, gpu: Gpu) -> None:
        self._library = installation.load_cublas()
        for name, arguments in SIGNATURES.items():
            getattr(self._library, name).argtypes = arguments
        self._workspace = gpu.allocate(_WORKSPACE_BYTES)
        self._handle = c_void_p()
        self._stream: int | None = None
        self._call("cublasCreate_v2", ctypes.byref(self._handle))

    def _call(self, name: str, *arguments: Any) -> None:
        status = getattr(self._library, name)(*arguments)
        if status == CUBLAS_STATUS_ALLOC_FAILED:
            raise OutOfMemoryError("The GPU is too full for cuBLAS. Use a smaller batch or model.")
        if status:
            raise DeviceError(f"{name} failed with status {status}. Set CUBLAS_LOGINFO_DBG=1 to see its arguments.")

    def multiply(self, product: Product, addresses: Sequence[int], tf32: bool, stream: Any) -> None:
        if stream.ptr != self._stream:
            # In this order, because setting the stream drops the workspace.
            self._call("cublasSetStream_v2", self._handle, stream.ptr)
            self._call("cublasSetWorkspace_v2", self._handle, self._workspace.ptr, _WORKSPACE_BYTES)
            self._stream = stream.ptr
        (count, rows, depth), columns = product.accesses[0].layout.shape, product.accesses[1].layout.shape[2]
        is_double = product.accesses[0].buffer.dtype == "float64"
        number, element = (ctypes.c_double, CUDA_R_64F) if is_double else (ctypes.c_float, CUDA_R_32F)
        compute = CUBLAS_COMPUTE_64F if is_double else CUBLAS_COMPUTE_32F_FAST_TF32 if tf32 else CUBLAS_COMPUTE_32F
        ops, operands = [], []
        for access, address in zip(product.accesses, addresses, strict=True):
            matrices = as_matrices(access)
            assert matrices is not None
            ops.append(CUBLAS_OP_T if matrices.transposed else CUBLAS_OP_N)
            operands.append([address, element, matrices.leading, *[matrices.stride] * (count > 1)])
        a, b, c = operands
        alpha, beta = ctypes.byref(number(1)), ctypes.byref(number(0))
        # cuBLAS is column-major, so it sees each of our matrices transposed: it is asked for c' = b' a'.
        arguments = self._handle, ops[1], ops[0], columns, rows, depth, alpha, *b, *a, beta, *c
        if count > 1:
            self._call("cublasGemmStridedBatchedEx", *arguments, count, compute, CUBLAS_GEMM_DEFAULT)
        else:
            self._call("cublasGemmEx", *arguments, compute, CUBLAS_GEMM_DEFAULT)
