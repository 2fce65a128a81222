"""Running the command line, and a small table for it."""

import csv
import io
import json
import shlex

import numpy as np
from typer.testing import CliRunner

from gradcore.cli.commands import app


def write_table(path, rows=61, kinds=("low", "high"), names=("a", "b", "colour", "y", "kind")):
    """y is about 10a + b, and kind says whether a is positive."""
    random = np.random.default_rng(0)
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(names)
        for n, (a, b) in enumerate(random.normal(size=(rows, 2)).round(3)):
            writer.writerow([a, b if n % 9 else "", ["red", "blue"][n % 2], round(10 * a + b, 3), kinds[int(a > 0)]])


def words(line):
    return shlex.split(line) if isinstance(line, str) else line


def run(line, status=0):
    """In this process. An exception that would be a traceback is raised."""
    result = CliRunner().invoke(app, words(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def report(line):
    return json.loads(run([*words(line), "--json"]).stdout)


def records(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name != ".lock"}
