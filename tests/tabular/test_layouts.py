"""Finding the table in a sheet: headers of several rows, totals, groups, and the rows that only look like them."""

import numpy as np
import pandas as pd
import pytest

from gradcore import DataError
from gradcore.data.tables.format import Format
from gradcore.data.tables.reading import read_table
from tests.tabular.samples import feature, kinds, said, with_column

RANDOM = np.random.default_rng(1)
SALES = pd.DataFrame(
    {
        "region": np.repeat(["North", "South"], 12),
        "shop": np.repeat(["Oslo", "Bergen", "Lille", "Nice"], 6),
        "item": RANDOM.choice(["tea", "jam", "rye"], 24),
        "units": RANDOM.integers(3, 90, 24),
        "y": RANDOM.uniform(100, 900, 24).round(2),
    }
)


def summed(rows, how="sum", **labels):
    return pd.DataFrame([labels | rows[["units", "y"]].agg(how).round(2).to_dict()])


def with_subtotals(label, how="sum", above=False, grand=None, frame=SALES):
    parts = []
    for name, rows in frame.groupby("shop", sort=False):
        parts += [rows, summed(rows, how, shop=label.format(name))][:: -1 if above else 1]
    return pd.concat([frame[:0], *parts, *([summed(frame, how, shop=grand)] if grand else [])])


def nested():
    regions = SALES.groupby("region")
    parts = [
        x for name, rows in regions for x in (with_subtotals("{} Σ", frame=rows), summed(rows, region=f"{name} Σ"))
    ]
    return pd.concat([*parts, summed(SALES, region="Σ")])


def statistics(*labels, column="region"):
    hows = ["mean", "median", "std", "min", "max"]
    return pd.concat(
        [SALES[:0], *(summed(SALES, how, **{column: label}) for how, label in zip(hows, labels, strict=False))]
    )


def text(*frames):
    """With an empty row between the frames."""
    return ",,,,\n".join(frame.to_csv(index=False, header=not at) for at, frame in enumerate(frames))


SUMMARIES = {
    "a pivot table": text(with_subtotals("{} Total", grand="Grand Total")),
    "in German": text(with_subtotals("{} Ergebnis", grand="Gesamtergebnis")),
    "in French": text(with_subtotals("Total {}", grand="Total général")),
    "in Japanese": text(with_subtotals("小計", grand="合計")),
    "in a language that is not listed": text(with_subtotals("{} ჯამი", grand="სულ")),
    "without labels": text(with_subtotals("")),
    "under the group's own name": text(with_subtotals("{}")),
    "above their groups": text(with_subtotals("{}", above=True)),
    "of two depths": text(nested()),
    "averages of groups": text(with_subtotals("{} Average", "mean", grand="Grand Average")),
    "a total at the top": text(pd.concat([SALES[:0], summed(SALES, region="Alles"), SALES])),
    "statistics that name a column": text(SALES, statistics("Average units", "Median (all shops)")),
    "a count above the statistics": text(
        SALES, pd.concat([SALES[:1].assign(shop="", item="", region="N"), statistics("Mean:")])
    ),
    "statistics apart": text(SALES, statistics("Average", "Median", "Std. Dev.", "Min", "Max")),
    "statistics close by": text(pd.concat([SALES, statistics("Mittelwert", "Median", "SD", "Min", "Max")])),
    "statistics at the top": text(statistics("Mean", "Median", "Std dev", "Min", "Max"), SALES),
    "statistics in Greek": text(SALES, statistics("Μέσος", "Διάμεσος", "Απόκλιση", "Ελάχιστο", "Μέγιστο")),
}


def rows_of(read, content, names=("y",), **format):
    table = read_table(read.source(content), names, Format(**format))
    return pd.DataFrame({column.name: column.texts[column.codes].tolist() for column in table.columns})


@pytest.mark.parametrize("form", SUMMARIES)
def test_totals_and_statistics_are_not_data(read, form):
    assert rows_of(read, SUMMARIES[form])["y"].astype(float).tolist() == SALES["y"].tolist()
    clean = read.train(SALES)
    asked = read.predict(clean, SUMMARIES[form].replace(",,,,\n", "\n"))
    np.testing.assert_allclose(asked.inputs, read.predict(clean, SALES).inputs, atol=1e-6)


def test_subtotals_in_a_table_with_one_column_of_labels(read):
    content = with_subtotals("{} ჯამი").drop(columns=["region", "item"]).to_csv(index=False)
    assert len(rows_of(read, content)) == len(SALES)


@pytest.mark.parametrize("name", ["Total", "Average", "Max", "Total Recall", "All", "Media"])
@pytest.mark.parametrize("row", [0, 11, 23])
def test_a_name_that_is_also_a_label_is_data(read, name, row):
    frame = SALES.copy()
    frame.loc[row, ["shop", "item"]] = name, ""
    assert len(rows_of(read, text(frame))) == len(SALES)


@pytest.mark.parametrize("seed", range(8))
def test_rows_that_add_up_by_chance_are_data(read, seed):
    random = np.random.default_rng(seed)
    counts = pd.DataFrame(random.poisson(1 + seed, (200, 3)), columns=["a", "b", "y"]).assign(kind=["u", "v"] * 100)
    counts = counts.mask(random.random(counts.shape) < 0.1).dropna(thresh=2)
    steps = pd.DataFrame({"a": np.arange(1, 31) * 125, "y": np.arange(1, 31) * 31.25 * (seed + 1)})
    for frame in (counts, steps):
        assert len(rows_of(read, frame.to_csv(index=False))) == len(frame)


def test_groups_with_empty_rows_between_them_are_data(read):
    assert len(rows_of(read, text(*(rows for _, rows in SALES.groupby("shop"))))) == len(SALES)


class TestHeaders:
    ROWS = "".join(f"k{n},{n % 7}.5,{n % 5},{n % 3},{n % 4},{n * n % 17}.5\n" for n in range(30))

    @pytest.mark.parametrize(
        ("header", "parts"),
        [
            ("key,Size,,Pay,,y\n,in,out,gross,net,\n", ("in", "out", "gross", "net")),
            (",Size,,Pay,,\nkey,in,out,gross,net,y\n", ("in", "out", "gross", "net")),
            ("key,Size,Size,Pay,Pay,y\nkey,in,out,gross,net,y\n", ("in", "out", "gross", "net")),
            ("Report\n\nkey,Size,,Pay,,y\n,2023,2024,2023,2024,\n", ("2023", "2024", "2023", "2024")),
            (",Size,,Pay,,\nkey,min,max,min,max,y\n", ("min", "max", "min", "max")),
        ],
    )
    def test_a_name_in_two_rows(self, read, header, parts):
        names = [f"{group} {part}" for group, part in zip(["Size", "Size", "Pay", "Pay"], parts, strict=True)]
        flat = ",".join(["key", *names, "y\n"]) + self.ROWS
        for target in ("y", names[0]):
            clean, data = read.train(flat, target), read.train(header + self.ROWS, target)
            assert data.rows == 30
            assert len(kinds(data)) == 4
            np.testing.assert_array_equal(
                read.predict(clean, header + self.ROWS).inputs, read.predict(clean, flat).inputs
            )

    def test_a_name_in_three_rows(self, read):
        data = read.train("key,Pay,,,,y\n,May,,June,,\n,in,out,in,out,\n" + self.ROWS)
        assert kinds(data).keys() == {"Pay May in", "Pay May out", "Pay June in", "Pay June out"}

    def test_a_group_is_not_one_column(self, read):
        with pytest.raises(DataError, match="Name one: 'Pay gross', 'Pay net'"):
            read.train("key,Size,,Pay,,y\n,in,out,gross,net,\n" + self.ROWS, "Pay")

    @pytest.mark.parametrize("mark", ["**", "tbd", "n.d."])
    def test_a_first_row_without_numbers_is_data(self, read, mark):
        assert len(rows_of(read, f"key,a,b,c,d,y\nk99{f',{mark}' * 5}\n{self.ROWS}")) == 31

    def test_two_columns_of_one_name(self, read):
        content = "key,a,b,a,c,y\n" + self.ROWS
        data = read.train(content)
        assert kinds(data).keys() == {"a", "a (2)", "b", "c"}
        assert len(read.predict(data, content).inputs) == 30
        without = read.train(content, drop=("a",))
        assert kinds(without).keys() == {"b", "c"}
        assert len(read.predict(without, content).inputs) == 30
        with pytest.raises(DataError, match="2 columns are named 'a'"):
            read.train(content, "a")
        with pytest.raises(DataError, match="2 columns are named 'b'"):
            read.predict(without, "b,c,b\n1,2,3\n")


class TestShortRows:
    def test_gaps_that_can_only_be_at_the_end(self, read):
        assert rows_of(read, "y,note\n1\n2,new\n3\n4,old\n")["note"].tolist() == ["", "new", "", "old"]

    def test_others_need_the_option_which_the_run_remembers(self, read):
        content = with_column(1, 2).replace("\n1,3,24", "\n1,3", 1)
        with pytest.raises(DataError, match=r"Row 4 has 2 cells.*--short-rows"):
            read.train(content, "b")
        assert len(read.predict(read.train(content, "b", short_rows=True), content).inputs) == 30


class TestLabelsInTheFirstRowOfAGroup:
    SPARSE = text(SALES.assign(shop=SALES["shop"].mask(SALES["shop"].duplicated())))

    def test_they_need_an_answer(self, read):
        with pytest.raises(DataError, match=r"'shop' has 'Oslo' in row 2 and then blanks.*--fill-down"):
            read.train(self.SPARSE)
        with pytest.raises(DataError, match="--fill-down"):
            read.predict(read.train(SALES), self.SPARSE)
        assert "" in feature(read.train(self.SPARSE, fill_down=False), "shop").levels

    def test_the_run_remembers_it(self, read):
        data = read.train(self.SPARSE, fill_down=True)
        np.testing.assert_array_equal(data.train.inputs, read.train(text(SALES)).train.inputs)
        first_rows = "\n".join(self.SPARSE.splitlines()[:4])
        np.testing.assert_array_equal(read.predict(data, first_rows).inputs, read.predict(data, SALES[:3]).inputs)

    def test_a_rare_reading_is_no_group(self, read):
        assert kinds(read.train(with_column(7, "", "", "", 3, "", "", "")))["a"] == "Number"

    def test_an_occasional_flag_is_no_group(self, read):
        assert feature(read.train(with_column("x", "", "", "")), "a").levels == ["", "x"]


def test_each_row_of_data_is_predicted_in_its_own_line(read):
    data = read.train(with_column("red", "blue"))
    asked = read.predict(data, "Title\na,b\n,\nred,1\n\nblue,2\na,b\nred,3\n,\n")
    assert asked.places.tolist() == [0, 1, 3, 5]
    assert asked.inputs[:, -1].tolist() == [0, 2, 1, 2]
    assert "empty line" in said(asked)


def test_a_blank_line_is_a_gap_in_a_table_of_one_column(read):
    data = read.train(with_column("New York", "San Jose"), drop=("b",))
    assert read.predict(data, "a\nNew York\n\nSan Jose\n").inputs[:, 0].tolist() == [1, 0, 2]
