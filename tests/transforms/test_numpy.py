"""NumPy's functions and the array API's, on tensors."""

import array_api_compat
import numpy as np
import pytest

import gradcore
from gradcore import func
from gradcore.core.trees import leaves

RNG = np.random.default_rng(0)
X, A, V = RNG.uniform(0.1, 0.9, (3, 4)), RNG.normal(size=(5, 3)), RNG.normal(size=4)
S = "(x @ x.T + np.eye(3))"

UFUNCS = """abs absolute fabs arccos arcsin arcsinh arctan arctanh cbrt ceil conjugate cos cosh deg2rad degrees exp exp2
expm1 floor log log10 log1p log2 negative positive rad2deg radians reciprocal rint sign sin sinc sinh sqrt square tan
tanh trunc fix real copy ravel flipud fliplr atleast_3d nan_to_num transpose matrix_transpose flip diag tril triu trace
diagonal sum mean prod max min amax amin var std median ptp nansum nanmean average cumsum cumprod diff sort trapezoid
nanmax nanmin nanvar nanstd ediff1d diagflat modf linalg.cond
gradient cov corrcoef rot90 squeeze unstack zeros_like ones_like argmax argmin argsort any all count_nonzero isnan"""
BINARY = """add subtract multiply divide power float_power arctan2 hypot maximum minimum fmax fmin logaddexp logaddexp2
copysign remainder fmod floor_divide less greater_equal equal inner vecdot outer kron append add.outer divmod"""
EXPRESSIONS = [
    *(f"np.{name}(x)" for name in UFUNCS.split()),
    *(f"np.{name}(x, V), np.{name}(np.abs(V), x[0])" for name in BINARY.split()),
    *(
        f"np.linalg.{name}({S})"
        for name in ("inv", "det", "slogdet", "cholesky", "eigvalsh", "svdvals", "pinv", "norm")
    ),
    *"""
    A @ x, x @ V, V * x, x - V, V / x, np.float64(2) ** x, np.maximum(0, x - 0.5), np.power(2, x)
    np.add(x, [1, 2, 3, 4]), np.cross(x[:, :3], A[0]), np.full_like(x, x[0, 0])
    np.dot(A, x), np.dot(x, V), np.dot(x, 2.0), np.dot(x, np.ones((2, 4, 3))), np.vdot(x, x), np.tensordot(A, x, (1, 0))
    np.sum(x, 0), np.mean(x, axis=(0, 1), keepdims=True), np.max(x, axis=-1), np.sum(x, axis=())
    np.std(x, 1, ddof=1), np.median(x, 1), np.quantile(x, [0.2, 0.7], 0), np.percentile(x, 30), np.cumsum(x, 1)
    np.average(x, 1, np.abs(V)), np.average(x, -1, np.abs(V)), np.average(x, 0, x), np.average(X, weights=x)
    np.add.reduce(x), np.maximum.reduce(x, axis=1), np.multiply.accumulate(x), np.logaddexp.reduce(x, 1)
    np.clip(x, 0.3, 0.6), np.clip(x, None, V), np.where(X > 0.5, x, 0), np.where(x > 0.5, V, x), np.round(x, 1)
    np.concatenate([x, X], 1), np.concatenate((x, V), None), np.stack([x, X], -1), np.vstack([x, V]), np.dstack([x, x])
    np.hstack([x[0], 1.0, x[1, 1]]), np.column_stack([x, A[0]]), np.stack([[x[0, 0], 2.0], x[1, :2]])
    np.split(x, 2, 1), np.split(x, [1]), np.array_split(x, 3, axis=1), np.meshgrid(x[0], V), np.broadcast_arrays(x, V)
    np.reshape(x, (2, -1)), np.reshape(x, 12, order="F"), np.expand_dims(x, (0, -1)), np.moveaxis(x, 0, -1)
    np.swapaxes(x, 0, 1), np.broadcast_to(x, (2, 3, 4)), np.tile(x, 2), np.repeat(x, [1, 0, 2], axis=0), np.roll(x, 1)
    np.roll(x, 1, (0, 1)), np.take(x, [[0, -1]], axis=1), np.take_along_axis(x, np.argsort(X), 1), np.delete(x, 1, 0)
    np.pad(x, 1), np.pad(x, ((0, 1), (2, 0)), constant_values=3), np.pad(x, 2, mode="reflect"), np.diag(x[0], k=1)
    np.diff(x, 2), np.diff(x, axis=0, prepend=0), np.trapezoid(x, V), np.gradient(x, 0.5, axis=1)
    np.polyval(x[0], V), np.polyval([1, 2, 3], x), np.interp(x, np.sort(V), x[0]), np.linspace(x[0], 2, 5, False)
    np.convolve(x[0], V[:2]), np.convolve(V[:2], x[0], "same"), np.convolve(x[0], V[:3], "valid")
    np.einsum("ij,ki->kj", x, A), np.linalg.norm(x, axis=1), np.linalg.norm(x[0], 1), np.linalg.norm(x, 1)
    np.linalg.trace(x, offset=1, dtype=np.float64)
    np.linalg.solve(x[:, :3], A[0]), np.linalg.solve(A[:3], x), np.linalg.matrix_power(x[:, :3], 3)
    np.abs(np.linalg.eigh(x @ x.T).eigenvectors), np.linalg.svd(x, False).S, np.abs(np.linalg.qr(x.T).R)
    np.sum(x, 1, where=X > 0.5, initial=1), np.max(x, 0, initial=0.6, where=X < 0.8)
    np.mean(x, np.int64(0), where=X > 0.11), np.partition(x, 1), np.linalg.lstsq(x.T, V)
    np.median(x, (0, 1), keepdims=True), np.cov(x[0], V), np.sort(x, kind="stable"), np.ravel(x, "F")
    np.insert(x, 1, V, 0), np.insert(V, [0, 2], x[0, :2]), np.block([[x, X], [2 * X, x]]), np.block([x[0], 1.0])
    np.hsplit(x, 2), np.vsplit(x, [1]), np.rollaxis(x, 1), np.compress([1, 0, 1], x, 0), np.extract(x > 0.5, x)
    np.correlate(x[0], V[:2], "same"), np.correlate(V[:2], x[0], "same"), np.correlate(V[:3], x[0], "full")
    np.vander(x[0]), np.select([x > 0.6, X > 0.3], [x, x * x], 2), np.heaviside(x - 0.5, 0.5), np.ldexp(x, -2)
    np.apply_along_axis(lambda v: np.outer(v, v[:2]), 0, x), np.apply_along_axis(np.prod, 1, x)
    np.lib.stride_tricks.sliding_window_view(x, 2, 1), np.bincount([2, 0, 2, 3], x[0]), np.maximum.accumulate(x)
    np.linalg.lstsq(A, A @ x + x[0] ** 2)[0], np.nanstd(np.where(X > 0.8, np.nan, x), 1, ddof=1)
    np.divide(x, np.round(x), out=np.zeros_like(x), where=x > 0.5)
    """.strip().split("\n    "),
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_gives_numpys_values_and_their_slopes(expression):
    def run(x):
        return leaves(eval(expression, globals(), {"x": x}))

    direction, step = np.random.default_rng(1).normal(size=X.shape), 1e-6
    values, slopes = func.jvp(run, (gradcore.tensor(X),), (gradcore.tensor(direction),))
    around = run(X + step * direction), run(X - step * direction)
    for value, slope, expected, after, before in zip(values, slopes, run(X), *around, strict=True):
        np.testing.assert_allclose(value.numpy(), expected, rtol=1e-9, atol=1e-12, strict=True)
        if value.is_floating_point():
            np.testing.assert_allclose(slope.numpy(), (after - before) / (2 * step), rtol=1e-4, atol=1e-6)


def test_scipys_ufuncs_have_gradients():
    special = pytest.importorskip("scipy.special")
    unary = "entr erf erfc erfcx erfinv expit gammaln log_expit log_ndtr logit ndtr ndtri digamma"
    for names, more in ((unary, ()), ("betaln xlogy xlog1py", (X[1],))):
        for f in [getattr(special, name) for name in names.split()]:
            x = gradcore.tensor(X[0], requires_grad=True)
            np.testing.assert_allclose(f(x, *more).numpy(), f(X[0], *more))
            assert gradcore.autograd.gradcheck(f, (x, *more))


def test_a_transform_does_not_lose_a_value_in_silence():
    x = gradcore.tensor(V)
    with pytest.raises(gradcore.AutogradError, match="hide this tensor from grad"):
        func.grad(lambda x: gradcore.from_numpy(x.numpy()).sum())(x)
    with pytest.warns(gradcore.GradcoreWarning, match="into a float"):
        func.grad(lambda x: np.zeros(1).__setitem__(0, x[0]) or x.sum())(x)
    assert func.grad(lambda x: x @ x.detach().numpy() + x[0].item())(x).tolist() == V.tolist()


def test_arrays_join_tensors_on_their_device(device):
    x = gradcore.tensor(X, device=device, requires_grad=True)
    np.linalg.norm(V - np.tanh(A @ x)).backward()
    expected = func.grad(lambda x: ((gradcore.tensor(A) @ x).tanh() - gradcore.tensor(V)).norm())(gradcore.tensor(X))
    np.testing.assert_allclose(x.grad.numpy(), expected.numpy())


def test_a_product_with_an_array_promotes_on_either_side(device):
    x = gradcore.ones(4, device=device, requires_grad=True)
    (np.sum(x @ X.T) + np.sum(X @ x)).backward()
    np.testing.assert_allclose(x.grad.numpy(), 2 * X.sum(0).astype("float32"), rtol=1e-6, strict=True)


def test_numpy_code_runs_under_vmap():
    rows = func.vmap(func.grad(lambda row: np.sum(np.concatenate([np.square(row), V]))))(gradcore.tensor(X))
    np.testing.assert_allclose(rows.numpy(), 2 * X)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("np.fft.fft(x)", "no np.fft.fft"),
        ("np.i0(x)", "no np.i0"),
        ("np.spacing(x)", "no np.spacing"),
        ("np.std(x, where=X > 0.5)", "no np.std with where"),
        ("np.piecewise(x, [x > 0.5], [np.sin, 0])", "no np.piecewise"),
        ("np.pad(x, 1, mode='mean')", "no np.pad with mode"),
        ("X.copy().__iadd__(x)", "a = a [+] x"),
        ("np.copyto(X.copy(), x)", "would write"),
        ("np.add.at(X.copy(), [0], x[0])", "would write"),
        ("np.array([x, x])", "np.stack"),
    ],
)
def test_what_we_lack_raises_only_if_a_gradient_would_be_lost(expression, message):
    with pytest.raises(gradcore.AutogradError, match=message):
        eval(expression, globals(), {"x": gradcore.tensor(X, requires_grad=True)})
    plain, expected = (eval(expression, globals(), {"x": x}) for x in (gradcore.tensor(X), X))
    np.testing.assert_array_equal(plain, expected)


def test_what_has_no_slope_works_on_any_tensor():
    x = gradcore.tensor(X, requires_grad=True)
    assert np.allclose(x, X) and np.array_equal(x, X) and np.shape(x) == (3, 4) and np.size(x) == 12
    assert np.mean(x > 0.5).item() == np.mean(X > 0.5)


def test_plain_tensors_give_tensors_but_are_gathered_into_arrays():
    x = gradcore.tensor(X)
    assert all(type(y) is gradcore.Tensor for y in (np.exp(x), np.sum(x), A @ x, np.sqrt(x.long()), np.mean(x.long())))
    assert np.sqrt(x.long()).dtype is gradcore.float64
    assert all(type(y) is np.ndarray for y in (np.concatenate([x, x]), np.zeros_like(x), np.fft.fft(x)))
    assert np.array_equal(np.sort(x)[::-1], np.sort(X)[::-1])
    total = np.zeros((3, 4))
    same = total
    total += x
    assert total is same and np.array_equal(total, X)


def standardized_softmax(x):
    """Written for the array API alone."""
    xp = array_api_compat.array_namespace(x)
    assert xp.isdtype(x.dtype, "real floating") and xp.result_type(x, xp.float32) == xp.float64
    x = (x - xp.mean(x, axis=0)) / (xp.std(x, axis=0, correction=1) + xp.finfo(x.dtype).eps)
    x = xp.concat([x, xp.ones((x.shape[0], 1), dtype=x.dtype, device=array_api_compat.device(x))], axis=1)
    weights = xp.exp(x - xp.max(x, axis=1, keepdims=True)) * xp.astype(xp.arange(1, 6), x.dtype)
    ordered = xp.sort(xp.permute_dims(weights / xp.sum(weights, axis=1, keepdims=True), (1, 0)), axis=0)
    return xp.cumulative_sum(ordered, axis=0, include_initial=True) @ xp.eye(3, k=1, dtype=x.dtype)


def test_array_api_code_runs_and_is_differentiable():
    x = gradcore.tensor(X, requires_grad=True)
    np.testing.assert_allclose(standardized_softmax(x).numpy(), standardized_softmax(X))
    assert gradcore.autograd.gradcheck(standardized_softmax, x)


def test_the_namespace_has_the_standards_names():
    import array_api_strict

    xp = gradcore.zeros(1).__array_namespace__()
    missing = {name for name in array_api_strict.__all__ if not hasattr(xp, name) and "strict" not in name.lower()}
    dtypes = {"complex64", "complex128", "uint16", "uint32", "uint64"}
    assert missing <= {*dtypes, "fft", "nextafter", "__version__", "Device"}
    assert not [name for name in array_api_strict.linalg.__all__ if not hasattr(xp.linalg, name)]
