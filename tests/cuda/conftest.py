import pytest

from tests.cuda import standin


@pytest.fixture
def cupy():
    """The stand-in, with "cuda" running eagerly on it."""
    with standin.installed() as module:
        yield module
