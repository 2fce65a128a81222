"""Every row of every table to second order, in forward mode and under vmap."""

import warnings

import numpy as np
import pytest

import gradcore
from gradcore import func
from tests.cases import all_cases, assert_same, batches, naming

CASES = all_cases()
SAMPLES = 2
#: Rows at points where there is no second derivative. PyTorch's choice there is an accident of its formulas.
AT_KINKS = {"nn.functional.binary_cross_entropy/certain", "nn.functional.relu6/edges of every activation"}


def each_row(check):
    """All rows in the full run, and every eighth among the quick tests."""
    quick = [pytest.param(CASES[::8], id="some")]
    rest = [case for n, case in enumerate(CASES) if n % 8]
    return pytest.mark.parametrize(
        "cases", quick + [pytest.param(*group.values, id=group.id, marks=pytest.mark.slow) for group in batches(rest)]
    )(check)


class Row:
    """A row in float64 as a function of its inputs, with the tensors that take gradients."""

    def __init__(self, case, lib, arrays=None, device="cpu"):
        self.lib, self.device = lib, device
        self.function, self.module = case.build(lib, "float64", device)
        self.inputs = [
            lib.tensor(array, device=device, requires_grad=array.dtype.kind == "f" and n not in case.constant)
            for n, array in enumerate(case.arrays("float64") if arrays is None else arrays)
        ]
        named = [] if self.module is None else sorted(self.module.named_parameters(), key=lambda named: named[0])
        self.parameters = {name: p for name, p in named if p.requires_grad}
        self.leaves = [x for x in self.inputs if x.requires_grad] + list(self.parameters.values())

    def __call__(self, *inputs, parameters=None):
        if self.lib is gradcore:
            gradcore.set_rng_state({"seed": 0, "draws": 0})
        outputs = func.functional_call(self.module, parameters, inputs) if parameters else self.function(*inputs)
        return list(outputs) if isinstance(outputs, tuple | list) else [outputs]

    def vectors(self, tensors, seed):
        rng = np.random.default_rng(seed)
        return [self.lib.tensor(rng.normal(size=tuple(x.shape)), dtype=x.dtype, device=x.device) for x in tensors]

    def pulled(self, outputs, vectors, by, **options):
        pairs = [(y, v) for y, v in zip(outputs, vectors, strict=True) if y.requires_grad]
        if not pairs or not by:
            return [self.lib.zeros_like(x) for x in by]
        outputs, vectors = zip(*pairs, strict=True)
        return list(self.lib.autograd.grad(outputs, by, vectors, materialize_grads=True, **options))

    def gradient(self, **options):
        outputs = [y for y in self(*self.inputs) if y.is_floating_point()]
        weights = [w.requires_grad_() for w in self.vectors(outputs, 0)]
        return self.pulled(outputs, weights, self.leaves, **options), weights

    def second_order(self):
        """The gradient's own gradient: by the leaves, and by the weights that it started from."""
        grads, weights = self.gradient(create_graph=True)
        return self.pulled(grads, self.vectors(grads, 1), self.leaves + weights)


def arrays(tensors):
    return [x.detach().clone().cpu().numpy() for x in tensors]


def measured_second_order(case, lib, step=1e-6):
    def gradient_after_moving(distance):
        row = Row(case, lib)
        with lib.no_grad():
            for x, direction in zip(row.leaves, row.vectors(row.leaves, 1), strict=True):
                x += direction * distance
        return arrays(row.gradient()[0])

    return [
        (a - b) / (2 * step) for a, b in zip(gradient_after_moving(step), gradient_after_moving(-step), strict=True)
    ]


def assert_close(actual, expected, tolerance):
    """Where PyTorch's own derivative is not finite, there is nothing to match."""
    for ours, theirs in zip(actual, expected, strict=True):
        finite = np.isfinite(theirs)
        limit = max(tolerance, 2e-5) if ours.dtype == np.float32 else tolerance
        scale = max(1, np.abs(theirs[finite]).max(initial=0))
        np.testing.assert_allclose(ours[finite], theirs[finite], rtol=limit, atol=limit * scale)


def check_second_order(case, torch):
    ours = arrays(Row(case, gradcore).second_order())
    try:
        theirs = None if case.random else arrays(Row(case, torch).second_order())
    except (NotImplementedError, RuntimeError) as error:
        if "implemented" not in str(error):
            raise
        theirs = None
    if case.name in AT_KINKS:
        assert all(np.isfinite(a[np.isfinite(b)]).all() for a, b in zip(ours, theirs, strict=True))
    elif theirs is not None:
        assert_close(ours, theirs, 1e-9)
    elif case.smooth:  # PyTorch has none, or has other random numbers.
        measured = measured_second_order(case, gradcore if case.random else torch)
        assert_close(ours[: len(measured)], measured, 1e-5)


def check_forward_mode(case, torch):
    """Weights on the outputs, times the Jacobian, times tangents: one number, whichever end it is computed from."""
    row, peer = Row(case, gradcore), Row(case, gradcore if case.random else torch)
    if not row.leaves:
        return

    def on_leaves(*leaves):
        given = iter(leaves)
        inputs = [next(given) if x.requires_grad else x for x in row.inputs]
        outputs = row(*inputs, parameters=dict(zip(row.parameters, given, strict=True)))
        return [y for y in outputs if y.is_floating_point()] or [gradcore.zeros(0)]

    tangents = row.vectors(row.leaves, 1)
    _, pushed = func.jvp(on_leaves, tuple([x.detach() for x in row.leaves]), tuple(tangents))
    terms = [g * t for g, t in zip(arrays(peer.gradient()[0]), arrays(tangents), strict=True)]
    if all(np.isfinite(term).all() for term in terms):
        ours = sum(np.sum(y * w) for y, w in zip(arrays(pushed), arrays(row.vectors(pushed, 0)), strict=True))
        exact = all(y.dtype is gradcore.float64 for y in pushed)
        scale = max(1, sum(np.abs(term).sum() for term in terms))
        assert ours == pytest.approx(sum(term.sum() for term in terms), abs=(1e-10 if exact else 2e-5) * scale)


def mapped(row, vmap, in_dims):
    """The outputs for all samples, and the gradients that a backward pass from outside gives."""
    outputs = vmap(row, in_dims)(*row.inputs)
    tracked = [y for y in outputs if y.is_floating_point()]
    return {"outputs": arrays(outputs), "grads": arrays(row.pulled(tracked, row.vectors(tracked, 0), row.leaves))}


def looped(row, in_dims):
    def run(*inputs):
        pairs = list(zip(inputs, in_dims, strict=True))
        results = [row(*[x if dim is None else x[n] for x, dim in pairs]) for n in range(SAMPLES)]
        return [row.lib.stack(each) for each in zip(*results, strict=True)]

    return run


def pytorch_maps(row, in_dims):
    try:
        with warnings.catch_warnings(action="ignore"):
            row.lib.vmap(row, in_dims, randomness="same")(*row.inputs)
    except RuntimeError:
        return False
    return True


def check_vmap(case, torch):
    """With all inputs mapped, then only the first, then all but the first. It may refuse only what PyTorch's does."""
    samples, count = [case.arrays("float64", call) for call in range(SAMPLES)], len(case.inputs)
    choices = [(0,) * count, (0, *[None] * (count - 1)), (None, *[0] * (count - 1))]
    for in_dims in choices[: 3 if count > 1 else count]:
        given = [each[0] if dim is None else np.stack(each) for each, dim in zip(zip(*samples), in_dims)]  # noqa: B905
        try:
            ours = mapped(Row(case, gradcore, given), lambda f, dims: func.vmap(f, dims, randomness="same"), in_dims)
        except gradcore.AutogradError as refusal:
            if "vmap" not in str(refusal) or pytorch_maps(Row(case, torch, given), in_dims):
                raise
        else:
            assert_same(ours, mapped(Row(case, gradcore if case.random else torch, given), looped, in_dims), "float64")


@each_row
@pytest.mark.parametrize("check", [check_second_order, check_forward_mode, check_vmap])
def test_transform_agrees_with_pytorch(cases, check, torch):
    failures = []
    for case in cases:
        try:
            with naming(case):
                check(case, torch)
        except Exception as failure:
            failures.append(failure)
    if failures:
        raise ExceptionGroup(f"{len(failures)} rows failed", failures)
