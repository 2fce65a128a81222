"""Every public name exists, is in the reference, and, if it computes something, has a row in a table."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gradcore
from gradcore import linalg, nn, ops
from tests import needs
from tests.cases import all_cases
from tests.ops.test_eager import EAGER

REFERENCE = Path(__file__).parent.parent / "docs" / "reference"


def public_modules(module=gradcore):
    """A module, and the modules that its `__all__` leads to."""
    inner = [value for name in module.__all__ if inspect.ismodule(value := getattr(module, name, None))]
    return [module.__name__, *(name for value in inner for name in public_modules(value))]


#: These are imported by name, so that `import gradcore` stays light.
ON_REQUEST = [f"gradcore.{name}" for name in ("estimators", "models", "training")]
each_module = pytest.mark.parametrize("name", dict.fromkeys([*public_modules(), *ON_REQUEST]))


@pytest.fixture(scope="module")
def documented():
    """The names that the reference shows as code, outside its examples. Those of arguments do not count."""
    pages = "\n".join(page.read_text(encoding="utf-8") for page in REFERENCE.glob("*.md"))
    spans = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", pages, flags=re.DOTALL))
    return {name for span in spans for name in re.findall(r"\w+", span.partition("(")[0])}


def tensor_methods():
    return {name: value for name, value in inspect.getmembers(gradcore.Tensor) if not name.startswith("_")}


@each_module
def test_every_name_exists_once(name):
    module = needs.module(name)
    assert [each for each in module.__all__ if not hasattr(module, each) or module.__all__.count(each) > 1] == []


@each_module
def test_every_name_is_in_the_reference(name, documented):
    module = needs.module(name)
    lacking = [each for each in module.__all__ if not (each in documented or inspect.ismodule(getattr(module, each)))]
    assert not lacking, f"docs/reference has no entry for {lacking}"


def test_every_tensor_method_is_in_the_reference(documented):
    assert sorted(set(tensor_methods()) - documented) == []


#: These compute nothing, or only hold other modules. Each has tests of its own.
WITHOUT_A_ROW = {
    "set_printoptions",
    *(f"nn.{name}" for name in ("Module", "ModuleDict", "ModuleList")),
    *(f"Tensor.{name}" for name in ("backward", "register_hook", "retain_grad", "detach_", "cpu", "cuda", "is_cuda")),
    *(f"Tensor.{name}" for name in ("element_size", "stride", "nelement", "pin_memory", "ndimension")),
}


def test_every_op_module_and_loss_has_a_row():
    rows = {str(row).partition("/")[0] for row in (*all_cases(), *EAGER)}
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
        *(f"nn.{name}" for name in layers),
        *(f"nn.functional.{name}" for name in nn.functional.__all__),
    }
    assert sorted(public - rows - WITHOUT_A_ROW) == []


def test_importing_loads_no_heavy_library():
    code = "import sys, gradcore; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, timeout=120)
    heavy = {"pandas", "matplotlib", "typer", "rich", "sklearn", "PIL", "mpi4py", "cupy", "torch", "safetensors"}
    assert heavy & set(loaded.stdout.split()) == set()
