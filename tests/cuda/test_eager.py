"""The CUDA backend's eager path, on the stand-in for CuPy."""

import multiprocessing
import subprocess
import sys

import numpy as np
import pytest

import gradcore
import gradcore_cuda
from examples import california_housing
from gradcore import nn
from gradcore.core.devices import backend_for
from gradcore.utils.data import DataLoader, TensorDataset
from tests import needs
from tests.cuda import standin
from tests.cuda.standin import counts, limits


def test_the_stand_in_is_as_strict_as_cupy(cupy):
    x = cupy.arange(3)
    with pytest.raises(TypeError, match="Unsupported type"):
        x + np.arange(3)
    with pytest.raises(TypeError, match="Implicit conversion"):
        np.asarray(x)
    with pytest.raises(ValueError, match="current device"), cupy.cuda.Device(1):
        x + 1
    assert cupy.take(x, cupy.array([4])).get().tolist() == [1]
    assert (counts["uploads"], counts["downloads"]) == (1, 1)


def test_without_cupy_the_error_says_what_to_install():
    with standin.as_cupy(None):
        assert not gradcore.cuda.is_available()
        with pytest.raises(gradcore.DeviceError, match=r"CuPy, which is not installed.*gradcore\[cuda13\]"):
            gradcore.zeros(1, device="cuda")


def test_without_a_gpu_the_error_says_so():
    with standin.installed({"cuda.runtime.getDeviceCount": lambda: 0}):
        assert "finds no GPU" in gradcore_cuda.describe()["cuda"]
        with pytest.raises(gradcore.DeviceError, match=r"finds no GPU.*nvidia-smi"):
            nn.Linear(1, 1).to("cuda")


def test_work_on_the_cpu_never_loads_cupy():
    script = "import sys, gradcore; gradcore.manual_seed(0); gradcore.rand(3).sum(); sys.exit('cupy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_is_told_to_spawn(cupy):
    x = gradcore.ones(1, device="cuda")

    def work():
        with pytest.raises(gradcore.DeviceError, match="spawn"):
            (x + 1).item()

    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0


def test_each_gpu_keeps_its_own_tensors(cupy):
    first, second = (gradcore.ones(2, 3, device=name) for name in ("cuda", "cuda:1"))
    assert (second.T.reshape(6) * 2).array.device.id == 1
    assert (first + second.to("cuda:0")).tolist() == [[2.0] * 3] * 2
    with pytest.raises(gradcore.DeviceError, match="cuda:0 and on cuda:1"):
        first + second
    with pytest.raises(gradcore.DeviceError, match="no cuda:2"):
        first.to("cuda:2")
    assert gradcore_cuda.describe()["cuda:1"] == "Stand-in, 16 GiB, sm_90"


def test_housing_trains_with_transfers_only_at_the_edges(cupy):
    with pytest.warns(gradcore.GradcoreWarning, match="runs eagerly"):
        rmse = california_housing.train(needs.data("housing.csv"), "cuda", epochs=2)
    assert rmse < 0.8
    # Two columns and their test rows, the model's 10 arrays, and an order for each epoch; then two metrics.
    assert (counts["uploads"], counts["downloads"]) == (4 + 10 + 2, 2)


def test_a_bad_label_is_not_wrapped(cupy):
    logits = gradcore.zeros(2, 3, device="cuda")
    for label in (4, -1):
        with pytest.raises(gradcore.OutOfRangeError, match=f"{label} is out of range"):
            nn.functional.cross_entropy(logits, gradcore.tensor([0, label], device="cuda")).item()


def test_division_is_as_exact_as_numpys(device):
    values = np.array([1.0, -1.0, 0.1, -0.1, 0.0, 7.0, 1e9, np.inf, np.nan], "float32")
    a, b = gradcore.tensor(values[:, None], device=device), gradcore.tensor(values, device=device)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal((a // b).numpy(), values[:, None] // values)
        np.testing.assert_array_equal((a % b).numpy(), values[:, None] % values)
        np.testing.assert_array_equal((1 // b).numpy(), 1 // values)
        np.testing.assert_array_equal((b % 0.1).numpy(), values % 0.1)


@pytest.mark.parametrize(("room", "uploads"), [(1 << 20, 2 + 1), (6000, 2 * 10)], ids=["fits", "too large"])
def test_a_loader_keeps_data_on_the_gpu_if_it_fits_and_else_uploads_each_batch(cupy, room, uploads):
    x, y = np.arange(1000, dtype="float32").reshape(100, 10), np.arange(100)
    backend_for("cuda:1")
    limits.memory = limits.used + room
    seen = []
    for rows, labels in DataLoader(TensorDataset(x, y), batch_size=10, shuffle=True, device="cuda:1"):
        assert rows.device == labels.device == "cuda:1"
        np.testing.assert_array_equal(rows.numpy(), x[labels.numpy()])
        seen += labels.tolist()
    assert sorted(seen) == y.tolist()
    assert counts["uploads"] == uploads


def test_uploads_wait_only_to_bound_the_pinned_memory_in_flight(cupy, monkeypatch):
    monkeypatch.setattr(gradcore_cuda.uploads, "_WINDOW_BYTES", 4000)
    waits = []
    for _ in range(40):
        gradcore.tensor(np.zeros(100, "float32"), device="cuda")
        waits.append(counts["waits"])
    assert waits == [0] * 20 + [1] * 10 + [2] * 10
    assert gradcore.tensor(np.arange(2000).reshape(2, -1).T, device="cuda")[-1].tolist() == [999, 1999]


def test_two_imports_of_the_same_memory_overlap(cupy):
    array, overlap = cupy.arange(10), backend_for("cuda").overlap
    memory = cupy.cuda.UnownedMemory(array.data.ptr + 32, 48, array, 0)
    tail = cupy.ndarray((6,), "int64", cupy.cuda.MemoryPointer(memory, 0))
    assert [overlap(part, tail) for part in (array[:4], array[:5], array[4::-1], array[5:5])] == [0, 1, 1, 0]


def test_an_arena_is_the_real_home_of_results(cupy):
    arena, x = gradcore.Arena(1 << 16, device="cuda"), gradcore.ones(100, device="cuda")
    x.tolist()
    before = limits.used
    with arena.scope():
        y = (x * 2).exp() + x
        assert y._read().data.mem is arena.blocks()[0].mem
        assert limits.used == before


def test_a_full_device_is_a_clear_error_and_the_model_survives(cupy):
    model = nn.Linear(4, 1024).to("cuda")
    limits.memory = limits.used + (1 << 20)
    assert not backend_for("cuda").has_room(1 << 20)
    with pytest.raises(gradcore.OutOfMemoryError, match=r"cuda:0 is full.*smaller batch"):
        model(gradcore.ones(1024, 4, device="cuda")).tolist()
    model(gradcore.ones(2, 4, device="cuda")).sum().backward()
    assert model.bias.grad.tolist() == [2.0] * 1024


def test_arrays_are_shared_without_a_copy(cupy):
    array = cupy.zeros(3, dtype="float32")
    gradcore.asarray(array).add_(1)
    gradcore.from_dlpack(array).add_(1)
    assert cupy.from_dlpack(gradcore.asarray(array)).data.ptr == array.data.ptr
    assert counts["uploads"] == counts["downloads"] == 0
    assert array.get().tolist() == [2, 2, 2]


def test_sharing_orders_the_callers_stream_with_ours(cupy):
    array, ours, theirs = cupy.zeros(3), cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)
    theirs.use()
    doubled = gradcore.asarray(array) * 2
    assert ours.waited_for[-1] is theirs
    assert not theirs.used
    assert doubled.array.shape == (3,)
    assert theirs.waited_for == [ours]
    assert cupy.cuda.get_current_stream() is theirs


def test_dlpack_shares_with_pytorch_on_the_cpu(torch):
    theirs = torch.zeros(3)
    gradcore.from_dlpack(theirs).add_(1)
    torch.from_dlpack(gradcore.from_dlpack(theirs)).add_(1)
    assert theirs.tolist() == [2, 2, 2]
    with pytest.raises(gradcore.DTypeError, match="not list"):
        gradcore.from_dlpack([1.0])
