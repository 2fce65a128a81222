import pytest

from tests.training.commands import write_table


@pytest.fixture
def table(tmp_path, monkeypatch):
    """A working folder with t.csv in it."""
    monkeypatch.chdir(tmp_path)
    write_table("t.csv")
