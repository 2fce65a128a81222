"""NVIDIA's own compiler, for other GPUs than the mock's and on steps that are too large for it. It needs no driver."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gradcore
import gradcore_cuda
from examples import autoencoder, california_housing, char_gpt, heat_equation, mnist, numpy_model
from gradcore import nn
from gradcore.core.backend import CannotCompile
from gradcore.core.devices import backend_for
from gradcore.models import resnet, shake_shake
from gradcore_cuda import toolchain
from tests import needs
from tests.cuda import machines, test_kernels

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def nvrtc():
    library = needs.module("cupy").cuda.nvrtc
    try:
        library.getVersion()
    except RuntimeError:
        needs.missing("nvrtc", "NVRTC is not installed")
    return library


@pytest.fixture
def sources(compiler, monkeypatch):
    """The CUDA C of each program that the CPU is given during the test."""
    backend, found = backend_for("cpu"), []
    load = backend.load
    monkeypatch.setattr(
        backend, "load", lambda program: (found.append(gradcore_cuda.source(program)), load(program))[1]
    )
    with machines.new_programs("cpu"):
        yield found


def require_machine_code(nvrtc, sources, capabilities):
    assert any("KERNEL kernel" in source for source in sources)
    for source in sources:
        for capability in capabilities:
            assert toolchain.translate(nvrtc, source, capability).startswith(b"\x7fELF")


def test_every_kind_of_job_for_each_generation(nvrtc, sources):
    def function(tensors, spaced, images, index):
        totals = [total for x in tensors for total in ((x * x).amax(), x.amin(0), x.sum(1), x.view(-1).cumsum(0))]
        convolution(images).flatten()[index].sum().backward()
        return *totals, spaced + 1, spaced.sum()

    dtypes = gradcore.bool, gradcore.int8, gradcore.int32, gradcore.int64, gradcore.float64
    tensors, convolution = [gradcore.zeros(300, 400, dtype=dtype) for dtype in dtypes], nn.Conv2d(8, 8, 3)
    images, index = gradcore.ones(8, 8, 32, 32), gradcore.tensor([0, 5])
    gradcore.compile(function)(tensors, test_kernels.spaced_bytes("cpu"), images, index)
    kinds = set(re.findall(r"void ([a-z]+)_\w+\(const Job &job\)", "".join(sources)))
    assert kinds >= {"elementwise", "reduce", "scan", "sort", "scatter", "check", "product"}
    require_machine_code(nvrtc, sources, (75, 80, 90, 120))


def run_on_digits(example):
    def run(folder):
        images, labels = np.zeros((128, 28, 28), "uint8"), np.arange(128) % 10
        np.savez(folder / "digits.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
        example.train(folder / "digits.npz", "cpu", epochs=5)

    return run


def run_housing(folder):
    header = ",".join([*california_housing.FEATURES, california_housing.TARGET])
    np.savetxt(folder / "housing.csv", np.random.default_rng(0).random((200, 9)), "%f", ",", header=header, comments="")
    california_housing.train(folder / "housing.csv", "cpu", epochs=5)


def run_gpt(folder):
    (folder / "text").write_text("to and fro " * 100)
    char_gpt.main(["--data", str(folder / "text"), "--steps", "5", "--sample", "1", "--device", "cpu"])


def run_backward(model, inputs):
    gradcore.compile(lambda x: model(x).sum().backward())(inputs)


def run_gpt2(folder):
    sizes = {"n_embd": 16, "n_head": 2, "n_layer": 1, "n_positions": 8, "vocab_size": 20, "layer_norm_epsilon": 1e-5}
    dropouts = dict.fromkeys(("attn_pdrop", "resid_pdrop", "embd_pdrop"), 0.1)
    run_backward(needs.module("examples.finetune_gpt2").GPT2(sizes | dropouts), gradcore.arange(16).reshape(2, 8))


EXAMPLES = {
    "autoencoder": run_on_digits(autoencoder),
    "california_housing": run_housing,
    "char_gpt": run_gpt,
    "decoupled_weight_decay": lambda _: run_backward(shake_shake(8, 32), gradcore.ones(8, 3, 32, 32)),
    "finetune_gpt2": run_gpt2,
    "finetune_resnet": lambda _: run_backward(resnet(18, 2).eval(), gradcore.ones(2, 3, 32, 32)),
    "heat_equation": lambda _: heat_equation.train(steps=100),
    "mnist": run_on_digits(mnist),
    "numpy_model": lambda _: numpy_model.fit(),
}


@pytest.mark.parametrize("name", sorted({*EXAMPLES, *(path.stem for path in Path(mnist.__file__).parent.glob("*.py"))}))
def test_each_example(nvrtc, sources, name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(mnist.__file__).parent)  # One example imports another.
    EXAMPLES[name](tmp_path)
    require_machine_code(nvrtc, sources, (80,))


def test_adamw_moves_four_floats_at_a_time(nvrtc, compiler):
    weight = nn.Parameter(gradcore.ones(1 << 16))
    weight.grad = gradcore.ones_like(weight)
    step = gradcore.compile(gradcore.optim.AdamW([weight]).step)
    step()
    ptx = toolchain.translate(nvrtc, step.source("cuda"), capability=999).decode()
    assert sorted(re.findall(r"\b(ld|st)\.global[.\w]*\.v4", ptx)) == ["ld"] * 4 + ["st"] * 3
    assert ".local" not in ptx


def test_a_gpu_that_is_newer_than_nvrtc_gets_ptx(nvrtc):
    older = SimpleNamespace(**{**vars(nvrtc), "getSupportedArchs": lambda: (80, 90)})
    assert b".target sm_90" in toolchain.translate(older, "__global__ void kernel() {}", 120)


def test_a_failure_quotes_the_compiler(nvrtc):
    with pytest.raises(CannotCompile, match='identifier "nothing" is undefined'):
        toolchain.translate(nvrtc, "__global__ void kernel() { nothing(); }", 90)
