"""Exporting a model as C, and checking the file with the machine's compiler."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from gradcore.core.backend import CannotCompile, HostArray
from gradcore.core.devices import package
from gradcore.core.errors import ExportError
from gradcore.core.files import replacing
from gradcore.export.c.source import Network, require_name
from gradcore.export.subject import Subject, destination, difference


def compiler_name() -> str | None:
    """The compiler that files are checked with, if there is one."""
    try:
        return str(package("cpu").toolchain.find().version)
    except CannotCompile:
        return None


def built(source: str, name: str) -> Callable[..., None]:
    """The file's function, which takes arrays of NumPy or of ctypes."""
    toolchain = package("cpu").toolchain
    try:
        function = getattr(toolchain.build(toolchain.find(), source), name)
    except CannotCompile as reason:
        raise ExportError(f"The file does not build, so it was not written: {reason}.") from None
    function.restype = None

    def call(*arrays: Any) -> None:
        function(*[ctypes.c_void_p(x.ctypes.data) if isinstance(x, np.ndarray) else x for x in arrays])

    return call


def export_c(model: Callable[..., Any], args: Any, path: str | os.PathLike[str], name: str = "net") -> None:
    """Write what `model(*args)` computes in eval mode as one C99 file, with `void net(input..., output...)`.

    The file holds the weights, takes inputs of the example's shapes, and needs only libm. See [Export](../export.md).
    """
    target = destination(path)
    require_name(name)
    subject = Subject(model, args)
    recording = subject.record()
    network, forms = Network(recording, name), [*recording.inputs, *(form for _, form in recording.outputs)]
    names, signature = [*network.inputs, *network.outputs], network.signature(name)
    notes = [f"  {each}: {form.dtype.name} {list(form.shape)}" for each, form in zip(names, forms, strict=True)]
    notes = ["Each array is dense and row-major:", *notes]
    if network.can_fault:
        notes += [
            "",
            f"After a call, `int {name}_fault` is 1 if an index was out of range, and the outputs are no use.",
        ]
    source = network.file(signature, notes, network.definition(signature))
    inputs, expected = subject.trial([x.shape for x in subject.examples])
    if compiler_name():
        found: list[HostArray] = [np.empty(x.shape, x.dtype) for x in expected]
        built(source, name)(*[np.array(x, order="C") for x in inputs], *found)
        if fault := difference(found, expected):
            raise ExportError(
                f"The file does not give the model's results, so it was not written: {fault}. "
                "Does the model give the same results each time that it is called?"
            )
    with replacing(target) as partial:
        partial.write_bytes(source.encode("ascii"))
