import os

# Test processes already fill the cores, and a BLAS pool in each would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

import gradcore
from gradcore.core.devices import backend_for
from gradcore.core.tape import Tape, run_tapes, tapes
from tests import devices, needs
from tests.cuda import mock

if mock.WANTED:
    mock.install()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _known_start():
    gradcore.manual_seed(0)
    yield
    gradcore.set_default_dtype(gradcore.float32)
    gradcore.set_float32_matmul_precision("highest")


@pytest.fixture(params=devices.marked(devices.TARGETS))
def target(request):
    """Every device, eagerly and compiled."""
    with devices.opened(request.param) as opened:
        yield opened


@pytest.fixture(params=devices.marked(devices.EAGER))
def device(request):
    with devices.opened(request.param) as opened:
        yield opened.device


@pytest.fixture(params=devices.marked(["cuda"]))
def gpu(request):
    """A GPU, real or mock."""
    with devices.opened(request.param) as opened:
        yield opened.device


@pytest.fixture
def cupy(gpu):
    """CuPy, with `gpu` as its current device."""
    library = backend_for(gpu).cupy
    with library.cuda.Device(gpu.index):
        yield library


@pytest.fixture
def log(gpu):
    """What the mock GPUs do during the test."""
    if not mock.WANTED:
        pytest.skip("only the mock can show this")
    mock.machine.log.clear()
    return mock.machine.log


@pytest.fixture(scope="session")
def torch():
    module = needs.module("torch")
    module.set_num_threads(1)
    return module


@pytest.fixture
def compiler():
    needs.compiler()


@pytest.fixture
def no_programs(monkeypatch):
    """A tape that has compiled nothing. The usual one would reuse a program that other settings built."""
    backend = backend_for("cpu")
    run_tapes()
    monkeypatch.setitem(tapes.on, backend, Tape(backend))
    yield
    run_tapes()


@pytest.fixture
def eagerly(monkeypatch):
    monkeypatch.setenv("GRADCORE_COMPILE", "0")


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes longer than these small runs do."""
    for name in ("curves", "heatmap"):
        monkeypatch.setattr(f"gradcore.training.report.{name}", lambda *_: None)
