"""A column-major stand-in for cuBLAS, called through the backend's own ctypes argument lists."""

import ctypes
from types import SimpleNamespace

import numpy as np

from gradcore_cuda.cublas import SIGNATURES
from tests.cuda.standin import machine

_INVALID_VALUE = 7
_ELEMENTS = {0: ctypes.c_float, 1: ctypes.c_double}
#: The element type that goes with each compute type.
_COMPUTES = {68: 0, 70: 1, 77: 0}
#: Those of cublasGemmStridedBatchedEx, by NVIDIA's names.
GEMM_PARAMETERS = [
    *("handle", "transa", "transb", "m", "n", "k", "alpha", "A", "Atype", "lda", "strideA"),
    *("B", "Btype", "ldb", "strideB", "beta", "C", "Ctype", "ldc", "strideC", "batchCount", "computeType", "algo"),
]


def _stack(address, element, leading, stride, count, rows, columns):
    nbytes = ((count - 1) * stride + (columns - 1) * leading + rows) * ctypes.sizeof(element)
    live = list(machine.allocations.items())
    assert any(start <= address and address + nbytes <= start + size for start, size in live), "outside live memory"
    strides = np.multiply([stride, 1, leading], ctypes.sizeof(element))
    return np.ndarray((count, rows, columns), element, (ctypes.c_char * nbytes).from_address(address), 0, strides)


def _in_tf32(values):
    return (values.view(np.uint32) & 0xFFFFE000).view(np.float32)


class _Cublas:
    def __init__(self):
        self.handles = []

    def cublasCreate_v2(self, handle):
        self.handles.append(SimpleNamespace(device=machine.current.device, stream=0, workspace=None))
        ctypes.c_void_p.from_address(handle).value = len(self.handles)
        return 0

    def cublasSetStream_v2(self, handle, stream):
        vars(self.handles[handle - 1]).update(stream=stream or 0, workspace=None)
        return 0

    def cublasSetWorkspace_v2(self, handle, workspace, nbytes):
        self.handles[handle - 1].workspace = workspace
        return _INVALID_VALUE if workspace % 256 else 0

    def cublasGemmEx(self, *given):
        head, a, b, beta, c, tail = given[:7], given[7:10], given[10:13], given[13], given[14:17], given[17:]
        return self.cublasGemmStridedBatchedEx(*head, *a, 0, *b, 0, beta, *c, 0, 1, *tail)

    def cublasGemmStridedBatchedEx(self, *arguments):
        given = dict(zip(GEMM_PARAMETERS, arguments, strict=True))
        handle, count, compute = self.handles[given["handle"] - 1], given["batchCount"], given["computeType"]
        flip_a, flip_b, m, n, k = (given[name] for name in ("transa", "transb", "m", "n", "k"))
        operands = [[given[name] for name in (x, f"{x}type", f"ld{x.lower()}", f"stride{x}")] for x in "ABC"]
        shapes = [(k, m) if flip_a else (m, k), (n, k) if flip_b else (k, n), (m, n)]
        for (_, kind, leading, _), (rows, _) in zip(operands, shapes, strict=True):
            if leading < rows or kind != _COMPUTES[compute]:
                return _INVALID_VALUE
        if handle.workspace is None or handle.device != machine.current.device:
            return _INVALID_VALUE
        element = _ELEMENTS[_COMPUTES[compute]]
        alpha, beta = (element.from_address(given[name]).value for name in ("alpha", "beta"))

        @np.errstate(all="ignore")
        def run():
            a, b, c = (
                _stack(address, element, leading, stride, count, *shape)
                for (address, _, leading, stride), shape in zip(operands, shapes, strict=True)
            )
            a, b = map(_in_tf32, (a, b)) if compute == 77 else (a, b)
            c[...] = alpha * ((a.mT if flip_a else a) @ (b.mT if flip_b else b)) + (beta * c if beta else 0)

        machine.Stream.by_address[handle.stream].submit(run, "products")
        return 0


def library():
    """ctypes swallows a callback's exception, so it is kept and raised once the call is over."""
    cublas = _Cublas()

    def through_c(name):
        raised = []

        def guarded(*arguments):
            try:
                return getattr(cublas, name)(*arguments)
            except Exception as error:
                raised.append(error)
                return 0

        def call(*arguments, function=ctypes.CFUNCTYPE(ctypes.c_int, *SIGNATURES[name])(guarded)):  # noqa: B008
            assert len(arguments) == len(SIGNATURES[name])
            status = function(*arguments)
            if raised:
                raise raised.pop()
            return status

        return call

    return SimpleNamespace(**{name: through_c(name) for name in SIGNATURES})
