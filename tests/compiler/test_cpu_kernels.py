"""The CPU backend's kernels, at the sizes where they change their method."""

import numpy as np
import pytest

import gradcore
from gradcore.nn import functional as F

pytestmark = pytest.mark.usefixtures("compiler")


def small_integers(*shape, seed=0):
    """Every way of summing their products is exact."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype("float32")


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(104, 300, 150), (50, 400, 70), (8, 20, 64), (70, 99, 203), (2, 128, 3), (7, 531, 2001)],
)
def test_a_product_is_exact_whether_its_operands_are_copied_or_not(rows, depth, columns):
    a, b = small_integers(rows, depth), small_integers(depth, columns, seed=1)
    given = [gradcore.tensor(np.ascontiguousarray(x)) for x in (a, a.T, b, b.T)]
    products = gradcore.compile(lambda a, at, b, bt: [a @ b, at.T @ b, a @ bt.T, at.T @ bt.T])(*given)
    for product in products:
        np.testing.assert_array_equal(product.numpy(), a @ b)


def convolution(x, weight, grad, **options):
    """The output and both gradients."""
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    output = F.conv2d(x, weight, **options)
    return [output.detach(), *gradcore.autograd.grad(output, (x, weight), grad.permute(0, 3, 1, 2))]


def both_ways(arrays, monkeypatch, **options):
    compiled = gradcore.compile(convolution)
    found = [x.numpy() for x in compiled(*map(gradcore.tensor, arrays), **options)]
    monkeypatch.setenv("GRADCORE_COMPILE", "0")
    expected = [x.numpy() for x in convolution(*[gradcore.tensor(x).double() for x in arrays], **options)]
    return found, expected, compiled.source("cpu")


@pytest.mark.parametrize(
    ("images", "height", "width", "inputs", "outputs", "padding"),
    [(3, 8, 8, 48, 16, 1), (9, 11, 13, 21, 32, 1), (2, 12, 11, 131, 67, 0), (2, 9, 10, 65, 19, 2)],
)
def test_minimal_filtering_is_exact_on_integers(images, height, width, inputs, outputs, padding, monkeypatch):
    grown = 2 * padding - 2
    shapes = (images, inputs, height, width), (outputs, inputs, 3, 3), (images, height + grown, width + grown, outputs)
    arrays = [small_integers(*shape, seed=n) for n, shape in enumerate(shapes)]
    found, expected, source = both_ways(arrays, monkeypatch, padding=padding)
    assert (source.count(" convolve ->"), source.count(" term_gradients ->")) == (2, 1)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_minimal_filtering_errs_by_under_a_millionth_of_the_largest_value(monkeypatch):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, "float32") for shape in [(4, 64, 16, 16), (64, 64, 3, 3), (4, 16, 16, 64)]]
    for ours, theirs in zip(*both_ways(arrays, monkeypatch, padding=1)[:2], strict=True):
        assert np.abs(ours - theirs).max() < 1e-6 * np.abs(theirs).max()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [0, 1, 2], ids=["input", "weight", "gradient"])
def test_minimal_filtering_spreads_nan_and_infinity_as_the_direct_product_does(place, value, monkeypatch):
    arrays = [small_integers(*shape) for shape in [(3, 32, 8, 8), (32, 32, 3, 3), (3, 8, 8, 32)]]
    arrays[place][1, 5, 1, 2] = value
    found, expected, source = both_ways(arrays, monkeypatch, padding=1)
    assert " convolve ->" in source
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("options", [{"stride": 2, "padding": 9}, {"dilation": 2, "padding": 2}])
def test_other_windows_are_multiplied_directly(options, monkeypatch):
    arrays = [small_integers(*shape) for shape in [(2, 32, 16, 16), (32, 32, 3, 3), (2, 16, 16, 32)]]
    found, expected, source = both_ways(arrays, monkeypatch, **options)
    assert " convolve ->" not in source
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_long_loop_reads_a_copy_of_its_one_transposed_operand():
    def long(x, turned):
        for n in range(8):
            x = x * turned.permute(2, 1, 0) + n
        return x

    x, turned = small_integers(36, 31, 9), small_integers(9, 31, 36, seed=1)
    compiled = gradcore.compile(long)
    expected = long(gradcore.tensor(x), gradcore.tensor(turned)).numpy()
    np.testing.assert_array_equal(compiled(gradcore.tensor(x), gradcore.tensor(turned)).numpy(), expected)
    assert f" -> ({x.size},)" in compiled.source("cpu")


@pytest.mark.parametrize(("groups", "channels"), [(4, 24), (7, 14)])
def test_short_rows_are_joined(groups, channels, monkeypatch):
    def normalized(x, weight, grad):
        x = x.detach().requires_grad_()
        output = F.group_norm(x.permute(0, 3, 1, 2), groups, weight).permute(0, 2, 3, 1)
        peaks = x.detach().view(3, -1, groups, channels // groups).amax((1, 3))
        return [output.detach(), *gradcore.autograd.grad(output, x, grad), peaks]

    shape, rng = (3, 15, 17, channels), np.random.default_rng(0)
    given = [gradcore.tensor(rng.standard_normal(size, "float32")) for size in (shape, channels, shape)]
    compiled = gradcore.compile(normalized)
    found = [x.numpy() for x in compiled(*given)]
    assert f"-> (3, 255, {channels})" in compiled.source("cpu")
    monkeypatch.setenv("GRADCORE_COMPILE", "0")
    for ours, theirs in zip(found, normalized(*[x.double() for x in given]), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-5, atol=1e-6)
