"""Modules and launches, as `cupy_backends.cuda.api.driver` offers them. Each public function replaces its namesake."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from math import prod

from tests.cuda.mock import machine, nvrtc, ptx
from tests.cuda.mock.assembler import Assembly
from tests.cuda.mock.machine import Status, current, log, refuse
from tests.cuda.mock.native import Launch, Violation, library

_LARGEST_GRID, _LARGEST_BLOCK = ((1 << 31) - 1, 65535, 65535), (1024, 1024, 64)
_MOST_SHARED_BYTES, _MOST_PARAMETER_BYTES = 48 << 10, 4096
_MAX_THREADS_PER_BLOCK = 0


class _Module:
    def __init__(self, text: str) -> None:
        self.device, self.loaded = current.device, True
        self.variables, self.functions = ptx.parse(text)
        self.kernels: dict[str, int] = {}
        self.addresses: dict[str, int] = {}
        self._memory: list[ctypes.Array[ctypes.c_char]] = []
        for variable in self.variables:
            if variable.space != "shared":
                self._memory.append(memory := ctypes.create_string_buffer(variable.initial, variable.nbytes + 32))
                self.addresses[variable.name] = ctypes.addressof(memory)
                library().add_allocation(ctypes.addressof(memory), variable.nbytes, self.device)

    def unload(self) -> None:
        self.loaded = False
        for memory in self._memory:
            library().remove_allocations(ctypes.addressof(memory), len(memory))
        for handle in self.kernels.values():
            machine.destroy(_Kernel, handle)


class _Kernel:
    def __init__(self, module: _Module, entry: ptx.Function) -> None:
        self.module, self.entry = module, entry
        self._assemblies: dict[int, Assembly] = {}

    def assembly(self, shared_bytes: int) -> Assembly:
        if shared_bytes not in self._assemblies:
            code = Assembly(
                self.entry, self.module.functions, self.module.variables, self.module.addresses, shared_bytes
            )
            if sum(code.shared_is_declared) > _MOST_SHARED_BYTES or code.parameter_bytes > _MOST_PARAMETER_BYTES:
                refuse(Status.INVALID_VALUE)
            self._assemblies[shared_bytes] = code
        return self._assemblies[shared_bytes]

    def run(self, code: Assembly, grid: Sequence[int], block: Sequence[int], parameters: bytes) -> None:
        if not self.module.loaded:
            raise Violation(f"A graph ran {self.entry.name}, whose module has been unloaded.")
        where = ctypes.c_int64()
        sizes = code.registers, code.parameter_bytes, len(code.shared_is_declared), code.local_bytes
        tables = code.code, code.constants, parameters, code.shared_is_declared
        launch = Launch(*tables, *sizes, grid, block, self.module.device)
        if fault := library().run_grid(ctypes.byref(launch), ctypes.byref(where)):
            raise Violation(f"The kernel {self.entry.name} met {fault.decode()}, at `{code.statements[where.value]}`.")


def moduleLoadData(image: bytes) -> int:
    return machine.new_handle(_Module(nvrtc.ptx_of(image)))


def moduleUnload(module: int) -> None:
    machine.destroy(_Module, module).unload()


def moduleGetFunction(handle: int, name: str) -> int:
    module = machine.find(_Module, handle)
    if name not in module.functions:
        raise Violation(f"The module has no kernel {name}.")
    if name not in module.kernels:
        module.kernels[name] = machine.new_handle(_Kernel(module, module.functions[name]))
    return module.kernels[name]


def funcGetAttribute(attribute: int, kernel: int) -> int:
    if attribute != _MAX_THREADS_PER_BLOCK:
        raise Violation(f"The mock does not know the function attribute {attribute}.")
    return machine.find(_Kernel, kernel).entry.most_threads


def launchKernel(handle: int, *arguments: int) -> None:
    kernel, grid, block = machine.find(_Kernel, handle), arguments[:3], arguments[3:6]
    shared_bytes, stream, addresses, extra = arguments[6:]
    if extra:
        raise Violation("The mock does not know parameters that come packed.")
    in_limits = all(0 < n <= most for n, most in zip(grid + block, _LARGEST_GRID + _LARGEST_BLOCK, strict=True))
    if not in_limits or prod(block) > kernel.entry.most_threads:
        refuse(Status.INVALID_CONFIGURATION)
    if kernel.module.device != current.device:
        refuse(Status.INVALID_HANDLE)
    code = kernel.assembly(shared_bytes)
    parameters = code.copy_parameters(addresses)
    log.launches.append((kernel.entry.name, prod(grid)))
    machine.submit(stream, lambda: kernel.run(code, grid, block, parameters), "kernels")


#: CuPy's own, which do not reach the driver.
KEPT: frozenset[str] = frozenset({"get_build_version"})
