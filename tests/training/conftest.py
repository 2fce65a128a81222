import pytest

from gradcore.training import report
from tests.training.commands import write_table


@pytest.fixture
def table(tmp_path, monkeypatch):
    """A working folder with t.csv in it."""
    monkeypatch.chdir(tmp_path)
    write_table("t.csv")


@pytest.fixture
def eagerly(monkeypatch):
    monkeypatch.setenv("GRADCORE_COMPILE", "0")


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes longer than these small runs do."""
    for name in ("curves", "heatmap"):
        monkeypatch.setattr(report, name, lambda *_: None)
