import ctypes
import re
import subprocess

import numpy as np
import pytest

import gradcore
from gradcore import nn
from tests.export.runtimes import STRICT, assert_close, in_c, library, normal, results, tool


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.near = nn.Embedding(9, 5), nn.Conv1d(5, 6, 3, padding=1)
        self.lstm, self.head = nn.LSTM(6, 20, batch_first=True, bidirectional=True), nn.Linear(40, 3)

    def forward(self, tokens, weights):
        x = self.near(self.words(tokens).mT).mT.tanh() * weights[..., None]
        scores = self.head(self.lstm(x)[0].mean(1))
        return scores.softmax(-1), scores.argmax(-1)


def reader_inputs(seed):
    return np.random.default_rng(seed).integers(9, size=(1, 7)), normal(seed + 1, 1, 7)[0]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    gradcore.manual_seed(0)
    model, path = Reader().eval(), tmp_path_factory.mktemp("c") / "reader.c"
    gradcore.export_c(model, reader_inputs(0), path, name="reader")
    return model, path


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_file_is_strict_c99_and_gives_the_models_results(exported, compiler):
    model, path = exported
    built, (tokens, weights) = library(path, compiler, "-O2"), reader_inputs(1)
    assert (
        "void reader(const int64_t *input, const float *input1, float *output, int64_t *output1);" in path.read_text()
    )
    expected = results(model, tokens, weights)
    in_c(built.reader, [tokens + 9, weights], expected)
    assert ctypes.c_int.in_dll(built, "reader_fault").value == 1
    assert_close(in_c(built.reader, [tokens, weights], expected), expected)
    assert ctypes.c_int.in_dll(built, "reader_fault").value == 0


def test_it_needs_only_libm_and_the_arena_that_it_states(exported, tmp_path):
    _, path = exported
    subprocess.run([tool("gcc"), "-c", "-fno-stack-protector", path, "-o", tmp_path / "reader.o"], check=True)
    listing = subprocess.run(
        [tool("nm"), "-S", tmp_path / "reader.o"], capture_output=True, text=True, check=True
    ).stdout
    assert set(re.findall(r" U (\w+)", listing)) <= {"expf", "tanhf"}
    memory = {name: int(size, 16) for size, name in re.findall(r"^\w+ (\w+) [bBdD] (\w+)", listing, re.MULTILINE)}
    stated = int(re.search(r"#define READER_ARENA_BYTES (\d+)", path.read_text())[1])
    assert memory == {"reader_arena": stated, "reader_fault": 4}
    assert set(re.findall(r" [A-TV-Z] (\w+)", listing)) == {"reader", "reader_fault"}


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["-mcpu=cortex-m0", "-mcpu=cortex-m4 -mfloat-abi=hard"])
def test_it_links_for_a_microcontroller(exported, chip, tmp_path):
    command = [tool("arm-none-eabi-gcc"), *STRICT, "-mthumb", *chip.split(), "-Os", "-nostartfiles", "-Wl,-e,reader"]
    subprocess.run([*command, exported[1], "-o", tmp_path / "reader.elf", "-lm"], check=True)
    assert (tmp_path / "reader.elf").read_bytes()[18] == 40  # ELF's number for Arm.


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("bfloat16", 2e-2), ("float16", 2e-3)])
def test_other_precisions(dtype, tolerance, tmp_path):
    inner = nn.Sequential(nn.Linear(40, 5), nn.GELU(), nn.Linear(5, 2)).to(dtype := getattr(gradcore, dtype))

    def model(x):
        return inner(x.to(dtype)).double()

    gradcore.export_c(model, normal(3, 40), tmp_path / "m.c")
    expected = results(model, -normal(3, 40))
    assert_close(in_c(library(tmp_path / "m.c").net, [-normal(3, 40)], expected), expected, tolerance)


def test_what_follows_from_the_weights_is_stored(tmp_path):
    model = nn.utils.parametrizations.weight_norm(nn.Linear(50, 50, bias=False))
    gradcore.export_c(model, normal(1, 50), tmp_path / "m.c")
    assert "#define NET_ARENA_BYTES 0\n" in (tmp_path / "m.c").read_text()


def test_it_is_written_without_a_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "/nowhere/cc")
    gradcore.export_c(nn.Linear(2, 2), normal(1, 2), tmp_path / "m.c")
    assert "void net(const float *input, float *output) {" in (tmp_path / "m.c").read_text()


@pytest.mark.parametrize("name", ["", "2nd", "my net", "int", "main", "expf", "float32", "x(){}", None])
def test_a_name_that_c_cannot_have(name, tmp_path):
    with pytest.raises(gradcore.ArgumentError, match="name"):
        gradcore.export_c(nn.ReLU(), normal(2), tmp_path / "m.c", name=name)


def test_a_long_sort_is_refused(tmp_path):
    with pytest.raises(gradcore.ExportError, match=r"argsort, at line \d+ of .*test_c.py, cannot be written as C"):
        gradcore.export_c(lambda x: x.argsort(), normal(3000), tmp_path / "m.c")
