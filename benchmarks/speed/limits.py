"""What this machine's cores can do at best."""

import ctypes
import math
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.speed.contenders import Imperative
from gradcore.compiler.program import Contraction

#: AdamW reads four float32 arrays and writes three.
BYTES_PER_PARAMETER = 28


def _best_seconds(job, threads):
    best = np.inf
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(15):
            started = time.perf_counter()
            list(pool.map(job, range(threads)))
            best = min(best, time.perf_counter() - started)
    return best


def measure(threads, parameters):
    """Floating-point operations per second, and bytes per second."""
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), f"{folder}/limits.so"
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", built], check=True)
        library = ctypes.CDLL(built)
    library.multiply_add.restype = ctypes.c_double

    def multiply_add(_):
        return library.multiply_add(ctypes.c_long(10**7), (ctypes.c_float * 3)(0.5, 1, 0))

    share = parameters // threads
    arrays = [np.ones((threads, share), "float32") for _ in range(4)]

    def stream(thread):
        library.stream(ctypes.c_long(share), *(ctypes.c_void_p(array[thread].ctypes.data) for array in arrays))

    flops = threads * multiply_add(0) / _best_seconds(multiply_add, threads)
    return flops, threads * share * BYTES_PER_PARAMETER / _best_seconds(stream, threads)


def matrix_flops(workload):
    """The floating-point operations in one step's matrix products and convolutions."""
    contender = Imperative("gradcore compile", workload, "cpu")
    contender.first_step()
    products = [k for program in contender.step._programs for k in program.kernels if isinstance(k, Contraction)]
    return sum(
        2 * k.accesses[2].layout.size * math.prod(k.accesses[1].layout.shape[k.batch :][: k.depth]) for k in products
    )
