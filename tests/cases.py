"""A row of a test table: a computation written once, for gradcore and for PyTorch."""

import copy
import functools
import importlib
import itertools
import os
import pkgutil
import zlib
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest

import gradcore
from gradcore.core.player import MOST_PROGRAMS_ON_REQUEST
from tests import tables

#: Rows whose indices pick a view, as an int does, and so are part of the program.
PICKING_VIEWS = {"Tensor.__getitem__/0-d"}


def normal(*shape):
    return lambda rng: rng.normal(size=shape)


def between(low, high, *shape):
    return lambda rng: rng.uniform(low, high, size=shape)


def integers(stop, *shape):
    return lambda rng: rng.integers(stop, size=shape)


def booleans(*shape):
    return lambda rng: rng.random(size=shape) < 0.5


def exactly(values):
    return lambda rng: np.array(values)


@dataclass
class Case:
    """`name` is the public name that the row covers, with an optional "/variant".

    Give `function(lib, *tensors)`, where `lib` is gradcore or torch, or `module(lib)`, which builds a module to call.
    """

    name: str
    function: Callable | None = None
    inputs: tuple = ()
    module: Callable | None = None
    #: Stands in for `function` or `module` on the PyTorch side, where PyTorch has no twin. It runs in float64 too.
    twin: Callable | None = None
    #: False where finite differences do not apply, such as at a kink.
    smooth: bool = True
    #: Random rows cannot match PyTorch's numbers, so only their shapes and dtypes are compared with it.
    random: bool = False
    #: The positions of floating-point inputs that take no gradient.
    constant: tuple = ()

    def __str__(self):
        return self.name

    def arrays(self, dtype, call=0):
        rng = np.random.default_rng(zlib.crc32(self.name.encode()) + call)
        arrays = [np.asarray(make(rng)) for make in self.inputs]
        return [array.astype(dtype) if array.dtype.kind == "f" else array for array in arrays]

    def build(self, lib, dtype, device="cpu"):
        """The callable, and its module if it has one. Every library and device gets the same weights."""
        use_twin = self.twin is not None and lib is not gradcore
        if self.module is None:
            function = self.twin if use_twin else self.function
            return lambda *tensors: function(lib, *tensors), None
        module = (self.twin if use_twin else self.module)(lib).to(getattr(lib, dtype))
        rng = np.random.default_rng(1)
        with lib.no_grad():
            for _, parameter in sorted(module.named_parameters(), key=lambda named: named[0]):
                parameter.copy_(lib.tensor(rng.normal(size=tuple(parameter.shape))))
        module = module.to(device)
        return module, module

    def step(self, lib, dtype, device="cpu", arrays=None):
        """A function that gives the outputs, a weighted sum of them, every gradient and the buffers; and its inputs."""
        function, module = self.build(lib, dtype, device)
        arrays = self.arrays(dtype) if arrays is None else arrays
        inputs = [
            lib.tensor(array, device=device, requires_grad=array.dtype.kind == "f" and n not in self.constant)
            for n, array in enumerate(arrays)
        ]
        parameters = [] if module is None else [p for _, p in sorted(module.named_parameters(), key=lambda n: n[0])]

        def run(*tensors):
            outputs = function(*tensors)
            outputs = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
            terms = [(out * _weights(lib, out, n)).sum() for n, out in enumerate(outputs) if out.requires_grad]
            total = sum(terms[1:], terms[0]) if terms else None
            if total is not None:
                total.backward()
            grads = [x.grad for x in (*tensors, *parameters) if x.requires_grad and x.is_leaf]
            buffers = [] if module is None else list(module.buffers())
            return {"outputs": outputs, "total": [total], "grads": grads, "buffers": buffers}

        return run, inputs, parameters

    def results(self, lib, dtype, device="cpu", prepare=lambda function: function, arrays=None):
        run, inputs, _ = self.step(lib, dtype, device, arrays)
        lib.manual_seed(0)
        return as_arrays(prepare(run)(*inputs))

    def calls(self, dtype, device="cpu"):
        """The function of `step`, with new inputs, weights and random numbers for each call."""
        run, inputs, parameters = self.step(gradcore, dtype, device)
        generator, rng = gradcore.Generator().manual_seed(0), np.random.default_rng(3)

        def run_with_own_generator(tensors):
            with generator.use():
                return run(*tensors)

        for call in itertools.count(1):
            yield functools.partial(run_with_own_generator, inputs)
            inputs = [
                gradcore.tensor(array, device=device, requires_grad=x.requires_grad)
                if x.is_floating_point() or self.name not in PICKING_VIEWS
                else x
                for array, x in zip(self.arrays(dtype, call), inputs, strict=True)
            ]
            for parameter in parameters:
                parameter.data.copy_(gradcore.tensor(rng.normal(size=parameter.shape)))
                parameter.grad = None


def as_arrays(results):
    return {kind: [None if x is None else x.detach().numpy() for x in found] for kind, found in results.items()}


def _weights(lib, like, salt):
    return lib.tensor(np.random.default_rng(salt).normal(size=tuple(like.shape)), dtype=like.dtype, device=like.device)


def all_cases():
    modules = [importlib.import_module(f"tests.tables.{found.name}") for found in pkgutil.iter_modules(tables.__path__)]
    return [case for module in modules for case in getattr(module, "CASES", ())]


def batches(cases, size=50, quick_every=1):
    """Test parameters of several rows each, named by their first and last. Those between the quick ones are slow."""
    groups = [cases[start : start + size] for start in range(0, len(cases), size)]
    return [
        pytest.param(group, id=f"{group[0]} to {group[-1]}", marks=[pytest.mark.slow] * bool(n % quick_every))
        for n, group in enumerate(groups)
    ]


def calls_together(cases, dtype, device, prepare):
    """Each row's results at each call of one function, so that they share a run of the compiler and their kernels.

    A compiled function is called again with new values, which must need no new program.
    """
    rows, step = [case.calls(dtype, device) for case in cases], prepare(lambda runs: [run() for run in runs])

    def call():
        return [copy.deepcopy(as_arrays(results)) for results in step([next(row) for row in rows])]

    calls = [call()]
    if isinstance(step, gradcore.CompiledFunction):
        programs = step.recordings
        calls.append(call())
        assert programs < MOST_PROGRAMS_ON_REQUEST, "some rows may have run op by op"
        assert step.recordings == programs, "new values needed a new program"
    return calls


def results_together(cases, dtype, device, prepare):
    return calls_together(cases, dtype, device, prepare)[0]


@contextmanager
def naming(case):
    try:
        yield
    except Exception as error:
        error.add_note(f"In the row {case}.")
        raise


def assert_rows_agree_with_numpy(cases, dtype, device, prepare):
    try:
        calls = calls_together(cases, dtype, device, prepare)
    except Exception:
        for case in cases:  # Find the row to blame.
            with naming(case):
                calls_together([case], dtype, device, prepare)
        raise
    with mock.patch.dict(os.environ, GRADCORE_COMPILE="0"):
        for case, *results in zip(cases, *calls, strict=True):
            for actual, run in zip(results, case.calls(dtype), strict=False):
                with naming(case):
                    assert_same(actual, as_arrays(run()), dtype)


def assert_same(actual, expected, dtype, values=True):
    tolerance = {"float32": 2e-5, "float64": 1e-11}[dtype]
    for kind in expected:
        for ours, theirs in zip(actual[kind], expected[kind], strict=True):
            assert (ours is None) == (theirs is None), kind
            if ours is not None:
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), kind
                if values and ours.dtype.kind == "f":
                    scale = max(1, np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
                    limit = 2e-5 if ours.dtype == np.float32 else tolerance
                    np.testing.assert_allclose(ours, theirs, rtol=limit, atol=limit * scale, err_msg=kind)
                elif values:
                    np.testing.assert_array_equal(ours, theirs, err_msg=kind)
