"""`gradcore run`. It imports nothing heavy, since its start is part of every script's time."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from gradcore.porting import gaps, importer

#: For typer: whatever follows the script's name is the script's, `--help` too.
PASSES_ARGUMENTS_ON = {"allow_interspersed_args": False, "ignore_unknown_options": True}


def run(script: str, arguments: Sequence[str] | None = None) -> None:
    """Run a PyTorch script as it is, with `import torch` giving gradcore."""
    path = Path(script, "__main__.py") if os.path.isdir(script) else Path(script)
    try:
        source = path.read_bytes()
    except OSError as error:
        print(f"Error: Cannot run {path}: {error.strerror}.", file=sys.stderr)
        raise SystemExit(2) from None
    main = _become(path, [script, *(arguments or ())])
    importer.install()
    try:
        exec(compile(source, os.path.abspath(path), "exec", dont_inherit=True), vars(main))
    except Exception as error:
        gap = gaps.report(error)
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # This frame is not the script's.
        sys.excepthook(type(error), error, error.__traceback__)
        if gap is not None:
            print(f"\n{gap}", file=sys.stderr)
        raise SystemExit(1) from None


def _become(path: Path, argv: list[str]) -> ModuleType:
    """Leave the process as `python SCRIPT` would. Unlike under `runpy`, that lasts for threads and exit handlers."""
    main, file = ModuleType("__main__"), os.path.abspath(path)
    vars(main).update(__file__=file, __builtins__=builtins, __loader__=SourceFileLoader("__main__", file))
    sys.modules["__main__"], sys.argv = main, argv
    sys.path[: 0 if sys.flags.safe_path else 1] = [str(path.resolve().parent)]
    return main
