"""Replacing the tape's hottest functions by those of shortcuts.c, which halves the Python of a small step.

They record the same steps, so nothing but speed depends on whether this machine can build them.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import sysconfig
from pathlib import Path
from typing import Any

from gradcore.core import autograd, history, known_passes, op, tensor
from gradcore.core.backend import CannotCompile
from gradcore.core.context import context, vmaps_begun
from gradcore.core.devices import backend_for
from gradcore.core.form import Form
from gradcore.core.steps import Outline, Step
from gradcore.core.storage import Elements, Storage
from gradcore.core.tape import Placed, Tape, TapesByDevice, tapes

#: Each class or module with a name that has a shortcut, and the Python that the name stands for.
DEFINITIONS: dict[tuple[Any, str], Any] = {
    (owner, name): getattr(owner, name)
    for owner, name in [
        (op.Op, "__call__"),
        *[(Tape, name) for name in ("record", "write", "pending", "_let_go")],
        *[(module, "showing") for module in (autograd, history, known_passes, op, tensor)],
    ]
}


@functools.cache
def shortcuts() -> dict[str, Any]:
    """By name; or none. They need Python's headers, and a linker that leaves its symbols to be found on loading."""
    headers = Path(sysconfig.get_path("include"))
    if sys.platform != "linux" or sysconfig.get_config_var("Py_GIL_DISABLED") or not (headers / "Python.h").exists():
        return {}
    source = Path(__file__).with_suffix(".c").read_text("utf-8")
    try:
        library = backend_for("cpu").host_library(f"// For Python {sys.hexversion:x}.\n{source}", headers)
    except CannotCompile:
        return {}
    classes = Elements, Form, op.Op, op.OpNode, Outline, Placed, Step, Storage, Tape, tensor.TensorBase
    known: dict[str, Any] = {kind.__name__: kind for kind in classes}
    known |= {"Tensor": tensor.Tensor, "Tapes": TapesByDevice, "tapes": tapes, "context": context}
    known |= {"node_order": history.node_order, "vmaps_begun": vmaps_begun}
    known |= {name: definition for (_, name), definition in DEFINITIONS.items()}
    return dict(ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("link_shortcuts", library))(known))


@functools.cache
def take_shortcuts() -> None:
    found = shortcuts()
    for (owner, name), definition in DEFINITIONS.items():
        setattr(owner, name, found.get(name, definition))
