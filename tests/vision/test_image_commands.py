from pathlib import Path

import numpy as np

from gradcore.training import report as plots
from tests.training.commands import records, report, run
from tests.vision.files import noise, write_pictures


def test_a_cnn_learns_augmented_class_folders_and_names_each_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRADCORE_COMPILE", "0")
    monkeypatch.setattr(plots, "curves", lambda *_: None)
    images, labels = noise(24, 3, 8, 8) // 4, np.array(["red", "blue"] * 12)
    images[::2, 0] += 150
    images[1::2, 2] += 150
    write_pictures(Path("photos/train"), images[:20], labels[:20])
    write_pictures(Path("photos/test"), images[20:], labels[20:])

    found = report("train photos --hidden 4 --epochs 20 --lr 0.01 --out run")
    assert (found["rows"], found["held_out"], found["metrics"]["accuracy"]) == (24, "test", 1)
    predicted = {row["file"]: row["prediction"] for row in records(run("predict run photos/test").stdout)}
    assert predicted == {"blue/001.png": "blue", "blue/003.png": "blue", "red/000.png": "red", "red/002.png": "red"}
