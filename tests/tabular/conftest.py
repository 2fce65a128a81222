import pytest

from tests.tabular.samples import Reader


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)
