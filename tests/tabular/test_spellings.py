"""Dates, amounts and levels as they are written in other places and by other programs."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from babel.dates import format_date

from gradcore import ArgumentError, DataError
from gradcore.data.tables.numerals import is_number
from tests import needs
from tests.tabular.samples import feature, kinds, said, with_column
from tests.tabular.test_columns import moments, numbers

DAYS = [date(2023, 1, 3) + timedelta(days=23 * n) for n in range(30)]
LANGUAGES = "en de fr es it pt nl pl cs hr ru uk tr sv da nb fi hu ro el id ja zh ko ar he hi"


@pytest.mark.parametrize("language", LANGUAGES.split())
def test_dates_as_a_language_writes_them(read, language):
    for style in ("long", "full", "d-MMM-y")[: 2 if language in ("ja", "zh", "ko") else 3]:
        cells = [format_date(day, style, language) for day in DAYS]
        assert moments(read, *cells, sep=";") == [f"{day}T00:00" for day in DAYS], cells[0]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("May-24", "2024-05-01T00:00"),
        ("janv.-23", "2023-01-01T00:00"),
        ("Mrz 24", "2024-03-01T00:00"),
        ("2023-Jan-01", "2023-01-01T00:00"),
        ("05MAR2021", "2021-03-05T00:00"),
        ("Sun Jan 01 10:30:00 2023", "2023-01-01T10:30"),
        ("Sun Jan  1 10:30:00 PST 2023", "2023-01-01T18:30"),
        ("Wed Oct 10 20:19:00 +0200 2018", "2018-10-10T18:19"),
        ("Tue, 21 May 2024 08:00:00 GMT", "2024-05-21T08:00"),
        ("Wed May 22 2024 15:04:00 GMT+0200 (Central European Summer Time)", "2024-05-22T13:04"),
        ("22/May/2024:10:11:00 -0700", "2024-05-22T17:11"),
        ("20230101T103000", "2023-01-01T10:30"),
        ("20230101T103000Z", "2023-01-01T10:30"),
        ("20230101103000", "2023-01-01T10:30"),
        ("2024-05-22 10:11:00,250", "2024-05-22T10:11"),
        ("2024-05-22 10:11:12 EST", "2024-05-22T15:11"),
        ("2024-07-01 12:00 Europe/Paris", "2024-07-01T10:00"),
        ("2024/05/22 3:04:05 PM GMT+1", "2024-05-22T14:04"),
        ("May 22, 2024 at 3 p.m.", "2024-05-22T15:00"),
        ("22 mai 2024 à 15h04", "2024-05-22T15:04"),
        ("22.05.2024 15.04", "2024-05-22T15:04"),
        ("mar, 3 ene 2023", "2023-01-03T00:00"),
        ("2024. 5. 22. 오후 3:04", "2024-05-22T15:04"),
        ("2024年5月22日 15時04分", "2024-05-22T15:04"),
        ("٢٠٢٤/٠٥/٢٢", "2024-05-22T00:00"),
        ("98-05-22", "1998-05-22T00:00"),
    ],
)
def test_a_spelling_of_a_moment(read, cell, expected):
    assert moments(read, cell, sep=";") == [expected]


@pytest.mark.parametrize(
    "cells",
    [
        [f"{size} Main St {n}" for n in (10, 11) for size in (1, 2)],
        ["Set 10", "Set 11", "Set 12"],
        ["Gen 10", "Gen 11"],
        ["10-19", "20-29"],
        ["1.2.3", "1.4.0"],
        [f"May-{day:02}" for day in (1, 15, 30)],
    ],
    ids=str,
)
def test_what_is_not_a_date(read, cells):
    assert kinds(read.train(with_column(*cells)))["a"] == "Category"


def test_a_month_that_languages_disagree_on(read):
    with pytest.raises(DataError, match="'listopada', which is not the same month"):
        moments(read, "5 listopada 2023")


@pytest.mark.parametrize("mark", "-/.")
def test_a_short_year_that_may_come_first(read, mark):
    content = with_column(*(f"{day:%y-%m-%d}".replace("-", mark) for day in DAYS))
    with pytest.raises(DataError, match="--dates year-first"):
        read.train(content)
    data = read.train(content, dates="year-first")
    np.testing.assert_array_equal(*(read.predict(data, f"a,b\n{day},1").inputs for day in ("24-05-06", "2024-05-06")))


class TestZones:
    def trained(self, read, *zones, **options):
        return read.train(
            with_column(*(f"{day} {n % 24}:00{zones[n % len(zones)]}" for n, day in enumerate(DAYS))), **options
        )

    def assert_same(self, read, data, *cells, **options):
        first, second = (read.predict(data, f"a,b\n2024-07-01 {cell},1", **options).inputs for cell in cells)
        np.testing.assert_allclose(first, second, atol=1e-6)

    def test_a_bare_time_is_in_the_zone_of_training(self, read):
        self.assert_same(read, self.trained(read, "-06:00"), "09:00:00", "15:00:00Z")

    def test_several_zones_leave_a_bare_time_open(self, read):
        data = self.trained(read, " EST", " EDT")
        with pytest.raises(DataError, match=r"UTC-05:00, UTC-04:00.*--time-zone"):
            read.predict(data, "a,b\n2024-07-01 09:00,1")
        self.assert_same(read, data, "09:00", "13:00Z", time_zone="America/New_York")

    def test_bare_times_in_training_leave_a_zoned_one_open(self, read):
        with pytest.raises(DataError, match=r"no zone in training.*--time-zone"):
            read.predict(self.trained(read, ""), "a,b\n2024-07-01 09:00-06:00,1")
        self.assert_same(read, self.trained(read, "", time_zone="Europe/Paris"), "09:00", "07:00Z")

    def test_the_option_overrules_a_name_that_countries_share(self, read):
        data = self.trained(read, "Z")
        self.assert_same(read, data, "09:00 CST", "15:00Z")
        self.assert_same(read, data, "09:00 CST", "01:00Z", time_zone="Asia/Shanghai")
        with pytest.raises(ArgumentError, match="--time-zone is like"):
            self.trained(read, "", time_zone="Mars")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *[
            (cell, -4.5)
            for cell in ("$(4.50)", "$ (4.50)", "($4.50)", "(4,50) €", "(4,50 €)", "-£4.5", "4,5 €-", "▲4.5")
        ],
        *[(f"{unit}1 234,5", 1234.5) for unit in ("kr ", "kr. ", "R$ ", "R ", "Rp", "zł ", "SEK ", "₪", "฿", "S/ ")],
        *[(f"1.234,50 {unit}", 1234.5) for unit in ("kr.", "Kč", "руб.", "Ft", "₴", "TL")],
        *[(cell, 1234) for cell in ("Rs. 1,234", "$1,234", "CHF 1'234.-", "Fr. 1'234.–", "1 234,- Kč", "1234円")],
        ("₹1,23,456", 123456),
        (" $-   ", 0),
    ],
)
def test_an_amount(read, cell, expected):
    assert numbers(read, f"a\tb\n{cell}\t1\n", sep="tab") == [expected]


@pytest.mark.parametrize("text", ["PC 17599", "R12", "A-5", "(5", "5)", "CAD101"])
def test_a_code_is_not_an_amount(text):
    assert not is_number(text)


@pytest.mark.parametrize("sep", "\t|;")
def test_a_point_that_may_separate_thousands(read, sep):
    content = with_column("44.602", "9.471", "120.000", sep=sep)
    with pytest.raises(DataError, match="--decimal"):
        read.train(content)
    data = read.train(content, decimal=",")
    np.testing.assert_array_equal(*(read.predict(data, f"a\tb\n{cell}\t1").inputs for cell in ("9.471", "9471")))


def test_numbers_with_letters_are_codes_unless_the_letters_are_units(read):
    assert kinds(read.train(with_column(*(f"{n}{' ab'[n % 3]}" for n in range(15)), rows=60)))["a"] == "Category"
    with pytest.raises(DataError, match="mixes units"):
        read.train(with_column(*(f"{n}{' k'[n % 2]}" for n in range(1, 30))))


@pytest.mark.parametrize("name", ["Income to date", "Sales year to date"])
def test_an_amount_to_date_is_not_a_date(read, name):
    assert kinds(read.train(with_column(45323, 45400, 45555, name=name)))[name] == "Number"


class TestCounters:
    def kept(self, read, name, first, follows):
        random, steps = np.random.default_rng(0), np.arange(100)
        y = random.normal(size=100) + follows * (steps - 50) ** 2 / 100
        return name in kinds(read.train(pd.DataFrame({name: first + steps, "b": steps % 7, "y": y})))

    @pytest.mark.parametrize(("first", "follows"), [(20, False), (20, True), (1, True), (300, True)])
    def test_a_setting_is_a_number(self, read, first, follows):
        assert self.kept(read, "temperature", first, follows)

    @pytest.mark.parametrize(("name", "follows"), [("Kunde", False), ("row", True), ("Sample No", True), ("id", True)])
    def test_a_key_is_left_out(self, read, name, follows):
        assert not self.kept(read, name, 1, follows)


class TestLevels:
    def test_na_beside_blanks_is_a_level_of_its_own(self, read):
        data = read.train(with_column("EU", "NA", "AS", ""))
        assert feature(data, "a").levels == ["", "AS", "EU", "NA"]
        assert read.predict(data, "a,b\nNA,1\n,1\nn/a,1").inputs[:, -1].tolist() == [4, 1, 1]

    @pytest.mark.parametrize(
        ("cells", "options", "classes"),
        [
            (["EU", "NA", "APAC"], {}, ["APAC", "EU", "NA"]),
            (["EU", "NA", "APAC", ""], {}, ["APAC", "EU", "NA"]),
            (["Cl", "Na", "Mg"], {}, ["Cl", "Mg", "Na"]),
            (["EU", "NA", "APAC"], {"missing": ("NA",)}, ["APAC", "EU"]),
            (["yes", "NA", "no"], {}, ["no", "yes"]),
            ([*["male", "female"] * 7, "NA"], {}, ["female", "male"]),
            ([1, 100, '"1,000"'], {"task": "classification"}, ["1", "1,000", "100"]),
        ],
    )
    def test_classes(self, read, cells, options, classes):
        assert sorted(read.train(with_column(*cells), "a", **options).problem.labels[0].classes) == classes

    @pytest.mark.parametrize("cells", [("1", "0"), ("1.0", "0.0"), ("yes", "no"), ("WAHR", "FALSCH")])
    def test_other_words_for_true_and_false(self, read, cells):
        asked = read.predict(read.train(with_column(True, False)), "a,b\n{},1\n{},1".format(*cells))
        assert asked.inputs[:, -1].tolist() == [2, 1]


def test_half_a_letter_in_json(read):
    records = "".join(f'{{"a": "\\ud83d{n % 2}", "y": {n % 7}.5}}\n' for n in range(30))
    assert feature(read.train(records), "a").levels == ["\\ud83d0", "\\ud83d1"]


def test_a_column_of_lists_is_named(read, tmp_path):
    needs.module("pyarrow")
    frame = pd.DataFrame({"tags": [[n, 1] for n in range(30)], "home": [{"size": n % 7} for n in range(30)], "y": 1.5})
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (tmp_path / "a.parquet", frame.to_json(orient="records", lines=True)):
        data = read.train(source)
        assert kinds(data) == {"home.size": "Number"}
        assert "'tags' holds lists" in said(data)
