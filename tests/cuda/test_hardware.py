"""What only a real GPU can show: streams that race, real memory limits, and a tensor past 2**32 elements."""

import numpy as np
import pytest

import gradcore
from gradcore.core.devices import backend_for
from tests import devices, needs
from tests.cuda import mock
from tests.cuda.test_steps import classifier

pytestmark = pytest.mark.gpu
#: Enough work that a consumer who fails to wait for it sees a smaller number.
SIZE, ROUNDS = 1 << 26, 200


@pytest.fixture(autouse=True)
def real():
    if mock.WANTED:
        pytest.skip("only a real GPU can show this")
    with devices.opened("cuda"):
        yield backend_for("cuda").cupy


@pytest.fixture
def torch_on_gpu(torch):
    if not torch.cuda.is_available():
        needs.missing("torch-cuda", "PyTorch was built without CUDA")
    return torch


def counted_up(x):
    for _ in range(ROUNDS):
        x += 1
    return x


def test_sharing_with_cupy_on_another_stream(real):
    with real.cuda.Stream(non_blocking=True):
        theirs = counted_up(real.zeros(SIZE, "float32"))
        shared = counted_up(gradcore.asarray(theirs)).array
        assert shared.data.ptr == theirs.data.ptr
        assert float(shared.min()) == 2 * ROUNDS


def test_sharing_with_pytorch_on_another_stream(torch_on_gpu):
    torch = torch_on_gpu
    with torch.cuda.stream(torch.cuda.Stream()):
        theirs = counted_up(torch.zeros(SIZE, device="cuda"))
        shared = torch.from_dlpack(counted_up(gradcore.from_dlpack(theirs)))
        assert shared.data_ptr() == theirs.data_ptr()
        assert shared.min().item() == 2 * ROUNDS


def test_the_host_may_run_far_ahead_of_the_graph():
    total = gradcore.zeros(SIZE // 16, device="cuda")
    step = gradcore.compile(lambda x: total.add_(x)[-1])
    results = [step(gradcore.tensor([float(n)], device="cuda")) for n in range(3000)]
    assert [result.item() for result in results] == np.arange(3000).cumsum().tolist()
    assert backend_for("cuda").gpu.captures


def test_a_full_gpu_leaves_the_model_usable():
    training = classifier("cuda")
    training.losses(2)
    with pytest.raises(gradcore.OutOfMemoryError, match="is full"):
        training.model(gradcore.ones(1, 4, device="cuda").expand(1 << 38, 4).contiguous())
    assert np.isfinite(training.losses(2)).all()


def test_a_tensor_past_32_bits():
    size = (1 << 32) + 4
    if not backend_for("cuda").has_room(size):
        pytest.skip("the GPU has less than 8 GiB free")
    x = gradcore.ones(size, dtype=gradcore.uint8, device="cuda")
    assert gradcore.compile(lambda: x.add_(2).sum())().item() == 3 * size
    assert x[-5:].tolist() == [3] * 5
