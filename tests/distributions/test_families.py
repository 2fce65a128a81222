"""The checks that every distribution, divergence and transform gets."""

import functools
import math

import numpy as np
import pytest

import gradcore
from gradcore import distributions
from tests.tables.distributions import DIVERGENCES, FAMILIES, TRANSFORMS, Parameters

each_family = pytest.mark.parametrize("name", FAMILIES)
COMMON = ("Normal", "Categorical", "Bernoulli", "Beta", "MultivariateNormal", "TransformedDistribution")
common_families_first = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in COMMON else pytest.mark.slow) for name in FAMILIES]
)
DRAWS = 4000


def built(name, lib=gradcore, **options):
    parameters = Parameters(lib, **options)
    return (FAMILIES | TRANSFORMS)[name](parameters), parameters


def answers(parameters, questions, without_gradients=()):
    """The value and gradients of each question that has an answer."""
    found = {}
    for name, question in questions.items():
        try:
            value = question()
        except NotImplementedError:
            continue
        slopes = [] if name in without_gradients else parameters.gradients(value)
        found[name] = [np.array(x.tolist()).reshape(tuple(x.shape)) for x in (value, *slopes)]
    return found


def assert_alike(ours, theirs, tolerance=1e-8):
    for name, expected in theirs.items():
        for actual, wanted in zip(ours[name], expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance, err_msg=name, strict=True)


def described(d, parameters, draws):
    value = parameters.lib.tensor(draws, device=parameters.device)
    larger = (4, *d.batch_shape)
    questions = {name: functools.partial(getattr, d, name) for name in ("mean", "mode", "variance", "stddev")}
    questions |= {name: functools.partial(getattr, d, name) for name in d.arg_constraints}
    questions |= {
        "log_prob": lambda: d.log_prob(value),
        "log_prob of one": lambda: d.log_prob(value[0]),
        "log_prob, expanded": lambda: d.expand(larger).log_prob(value[0]),
        "entropy": d.entropy,
        "cdf": lambda: d.cdf(value),
        "icdf": lambda: d.icdf(parameters.constant(0.3)),
        "support": lambda: d.support.check(value),
        "enumerate_support": d.enumerate_support,
    }
    without = ["mode", "support", "enumerate_support", "stddev"]
    without += ["cdf"] * hasattr(d, "concentration")  # PyTorch has no gradient for a gamma's.
    return answers(parameters, questions, without_gradients=without)


def test_every_distribution_and_transform_has_a_row():
    rows = {name.partition("/")[0] for name in FAMILIES | TRANSFORMS}
    others = {"Distribution", "Transform", "constraints", "transforms", "utils", "kl_divergence", "register_kl"}
    assert set(distributions.__all__) - others == rows


@each_family
def test_agrees_with_pytorch(name, torch, request):
    torch.set_default_dtype(torch.float64)  # It makes some constants in that dtype.
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    (ours, our_parameters), (theirs, their_parameters) = built(name), built(name, torch)
    for trait in ("batch_shape", "event_shape", "has_rsample", "has_enumerate_support"):
        assert getattr(ours, trait) == getattr(theirs, trait), trait
    draws, their_draws = ours.sample((2,)).numpy(), theirs.sample((2,)).numpy()
    assert (draws.shape, draws.dtype) == (their_draws.shape, their_draws.dtype)
    assert ours.expand((4, *ours.batch_shape)).sample().shape == (4, *draws.shape[1:])
    assert_alike(described(ours, our_parameters, draws), described(theirs, their_parameters, draws))


@common_families_first
def test_every_backend_draws_and_scores_alike(name, device):
    def outcome(device):
        d, parameters = built(name, device=device)
        gradcore.manual_seed(0)
        draw = (d.rsample if d.has_rsample else d.sample)((2,))
        return answers(parameters, {"draw": lambda: draw, "log_prob": lambda: d.log_prob(draw.detach())})

    if device.type != "cpu" and not (device.type == "cuda" and "Multivariate" in name):  # The mock has no cuSOLVER.
        assert_alike(outcome(device), outcome("cpu"))


def assert_near(estimates, expected):
    """The mean of some estimates lies within five standard errors."""
    estimates = estimates.detach().numpy()
    error = np.abs(estimates.mean(0) - np.asarray(expected))
    assert not (error > 5 * estimates.std(0) / math.sqrt(len(estimates)) + 1e-9).any()


@common_families_first
def test_draws_follow_the_density(name):
    """Under its own density, and no other, the slope of `log_prob` in each parameter averages to zero."""
    d, parameters = built(name)
    draws = d.sample((20, DRAWS // 20))
    assert not draws.requires_grad and d.support.check(draws).all()
    facts = answers(parameters, {"mean": lambda: d.mean, "entropy": d.entropy, "cdf": lambda: d.cdf(draws)}, ["cdf"])
    flat = draws.flatten(0, 1)
    if "mean" in facts and np.isfinite(facts["mean"][0]).all() and name != "StudentT/heavy":
        assert_near(flat, facts["mean"][0])
    if "entropy" in facts:
        assert_near(-d.log_prob(flat), facts["entropy"][0])
    if "cdf" in facts:
        assert_near((d.cdf(flat) < 0.2).double(), 0.2)
    if name not in ("Uniform", "Pareto", "TransformedDistribution"):  # Their parameters move their support.
        for slopes in zip(*[parameters.gradients(d.log_prob(part).mean(0)) for part in draws[:12]], strict=True):
            assert (gradcore.stack(slopes).mean(0).abs() <= 2 * gradcore.stack(slopes).std(0) + 1e-9).all()


@pytest.mark.parametrize(
    "name", ["Normal", "Gamma", "Beta", "Dirichlet/sparse", "FisherSnedecor", "MultivariateNormal"]
)
def test_the_gradient_of_draws_averages_to_that_of_the_mean(name):
    d, parameters = built(name)
    for estimate, exact in zip(*map(parameters.gradients, (d.rsample((DRAWS,)).mean(0), d.mean)), strict=True):
        np.testing.assert_allclose(estimate.detach().numpy(), exact.detach().numpy(), rtol=0.1, atol=0.06)


def test_a_gamma_draw_moves_as_its_quantile_does():
    stats = pytest.importorskip("scipy.stats")
    shape = gradcore.tensor([0.02, 0.3, 1.0, 4.0, 60.0, 5000.0], dtype=gradcore.float64).repeat(40).requires_grad_()
    draws = distributions.Gamma(shape, 1.0).rsample()
    (slopes,) = gradcore.autograd.grad(draws.sum(), shape)
    a, x = shape.detach().numpy(), draws.detach().numpy()
    higher, lower = (stats.gamma.ppf(stats.gamma.cdf(x, a), a * (1 + step)) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(slopes.numpy(), (higher - lower) / (2e-6 * a), rtol=1e-4)


@pytest.mark.parametrize(("first", "second"), DIVERGENCES)
def test_divergence_agrees_with_pytorch(first, second, torch):
    def divergence(lib):
        parameters = Parameters(lib)
        p, q = FAMILIES[first](parameters), FAMILIES[second](parameters)
        return answers(parameters, {"KL": lambda: lib.distributions.kl_divergence(p, q)})

    assert_alike(ours := divergence(gradcore), divergence(torch))
    assert list(ours) == ["KL"]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform_agrees_with_pytorch(name, torch):
    def outcome(lib):
        transform, parameters = built(name, lib)
        x = parameters.positive(2, 3, 3)
        y = transform(x)
        assert (transform.forward_shape(x.shape), transform.inverse_shape(y.shape)) == (y.shape, x.shape)
        traits = transform.bijective, transform.domain.event_dim, transform.codomain.event_dim
        return traits, answers(
            parameters,
            {
                "forward": lambda: y,
                "inverse": lambda: transform.inv(y),
                "stretch": lambda: transform.log_abs_det_jacobian(x, y),
                "inverse stretch": lambda: transform.inv.log_abs_det_jacobian(y, x),
            },
        )

    (traits, ours), (their_traits, theirs) = outcome(gradcore), outcome(torch)
    assert traits == their_traits
    assert_alike(ours, theirs)
