"""One table, saved in many ways. Each gives the same numbers as the DataFrame, in training and in prediction."""

import bz2
import csv
import gzip
import io
import lzma
import os
import unicodedata
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gradcore import DataError
from tests import needs
from tests.tabular.samples import Reader, homes, kinds, said, with_column

HOMES = homes()
TEXT = HOMES.to_csv(index=False, lineterminator="\n")
HEADER, BODY = TEXT.split("\n", 1)
KEYS = ",".join(f'"{{""ImportId"":""Q{number}""}}"' for number in range(7))


def saved(frame=HOMES, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def spelled(column, spell, **options):
    return saved(HOMES.assign(**{column: HOMES[column].map(spell, na_action="ignore")}), **options)


def dated(spelling):
    return spelled("Sale date", lambda day: spelling.format(day))


def in_german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "plain": TEXT,
    "semicolons": saved(sep=";"),
    "tabs": saved(sep="\t"),
    "bars": saved(sep="|"),
    "a line that names the separator": "sep=;\n" + saved(sep=";"),
    "everything quoted": saved(quoting=csv.QUOTE_ALL),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "an index": saved(index=True),
    "decimal commas": saved(sep=";", decimal=","),
    "quoted decimal commas": saved(decimal=","),
    "thousands commas": spelled("Balance", "{:,.2f}".format),
    "thousands points": spelled("Balance", in_german, sep=";", decimal=","),
    "thousands spaces": spelled("Price", lambda price: f"{price:,}".replace(",", "\N{NO-BREAK SPACE}")),
    "exponents": spelled("Balance", "{:.6E}".format),
    "whole numbers with a point": spelled("Price", float),
    "accountants' brackets": spelled("Balance", lambda x: f"({-x})" if x < 0 else x),
    "the minus sign": spelled("Balance", lambda x: str(x).replace("-", "\N{MINUS SIGN}")),
    "a currency": spelled("Price", "${:,}".format),
    "gaps as NA": saved(na_rep="NA"),
    "gaps as dashes": saved(na_rep="-"),
    "gaps as errors": saved(na_rep="#DIV/0!"),
    "a byte-order mark": TEXT.encode("utf-8-sig"),
    "UTF-16": saved(sep="\t").encode("utf-16"),
    "Windows-1252": TEXT.encode("cp1252"),
    "separate accents": unicodedata.normalize("NFD", TEXT),
    "Windows line ends": TEXT.replace("\n", "\r\n"),
    "old Mac line ends": TEXT.replace("\n", "\r"),
    "mixed line ends": TEXT.replace("\n", "\r\n", 7),
    "no last line end": TEXT.rstrip(),
    "a line break in a cell": TEXT.replace("Paris, Texas", "Paris,\nTexas"),
    "a title": "Homes sold\n\n" + TEXT,
    "export details": "Exported,2024-05-01\nPrice,in euros\n,,,,,,\n" + TEXT,
    "a row of groups": "Sale,,Home,,,,Money\n" + TEXT,
    "a row of units": f"{HEADER}\n,,,m2,EUR,,EUR\n{BODY}",
    "a row of dashes": f"{HEADER}\n,,,-,-,,-\n{BODY}",
    "empty rows": TEXT.replace("\nA1005", "\n\n  \nA1005") + ",,,,,,\n,,,,,,\n\n",
    "a repeated header": TEXT.replace("\nA1020", f"\n{HEADER}\nA1020"),
    "a total": TEXT + "Total,,,1,2,,3\n",
    "a total without a label": TEXT + f",,,{HOMES['Floor area'].sum():.1f},,,{HOMES['Price'].sum()}\n",
    "a remark": TEXT + "\nSource: the land registry\n",
    "a remark with a comma": TEXT + "\nSource: the land registry, 2024\n",
    "the title of a section": TEXT.replace("\nA1020", "\nSecond quarter\nA1020"),
    "a survey's questions and keys": "\n".join([HEADER, "No.,When?,Where?,Size?,Debt?,Green?,Paid?", KEYS, BODY]),
    "R's row names": saved(index=True, index_label=False, sep="\t"),
    "aligned columns": spelled("City", '"{}"'.format, sep="\t", na_rep="NA", quoting=csv.QUOTE_NONE)
    .replace("Order ID\tSale date", '"Order ID"\t"Sale date"')
    .replace("Floor area", '"Floor area"')
    .replace("\t", "    "),
    "single quotes": saved(quotechar="'", quoting=csv.QUOTE_NONNUMERIC),
    "escaped separators": saved(quoting=csv.QUOTE_NONE, escapechar="\\"),
    "a copy of a column": saved(HOMES[[*HOMES, "Balance"]]),
    "JSON Lines": HOMES.to_json(orient="records", lines=True, date_format="iso"),
    "a JSON array": HOMES.to_json(orient="records", indent=2, date_format="iso").encode("utf-8-sig"),
    "UTF-16 without its mark": saved(sep="\t").encode("utf-16-le"),
    "accountants' dollars": spelled("Balance", lambda x: f" $({-x:,.2f})" if x < 0 else f" ${x:,.2f} "),
    "kroner": spelled("Balance", lambda x: f"kr. {in_german(x)}", sep=";", decimal=","),
    "names in capitals": saved(HOMES.rename(columns=str.upper)),
    "names in snake case": saved(HOMES.rename(columns=lambda name: name.lower().replace(" ", "_"))),
    "columns reversed": saved(HOMES.iloc[:, ::-1]),
    "padded cells": saved(sep=";").replace(";", " ; "),
    "cells padded with NULs": spelled("City", "{}~~".format).replace("~", "\0"),
    "booleans in capitals": spelled("Garden", lambda truth: str(truth).upper()),
    "31/01/2024": dated("{:%d/%m/%Y}"),
    "1/31/2024": dated("{0.month}/{0.day}/{0.year}"),
    "1/31/24 12:00 AM": dated("{0.month}/{0.day}/{0:%y} 12:00 AM"),
    "31.01.2024": dated("{:%d.%m.%Y}"),
    "2024/01/31": dated("{:%Y/%m/%d}"),
    "31-Jan-24": dated("{:%d-%b-%y}"),
    "Wednesday, January 31th, 2024": dated("{0:%A, %B} {0.day}th, {0.year}"),
    "2024年1月31日": dated("{0.year}年{0.month}月{0.day}日"),
    "a time zone": dated("{:%Y-%m-%d}T02:00:00+02:00"),
    "20240131": dated("{:%Y%m%d}"),
    "serial days": spelled("Sale date", lambda day: (day - pd.Timestamp("1899-12-30")).days),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    read = Reader(tmp_path_factory.mktemp("clean"))
    data = read.train(HOMES, "Price")
    return data, read.predict(data, HOMES)


def assert_same(read, content, clean, **options):
    (expected, asked), data = clean, read.train(content, "price", **options)
    for part in ("train", "validation"):
        np.testing.assert_allclose(getattr(data, part).inputs, getattr(expected, part).inputs, atol=1e-6)
        np.testing.assert_array_equal(getattr(data, part).targets, getattr(expected, part).targets)
    queries = read.predict(expected, content, **options)
    np.testing.assert_allclose(queries.inputs, asked.inputs, atol=1e-6)
    assert queries.names == {"Order ID": HOMES["Order ID"].tolist()}


def test_the_clean_table_has_its_types(clean):
    numbers = dict.fromkeys(["Balance", "Floor area"], "Number")
    assert kinds(clean[0]) == numbers | {"Sale date": "Date", "City": "Category", "Garden": "Category"}
    assert clean[0].rows == len(clean[1].inputs) == len(HOMES)


@pytest.mark.parametrize("form", FORMS)
def test_a_text_file(read, clean, form):
    assert_same(read, FORMS[form], clean)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (saved(sep=" ", na_rep="NA"), {"sep": "space"}),
        (saved(sep=":"), {"sep": ":"}),
        (TEXT.encode("mac-roman"), {"encoding": "mac-roman"}),
        (saved(na_rep="-999,0", sep=";", decimal=","), {"missing": ("-999",)}),
        (saved(na_rep="not measured"), {"missing": ("Not measured",)}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_a_file_that_needs_an_option(read, clean, content, options):
    assert_same(read, content, clean, **options)


def test_a_unit_in_the_cells(read, clean):
    data = read.train(spelled("Floor area", "{} m²".format), "Price")
    np.testing.assert_array_equal(read.predict(data, TEXT).inputs, clean[1].inputs)


def zipped(data, names=("export/homes.tsv", "__MACOSX/export/._homes.tsv", "README.txt")):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, data if "homes" in name else "other")
    return file.getvalue()


@pytest.mark.parametrize(
    ("suffix", "pack"), [(".GZ", gzip.compress), (".bz2", bz2.compress), (".xz", lzma.compress), (".zip", zipped)]
)
def test_compressed(read, clean, tmp_path, suffix, pack):
    path, packed = tmp_path / f"homes.TSV{suffix}", pack(FORMS["tabs"].encode())
    path.write_bytes(packed)
    assert_same(read, path, clean)
    path.write_bytes(packed[:-30])
    with pytest.raises(DataError, match=f"not a whole {suffix.lower()} file"):
        read.train(path, "Price")


def test_an_archive_of_several_tables_needs_a_choice(read, clean, tmp_path):
    (path := tmp_path / "all.zip").write_bytes(zipped(TEXT, ["shops.csv", "homes.csv"]))
    with pytest.raises(DataError, match=r"'shops.csv', 'homes.csv'.*--sheet"):
        read.train(path, "Price")
    assert_same(read, path, clean, sheet="homes.csv")


def test_a_table_in_the_middle_of_a_later_sheet(read, clean, tmp_path):
    needs.module("openpyxl")
    with pd.ExcelWriter(tmp_path / "homes.xlsx") as workbook:
        pd.DataFrame({"Notes": ["Prices are in euros"]}).to_excel(workbook, sheet_name="About", index=False)
        HOMES.to_excel(workbook, sheet_name="Data", index=False, startrow=3, startcol=2)
    assert_same(read, tmp_path / "homes.xlsx", clean)


def test_parquet(read, clean, tmp_path):
    needs.module("pyarrow")
    HOMES.to_parquet(tmp_path / "homes.parquet")
    assert_same(read, tmp_path / "homes.parquet", clean)


def test_nullable_and_categorical_dtypes(read, clean):
    assert_same(read, HOMES.convert_dtypes().astype({"City": "category"}), clean)


@pytest.mark.parametrize(
    ("form", "note"),
    [
        ("decimal commas", r"(separator ';')."),
        ("decimal commas", "Numbers have decimal commas"),
        ("Windows-1252", "encoding cp1252, a guess that --encoding overrules"),
        ("export details", "Skipped 2 rows above the table"),
        ("a row of units", "Skipped row 2"),
        ("empty rows", "Skipped 5 empty rows"),
        ("a total without a label", "Skipped row 42"),
        ("31/01/2024", "Sale date (day-first)"),
        ("plain", "Left out: Order ID (id)"),
    ],
)
def test_what_was_decided_is_said(read, form, note):
    assert note in said(read.train(FORMS[form], "Price"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "header but no rows"),
        (BODY, "pass --no-header"),
        (saved(sep="~"), "pass --sep"),
        (TEXT.replace('"Paris, Texas"', "Paris, Texas"), r"Row \d+ has 8 cells and the table has 7 columns"),
        (TEXT.replace("A1007,", ""), "Row 9 has 6 cells"),
        (TEXT.replace("A1007", '"A1007'), "starts in line 9.*quote left open"),
        (TEXT + "A2000,2024-01", "Row 42 has 2 cells"),
        ("<html><table><tr><td>Price", "is a web page"),
        ('{"Price": 1}\n{"Price": 2,}\n', "Line 2 of .* is not JSON"),
        (bytes(range(256)) * 20, "does not look like text"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_broken_file_is_refused(read, clean, content, message):
    with pytest.raises(DataError, match=message):
        read.train(content, "Price")
    with pytest.raises(DataError, match=message):
        read.predict(clean[0], content)


@pytest.mark.parametrize("name", ["a.xls", "a.xlsx", "a.parquet", "a"])
def test_text_is_text_whatever_its_name(read, clean, tmp_path, name):
    with pytest.raises(DataError, match="Cannot read"):
        read.train(tmp_path / name)
    (tmp_path / name).write_text(FORMS["tabs"], encoding="utf-8")
    assert_same(read, tmp_path / name, clean)


@pytest.mark.parametrize(("start", "message"), [(b"PK\3\4", "not a workbook"), (b"PAR1", "Parquet|pyarrow")])
def test_a_file_that_is_cut_short(read, start, message):
    with pytest.raises(DataError, match=message):
        read.train(start + bytes(100))


def test_a_wrong_encoding_is_named(read, clean):
    with pytest.raises(DataError, match=r"not utf-8 text.*--encoding"):
        read.predict(clean[0], FORMS["Windows-1252"], encoding="utf-8")


def test_a_last_row_with_one_value_is_not_a_remark(read, clean):
    assert len(read.predict(clean[0], TEXT + "\n,,Zürich,,,,\n").inputs) == len(HOMES) + 1


class TestWithoutHeader:
    ROWS = "".join(f"{row % 7}.5,{row % 3},{row % 5}\n" for row in range(30))

    @pytest.mark.parametrize("trailing", ["", ","])
    def test_rows_come_with_or_without_the_target(self, read, trailing):
        data = read.train(self.ROWS.replace("\n", trailing + "\n"), "1", header=False)
        assert kinds(data) == {"2": "Number", "3": "Number"}
        expected = read.predict(data, "2,4\n").inputs
        for form in ("9.5,2,4\n", ",2,4\n", "9.5,2,4,\n"):
            np.testing.assert_array_equal(read.predict(data, form).inputs, expected)

    @pytest.mark.parametrize(("form", "message"), [("2\n", "1 column"), ("2,4,\n", "the last is empty")])
    def test_columns_that_could_be_others_are_refused(self, read, form, message):
        with pytest.raises(DataError, match=message):
            read.predict(read.train(self.ROWS, "1", header=False), form)


class TestRowsThatLookLikeTrimmings:
    GRADED = with_column("good", "poor", "average")

    @pytest.mark.parametrize(
        "rows",
        [
            ["good,1", "poor,2", "Average,3"],
            ["good,1", "", "poor,"],
            [*["good,1"] * 5, "poor,5"],
            ["good,(tbd)", "poor,2", "poor,3"],
        ],
    )
    def test_a_trained_level_makes_a_row_data(self, read, rows):
        queries = read.predict(read.train(self.GRADED), "\n".join(["a,b", *rows]))
        assert len(queries.inputs) == len(rows) - rows.count("")

    def test_a_level_that_only_the_last_rows_have_is_not_a_total(self, read):
        assert read.train(with_column(*["good"] * 110, *["average"] * 10, rows=120)).rows == 120


@pytest.mark.parametrize("kind", [Decimal, np.float32])
def test_typed_numbers_have_no_doubtful_mark(read, kind):
    texts = [f"1.{101 + 2 * row}" if row % 2 else str(100 + row * row) for row in range(len(HOMES))]
    typed = read.train(HOMES.assign(Balance=pd.Series(map(kind, texts), dtype=object)), "Price")
    plain = read.train(HOMES.assign(Balance=list(map(float, texts))), "Price")
    np.testing.assert_allclose(typed.train.inputs, plain.train.inputs, atol=1e-6)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="Pipes have no paths here.")
def test_tables_from_pipes_are_told_apart(read):
    def piped(text):
        source, sink = os.pipe()
        with open(source):
            with open(sink, "w") as file:
                file.write(text)
            return read.train(Path(f"/dev/fd/{source}")).fingerprint

    assert piped(with_column(1, 2)) == piped(with_column(1, 2)) != piped(with_column(1, 3))


def test_the_index_that_pandas_stores_in_parquet_is_not_a_feature(read, clean, tmp_path):
    needs.module("pyarrow")
    HOMES.set_axis([row * row for row in range(len(HOMES))]).to_parquet(tmp_path / "homes.parquet")
    assert_same(read, tmp_path / "homes.parquet", clean)
