"""The CUDA backend op by op: finding a GPU, memory, transfers, streams, and where CuPy's arithmetic is not NumPy's."""

import multiprocessing
import subprocess
import sys

import numpy as np
import pytest

import gradcore
import gradcore_cuda
from gradcore import nn
from gradcore.core.devices import backend_for
from gradcore.utils.data import DataLoader, TensorDataset
from tests.cuda import machines
from tests.cuda.mock import machine


def test_without_cupy_the_error_says_what_to_install():
    with machines.importing(None):
        assert not gradcore.cuda.is_available()
        with pytest.raises(gradcore.DeviceError, match=r"CuPy, which is not installed.*gradcore\[cuda13\]"):
            gradcore.zeros(1, device="cuda")


def test_without_a_gpu_the_error_says_so():
    with machines.importing(machines.cupy_without_gpus()):
        assert "finds no GPU" in gradcore_cuda.describe()["cuda"]
        with pytest.raises(gradcore.DeviceError, match=r"finds no GPU.*nvidia-smi"):
            nn.Linear(1, 1).to("cuda")


@pytest.mark.parametrize("version", ["13.6.0", "14.1.1", "9.6.0"])
def test_a_cupy_that_is_too_old_is_named(version):
    with machines.importing(machines.cupy_without_gpus(version)):
        assert not gradcore.cuda.is_available()
        with pytest.raises(gradcore.DeviceError, match=rf"CuPy 14\.2 or later, and this is {version}.*--upgrade"):
            gradcore.zeros(1, device="cuda")


@pytest.mark.parametrize("missing", ["NVRTC", "cuBLAS", "the CUDA headers"])
def test_a_missing_part_of_the_toolkit_is_named_before_any_work(cupy, monkeypatch, missing):
    from cuda import pathfinder

    def not_found():
        raise pathfinder.DynamicLibNotFoundError("Failure finding it\n  listdir: a long list")

    owner, name, replacement = {
        "NVRTC": (cupy.cuda.nvrtc, "getVersion", not_found),
        "cuBLAS": (gradcore_cuda.installation, "load_cublas", not_found),
        "the CUDA headers": (pathfinder, "find_nvidia_header_directory", lambda library: None),
    }[missing]
    monkeypatch.setattr(owner, name, replacement)
    with machines.importing(cupy):
        assert not gradcore.cuda.is_available()
        with pytest.raises(gradcore.DeviceError, match=rf"^CuPy cannot load {missing}.*\[ctk\].*$"):
            gradcore.zeros(1, device="cuda")


def test_work_on_the_cpu_never_loads_cupy():
    script = "import sys, gradcore; gradcore.manual_seed(0); gradcore.rand(3).sum(); sys.exit('cupy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_is_told_to_spawn(gpu):
    x = gradcore.ones(1, device="cuda")

    def work():
        with pytest.raises(gradcore.DeviceError, match="spawn"):
            (x + 1).item()

    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0


def test_each_gpu_keeps_its_own_tensors(log):
    first, second = (gradcore.ones(2, 3, device=name) for name in ("cuda", "cuda:1"))
    assert (second.T.reshape(6) * 2).array.device.id == 1
    assert (first + second.to("cuda:0")).tolist() == [[2.0] * 3] * 2
    with pytest.raises(gradcore.DeviceError, match="cuda:0 and on cuda:1"):
        first + second
    with pytest.raises(gradcore.DeviceError, match="no cuda:2"):
        first.to("cuda:2")
    assert gradcore_cuda.describe()["cuda:1"] == "Mock GPU, 16 GiB, sm_90"


def test_a_bad_label_is_not_wrapped(gpu):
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


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_first_nan_is_the_greatest_and_the_least(target, dtype):
    values = np.array([[1, np.nan, np.nan], [np.nan, 3, np.nan], [2, 2, 1], [np.inf, -np.inf, np.nan]], dtype)
    find = target.prepare(lambda x: [x.argmax(1), x.argmin(1), x.argmax(), x.max(0).indices, x.min(0).indices])
    expected = [values.argmax(1), values.argmin(1), values.argmax(), values.argmax(0), values.argmin(0)]
    assert [x.tolist() for x in find(target.tensor(values))] == [x.tolist() for x in expected]


def test_zero_keeps_its_sign(target):
    def zeros(x):
        filled, assigned = x.clone().fill_(-0.0), x.clone()
        assigned[:] = -0.0
        made = target.tensor(-0.0), target.tensor([-0.0]), gradcore.full((2,), -0.0, device=target.device)
        padded = nn.functional.pad(x, (1, 0), value=-0.0)[0]
        return *made, filled, assigned, padded, x.masked_fill(x > 0, -0.0), x * -0.0, gradcore.full_like(x, -0.0)

    found = target.prepare(zeros)(target.tensor([1.0, 2.0]))
    assert [np.signbit(x.numpy()).all() for x in found] == [True] * len(found)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((4096, 1024), (0,)),
        ((4099, 257), (0,)),
        ((1_000_003,), (0,)),
        ((3, 400_000), (1,)),
        ((64, 16, 32, 32), (0, 2, 3)),
    ],
)
def test_a_reduction_with_few_results_fills_the_device(log, gpu, monkeypatch, shape, axes):
    monkeypatch.setenv("GRADCORE_COMPILE", "0")
    values = np.random.default_rng(0).integers(-3, 4, shape).astype("float32")
    values.flat[-1] = 9
    x = gradcore.tensor(values, device=gpu)
    for ours, theirs in ((x.sum, values.sum), (x.amax, values.max)):
        log.clear()
        np.testing.assert_array_equal(ours(axes, keepdim=True).numpy(), theirs(axes, keepdims=True), strict=True)
        assert log.launches[0][1] >= 132


@pytest.mark.parametrize(("room", "uploads"), [(1 << 20, 2 + 1), (60_000, 2 * 10)], ids=["fits", "too large"])
def test_a_loader_keeps_data_on_the_gpu_if_it_fits_and_else_uploads_each_batch(log, gpu, room, uploads):
    x, y = np.arange(10_000, dtype="float32").reshape(100, 100), np.arange(100)
    seen = []
    with machines.room_for(room, gpu):
        for rows, labels in DataLoader(TensorDataset(x, y), batch_size=10, shuffle=True, device=gpu):
            assert rows.device == labels.device == gpu
            np.testing.assert_array_equal(rows.numpy(), x[labels.numpy()])
            seen += labels.tolist()
    assert sorted(seen) == y.tolist()
    assert log.counts["uploads"] == uploads


def test_uploads_wait_only_to_bound_the_pinned_memory_in_flight(log, monkeypatch):
    monkeypatch.setattr(gradcore_cuda.uploads, "_WINDOW_BYTES", 4000)
    uploads, waits = gradcore_cuda.uploads.Uploads(backend_for("cuda").gpu), []
    for _ in range(40):
        uploads.copy(np.zeros(100, "float32"))
        waits.append(log.counts["waits"])
    assert waits == [0] * 20 + [1] * 10 + [2] * 10
    assert gradcore.tensor(np.arange(2000).reshape(2, -1).T, device="cuda")[-1].tolist() == [999, 1999]


def test_two_imports_of_the_same_memory_overlap(cupy):
    array, overlap = cupy.arange(10), backend_for("cuda").overlap
    memory = cupy.cuda.UnownedMemory(array.data.ptr + 32, 48, array, array.device.id)
    tail = cupy.ndarray((6,), "int64", cupy.cuda.MemoryPointer(memory, 0))
    assert [overlap(part, tail) for part in (array[:4], array[:5], array[4::-1], array[5:5])] == [0, 1, 1, 0]


def test_an_arena_is_the_real_home_of_results(gpu):
    arena, x = gradcore.Arena(1 << 16, device=gpu), gradcore.ones(100, device=gpu)
    before = machines.used_bytes(gpu)
    with arena.scope():
        y = (x * 2).exp() + x
        assert y._read().data.mem is arena.blocks()[0].mem
        assert machines.used_bytes(gpu) == before


def test_room_is_the_less_of_the_devices_and_the_pools(log, gpu, monkeypatch):
    has_room = backend_for(gpu).has_room
    with machines.room_for(1 << 20, gpu):
        assert (has_room(1 << 19), has_room((1 << 19) + 1)) == (True, False)
        monkeypatch.setitem(machine.capacity, gpu.index, machine.used(gpu.index) + (1 << 16))
        assert (has_room(1 << 15), has_room((1 << 15) + 1)) == (True, False)
        with pytest.raises(gradcore.OutOfMemoryError, match="is full"):
            gradcore.ones(1 << 15, device=gpu).tolist()


def test_a_full_device_is_a_clear_error_and_the_model_survives(gpu):
    model = nn.Linear(4, 1024).to(gpu)
    with machines.room_for(1 << 20, gpu):
        with pytest.raises(gradcore.OutOfMemoryError, match=rf"{gpu} is full.*smaller batch"):
            model(gradcore.ones(1024, 4, device=gpu)).tolist()
        model(gradcore.ones(2, 4, device=gpu)).sum().backward()
        assert model.bias.grad.tolist() == [2.0] * 1024


def test_arrays_are_shared_without_a_copy(cupy):
    array = cupy.zeros(3, dtype="float32")
    gradcore.asarray(array).add_(1)
    gradcore.from_dlpack(array).add_(1)
    assert cupy.from_dlpack(gradcore.asarray(array)).data.ptr == array.data.ptr
    assert array.get().tolist() == [2, 2, 2]


def test_sharing_orders_the_callers_stream_with_ours(cupy, log):
    array, ours = cupy.zeros(3), cupy.cuda.Stream.null
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        doubled = gradcore.asarray(array) * 2
        assert set(log.orderings) == {(ours.ptr, theirs.ptr)}
        assert doubled.array.shape == (3,)
        assert log.orderings[-1] == (theirs.ptr, ours.ptr)
        assert cupy.cuda.get_current_stream() is theirs


def test_dlpack_shares_with_pytorch_on_the_cpu(torch):
    theirs = torch.zeros(3)
    gradcore.from_dlpack(theirs).add_(1)
    torch.from_dlpack(gradcore.from_dlpack(theirs)).add_(1)
    assert theirs.tolist() == [2, 2, 2]
    with pytest.raises(gradcore.DTypeError, match="not list"):
        gradcore.from_dlpack([1.0])
