"""Distributions as training code uses them: checked, compiled and subclassed."""

import math

import pytest
from gradcore.distributions.categorical import Categorical
from gradcore.distributions.normal import Normal

import gradcore as g
from gradcore import distributions as D
from gradcore import nn
from gradcore.distributions import constraints


def policy_gradient(out):
    policy, before = Categorical(logits=out), Categorical(out.detach().sigmoid())
    return policy.log_prob(policy.sample()).mean() - policy.entropy().mean() + D.kl_divergence(before, policy).mean()


def soft_actor(out):
    policy = D.TransformedDistribution(Normal(out[:, :2], out[:, 2:].exp()), D.TanhTransform(cache_size=1))
    return policy.log_prob(policy.rsample()).mean()


def autoencoder(out):
    posterior = D.Independent(Normal(out[:, :2], out[:, 2:].exp()), 1)
    pixels = D.Bernoulli(logits=posterior.rsample())
    return D.kl_divergence(posterior.base_dist, Normal(0.0, 1.0)).mean() - pixels.log_prob(pixels.sample()).mean()


def bounded_actor(out):
    policy = D.Beta(1 + out[:, :2].exp(), 1 + out[:, 2:].exp())
    return policy.log_prob(policy.rsample()).mean()


@pytest.mark.parametrize(
    "loss", [policy_gradient, soft_actor, autoencoder, pytest.param(bounded_actor, marks=pytest.mark.slow)]
)
def test_a_step_with_its_checks_and_draws_is_one_program(loss, compiler, monkeypatch):
    def train(prepare):
        g.manual_seed(0)
        model, x = nn.Linear(3, 4), g.randn(8, 3)
        optimizer = g.optim.SGD(model.parameters(), lr=0.1)
        step = prepare(lambda: optimizer.step(lambda: (optimizer.zero_grad(), loss(model(x)).backward())))
        for _ in range(3):
            step()
        return step, model.weight.flatten().tolist()

    step, compiled = train(g.compile)
    monkeypatch.setenv("GRADCORE_COMPILE", "0")
    assert step.recordings == 1
    assert compiled == pytest.approx(train(lambda step: step)[1], abs=1e-5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Normal(0.0, -1.0), "scale must be above 0, not -1.0"),
        (lambda: D.Uniform(2, 1), "high - low must be above 0"),
        (lambda: D.Bernoulli(), "either probs or logits"),
        (lambda: Normal([0.0], 1.0), "tensors and numbers, not list"),
        (lambda: Normal(g.zeros(3), 1.0).log_prob(g.zeros(2)), r"\(2,\) and \(3,\)"),
        (lambda: Normal(0.0, 1.0).log_prob(0.5), "as a tensor"),
        (lambda: D.Dirichlet(g.ones(3)).log_prob(g.ones(2)), "event_shape"),
        (lambda: D.MultivariateNormal(g.zeros(2), -g.eye(2)), "positive definite"),
        (lambda: D.MultivariateNormal(g.zeros(3), g.eye(2)), "one length"),
        (
            lambda: Normal(g.tensor([math.nan]), 1.0).sample().item(),
            "loc must be a number other than NaN.*test_in_training",
        ),
        (lambda: Categorical(g.tensor([2.0, -1.0])).entropy().item(), "probs must be vectors of probabilities"),
        (lambda: Categorical(g.ones(2)).log_prob(g.tensor(0.5)).item(), "whole and at least 0 and at most 1"),
        (lambda: Categorical(g.ones(2)).log_prob(g.tensor(2)), "index 2 is out of range"),
        (lambda: D.MultivariateNormal(g.zeros(2), g.ones(2, 2).tril() + g.eye(2)).sample().tolist(), "symmetric"),
    ],
)
def test_a_mistake_is_a_value_error_that_names_it(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_a_failed_check_changes_no_weight():
    scale = nn.Parameter(g.tensor(-1.0))
    optimizer = g.optim.SGD([scale], lr=1.0)
    with pytest.raises(ValueError, match="scale must be above 0"):
        Normal(0.0, scale).variance.backward()
        optimizer.step()
    assert scale.item() == -1


def test_checks_can_be_switched_off(monkeypatch):
    assert math.isnan(Normal(0.0, -1.0, validate_args=False).entropy().item())
    monkeypatch.setattr(D.Distribution, "_validate_args", True)
    D.Distribution.set_default_validate_args(False)
    assert D.Bernoulli(0.5).log_prob(g.tensor(0.3)).item() == pytest.approx(math.log(0.5))
    with pytest.raises(ValueError, match="above 0"):
        D.Exponential(0, validate_args=True)


def test_a_cached_inverse_survives_a_saturated_tanh():
    policy = D.TransformedDistribution(Normal(30.0, 1.0), D.TanhTransform().with_cache())
    action = policy.rsample()
    assert action.item() == 1 and math.isfinite(policy.log_prob(action).item())


def test_what_is_first_read_under_no_grad_keeps_its_history():
    policy = Categorical(logits=g.zeros(3, requires_grad=True))
    with g.no_grad():
        policy.sample()
    assert policy.probs.requires_grad


def test_impossible_choices_give_the_divergence_no_nan():
    logits = g.zeros(3, requires_grad=True)
    p, q = (Categorical(logits=(logits * k).masked_fill(g.tensor([True, False, False]), -math.inf)) for k in (1, 2))
    D.kl_divergence(p, q).backward()
    assert logits.grad.tolist() == [0, 0, 0]
    assert D.kl_divergence(Categorical(logits=logits), q).item() == math.inf


def test_overriding_one_method_does_not_change_another():
    class Squashed(Normal):
        def sample(self, sample_shape=()):
            return super().sample(sample_shape).tanh()

        def rsample(self, sample_shape=()):
            return super().rsample(sample_shape).tanh()

    class Summed(D.Uniform):
        def entropy(self):
            return super().entropy().sum()

    assert Squashed(30.0, 1.0).sample().item() == 1
    assert Summed(g.zeros(2), 2.0).log_prob(g.ones(2)).tolist() == pytest.approx([math.log(0.5)] * 2)


def test_a_normal_density_has_second_derivatives():
    x = g.tensor([1.0, 0.5, 2.0], dtype=g.float64)
    hessian = g.autograd.functional.hessian(lambda x: Normal(x[1], x[2]).log_prob(x[0]), x)
    assert (64 * hessian).flatten().tolist() == pytest.approx([-16, 16, 8, 16, -16, -8, 8, -8, 13])


def test_subclasses_written_for_pytorch_work():
    class Double(D.Transform):
        domain = codomain = constraints.real
        bijective, sign = True, 1

        def _call(self, x):
            return 2 * x

        def _inverse(self, y):
            return y / 2

        def log_abs_det_jacobian(self, x, y):
            return g.full_like(x, math.log(2))

    class Wide(D.TransformedDistribution):
        def __init__(self, loc):
            super().__init__(Normal(loc, 1.0), [Double(cache_size=1)])

        def expand(self, batch_shape, _instance=None):
            return super().expand(batch_shape, _instance=self._get_checked_instance(Wide, _instance))

    wide, x = Wide(g.zeros(2)).expand((3, 2)), g.ones(2)
    assert g.allclose(wide.log_prob(x), Normal(g.zeros(3, 2), 2.0).log_prob(x))
    with pytest.raises(NotImplementedError, match="register_kl"):
        D.kl_divergence(wide, Normal(0.0, 1.0))
    D.register_kl(Wide, Normal)(lambda p, q: D.kl_divergence(Normal(2 * p.base_dist.loc, 2.0), q))
    assert D.kl_divergence(wide, Normal(0.0, 2.0)).tolist() == [[0, 0]] * 3
