import pytest

from tests import needs


@pytest.fixture(autouse=True)
def _little_compiling(eagerly, monkeypatch):
    """The models are tiny, so optimising them would take most of the time."""
    monkeypatch.setenv("GRADCORE_CFLAGS", "-O0")


@pytest.fixture
def onnx():
    needs.module("onnxruntime")
    return needs.module("onnx")
