"""Scripts written for PyTorch run, and meet their own checks, with only their imports changed."""

import re
from pathlib import Path

import pytest

each_script = pytest.mark.parametrize(
    "script", sorted(Path(__file__).with_name("scripts").glob("*.py")), ids=lambda path: path.stem
)


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(source, script):
    exec(compile(source, str(script), "exec"), {"__name__": "__main__"})


@each_script
def test_runs_on_gradcore(script):
    source = re.sub(r"^import torch$", "import gradcore as torch", script.read_text(), flags=re.MULTILINE)
    run(re.sub(r"^(import|from) torch\b", r"\1 gradcore", source, flags=re.MULTILINE), script)


@each_script
@pytest.mark.slow
def test_is_a_valid_pytorch_script(script, torch):
    run(script.read_text(), script)
