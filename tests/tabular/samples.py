"""Small tables, and short ways to read them."""

import numpy as np
import pandas as pd

from gradcore.training.settings import DataOptions
from gradcore.training.tables.problem import TableProblem


def homes(rows=40):
    """A column of every kind."""
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "Order ID": [f"A{1000 + row}" for row in range(rows)],
            "Sale date": pd.Timestamp("2023-11-03") + pd.to_timedelta(random.integers(0, 400, rows), "D"),
            "City": random.choice(["Zürich", "São Paulo", "Paris, Texas"], rows),
            "Floor area": np.where(np.arange(rows) % 9 == 3, np.nan, random.uniform(20, 200, rows).round(1)),
            "Balance": random.uniform(-9000, 9000, rows).round(2),
            "Garden": random.choice([True, False], rows),
            "Price": random.integers(90_000, 900_000, rows),
        }
    )


def with_column(*cells, name="a", rows=30, sep=","):
    """A table's text: a column that repeats `cells`, then the numbers `b` and the target `y`."""
    lines = [(name, "b", "y"), *((cells[row % len(cells)], row * 7 % 11, 20 + row * row % 17) for row in range(rows))]
    return "".join(sep.join(map(str, line)) + "\n" for line in lines)


class Reader:
    """Reads a path, a DataFrame, or the text or bytes of a file."""

    def __init__(self, folder):
        self.path = folder / "table.csv"

    def source(self, content):
        if not isinstance(content, str | bytes):
            return content
        self.path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self.path

    def train(self, content, target="y", **options):
        target = (target,) if isinstance(target, str) else target
        return TableProblem.read(self.source(content), DataOptions(target=target, **options))

    def predict(self, data, content, **options):
        return data.problem.read_queries(self.source(content), DataOptions(**options))


def kinds(data):
    return {feature.name: type(feature).__name__ for feature in data.problem.encoder.features}


def feature(data, name):
    return next(feature for feature in data.problem.encoder.features if feature.name == name)


def said(result):
    return "\n".join(result.notes)
