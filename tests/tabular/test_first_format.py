"""Runs of format 1 learned from files as that version read them, and must go on reading them so.

The table has a code page that was guessed, NA beside blanks, times with and without a zone, short years, and points
that could separate thousands. The images have 12 bits, or are light shapes on nothing.
"""

import io
from pathlib import Path

import pandas as pd
import pytest

from tests import needs
from tests.tabular.test_commands import gradcore

STORED = Path(__file__).parents[1] / "fixtures/format-1/readings"


@pytest.mark.parametrize(("run", "data"), [("table-run", "table.tsv"), ("image-run", "images")])
def test_a_run_predicts_as_it_did(run, data):
    options = ["--probabilities"] if data == "images" and needs.module("PIL") else []
    now = gradcore("predict", STORED / run, STORED / data, *options).stdout
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(now)), pd.read_csv(STORED / f"{run}.csv"), rtol=1e-5)
