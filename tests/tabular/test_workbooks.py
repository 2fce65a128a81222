"""What only workbooks have: sheets, merged cells, and numbers without the signs that they are shown with."""

import zipfile
from datetime import timedelta

import numpy as np
import pytest
from python_calamine import PasswordError

from gradcore import ArgumentError, DataError
from gradcore.data.tables import workbooks
from tests import needs
from tests.tabular.samples import feature, kinds, said, with_column

openpyxl = needs.module("openpyxl")


def rows(*cells, count=30):
    return [["a", "b", "y"], *([cells[n % len(cells)], n * 7 % 11, 20 + n * n % 17] for n in range(count))]


@pytest.fixture
def saved(tmp_path):
    def saved(change=lambda book: None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, content in sheets.items():
            sheet = book.create_sheet(name)
            for row in content:
                sheet.append(row)
        change(book)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return saved


def test_a_hidden_sheet_is_read_only_by_name(read, saved):
    def hide(book):
        book.active, book["old"].sheet_state = 1, "hidden"

    path = saved(hide, old=rows(1, 2, count=50), new=rows(1, 2))
    assert (read.train(path).rows, read.train(path, sheet="Old").rows) == (30, 50)


def test_two_sheets_with_the_columns_need_a_choice(read, saved):
    path = saved(train=rows(1, 2), test=[row[:2] for row in rows(1, 2, count=4)], notes=[["y", "the price"]])
    data = read.train(path)
    with pytest.raises(DataError, match=r"sheet 'train', sheet 'test'.*--sheet"):
        read.predict(data, path)
    assert len(read.predict(data, path, sheet="test").inputs) == 4
    with pytest.raises(DataError, match=r"no sheet 'new'.*'train', 'test'"):
        read.predict(data, path, sheet="new")
    with pytest.raises(ArgumentError, match="--sheet is for workbooks"):
        read.predict(data, "a,b\n1,2", sheet="test")


@pytest.mark.parametrize("cell", ["XFD2", "Z1048576", "XFD1048576"])
def test_another_sheet_may_pass_a_limit(read, saved, cell):
    assert read.train(saved(lambda book: book["notes"].__setitem__(cell, "x"), notes=[[1]], data=rows(1, 2))).rows == 30


def test_a_far_cell_is_named_without_loading_the_sheet(read, saved, monkeypatch):
    monkeypatch.setattr(workbooks, "_converted", None)
    with pytest.raises(DataError, match=r"'data' reaches to Z1048576.*limit"):
        read.train(saved(lambda book: book["data"].__setitem__("Z1048576", "x"), data=rows(1, 2)))


def test_a_far_cell_that_has_only_a_format_does_not_count(read, saved):
    def paint(book):
        book["data"]["Z1048576"].number_format = "0.00"

    assert read.train(saved(paint, data=rows(1, 2))).rows == 30


def test_a_merged_cell_holds_for_all_that_it_covers(read, saved):
    def merge(book):
        for cells in ("B1:E1", "B2:B3", "C2:D2", "E2:E3", "B4:B18", "B19:B33", "B34:C34"):
            book["data"].merge_cells(cells)

    body = [[None, "north" if n < 15 else "south", n % 4, n % 7, n * n % 17 + 0.5] for n in range(30)]
    top = [[None, "Sales"], [None, "area", "size", None, "y"], [None, None, "in", "out"]]
    data = read.train(saved(merge, data=[*top, *body, [None, "Total", None, 1, 2]]))
    flat = read.train(saved(data=[[None, "area", "size in", "size out", "y"], *body]))
    assert data.problem.encoder == flat.problem.encoder
    np.testing.assert_array_equal(data.train.inputs, flat.train.inputs)


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ([0.0441, -0.125, 0.3], ["4.41%", "-12.5%", "30%"]),
        ([4.5, 1200, -7], ["$4.50", '"$1,200.00"', "($7.00)"]),
        (
            [timedelta(hours=30), timedelta(minutes=5), timedelta(days=3, seconds=1)],
            ["30:00:00", "0:05:00", "72:00:01"],
        ),
        ([1, 0, 0], ["TRUE", "FALSE", "FALSE"]),
        ([True, False, False], ["1", "0", "0"]),
    ],
)
def test_a_sheet_agrees_with_its_csv(read, saved, stored, shown):
    forms = saved(data=rows(*stored)), with_column(*shown)
    for form in forms:
        data = read.train(form)
        assert "a" in kinds(data)
        np.testing.assert_allclose(*(read.predict(data, asked).inputs for asked in forms), atol=1e-6)


def test_durations_are_seconds(read, saved):
    assert feature(read.train(saved(data=rows(*(timedelta(hours=n) for n in (1, 30, 50))))), "a").scale[0] == 30 * 3600


def test_a_percentage_that_could_be_either_is_refused(read):
    with pytest.raises(DataError, match="as a fraction or as per cent"):
        read.predict(read.train(with_column(0.2, 0.4, 0.6)), "a,b\n0.4%,1")


def test_typed_numbers_do_not_explain_the_marks_in_text(read, saved):
    with pytest.raises(DataError, match="--decimal"):
        read.train(saved(data=[["a", "y"], *([f"{n}.500", n * n % 17 + 0.5] for n in range(1, 30))]))


def test_a_date_out_of_range_is_named_and_nothing_else_is_printed(read, saved, capfd):
    def spoil(book):
        book["data"]["B9"], book["data"]["B9"].number_format = -1e15, "yyyy-mm-dd"

    with pytest.raises(DataError, match="date that is out of range in B9"):
        read.train(saved(spoil, data=rows(1, 2)))
    assert capfd.readouterr().err == ""


def test_a_password_is_named(read, tmp_path, monkeypatch):
    class Locked:
        def from_object(source):
            assert source == path  # The reader knows a password only by a path.
            raise PasswordError

    monkeypatch.setattr(workbooks, "CalamineWorkbook", Locked)
    (path := tmp_path / "a.xlsx").write_bytes(workbooks.SIGNATURES[1] + bytes(600))
    with pytest.raises(DataError, match="has a password"):
        read.train(path)


def test_a_zipped_workbook(read, saved, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(saved(data=rows(1, 2)), "book.xlsx")
    assert "30 rows (sheet 'data')" in said(read.train(tmp_path / "a.zip"))
