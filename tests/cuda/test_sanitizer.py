"""The shim's tests again, with the generated code built under AddressSanitizer and checks of alignment."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import needs

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.fixture
def sanitized(shimmed):
    """Runs Python with the sanitizer loaded."""
    found = subprocess.run(["g++", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    if not Path(found).is_absolute():
        needs.missing("asan", "g++ has no AddressSanitizer to preload")
    environment = os.environ | {"LD_PRELOAD": found, "ASAN_OPTIONS": "detect_leaks=0"}
    options = {"env": environment, "cwd": ROOT, "capture_output": True, "text": True, "timeout": 900}
    return lambda *arguments: subprocess.run([sys.executable, *arguments], **options)


def test_no_kernel_leaves_its_buffers(sanitized):
    files = [f"tests/cuda/test_{name}.py" for name in ("kernels", "steps", "tables")]
    wanted = "(shim or test_tables.py) and not float64"
    done = sanitized("-m", "pytest", "-q", "-s", "-p", "no:cacheprovider", "-k", wanted, *files)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[:3000]


OVERRUN = """
import gradcore, gradcore_cuda.loops
from tests.cuda import shim

job = gradcore_cuda.loops.Job
gradcore_cuda.loops.Job = lambda *fields: job(*fields[:-1], (fields[-1][0] + 1,))
with shim.installed():
    gradcore.compile(lambda x: x + 1)(gradcore.ones(5, device="cuda"))
"""


def test_the_sanitizer_sees_a_loop_that_is_one_too_long(sanitized):
    assert "heap-buffer-overflow" in sanitized("-c", OVERRUN).stderr
