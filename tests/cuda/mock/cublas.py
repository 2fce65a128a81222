"""cuBLAS in column-major NumPy: once as the backend loads it through ctypes, and once as CuPy's module."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tests.cuda.mock import machine
from tests.cuda.mock.native import Violation

#: By NVIDIA's names. A test holds them to its header.
CONSTANTS = {
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_32F_PEDANTIC": 69,
    "CUBLAS_COMPUTE_64F": 70,
    "CUBLAS_COMPUTE_64F_PEDANTIC": 71,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUBLAS_GEMM_DEFAULT": -1,
    "CUBLAS_GEMM_DEFAULT_TENSOR_OP": 99,
}
_SUCCESS, _INVALID_VALUE = 0, 7
_TF32 = CONSTANTS["CUBLAS_COMPUTE_32F_FAST_TF32"]
_ALGORITHMS = CONSTANTS["CUBLAS_GEMM_DEFAULT"], CONSTANTS["CUBLAS_GEMM_DEFAULT_TENSOR_OP"]
#: By `cudaDataType`.
_ELEMENTS: dict[int, Any] = {0: ctypes.c_float, 1: ctypes.c_double}
#: The element type that goes with each compute type. CuPy gives an element type as the compute type too.
_COMPUTES = {value: int("64F" in name) for name, value in CONSTANTS.items() if "COMPUTE" in name} | {0: 0, 1: 1}


@dataclass
class _Handle:
    device: int
    stream: int = 0
    workspace: tuple[int, int] | None = None


class Gemm(NamedTuple):
    """The parameters of cublasGemmStridedBatchedEx, by NVIDIA's names."""

    handle: int
    transa: int
    transb: int
    m: int
    n: int
    k: int
    alpha: int
    A: int
    Atype: int
    lda: int
    strideA: int
    B: int
    Btype: int
    ldb: int
    strideB: int
    beta: int
    C: int
    Ctype: int
    ldc: int
    strideC: int
    batchCount: int
    computeType: int
    algo: int

    def is_valid(self) -> bool:
        heights = self.k if self.transa else self.m, self.n if self.transb else self.k, self.m
        return (
            {self.transa, self.transb} <= {0, 1}
            and min(self.m, self.n, self.k, self.batchCount) >= 0
            and all(ld >= max(height, 1) for ld, height in zip((self.lda, self.ldb, self.ldc), heights, strict=True))
            and {self.Atype, self.Btype, self.Ctype} == {_COMPUTES.get(self.computeType)}
            and self.algo in _ALGORITHMS
        )

    def _stack(self, address: int, leading: int, stride: int, flip: int, rows: int, columns: int) -> NDArray[Any]:
        strides = (stride, leading, 1) if flip else (stride, 1, leading)
        return machine.view(address, _ELEMENTS[self.Ctype], (self.batchCount, rows, columns), strides)

    @np.errstate(all="ignore")
    def run(self, alpha: float, beta: float) -> None:
        a = self._stack(self.A, self.lda, self.strideA, self.transa, self.m, self.k)
        b = self._stack(self.B, self.ldb, self.strideB, self.transb, self.k, self.n)
        c = self._stack(self.C, self.ldc, self.strideC, 0, self.m, self.n)
        if np.shares_memory(c, a) or np.shares_memory(c, b):
            raise Violation("The result of a cuBLAS product overlaps an operand.")
        if self.computeType == _TF32:
            a, b = (((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for x in (a, b))
        c[...] = alpha * (a @ b) + (beta * c if beta else 0)


def cublasCreate_v2(place: int) -> int:
    machine.refuse_during_capture()
    ctypes.c_void_p.from_address(place).value = machine.new_handle(_Handle(machine.current.device))
    return _SUCCESS


def cublasSetStream_v2(handle: int, stream: int) -> int:
    state = machine.find(_Handle, handle)
    state.stream, state.workspace = stream, None
    return _SUCCESS


def cublasSetWorkspace_v2(handle: int, address: int, nbytes: int) -> int:
    machine.find(_Handle, handle).workspace = address, nbytes
    return _INVALID_VALUE if address % 256 else _SUCCESS


def cublasGemmStridedBatchedEx(*arguments: int) -> int:
    gemm = Gemm(*arguments)
    handle = machine.find(_Handle, gemm.handle)
    if handle.device != machine.current.device:
        raise Violation(f"A cuBLAS handle of device {handle.device} was used on device {machine.current.device}.")
    if not gemm.is_valid():
        return _INVALID_VALUE
    if handle.workspace is None and machine.stream_of(handle.stream).captured is not None:
        raise Violation("cuBLAS has no workspace, so it would allocate one during the capture.")
    alpha, beta = (_ELEMENTS[gemm.Ctype].from_address(place).value for place in (gemm.alpha, gemm.beta))
    workspace = handle.workspace or (0, 0)

    def work() -> None:
        machine.require_live(*workspace, handle.device)
        gemm.run(alpha, beta)

    machine.submit(handle.stream, work, "products")
    return _SUCCESS


def cublasGemmEx(*given: int) -> int:
    head, a, b, beta, c, tail = given[:7], given[7:10], given[10:13], given[13], given[14:17], given[17:]
    return cublasGemmStridedBatchedEx(*head, *a, 0, *b, 0, beta, *c, 0, 1, *tail)


class _Function:
    """One of the shared library's. Its arguments pass through C, as the types that its caller declares."""

    argtypes: tuple[Any, ...]

    def __init__(self, function: Callable[..., int]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> int:
        received: list[int | None] = []
        if len(arguments) != len(self.argtypes):
            raise Violation(f"{self._function.__name__} got {len(arguments)} arguments.")
        ctypes.CFUNCTYPE(None, *self.argtypes)(lambda *values: received.extend(values))(*arguments)
        return self._function(*[value or 0 for value in received])


def library() -> SimpleNamespace:
    functions = cublasCreate_v2, cublasSetStream_v2, cublasSetWorkspace_v2, cublasGemmEx, cublasGemmStridedBatchedEx
    return SimpleNamespace(**{function.__name__: _Function(function) for function in functions})


def module_for_cupy() -> ModuleType:
    """In place of `cupy_backends.cuda.libs.cublas`."""

    def on_current_stream(function: Callable[..., int]) -> Callable[..., None]:
        def call(handle: int, *arguments: int) -> None:
            machine.refuse_during_capture()  # As CuPy does.
            cublasSetStream_v2(handle, import_module("cupy.cuda").get_current_stream().ptr)
            if function(handle, *arguments):
                raise Violation(f"cuBLAS refused the arguments of {function.__name__}{arguments}.")

        return call

    module = ModuleType("cupy_backends.cuda.libs.cublas")
    vars(module).update(
        CONSTANTS,
        create=lambda: machine.new_handle(_Handle(machine.current.device)),
        destroy=lambda handle: None,
        gemmEx=on_current_stream(cublasGemmEx),
        gemmStridedBatchedEx=on_current_stream(cublasGemmStridedBatchedEx),
        sgemmBatched=on_current_stream(_by_pointers(0)),
        dgemmBatched=on_current_stream(_by_pointers(1)),
    )
    return module


def _by_pointers(kind: int) -> Callable[..., int]:
    """cublas<t>gemmBatched, which finds each matrix through an array of addresses."""

    def gemm_batched(*given: int) -> int:
        head, (a, lda, b, ldb, beta, c, ldc, count) = given[:7], given[7:]
        addresses = zip(*(machine.view(array, "int64", (count,)).tolist() for array in (a, b, c)), strict=True)
        calls = [(a, kind, lda, b, kind, ldb, beta, c, kind, ldc, kind, _ALGORITHMS[0]) for a, b, c in addresses]
        return max((cublasGemmEx(*head, *call) for call in calls), default=_SUCCESS)

    return gemm_batched
