"""Every Python block of the README and the docs runs. The blocks of a page share a namespace and a folder."""

import re
import sys
import textwrap
import types
from pathlib import Path

import pytest

import gradcore
from tests import needs

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
#: A page that imports one of these is run as far as it can be without.
OPTIONAL = {"torch", "jax", "cupy", "sklearn", "PIL", "mpi4py", "pyarrow", "onnxruntime"}


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


def blocks(page):
    """Each block, padded so that a traceback shows the page's own line numbers."""
    text = page.read_text(encoding="utf-8")
    return ["\n" * text.count("\n", 0, found.start(2)) + textwrap.dedent(found[2]) for found in BLOCK.finditer(text)]


@each_page([page for page in PAGES if blocks(page)])
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("documentation")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in blocks(page):
        try:
            exec(compile(block, str(page), "exec"), vars(module))
        except (gradcore.GradcoreWarning, gradcore.CompileError):  # A process warns only once of a missing compiler.
            needs.compiler()
            raise
        except ModuleNotFoundError as error:
            if error.name not in OPTIONAL:
                raise
            needs.missing(error.name, f"{error.name} is not installed")
