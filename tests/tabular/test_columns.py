"""What a column is taken for, what its cells are worth, and when that cannot be known."""

import itertools
import json
import math

import numpy as np
import pytest

from gradcore import ArgumentError, DataError
from gradcore.data.tables.dates import read_dates
from gradcore.data.tables.format import Format
from gradcore.data.tables.numbers import read_numbers
from gradcore.data.tables.numerals import read_numeral, read_numerals
from gradcore.data.tables.reading import read_table
from gradcore.data.tables.table import TEXT
from gradcore.training.tables.problem import TableProblem
from tests.tabular.samples import feature, homes, kinds, said, with_column


def numbers(read, text, **format):
    table = read_table(read.source(text), ["a"], Format(**format))
    return read_numbers(table, table["a"]).values.tolist()


def moments(read, *cells, **format):
    table = read_table(read.source("\n".join(["a;b", *(f"{cell};1" for cell in cells)])), ["a"], Format(**format))
    minutes = np.rint(read_dates(table, table["a"]).days.values * 24 * 60)
    return minutes.astype(np.int64).astype("datetime64[m]").astype(str).tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\n1,234;1\n2,5;1", [1.234, 2.5]),
        ("a;b\n1,234;1\n2.5;1", [1234, 2.5]),
        ("a;b\n1.234;0,5\n2;1", [1234, 2]),
        ("a,b\n1.234,1\n2,1", [1.234, 2]),
        ("a;b\n1,234,567;1\n1'000;1\n1,23,456;1", [1234567, 1000, 123456]),
        ("a;b\n(5);1\n6-;1\n-$7;1\n１２;1\n.5;1", [-5, -6, -7, 12, 0.5]),
    ],
)
def test_the_value_of_numbers(read, text, expected):
    assert numbers(read, text) == expected


def test_a_mark_that_nothing_explains_is_not_guessed(read):
    text = "a;b\n1,234;1\n5,678;2\n"
    with pytest.raises(DataError, match=r"'1,234' in row 2.*--decimal"):
        numbers(read, text)
    assert numbers(read, text, decimal=",") == [1.234, 5.678]
    assert numbers(read, text, decimal=".") == [1234, 5678]


def test_thousands_are_not_taken_for_the_fractions_of_another_column(read):
    with pytest.raises(DataError, match="--decimal"):
        numbers(read, "a;b\n972;0,5\n1,046;1\n1,360;1\n1,292;1\n1,402;1\n1,376;1")


def test_the_training_file_explains_the_mark_of_a_single_row(read):
    data = read.train(with_column("1,5", "2,25", sep=";"))
    short, long = (read.predict(data, f"a;b\n{cell};3").inputs for cell in ("1,234", "1,2340"))
    np.testing.assert_array_equal(short, long)


def test_long_numbers_are_rounded_as_python_rounds_them():
    random = np.random.default_rng(0)
    figures = ["".join(map(str, random.integers(0, 10, size))) for size in range(2, 28) for _ in range(20)]
    texts = [f"-{text[:at]}.{text[at:]}" for text in figures for at in (0, 1, len(text) // 2)]
    expected = list(map(float, texts))
    assert read_numerals(np.array(texts, TEXT)).point.tolist() == expected
    assert read_numerals(np.array([text.replace(".", ",") for text in texts], TEXT)).comma.tolist() == expected


def test_ids_do_not_hide_the_amounts_among_them():
    texts = ["K1", "K2", "Rs5", "Rs6", "K3", "\u01301", "1.2.3", "1-2", "R7", "\uff15"]
    point, comma, units = read_numerals(np.array(texts, TEXT))
    np.testing.assert_array_equal(np.c_[point, comma], [read_numeral(text)[:2] for text in texts])
    assert units == {2: "Rs", 3: "Rs"}


def test_numbers_read_at_once_equal_those_read_one_by_one():
    digits = ["", "0", "7", "07", "120", "007", "1234"]
    texts = ["".join(parts).rstrip(".,") for parts in itertools.product(["", "-", "--", "+"], digits, ".,", digits)]
    point, comma, _ = read_numerals(np.array(texts, TEXT))
    np.testing.assert_array_equal(np.c_[point, comma], [read_numeral(text)[:2] for text in texts])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["01/02/2024", "13/02/2024"], "2024-02-01T00:00"),
        (["01/02/2024", "02/13/2024"], "2024-01-02T00:00"),
        (["01.02.2024"], "2024-02-01T00:00"),
        (["3 Sept 2024 1:05 pm"], "2024-09-03T13:05"),
        (["2024-01-01T00:30:00+01:00"], "2023-12-31T23:30"),
        (["18.00.00", "10.10.10"], "1970-01-01T18:00"),
    ],
)
def test_the_value_of_dates(read, cells, expected):
    assert moments(read, *cells)[0] == expected


def test_an_order_that_nothing_explains_is_not_guessed(read):
    with pytest.raises(DataError, match=r"'01/02/2024' in row 2.*--dates"):
        moments(read, "01/02/2024", "03/04/2024")
    with pytest.raises(DataError, match="both orders"):
        moments(read, "13/02/2024", "02/13/2024")
    assert moments(read, "01/02/2024", dates="month-first") == ["2024-01-02T00:00"]


@pytest.mark.parametrize("cell", ["01/02/2024", "45323", "20240201"])
def test_training_explains_a_single_date(read, cell):
    data = read.train(with_column("13/01/2024", "20/03/2024", "25/06/2024"))
    asked = read.predict(data, f"a,b\n{cell},3")
    np.testing.assert_array_equal(asked.inputs, read.predict(data, "a,b\n2024-02-01,3").inputs)
    assert "'a'" in said(asked)


@pytest.mark.parametrize(("name", "kind"), [("OrderDate", "Date"), ("Sold on", "Date"), ("salary", "Number")])
def test_the_name_tells_serial_days_from_numbers(read, name, kind):
    assert kinds(read.train(with_column(45323, 45400, 45555, name=name)))[name] == kind


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ([""], "empty"),
        ([7], "constant"),
        (["yes", "Yes"], "constant"),
        (range(100, 130), "id"),
        ([f"K{n * n}" for n in range(30)], "id"),
        ([f"a remark about row {n}" for n in range(30)], "free text"),
    ],
)
def test_what_is_left_out(read, cells, reason):
    data = read.train(with_column(*cells))
    assert kinds(data) == {"b": "Number"}
    assert f"Left out: a ({reason})" in said(data)


def test_options_overrule_the_types(read):
    assert kinds(read.train(with_column(1, 2, 3), categorical=("A",))) == {"a": "Category", "b": "Number"}
    assert kinds(read.train(with_column(*range(30)), numeric=("a",), drop=("b",))) == {"a": "Number"}
    with pytest.raises(ArgumentError, match="a target and also dropped"):
        read.train(with_column(1, 2), drop=("y",))
    with pytest.raises(DataError, match="no column 'c'"):
        read.train(with_column(1, 2), drop=("c",))


def test_a_few_words_among_numbers_are_gaps(read):
    data = read.train(with_column(*np.arange(29) * 1.5, "ask Jo"))
    assert kinds(data)["a"] == "Number"
    assert "1 cell taken as missing, such as 'ask Jo' in row 31" in said(data)


def test_numbers_never_become_categories_in_silence(read):
    data = read.train(with_column(0, 1, 2, "3+"))
    assert kinds(data)["a"] == "Category"
    assert "mostly numbers but has '3+' in row 5" in said(data)


def test_mixed_units_are_refused(read):
    with pytest.raises(DataError, match="mixes units: 'kg', 'g'"):
        read.train(with_column(*(f"{n}.5 {'g' if n % 3 == 2 else 'kg'}" for n in range(30))))


@pytest.mark.parametrize(("cells", "cell"), [([1, 2, 3], "red"), (["5%", "7.5%"], "0.05"), (["5 kg", "7 kg"], "9 lb")])
def test_a_column_of_another_kind_is_refused_at_prediction(read, cells, cell):
    with pytest.raises(DataError, match=f"'a' held numbers.* here has '{cell}'"):
        read.predict(read.train(with_column(*cells)), f"a,b\n{cell},1")


def test_a_likely_marker_of_gaps_is_pointed_out(read):
    assert "--missing=-999" in said(read.train(with_column(3, 4, 5, -999)))


def test_one_column_does_not_stand_for_two(read):
    data = read.train(with_column(1, 2, 3, name="B"))
    assert kinds(data).keys() == {"B", "b"}
    with pytest.raises(DataError, match="needs 'b'"):
        read.predict(data, "B,y\n1,2")


def test_validation_rows_teach_nothing(read):
    frame = homes().assign(Price=np.arange(40) * 1.5)
    data = read.train(frame, "Price", validation=0.15, time="")
    held_out = frame["Price"].isin(data.problem.quantities[0].decode(data.validation.targets[:, 0]).round(1))
    assert held_out.sum() == len(data.validation) == 6
    frame.loc[held_out, ["Balance", "City", "Price"]] = [1e6, "Oslo", -5.0]
    assert read.train(frame, "Price", validation=0.15, time="").problem == data.problem


def test_what_was_learned_survives_json(read):
    problem = read.train(homes(), "Price").problem
    assert TableProblem.from_state(json.loads(json.dumps(problem.state(), allow_nan=False))) == problem


def test_extreme_values_give_finite_inputs(read):
    data = read.train(with_column(1e-3, 2e-3, 3e-3))
    inputs = read.predict(data, "a,b\n1e308,-1e308\n").inputs
    assert np.isfinite(inputs).all()
    assert inputs[0, 0] > 0 > inputs[0, 1]


class TestTargets:
    @pytest.mark.parametrize(
        ("cells", "task", "classes"),
        [
            (["cat", "dog", "Dog "], None, ["cat", "dog"]),
            (["None", "some"], None, ["None", "some"]),
            ([-1, 1], None, ["-1", "1"]),
            ([0, 1, "2.0", 2, 2], None, ["0", "1", "2"]),
            (["01", "02", "10"], None, ["01", "02", "10"]),
            ([3, 5, 10], "classification", ["3", "5", "10"]),
            ([3, 5, 10], None, None),
            ([0, 1], "regression", None),
        ],
    )
    def test_classes_or_a_quantity(self, read, cells, task, classes):
        labels = read.train(with_column(*cells), "a", task=task).problem.labels
        assert ([text.lower() for text in labels[0].classes] if labels else None) == (
            classes and [text.lower() for text in classes]
        )

    @pytest.mark.parametrize(
        ("cells", "message"),
        [
            ([""], "has no values"),
            (["cat"], "only the class 'cat'"),
            ([*np.arange(29) * 1.5, "oops"], "'oops' in row 31, which is not a number"),
            ([f"name {n}" for n in range(30)], "Classes must repeat"),
        ],
    )
    def test_what_cannot_be_learned(self, read, cells, message):
        with pytest.raises(DataError, match=message):
            read.train(with_column(*cells), "a")

    def test_a_mistyped_name_gets_the_nearest(self, read):
        with pytest.raises(DataError, match=r"no column 'prize'.*Did you mean 'Price'\?"):
            read.train(homes().to_csv(), "prize")

    def test_classes_and_quantities_do_not_mix(self, read):
        with pytest.raises(DataError, match="'a' holds classes and 'y' holds quantities"):
            read.train(with_column("cat", "dog"), ("a", "y"))

    def test_several_quantities_come_back_in_their_units(self, read):
        data = read.train(with_column(1000.5, 3000.5), ("a", "y"))
        columns = data.problem.decode(data.train.targets, probabilities=False)
        assert list(columns) == ["prediction_a", "prediction_y"]
        assert set(columns["prediction_a"].round(2)) == {1000.5, 3000.5}

    def test_each_label_has_only_its_own_classes(self, read):
        data = read.train(homes(), ("City", "Garden"))
        logits = np.array([[[0, 0], [0, math.log(3)], [math.log(2), 9]]])
        columns = data.problem.decode(logits, probabilities=True)
        assert (columns["prediction_City"], columns["prediction_Garden"]) == (["Zürich"], ["True"])
        assert columns["probability_City_Zürich"] == pytest.approx(0.5)
        assert columns["probability_Garden_True"] == pytest.approx(0.75)


class TestPitfalls:
    """Faults that other libraries have shipped."""

    def test_a_gap_first_seen_at_prediction_gets_the_median(self, read):
        data = read.train(with_column(20, 30, 40, name="age"))
        asked = read.predict(data, "age,b\n,1\n30,1\n")
        assert asked.inputs.shape == (2, 2)
        np.testing.assert_array_equal(*asked.inputs)
        assert "'age' has no value in 1 row, first in row 2" in said(asked)

    def test_rows_without_a_target_are_counted(self, read):
        data = read.train(with_column(1, 2) + "1,2,\n2,3,NA\n")
        assert data.rows == 30
        assert "Set aside 2 rows with no target" in said(data)

    def test_an_empty_text_cell_keeps_its_type(self, read):
        data = read.train(with_column("red", "blue", ""))
        alone, among_others = (read.predict(data, text).inputs for text in ("a,b\n,1", "a,b\n,1\nred,2"))
        np.testing.assert_array_equal(alone, among_others[:1])

    def test_an_unseen_level_has_a_code_of_its_own(self, read):
        data = read.train(with_column("red", "blue"))
        asked = read.predict(data, "a,b\ngreen,1\nred,1\nblue,1\ngreen,1")
        assert asked.inputs[:, -1].tolist() == [0, 2, 1, 0]
        assert said(asked).count("in 2 rows, such as 'green'") == 1

    def test_a_missing_column_is_named(self, read):
        with pytest.raises(DataError, match=r"needs 'area'.*Did you mean 'areas'"):
            read.predict(read.train(with_column(1, 2, name="area")), "areas,b\n1,2")

    def test_leading_zeros_tell_codes_apart(self, read):
        assert feature(read.train(with_column("007", "07", "7")), "a").levels == ["007", "07", "7"]

    def test_ids_are_echoed_unchanged(self, read):
        data = read.train(with_column(*(f"{n:03}" for n in range(30))))
        assert read.predict(data, "a,b\n007,1\n7,1").names == {"a": ["007", "7"]}

    def test_decimal_commas_do_not_split_a_row(self, read):
        assert numbers(read, "a;y\n1,5;3\n2,25;4\n") == [1.5, 2.25]
