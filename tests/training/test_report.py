"""`report.html`: what it says, and how a real browser shows it."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from tests import needs
from tests.training.commands import report

pytestmark = pytest.mark.usefixtures("eagerly", "no_pictures", "table")

HOSTILE = ["<script>document.title=1</script>", "\"><img src=x onerror='document.title=1'>", "</svg></style>&amp;"]
QUICK = "--model mlp --hidden 8 --epochs 6 --lr 0.03"


def page_of(classes):
    """Only the first column matters, and row 9 has the wrong target."""
    random = np.random.default_rng(0)
    first, second = random.normal(size=(2, 200)).round(3)
    first[7] = 2.5
    target = np.where(np.arange(200) == 7, -first, first + second / 5)
    frame = pd.DataFrame({HOSTILE[0]: first, "x" * 150: random.choice(HOSTILE, 200), "c": random.normal(size=200)})
    frame[HOSTILE[2]] = np.where(target > 0, *HOSTILE[:2]) if classes else target
    frame.to_csv("<b>.csv", index=False)
    found = report(["train", str(Path("<b>.csv").resolve()), "--target", HOSTILE[2], *QUICK.split(), "--out", "run"])
    return found, Path("run/report.html").read_text("utf-8")


def sections(page):
    return {section.h2.text: section for section in BeautifulSoup(page, "html.parser").find_all("section")}


@pytest.mark.parametrize("classes", [False, True])
def test_it_shows_the_run_and_the_users_text_stays_text(classes):
    found, page = page_of(classes)
    parts, own = sections(page), ["Confusion", "Calibration"] if classes else ["Predicted against actual"]
    assert list(parts) == ["Score", *own, "Which columns matter", "Learning", "Worst mistakes", "Decisions"]
    for name in ("metrics", "baseline"):
        assert f"{found[name]['log_loss' if classes else 'rmse']:.4g}" in parts["Score"].text
    assert parts["Which columns matter"].tbody.th.text == HOSTILE[0]
    assert parts["Worst mistakes"].tbody.th.text == "9"
    assert "Training on 200 rows in 10 folds." in parts["Decisions"].text
    if classes:
        counts = np.array([int(cell.text) for cell in parts["Confusion"].find_all("td")])
        assert (counts.sum(), counts[::3].sum() / 200) == (200, pytest.approx(found["metrics"]["accuracy"]))
    assert not BeautifulSoup(page, "html.parser").select("script, img, link, b, a")
    assert not re.search(r"https?:|url\(|@import", page)
    assert str(Path.cwd()) not in page


def test_images_show_their_worst_mistakes():
    labels = np.arange(60) % 2
    np.savez("set.npz", x_train=np.random.default_rng(0).integers(0, 255, (60, 4, 4), np.uint8), y_train=labels)
    found = report("train set.npz --model mlp --hidden 4 --epochs 1 --validation 0.3 --out run")
    pictures = sections(Path("run/report.html").read_text("utf-8"))["Worst mistakes"].find_all("img")
    assert len(pictures) == min(round(18 * (1 - found["metrics"]["accuracy"])), 12) > 0
    assert all(picture["src"].startswith("data:image/png;base64,") for picture in pictures)
    assert report("evaluate run set.npz")["rows"] == 60


#: The page lies in frames of a phone's width and a desk's, since a window cannot be as narrow as a phone.
MEASURING = """<iframe src="run/report.html" width=360></iframe><iframe src="run/report.html" width=1200></iframe>
<pre></pre><script>onload = () => document.querySelector("pre").textContent = JSON.stringify([0, 1].map(n => ({
    title: frames[n].document.title,
    overflow: frames[n].document.documentElement.scrollWidth - frames[n].innerWidth,
    charts: [...frames[n].document.querySelectorAll("svg")].map(chart => chart.getBoundingClientRect().height),
    fetched: frames[n].performance.getEntriesByType("resource").length,
    styled: getComputedStyle(frames[n].document.querySelector("main")).display,
})))</script>"""


@pytest.mark.slow
def test_in_a_browser_it_fits_a_phone_and_runs_and_fetches_nothing():
    browser = shutil.which("chromium") or needs.missing("browser", "there is no chromium")
    page_of(classes=True)
    Path("frames.html").write_text(MEASURING)
    flags = "headless no-sandbox disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files user-data-dir=profile dump-dom"
    command = [browser, *(f"--{flag}" for flag in flags.split()), Path("frames.html").resolve().as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    for seen in json.loads(BeautifulSoup(shown, "html.parser").pre.text):
        assert seen["title"] == f"Predicting {HOSTILE[2]} in <b>.csv"
        assert (seen["overflow"] <= 0, seen["fetched"], seen["styled"]) == (True, 0, "grid")
        assert len(seen["charts"]) == 2
        assert min(seen["charts"]) > 200
