"""Every public name exists, is in the generated reference, and, if it computes something, has a row in a table."""

import importlib
import inspect
import operator
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gradcore
from gradcore import linalg, nn, ops, special, vision
from tests import needs
from tests.cases import all_cases
from tests.ops.test_eager import EAGER
from tests.tables.linalg import ROWS as LINALG

ROOT = Path(__file__).parent.parent


def public_modules(module=gradcore):
    """A module, and the modules that its `__all__` leads to."""
    inner = [value for name in module.__all__ if inspect.ismodule(value := getattr(module, name, None))]
    return [module.__name__, *(name for value in inner for name in public_modules(value))]


#: These are imported by name, so that `import gradcore` stays light.
ON_REQUEST = [f"gradcore.{name}" for name in ("estimators", "models", "training")]
each_module = pytest.mark.parametrize("name", dict.fromkeys([*public_modules(), *ON_REQUEST, *public_modules(vision)]))


@pytest.fixture(scope="module")
def generator():
    needs.module("sklearn")
    return importlib.import_module("docs.generate_reference")


def tensor_methods():
    return {name: value for name, value in inspect.getmembers(gradcore.Tensor) if not name.startswith("_")}


@each_module
def test_every_name_exists_once(name):
    module = needs.module(name)
    assert [each for each in module.__all__ if not hasattr(module, each) or module.__all__.count(each) > 1] == []


@each_module
def test_every_package_is_in_the_reference(name, generator):
    module, parent = needs.module(name), importlib.import_module(name.rpartition(".")[0] or name)
    own = {each for each in module.__all__ if not inspect.ismodule(getattr(module, each))} - set(parent.__all__)
    assert name in generator.PREFIXES or not own, f"Add {name} to PREFIXES in docs/generate_reference.py."


def test_the_reference_is_up_to_date(generator):
    committed = {page: page.read_text(encoding="utf-8") for page in generator.FOLDER.glob("*.md")}
    stale = sorted({page.name for page, _ in committed.items() ^ generator.pages().items()})
    assert not stale, "Run `make reference`, and commit the pages."


@pytest.mark.parametrize(
    ("thing", "name"),
    [(nn.GELU, "nn.GELU"), (ops.cat, "cat"), (gradcore.Tensor.item, "x.item"), (nn.Module.eval, "nn.Module.eval")],
)
def test_a_public_name_needs_a_docstring(thing, name, generator, monkeypatch):
    monkeypatch.setattr(thing, "__doc__", None)
    with pytest.raises(generator.Undocumented, match=f"^{name} has no docstring"):
        generator.pages()


def test_the_reference_escapes_text_and_not_code(generator):
    assert generator.escaped("a*b <c> _d e_f `*g_`") == r"a\*b \<c> \_d e_f `*g_`"
    assert '| `nn.L1Penalty(*, reduction="mean")` | \\|w\\|, ' in generator.pages()[generator.FOLDER / "nn.md"]


def test_links_to_and_from_the_reference_hold(generator):
    broken = []
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        for path, anchor in re.findall(r"\]\(([\w./-]+\.md)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
            target = (page.parent / path).resolve()
            if "reference" in (page.parent.name, target.parent.name):
                titles = re.findall(r"^#+ (.+)", target.read_text(encoding="utf-8"), re.MULTILINE)
                if anchor and anchor not in map(generator.anchor, titles):
                    broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


#: These compute nothing, or only hold other modules. Each has tests of its own.
WITHOUT_A_ROW = {
    *("memory_format", "layout", "strided", "linalg.LinAlgError"),
    *("contiguous_format", "preserve_format", "channels_last", "channels_last_3d"),
    *(f"nn.{name}" for name in ("Module", "ModuleDict", "ModuleList", "RNNBase", "RNNCellBase")),
    *(
        f"Tensor.{name}"
        for name in ("backward", "register_hook", "retain_grad", "detach_", "grad_fn", "cpu", "cuda", "is_cuda")
    ),
    *(f"Tensor.{name}" for name in ("element_size", "stride", "nelement", "pin_memory", "ndimension")),
}


def test_every_op_module_and_loss_has_a_row():
    rows = {str(row).partition("/")[0] for row in (*all_cases(), *EAGER, *LINALG)}
    layers = [name for name in nn.__all__ if inspect.isclass(kind := getattr(nn, name)) and issubclass(kind, nn.Module)]
    # A method that is a function under another spelling, or that function in place, shares its row.
    methods = [
        name
        for name, value in tensor_methods().items()
        if getattr(getattr(value, "fget", value), "__module__", "").startswith("gradcore.ops.")
        and name.rstrip("_") not in ops.__all__
    ]
    public = {
        *ops.__all__,
        *(f"Tensor.{name}" for name in methods),
        *(f"linalg.{name}" for name in linalg.__all__),
        *(f"special.{name}" for name in special.__all__),
        *(f"nn.{name}" for name in layers),
        *(f"nn.functional.{name}" for name in nn.functional.__all__),
    }
    # So do two names for one thing, such as `asin` and `arcsin`.
    things = {name: operator.attrgetter(name)(gradcore) for name in public}
    tested = {id(thing) for name, thing in things.items() if name in rows}
    assert sorted(name for name in public - WITHOUT_A_ROW if id(things[name]) not in tested) == []


def test_importing_loads_no_heavy_library():
    code = "import sys, gradcore; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, timeout=120)
    heavy = {"pandas", "matplotlib", "typer", "rich", "sklearn", "PIL", "mpi4py", "cupy", "torch", "safetensors"}
    assert heavy & set(loaded.stdout.split()) == set()
