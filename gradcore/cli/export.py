"""`gradcore export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from gradcore import distributed
from gradcore.cli import output
from gradcore.core.errors import ArgumentError
from gradcore.core.files import replacing
from gradcore.training import load_run


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A folder that gradcore train wrote.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write, which ends in .onnx or .c.")],
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Of the C function. By default net.")
    ] = None,
) -> None:
    """Write a run as one ONNX or C file, which takes raw columns or pixels and gives what predict gives."""
    # The other commands need not wait for these.
    from gradcore.export import pipeline, subject
    from gradcore.export.c import model as c_model
    from gradcore.export.c import run as c_run
    from gradcore.export.onnx import file as onnx_file
    from gradcore.export.onnx import run as onnx_run

    with output.reporting():
        if (suffix := subject.destination(out).suffix.lower()) not in (".onnx", ".c"):
            raise ArgumentError(f"The name {out.name} does not say which format to write. End it in .onnx or .c.")
        if name is not None and suffix != ".c":
            raise ArgumentError("--name is the name of a C function, which an ONNX file does not have. Leave it out.")
        if distributed.init().rank:
            return
        whole = pipeline.pipeline_of(load_run(run, "cpu"))
        if suffix == ".c":
            data, lines = c_run.exported(whole, "net" if name is None else name)
            checker, lacking = c_model.compiler_name(), "there is no C compiler"
        else:
            data, lines = onnx_run.exported(whole)
            checker, lacking = onnx_file.runtime_name(), "onnxruntime is not installed"
        with replacing(out) as partial:
            partial.write_bytes(data)
        check = f"With {checker}, it gives what predict gives." if checker else f"It was not checked: {lacking}."
        output.result({}, [*lines, f"Wrote {out}, of {len(data):,} bytes. {check}"], as_json=False)
