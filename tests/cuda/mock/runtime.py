"""CUDA's runtime, as CuPy's `cupy_backends.cuda.api.runtime` offers it. Each public function replaces its namesake."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from functools import partial
from typing import Any

from tests.cuda.mock import machine, pool
from tests.cuda.mock.machine import Status, Stream, Work, current, log, refuse
from tests.cuda.mock.native import EVERY_DEVICE, Violation

#: By `cudaDeviceAttr`: the threads of a block and of a warp, the multiprocessors, and the compute capability.
_ATTRIBUTES = {1: 1024, 10: 32, 16: 132, 75: 9, 76: 0}
_HOST_TO_DEVICE, _DEVICE_TO_HOST, _DEVICE_TO_DEVICE, _INFERRED = 1, 2, 3, 4
_UNREGISTERED_MEMORY, _PINNED_MEMORY, _DEVICE_MEMORY = 0, 1, 2
_NON_BLOCKING, _RELAXED_CAPTURE = 1, 2

# Devices


def driverGetVersion() -> int:
    return 13000


runtimeGetVersion = driverGetVersion


def getDeviceCount() -> int:
    return machine.DEVICES


def getDevice() -> int:
    pool.watch()
    return current.device


def setDevice(device: int) -> None:
    if not 0 <= device < machine.DEVICES:
        refuse(Status.INVALID_DEVICE)
    current.device = device


def _ensure_context() -> None:
    """Every device always has one."""


def deviceGetAttribute(attribute: int, device: int) -> int:
    if attribute not in _ATTRIBUTES:
        raise Violation(f"The mock does not know the device attribute {attribute}.")
    return _ATTRIBUTES[attribute]


def getDeviceProperties(device: int) -> dict[str, Any]:
    return {"name": b"Mock GPU", "totalGlobalMem": machine.capacity[device], "warpSize": 32}


def deviceCanAccessPeer(device: int, peer: int) -> int:
    return 0


def _wait() -> None:
    machine.refuse_during_capture()
    log.counts["waits"] += 1


deviceSynchronize = _wait

# Memory


def malloc(nbytes: int) -> int:
    return machine.allocate(nbytes, current.device)


def hostAlloc(nbytes: int, flags: int) -> int:
    return machine.allocate(nbytes, EVERY_DEVICE)


free = freeHost = machine.free


def memGetInfo() -> tuple[int, int]:
    total = machine.capacity[current.device]
    return total - machine.used(current.device), total


def pointerGetMemoryType(address: int) -> int:
    return {None: _UNREGISTERED_MEMORY, EVERY_DEVICE: _PINNED_MEMORY}.get(machine.owner(address), _DEVICE_MEMORY)


def _copy(target: int, source: int, nbytes: int, *places: tuple[int, int]) -> None:
    for address, device in places:
        machine.require_live(address, nbytes, device)
    if abs(target - source) < nbytes and target != source:
        raise Violation("A copy's source and target overlap.")
    ctypes.memmove(target, source, nbytes)


def memcpyAsync(target: int, source: int, nbytes: int, kind: int, stream: int) -> None:
    owners = [machine.owner(target), machine.owner(source)]
    on_gpu = tuple(owner not in (None, EVERY_DEVICE) for owner in owners)
    claims = {_HOST_TO_DEVICE: (True, False), _DEVICE_TO_HOST: (False, True), _DEVICE_TO_DEVICE: (True, True)}
    claimed = on_gpu if kind == _INFERRED else claims[kind]
    # Pinned memory can stand on either side.
    if any(
        claim != truth and owner != EVERY_DEVICE for claim, truth, owner in zip(claimed, on_gpu, owners, strict=True)
    ):
        raise Violation(f"A copy of kind {kind} has an end outside any live allocation, or on the wrong side.")
    if not all(claimed):
        machine.refuse_during_capture()
    places = [(address, owner) for address, owner in zip((target, source), owners, strict=True) if owner is not None]
    name = "copies" if all(claimed) else "uploads" if claimed[0] else "downloads"
    machine.submit(stream, partial(_copy, target, source, nbytes, *places), name)


def memcpy(target: int, source: int, nbytes: int, kind: int) -> None:
    _wait()
    memcpyAsync(target, source, nbytes, kind, 0)


def memcpyPeerAsync(target: int, to_device: int, source: int, from_device: int, nbytes: int, stream: int) -> None:
    machine.submit(stream, partial(_copy, target, source, nbytes, (target, to_device), (source, from_device)), "copies")


def memsetAsync(address: int, value: int, nbytes: int, stream: int) -> None:
    machine.submit(stream, lambda: machine.view(address, "uint8", (nbytes,)).fill(value), "fills")


def memset(address: int, value: int, nbytes: int) -> None:
    memsetAsync(address, value, nbytes, 0)


# Streams and events


@dataclass
class _Event:
    #: Where it was last recorded.
    stream: int | None = None


def streamCreateWithPriority(flags: int, priority: int) -> int:
    return machine.new_handle(Stream(current.device, blocking=not flags & _NON_BLOCKING))


def streamDestroy(stream: int) -> None:
    machine.destroy(Stream, stream)


def streamSynchronize(stream: int) -> None:
    machine.stream_of(stream)
    _wait()


def streamWaitEvent(stream: int, event: int) -> None:
    machine.refuse_during_capture()
    if (source := machine.find(_Event, event).stream) is not None:
        log.orderings.append((stream, source))


def eventCreateWithFlags(flags: int) -> int:
    return machine.new_handle(_Event())


def eventDestroy(event: int) -> None:
    machine.destroy(_Event, event)


def eventRecord(event: int, stream: int) -> None:
    machine.find(_Event, event).stream = stream


def eventQuery(event: int) -> int:
    machine.find(_Event, event)
    return 0


def eventSynchronize(event: int) -> None:
    machine.find(_Event, event)
    _wait()


# Graphs


@dataclass
class _Graph:
    device: int
    work: list[Work]


def streamIsCapturing(stream: int) -> bool:
    return machine.stream_of(stream).captured is not None


def streamBeginCapture(handle: int, mode: int) -> None:
    if mode != _RELAXED_CAPTURE:
        raise Violation(f"The mock does not know the capture mode {mode}.")
    if handle in (0, 1):
        refuse(Status.CAPTURE_UNSUPPORTED)
    if streamIsCapturing(handle):
        refuse(Status.ILLEGAL_STATE)
    log.counts["captures"] += 1
    stream = current.capturing = machine.stream_of(handle)
    stream.captured, stream.invalidated = [], False


def streamEndCapture(handle: int) -> int:
    stream = machine.stream_of(handle)
    if stream.captured is None:
        refuse(Status.ILLEGAL_STATE)
    graph, stream.captured, current.capturing = _Graph(stream.device, stream.captured), None, None
    if stream.invalidated:
        refuse(Status.CAPTURE_INVALIDATED)
    return machine.new_handle(graph)


def graphInstantiate(graph: int) -> int:
    return machine.new_handle(machine.find(_Graph, graph))


def graphDestroy(graph: int) -> None:
    machine.destroy(_Graph, graph)


graphExecDestroy = graphDestroy


def graphLaunch(handle: int, stream: int) -> None:
    graph = machine.find(_Graph, handle)
    if graph.device != current.device:
        raise Violation(f"A graph of device {graph.device} was launched on device {current.device}.")

    def replay() -> None:
        for work in graph.work:
            work()

    machine.submit(stream, replay, "graphs")


#: CuPy's own, which do not reach the driver.
KEPT: frozenset[str] = frozenset({"check_status", "_getCUDAMajorVersion"})
