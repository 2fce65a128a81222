import gzip
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from gradcore import DataError
from gradcore.data.tables import limits, reading
from tests import needs
from tests.tabular.samples import feature, said, with_column


def test_too_many_columns(read):
    frame = pd.DataFrame(np.ones((2, limits.COLUMNS + 1)))
    for source in (frame, "y," * limits.COLUMNS + "z\n"):
        with pytest.raises(DataError, match="more than 5,000 columns"):
            read.train(source)


def test_too_many_bytes_are_not_read(read):
    with read.path.open("wb") as file:
        file.truncate(limits.BYTES + 1)
    with pytest.raises(DataError, match="more than 2,147,483,648 bytes"):
        read.train(read.path)


def test_bytes_are_counted_after_decompression(read, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BYTES", 10_000)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"1,2\n" * 10_000))
    with pytest.raises(DataError, match="more than 10,000 bytes"):
        read.train(tmp_path / "a.gz")


def test_too_many_cells_are_not_parsed(read, monkeypatch):
    monkeypatch.setattr(limits, "CELLS", 60)
    monkeypatch.setattr(reading, "Header", None)
    with pytest.raises(DataError, match="more than 60 cells"):
        read.train(with_column(1, 2))


@pytest.mark.parametrize("cells", [["A1", "XFD1048576"], ["XFD1048576"]])
def test_a_stray_cell_in_the_far_corner_of_a_sheet(read, tmp_path, cells):
    workbook = needs.module("openpyxl").Workbook()
    for cell in cells:
        workbook.active[cell] = "y"
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(DataError, match="limit"):
        read.train(tmp_path / "a.xlsx")


def test_too_many_classes(read):
    with pytest.raises(DataError, match="the limit is 1,000"):
        read.train(with_column(*(f"class {n}" for n in range(1001)), rows=3003), "a")


def test_levels_past_the_limit_are_unknown(read, monkeypatch):
    monkeypatch.setattr(limits, "LEVELS", 2)
    data = read.train(with_column("red", "red", "blue", "blue", "green"))
    assert feature(data, "a").levels == ["blue", "red"]
    assert "in 6 rows, such as 'green'" in said(data)


def test_a_table_that_is_read_in_parts(read, monkeypatch):
    text = with_column("red", "blue", "green", rows=2500)
    whole = read.train(text)
    monkeypatch.setattr(limits, "CELLS_AT_A_TIME", 0)
    np.testing.assert_array_equal(read.train(text).train.inputs, whole.train.inputs)


def test_a_cell_that_is_too_long(read):
    with pytest.raises(DataError, match=r"line 3: a cell has more than 131,072 characters, which is the limit\.$"):
        read.train(with_column("a", "b" * 140_000, rows=2))


@pytest.mark.parametrize(("block", "message"), [(b"1,2\n", "4,000,000 cells"), (b"7777", "bytes in a line")])
def test_a_compressed_file_past_a_limit_is_never_held(read, tmp_path, monkeypatch, block, message):
    monkeypatch.setattr(limits, "CELLS", 4_000_000)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a,y\n" * 60) + gzip.compress(block * 2**18) * 200)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=message):
            read.train(tmp_path / "a.gz")
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


def test_line_ends_within_cells_are_not_rows(read, monkeypatch):
    monkeypatch.setattr(limits, "CELLS", 100)
    assert read.train(with_column('"a\nb\nc"', "d")).rows == 30
