import pytest

from tests import devices
from tests.cuda import shim, standin


@pytest.fixture
def cupy():
    """The stand-in, with "cuda" running eagerly on it."""
    with standin.installed() as module:
        yield module


@pytest.fixture
def shimmed():
    """The stand-in, with "cuda" running generated kernels on the host."""
    with shim.installed() as module:
        yield module


@pytest.fixture(params=devices.marked(["shim-compiled", "cuda-compiled"]))
def gpu(request):
    """The device of a test that suits the shim and a real GPU alike."""
    with devices.opened(request.param) as opened:
        yield opened.device
