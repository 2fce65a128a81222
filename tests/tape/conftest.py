import pytest

import gradcore
from tests import needs
from tests.tape.watching import watching_programs


@pytest.fixture(autouse=True)
def _default_mode(monkeypatch):
    monkeypatch.delenv("GRADCORE_COMPILE", raising=False)


@pytest.fixture(params=["plain", "compile"])
def prepare(request):
    """What is done to a step before it is called: nothing, or `gradcore.compile`."""
    if request.param == "plain":
        return lambda function: function
    needs.compiler()
    return gradcore.compile


@pytest.fixture
def programs(compiler):
    with watching_programs() as seen:
        yield seen
