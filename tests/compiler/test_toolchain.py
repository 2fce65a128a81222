"""The C compiler, the disk cache and the thread pool."""

import os
import platform
import shutil
import stat
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import gradcore
from gradcore.compiler import cache
from gradcore_cpu import libraries, toolchain
from tests import needs

DOUBLE = "import gradcore; f = gradcore.compile(lambda x: x * 2); print(f(gradcore.tensor(2.0)).item(), f.recordings)"


def python(code, **environment):
    command = [sys.executable, "-W", "always", "-c", textwrap.dedent(code)]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True, timeout=120
    )


@pytest.mark.parametrize("cc", ["no-such-compiler", "false"])
def test_a_missing_compiler_gives_one_warning_and_eager_results(cc):
    done = python(f"{DOUBLE}\n{DOUBLE}", CC=cc)
    assert done.stdout.split() == ["4.0", "0"] * 2
    assert done.stderr.count("GradcoreWarning") == 1
    assert "install a C compiler" in done.stderr


def test_the_cache_is_private_reused_and_mended(tmp_path, compiler):
    def entries():
        assert python(DOUBLE, GRADCORE_CACHE=str(tmp_path)).stdout.split() == ["4.0", "1"]
        return {path: path.stat().st_ino for path in (tmp_path / "kernels").iterdir()}

    first = entries()
    assert sys.platform == "win32" or stat.S_IMODE((tmp_path / "kernels").stat().st_mode) == 0o700
    assert first
    assert entries() == first
    for path in first:
        path.write_bytes(path.read_bytes()[:1000])
    assert all(path.stat().st_size > 1000 for path in entries())


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_a_cache_that_others_can_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADCORE_CACHE", str(tmp_path))
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels").chmod(0o777)
    assert cache.fetch(["key"], ".txt", lambda path: path.write_text("ab"), lambda path: path.read_bytes()[:2]) == b"ab"
    assert not list((tmp_path / "kernels").iterdir())


def test_the_cache_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADCORE_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 3500)
    for n in range(10):
        cache.fetch([str(n)], ".bin", lambda path: path.write_bytes(bytes(1000)), lambda path: None)
    assert len(list((tmp_path / "kernels").iterdir())) == 3


def large_step():
    """Work that is shared among threads, with every kind of kernel and ragged edges on each tile."""
    rng = np.random.default_rng(0)
    a, b = (gradcore.tensor(rng.normal(size=shape), dtype=gradcore.float32) for shape in ((1001, 301), (301, 203)))
    images, filters = (
        gradcore.tensor(rng.normal(size=shape), dtype=gradcore.float32) for shape in ((5, 67, 15, 17), (35, 67, 3, 3))
    )

    def function():
        h = (a @ b * 0.1).tanh()
        maps = gradcore.nn.functional.conv2d(images, filters.requires_grad_(), padding=1)
        convolved = maps.detach(), *gradcore.autograd.grad(maps, filters, maps.detach())
        return h, a.T @ h, h[:50] @ b.T, a[:3] @ a.T, h.sum(0), h.exp().sum(), h.amax(1), (h * h + 1).log(), *convolved

    return function


def test_results_do_not_depend_on_the_thread_count(compiler):
    function, before = large_step(), gradcore.get_num_threads()
    step, outcomes = gradcore.compile(function), []
    try:
        for threads in (1, 2, 5):
            gradcore.set_num_threads(threads)
            outcomes.append([result.numpy().tobytes() for result in step()])
    finally:
        gradcore.set_num_threads(before)
    assert outcomes[0] == outcomes[1] == outcomes[2]


def cpu_has(flag):
    return platform.machine() == "x86_64" and os.path.exists("/proc/cpuinfo") and flag in open("/proc/cpuinfo").read()


@pytest.mark.slow
@pytest.mark.parametrize("cc", ["gcc", "clang"])
@pytest.mark.parametrize(("level", "flag"), [("x86-64", "sse2"), ("x86-64-v3", "avx2"), ("x86-64-v4", "avx512vl")])
def test_every_vector_width(cc, level, flag, monkeypatch, no_programs):
    """A width that this CPU lacks is compiled, and its tile shapes are run on narrower instructions."""
    if not shutil.which(cc) or not cpu_has("sse2"):
        needs.missing("cross", f"{cc} for x86-64 is not installed")
    monkeypatch.setenv("CC", cc)
    monkeypatch.setenv("GRADCORE_CFLAGS", f"-march={level}" if cpu_has(flag) else "-march=x86-64 -DVECTOR_BYTES=64")
    function = large_step()
    step = gradcore.compile(function)
    found = step()
    assert (toolchain.find(), "winograd") in libraries._lasting
    for actual, expected in zip(found, function(), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=2e-5 * np.abs(expected.numpy()).max())
    if not cpu_has(flag):
        assert_compiles([cc, f"-march={level}", "-mprefer-vector-width=512"], step)


def assert_compiles(command, step):
    products = [toolchain.product_source(name) for name in ("float32", "winograd")]
    for source in (step.source("cpu"), toolchain.read_source("runtime.c"), *products):
        arguments = [*command, *toolchain.FLAGS, "-c", "-x", "c", "-", "-o", os.devnull]
        done = subprocess.run(arguments, input=source, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_cross_compiles_for_aarch64(compiler):
    if not shutil.which("aarch64-linux-gnu-gcc"):
        needs.missing("cross", "aarch64-linux-gnu-gcc is not installed")
    step = gradcore.compile(large_step())
    step()
    assert_compiles(["aarch64-linux-gnu-gcc"], step)


def test_the_pool_survives_fork_and_sleeps_when_idle(compiler):
    code = """
        import glob, os, time, warnings, gradcore
        warnings.simplefilter("ignore", DeprecationWarning)
        x = gradcore.ones(300, 300)
        step = gradcore.compile(lambda: (x @ x).sum())
        step()
        if os.fork() == 0:
            os._exit(step().item() != 300**3 or len(os.listdir("/proc/self/task")) != 2)
        print(os.wait()[1], gradcore.get_num_threads())
        states = lambda: sorted(open(path).read().split()[2] for path in glob.glob("/proc/self/task/*/stat"))
        while states().count("R") > 1:
            time.sleep(0.01)
    """
    if not hasattr(os, "fork") or not os.path.exists("/proc/self/task"):
        pytest.skip("threads are counted through /proc")
    assert python(code, OMP_NUM_THREADS="2").stdout.split() == ["0", "2"]


def test_the_floating_point_mode_is_restored(compiler):
    gradcore.compile(lambda x: x * 2)(gradcore.ones(1))
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_import_loads_nothing_heavy():
    loaded = set(python("import sys, gradcore; print(*sys.modules)").stdout.split())
    assert not loaded & {"pandas", "matplotlib", "typer", "rich", "safetensors", "cupy", "sklearn", "scipy", "mpi4py"}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_fork_waits_for_a_thread_that_is_compiling(compiler):
    code = """
        import faulthandler, os, threading, time, gradcore
        from gradcore_cpu import libraries

        def slowly(generated, load=libraries.load):
            compiling.set()
            time.sleep(0.3)
            return load(generated)

        faulthandler.dump_traceback_later(100, exit=True)
        libraries.load, compiling, x = slowly, threading.Event(), gradcore.ones(8, 8)
        threading.Thread(target=lambda: print(gradcore.compile(lambda: (x @ x).sum())().item())).start()
        compiling.wait()
        if not os.fork():
            os._exit(0)
        os.wait()
    """
    assert python(code, GRADCORE_COMPILE="1").stdout.split() == ["512.0"]


def test_a_thread_can_compile_after_the_main_one_has_ended(compiler):
    code = """
        import threading, gradcore

        def late():
            threading.main_thread().join()
            f = gradcore.compile(lambda x: (x @ x).sum())
            print(f(x).item(), f.recordings)

        x = gradcore.ones(8, 8)
        threading.Thread(target=late).start()
    """
    assert python(code, GRADCORE_COMPILE="1").stdout.split() == ["512.0", "1"]
