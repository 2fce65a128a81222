"""Loading the native functions that a program calls, and compiling only those that this process has not met."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

from gradcore.compiler.program import Contraction
from gradcore_cpu import toolchain
from gradcore_cpu.kernels import Generated, Launch, flattened, source_of
from gradcore_cpu.threads import get_num_threads
from gradcore_cpu.toolchain import Toolchain

#: Fewer kernels do not repay starting a compiler of their own.
_FEWEST_IN_A_LIBRARY = 8
#: The runtime and the libraries of products that are loaded, by name.
_lasting: dict[tuple[Toolchain, str], ctypes.CDLL] = {}


class Libraries(NamedTuple):
    runtime: ctypes.CDLL
    products: dict[str, ctypes.CDLL]
    #: By name. Each keeps its library loaded.
    kernels: dict[str, Any]


class _Kernel:
    function: Any = None


@lru_cache(maxsize=2048)
def _kernel(compiler: Toolchain, body: str) -> _Kernel:
    """One for every program that has this body: a model's steps at two lengths share their update, for a start."""
    return _Kernel()


def products_of(launch: Launch) -> str:
    return "winograd" if launch.windows else launch.accesses[0].buffer.dtype


def _load_kernels(compiler: Toolchain, missing: Sequence[tuple[str, _Kernel]]) -> None:
    names = {body: f"kernel{n}" for n, (body, _) in enumerate(missing)}
    library = toolchain.load_kernels(compiler, source_of(names))
    for body, kernel in missing:
        kernel.function = library[names[body]]


def _load_lasting(compiler: Toolchain, name: str) -> None:
    source = toolchain.read_source("runtime.c") if name == "runtime" else toolchain.product_source(name)
    _lasting.setdefault((compiler, name), toolchain.build(compiler, source))


def _side_by_side(jobs: Sequence[Callable[[], None]]) -> None:
    """Not in a `ThreadPoolExecutor`: that closes with the main thread, and is locked by a fork that awaits our tape."""
    errors: list[BaseException] = []

    def attempt(job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:  # Also the Ctrl-C that stopped a compiler.
            errors.append(error)

    threads = [threading.Thread(target=attempt, args=(job,)) for job in jobs[1:]]
    for thread in threads:
        with suppress(RuntimeError):  # The system has no thread to give, or Python is exiting.
            thread.start()
    for job, helper in zip(jobs, [None, *threads], strict=False):
        if helper is None or helper.ident is None:
            attempt(job)
        else:
            helper.join()
    if errors:
        raise errors[0]


def load(generated: Generated) -> Libraries:
    compiler = toolchain.find()
    products = {products_of(x) for x in flattened(generated.launches) if isinstance(x.kernel, Contraction)}
    kernels = {body: _kernel(compiler, body) for body in generated.functions}
    missing = [(body, kernel) for body, kernel in kernels.items() if kernel.function is None]
    count = min(get_num_threads(), -(-len(missing) // _FEWEST_IN_A_LIBRARY))
    jobs = [partial(_load_lasting, compiler, x) for x in ("runtime", *products) if (compiler, x) not in _lasting]
    _side_by_side([*jobs, *[partial(_load_kernels, compiler, missing[n::count]) for n in range(count)]])
    return Libraries(
        _lasting[compiler, "runtime"],
        {name: _lasting[compiler, name] for name in products},
        {generated.functions[body]: kernel.function for body, kernel in kernels.items()},
    )
