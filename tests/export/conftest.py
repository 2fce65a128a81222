import pytest

from tests import needs

# The models that files are compared with are tiny, and compiling them would take most of the time.


@pytest.fixture(autouse=True)
def _op_by_op(eagerly):
    pass


@pytest.fixture
def onnx():
    needs.module("onnxruntime")
    return needs.module("onnx")
