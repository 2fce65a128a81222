"""`gradcore train` and `predict` with `--device cuda`, against the same commands run eagerly on the CPU."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

from gradcore.compiler import cache
from gradcore.training import report as plots
from tests import needs
from tests.training.commands import report, run, write_table

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
#: The default model's kernels, with less arithmetic for the mock to interpret.
NARROW = "--folds 2 --hidden 8,8"
TABLE = f"t.csv --target y --epochs 3 {NARROW}"
#: What a cell of the weight decay experiment trains.
IMAGES = "i.npz --model shake-shake-8-2x4d --augment --epochs 1 --batch-size 8"


def trained(folder, arguments, device):
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADCORE_COMPILE", "0" if device == "cpu" else "1")
        patch.setattr(plots, "curves", lambda *_: None)
        write_table("t.csv")
        pixels = np.random.default_rng(0).integers(256, size=(30, 8, 8, 3), dtype="uint8")
        np.savez("i.npz", x_train=pixels, y_train=np.arange(30) % 2)
        return report(f"train {arguments} --device {device} --out {str(device).partition(':')[0]}")


@pytest.mark.parametrize("arguments", [TABLE, IMAGES], ids=["table", "images"])
def test_a_run_follows_the_cpus_and_predicts_on_either(gpu, arguments, tmp_path, monkeypatch):
    ours, expected = (trained(tmp_path, arguments, device) for device in (gpu, "cpu"))
    assert (ours["device"], ours["compiled"], expected["compiled"]) == (str(gpu), True, False)
    assert ours["metrics"] == pytest.approx(expected["metrics"], rel=1e-3)
    monkeypatch.chdir(tmp_path)
    printed = (run(f"predict cuda {arguments.split()[0]} --device {device}").stdout for device in (gpu, "cpu"))
    np.testing.assert_allclose(*(np.array(text.split()[1:], float) for text in printed), rtol=1e-4)


def test_housing_trains_as_graphs(log, gpu, tmp_path):
    line = f"train {needs.data('housing.csv')} --target median_house_value --epochs 1 {NARROW} --out {tmp_path}"
    expected, ours = (report(f"{line}/{name} --device {device}") for name, device in [("a", "cpu"), ("b", gpu)])
    assert ours["compiled"]
    assert ours["metrics"] == pytest.approx(expected["metrics"], rel=1e-3)
    assert log.counts["graphs"] > 10 * log.counts["captures"] > 0


def test_a_cold_start_compiles_little(log, tmp_path):
    caches = tmp_path / "mock" / "kernels"
    shutil.copytree(cache.folder(), caches, ignore=shutil.ignore_patterns("*.cubin"))  # The mock itself is built.
    arguments = (
        f"-m tests.cuda.mock gradcore train digits --device cuda --epochs 1 {NARROW} --out {tmp_path}/run".split()
    )
    environment = os.environ | {"GRADCORE_CACHE": str(caches.parent)}
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(re.search(r"(\d+) compilations", done.stderr)[1]) <= 19
    assert " graphs" in done.stderr
