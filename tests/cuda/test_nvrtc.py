"""NVIDIA's own compiler, called through CuPy as the backend calls it, on the source of every row and example."""

import re
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pytest

import gradcore
from examples import autoencoder, california_housing, char_gpt, mnist
from gradcore import nn
from gradcore.core.backend import CannotCompile
from gradcore_cuda import toolchain
from tests import needs
from tests.cases import all_cases, batches, results_together
from tests.cuda import shim, test_commands, test_kernels
from tests.cuda.test_tables import optimizer_paths

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def nvrtc():
    library = needs.module("cupy").cuda.nvrtc
    try:
        toolchain.require(library)
    except CannotCompile as reason:
        needs.missing("nvrtc", str(reason))
    return library


@contextmanager
def compiling_with(nvrtc, launching=False):
    """Compile every module that the backend loads during the block."""
    with shim.installed(), nullcontext() if launching else shim.dry_run():
        yield
    assert any("KERNEL kernel" in source for source in shim.sources)
    for source in shim.sources:
        for capability in (80, 90):
            assert toolchain.translate(nvrtc, source, capability).startswith(b"\x7fELF")


@pytest.mark.parametrize("cases", batches(all_cases(), 100))
def test_ops_and_modules(nvrtc, cases):
    with compiling_with(nvrtc):
        results_together(cases, "float32", "cuda", gradcore.compile)


def test_optimizers(nvrtc):
    with compiling_with(nvrtc):
        optimizer_paths("float32", "cuda", gradcore.compile, steps=1)


def test_what_small_rows_leave_out(nvrtc):
    """Vector loads, reductions over many blocks, long scans and 64-bit offsets, in every dtype."""

    def function(tensors, spaced):
        totals = [total for x in tensors for total in (x.amax(), x.amin(0), x.sum(1), x.view(-1).cumsum(0))]
        return *totals, spaced + 1, spaced.sum()

    with compiling_with(nvrtc):
        dtypes = gradcore.bool, gradcore.int8, gradcore.int32, gradcore.int64, gradcore.float64
        state = [gradcore.zeros(300, 400, dtype=dtype, device="cuda") for dtype in dtypes]
        gradcore.compile(lambda x: function([t * t for t in state], x))(test_kernels.spaced_bytes("cuda"))


def run_on_digits(example):
    def run(folder):
        images, labels = np.zeros((128, 28, 28), "uint8"), np.arange(128) % 10
        np.savez(folder / "digits.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
        example.train(folder / "digits.npz", "cuda", epochs=1)

    return run


def run_housing(folder):
    header = ",".join([*california_housing.FEATURES, california_housing.TARGET])
    np.savetxt(folder / "housing.csv", np.random.default_rng(0).random((200, 9)), "%f", ",", header=header, comments="")
    california_housing.train(folder / "housing.csv", "cuda", epochs=1)


def run_gpt(folder):
    (folder / "text").write_text("to and fro " * 100)
    char_gpt.main(["--data", str(folder / "text"), "--steps", "1", "--sample", "1", "--device", "cuda"])


EXAMPLES = {
    "autoencoder": run_on_digits(autoencoder),
    "california_housing": run_housing,
    "char_gpt": run_gpt,
    "decoupled_weight_decay": lambda folder: test_commands.trained(folder, test_commands.IMAGES, "cuda"),
    "mnist": run_on_digits(mnist),
}


@pytest.mark.parametrize("name", sorted({*EXAMPLES, *(path.stem for path in Path(mnist.__file__).parent.glob("*.py"))}))
def test_each_example(nvrtc, name, tmp_path):
    with compiling_with(nvrtc, launching=True):
        EXAMPLES[name](tmp_path)


def test_the_source_of_a_step_on_the_cpu(nvrtc, compiler):
    step = gradcore.compile(nn.Linear(3, 2))
    step(gradcore.ones(4, 3))
    assert "cuBLAS: (1, 4, 3) @ (1, 3, 2)" in step.source("cuda")
    assert toolchain.translate(nvrtc, step.source("cuda"), 90).startswith(b"\x7fELF")


def test_adamw_moves_four_floats_at_a_time(nvrtc):
    with shim.installed(), shim.dry_run():
        weight = nn.Parameter(gradcore.ones(1 << 16, device="cuda"))
        weight.grad = gradcore.ones_like(weight)
        gradcore.optim.AdamW([weight]).step()
    ptx = toolchain.translate(nvrtc, shim.sources[0], capability=999).decode()
    assert sorted(re.findall(r"\b(ld|st)\.global[.\w]*\.v4", ptx)) == ["ld"] * 4 + ["st"] * 3
    assert ".local" not in ptx


def test_a_failure_quotes_the_compiler(nvrtc):
    with pytest.raises(CannotCompile, match='identifier "nothing" is undefined'):
        toolchain.translate(nvrtc, "__global__ void kernel() { nothing(); }", 90)
