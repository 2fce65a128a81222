"""The backend matrix. A target is a device, and whether functions are compiled on it."""

from contextlib import contextmanager
from typing import NamedTuple

import array_api_strict
import pytest

import gradcore
from tests import needs
from tests.cuda import mock

TARGETS = ["numpy", "numpy-compiled", "strict", "cuda", "cuda-compiled"]
EAGER = [name for name in TARGETS if not name.endswith("-compiled")]


class Target(NamedTuple):
    device: gradcore.device
    compiled: bool

    def prepare(self, function):
        return gradcore.compile(function) if self.compiled else function

    def tensor(self, data, **options):
        return gradcore.tensor(data, device=self.device, **options)


def marked(names):
    return [pytest.param(name, marks=[pytest.mark.gpu] * name.startswith("cuda")) for name in names]


@contextmanager
def opened(name):
    """The GPU is the second of the mock's two, where work that forgets to select its device fails."""
    library, _, mode = name.partition("-")
    if library == "numpy":
        if mode:
            needs.compiler()
        yield Target(gradcore.device("cpu"), bool(mode))
    elif library == "strict":
        elsewhere = array_api_strict.zeros(1, device=array_api_strict.Device("device1"))
        yield Target(gradcore.asarray(elsewhere).device, False)
    else:
        if not gradcore.cuda.is_available():
            needs.missing("gpu", "there is no GPU")
        yield Target(gradcore.device("cuda", int(mock.WANTED)), bool(mode))
