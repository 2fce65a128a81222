"""What differs between systems. `ci/wine` runs this file on a Windows Python too."""

import ctypes
import gc
import json
import os
import signal
import struct
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import gradcore
from gradcore.compiler import cache
from gradcore.core import files
from gradcore.core.backend import CannotCompile
from gradcore.core.errors import StateError
from gradcore.training.run_folder import RunFolder
from gradcore_cpu import toolchain
from tests import needs
from tests.training.commands import records, run, write_table

WINDOWS = sys.platform == "win32"
only_windows = pytest.mark.skipif(not WINDOWS, reason="it is about Windows")
TRAIN = "train t.csv --target y --hidden 8 --epochs 3 --batch-size 12"


@pytest.fixture
def path_of(tmp_path, monkeypatch):
    """A folder that is the whole PATH."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder))
    for name in ("CC", "GRADCORE_CFLAGS"):
        monkeypatch.delenv(name, raising=False)
    toolchain._choose.cache_clear()
    yield folder
    toolchain._choose.cache_clear()


@pytest.fixture
def in_folder(tmp_path, monkeypatch, no_pictures):
    monkeypatch.chdir(tmp_path)
    write_table("t.csv")


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, check=False, timeout=600)


def every_call():
    """Products, threads, and each function that kernels take from the C library or that an optimiser may bring in."""
    inputs = [gradcore.rand(300, 200, dtype=dtype) + 0.5 for dtype in (gradcore.float32, gradcore.float64)]
    names = "sqrt tan atan floor ceil trunc round abs log log1p exp erf"

    def results(x):
        yield from (getattr(x, name)() for name in names.split())
        yield from (x.sin() + x.cos(), x**x, 2**x, 2 ** (x * 4).int().to(x.dtype), x % 0.25, x @ x.T, x.T @ x)

    return lambda: [result for x in inputs for result in results(x)]


def test_without_any_compiler_the_message_gives_the_command(path_of, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(CannotCompile, match=r'no C compiler was found.*pip install "gradcore\[compiler\]"'):
        toolchain.find()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("GRADCORE_CFLAGS", "-march=abacus", "refuses GRADCORE_CFLAGS"), ("CC", '"cc', "cannot be read")],
)
def test_a_bad_setting_is_named(name, value, message, compiler, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(CannotCompile, match=message):
        toolchain.find()


@pytest.mark.skipif(WINDOWS, reason="there the PATH is not searched")
def test_the_machines_compiler_comes_before_zig_unless_it_is_broken(path_of):
    needs.module("ziglang")
    (path_of / "cc").write_text("#!/bin/sh\nexit 1\n")
    (path_of / "cc").chmod(0o755)
    assert toolchain.find().version.startswith("zig")
    (path_of / "clang").write_text("#!/bin/sh\necho '#define __VERSION__ \"99\"'\n")
    (path_of / "clang").chmod(0o755)
    toolchain._choose.cache_clear()
    assert toolchain.find().version == "clang 99"


@pytest.mark.slow
def test_zig_compiles_with_nothing_on_the_path(path_of, tmp_path, monkeypatch):
    needs.module("ziglang")
    monkeypatch.setenv("GRADCORE_CACHE", str(tmp_path / "Zoë's 缓存"))
    monkeypatch.delenv("HOME", raising=False)
    function, before = every_call(), gradcore.get_num_threads()
    step = gradcore.compile(function)
    gradcore.set_num_threads(3)
    try:
        for actual, expected in zip(step(), function(), strict=True):
            np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-5, atol=1e-6)
    finally:
        gradcore.set_num_threads(before)
    assert step.recordings == 1
    assert toolchain.find().version.startswith("zig")
    assert {entry.suffix for entry in cache.folder().iterdir()} == {".dll" if WINDOWS else ".so"}


def machine_of(library):
    """The processor's code in the header of a PE or Mach-O file."""
    if library.startswith(b"MZ"):
        return "PE", *struct.unpack_from("<H", library, library.index(b"PE\0\0") + 4)
    assert library.startswith(b"\xcf\xfa\xed\xfe")
    return "Mach-O", *struct.unpack_from("<I", library, 4)


@pytest.mark.slow
@pytest.mark.skipif(WINDOWS, reason="building for other systems is tested from Unix")
@pytest.mark.parametrize(
    ("target", "flag", "machine"),
    [
        ("x86_64-windows", "-march=x86-64", ("PE", 0x8664)),
        ("aarch64-windows", "-mcpu=generic", ("PE", 0xAA64)),
        ("aarch64-macos", "-mcpu=apple-m1", ("Mach-O", 0x100000C)),
    ],
)
def test_libraries_link_for_other_systems(target, flag, machine, compiler, tmp_path):
    needs.module("ziglang")
    step, cross = gradcore.compile(every_call()), toolchain.with_zig(target, [(flag,)])
    step()
    sources = {"kernel0": step.source("cpu"), "run_step": toolchain.read_source("runtime.c")}
    sources |= {name: toolchain.product_source(name) for name in ("float32", "winograd")}
    for name, source in sources.items():
        toolchain.compile_library(cross, source, path := tmp_path / f"{name}.library")
        assert machine_of(path.read_bytes()) == machine


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "flag"), [("x86_64-windows", "-march=znver4"), ("x86_64-linux-gnu", "-march=sapphirerapids")]
)
def test_the_bfloat16_product_links_without_its_processor(target, flag, tmp_path):
    needs.module("ziglang")
    cross = toolchain.with_zig(target, [(flag,)])
    toolchain.compile_library(cross, toolchain.product_source("bfloat16"), path := tmp_path / "library")
    assert b"traits" in path.read_bytes()


def test_plain_c_with_the_standard_headers_builds(compiler):
    source = "#include <math.h>\n#include <stdint.h>\nint32_t f(float x) { return isnan(x) ? -1 : fabsf(expf(x)); }"
    function = toolchain.build(toolchain.find(), source).f
    assert [function(ctypes.c_float(x)) for x in (3, np.nan)] == [20, -1]


def test_kernels_are_unloaded_with_their_last_use(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("GRADCORE_CACHE", str(tmp_path))
    source = "int calls; int count(void) { return ++calls; }"
    for _ in range(2):
        count = toolchain.load_kernels(toolchain.find(), source)["count"]
        gc.collect()
        assert [count(), count()] == [1, 2]
        del count
        gc.collect()


def test_an_entry_that_is_in_use_can_be_built_again_and_trimmed_around(compiler, tmp_path, monkeypatch):
    """As when two processes miss the cache together."""
    monkeypatch.setenv("GRADCORE_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 0)
    loaded = []

    def build(path):
        toolchain.compile_library(toolchain.find(), "int f(void) { return 7; }", path)
        if not loaded:
            loaded.append(None)
            loaded[0] = fetch()

    def fetch():
        return cache.fetch(["key"], ".dll", build, lambda path: ctypes.CDLL(str(path)))

    assert (fetch().f(), loaded[0].f()) == (7, 7)
    assert not [entry for entry in cache.folder().iterdir() if entry.is_dir()]


def test_a_file_is_replaced_though_a_reader_briefly_has_it_open(tmp_path):
    (path := tmp_path / "history.csv").write_text("old")
    closing = threading.Timer(0.1, path.open().close)
    closing.start()
    with files.replacing(path) as partial:
        partial.write_text("new")
    closing.join()
    assert path.read_text() == "new"


@only_windows
def test_a_file_that_stays_open_is_named_and_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_PAUSES", (0,))
    (path := tmp_path / "history.csv").write_text("old")
    held = pytest.raises(PermissionError, match=r"Another program.*history\.csv'")
    with path.open(), held, files.replacing(path) as partial:
        partial.write_text("new")
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


@pytest.mark.slow
def test_a_folder_is_locked_until_its_writer_is_killed(tmp_path):
    code = (
        "import sys; from gradcore.training.run_folder import RunFolder\n"
        "with RunFolder(sys.argv[1]).claimed({}): print(flush=True); input()"
    )
    folder = RunFolder(tmp_path, overwrite=True)
    with subprocess.Popen(
        [sys.executable, "-c", code, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        with pytest.raises(StateError, match="Another process"), folder.claimed({}):
            pass
        other.kill()
    with folder.claimed({"mine": True}):
        assert folder.description()["mine"]


@only_windows
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGBREAK", 143)])
def test_a_stopped_run_resumes_bit_for_bit(name, status, in_folder):
    whole = run(f"{TRAIN} --out whole --json")
    assert json.loads(whole.stdout)["compiled"], whole.stderr
    stopped = python(Path(__file__).with_name("training") / "stopping.py", name, 8, *f"{TRAIN} --out broken".split())
    assert (stopped.returncode, b"Go on with --resume" in stopped.stderr) == (status, True), stopped.stderr
    run("train t.csv --out broken --resume")
    assert Path("broken/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()


@only_windows
def test_pipes_get_utf_8(in_folder):
    write_table("t.csv", kinds=("低", "высокий"), names=("a", "b", "colour", "y", "種類"))
    trained = python("-m", "gradcore", "train", "t.csv", "--target", "種類", "--epochs", 2, "--out", "数", "--json")
    assert json.loads(trained.stdout)["compiled"]
    assert "種類" in trained.stderr.decode()
    predicted = python("-m", "gradcore", "predict", "数", "t.csv").stdout.decode()
    assert "высокий" in predicted
    assert "\r" not in predicted


@only_windows
def test_a_sweep_has_workers_and_leaves_no_scratch(in_folder):
    run(f"{TRAIN.replace('train', 'sweep')} --lr 0.01,0.02 --jobs 2 --out s")
    assert [row["status"] for row in records(Path("s/results.csv").read_text())] == ["ok", "ok"]
    assert not Path("s/.inputs").exists()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
