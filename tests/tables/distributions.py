"""The distributions and transforms that tests/distributions checks. Each is built from either library."""

import numpy as np

import gradcore.distributions  # noqa: F401


class Parameters:
    """Makes seeded float64 parameters, and remembers them. `d` is the library's `distributions`."""

    def __init__(self, lib, seed=0, device="cpu"):
        self.lib, self.d, self.device = lib, lib.distributions, device
        self.rng, self.leaves = np.random.default_rng(seed), []

    def constant(self, values):
        return self.lib.tensor(np.asarray(values, float), device=self.device)

    def between(self, low, high, *shape):
        self.leaves.append(self.constant(self.rng.uniform(low, high, shape)).requires_grad_())
        return self.leaves[-1]

    def real(self, *shape):
        return self.between(-1.5, 1.5, *shape)

    def positive(self, *shape):
        return self.between(0.5, 2.5, *shape)

    def chance(self, *shape):
        return self.between(0.1, 0.9, *shape)

    def covariance(self, *batch):
        root = self.real(*batch, 3, 3)
        return root @ root.mT + self.constant(np.eye(3))

    def gradients(self, result):
        weights = self.constant(np.random.default_rng(1).normal(size=tuple(result.shape)))
        total = (result.masked_fill(~result.isfinite(), 0) * weights).sum()
        if not total.requires_grad:
            return [0 * x for x in self.leaves]
        found = self.lib.autograd.grad(total, self.leaves, retain_graph=True, allow_unused=True)
        return [0 * x if grad is None else grad for x, grad in zip(self.leaves, found, strict=True)]


def squashed(p):
    squash = [p.d.TanhTransform(cache_size=1), p.d.AffineTransform(p.real(2), -2.0)]
    return p.d.TransformedDistribution(p.d.Normal(p.real(3, 2), 0.5), squash)


def widened(p):
    shift = p.d.AffineTransform(p.real(4, 1, 2), p.positive(2), event_dim=1)
    return p.d.TransformedDistribution(p.d.Normal(p.real(3, 1), 1.0), [shift, p.d.ReshapeTransform((2,), (1, 2))])


#: By class, with an optional "/variant".
FAMILIES = {
    **{
        name: lambda p, name=name: getattr(p.d, name)(p.real(2, 1), p.positive(3))
        for name in ("Normal", "Laplace", "Cauchy", "Gumbel")
    },
    "Normal/a number": lambda p: p.d.Normal(p.real(3), 2),
    "LogNormal": lambda p: p.d.LogNormal(p.real(2, 1), p.between(0.2, 0.5, 3)),
    "LogisticNormal": lambda p: p.d.LogisticNormal(p.real(2, 3), p.positive(3)),
    "StudentT": lambda p: p.d.StudentT(p.between(6, 9, 3), p.real(2, 1), p.positive(3)),
    "StudentT/heavy": lambda p: p.d.StudentT(p.constant([0.7, 1.5]), p.real(2)),
    "Uniform": lambda p: p.d.Uniform(p.real(2, 1), p.between(2, 3, 3)),
    **{
        name: lambda p, name=name: getattr(p.d, name)(p.positive(3))
        for name in ("Exponential", "Chi2", "HalfNormal", "HalfCauchy", "Poisson", "Dirichlet")
    },
    **{
        name: lambda p, name=name: getattr(p.d, name)(p.positive(2, 1), p.between(0.8, 2.5, 3))
        for name in ("Gamma", "Beta", "Weibull")
    },
    "Dirichlet/sparse": lambda p: p.d.Dirichlet(p.between(0.3, 0.9, 2, 3)),
    "InverseGamma": lambda p: p.d.InverseGamma(p.between(8, 9, 3), p.positive(2, 1)),
    "Pareto": lambda p: p.d.Pareto(p.positive(2, 1), p.between(8, 9, 3)),
    "FisherSnedecor": lambda p: p.d.FisherSnedecor(p.between(3, 9, 3), p.between(20, 30, 2, 1)),
    **{
        name: lambda p, name=name: getattr(p.d, name)(p.chance(2, 3))
        for name in ("Bernoulli", "Geometric", "Categorical", "OneHotCategorical", "OneHotCategoricalStraightThrough")
    },
    **{
        f"{name}/logits": lambda p, name=name: getattr(p.d, name)(logits=p.real(2, 1, 3))
        for name in ("Bernoulli", "Geometric", "Categorical", "OneHotCategorical")
    },
    "Categorical/masked": lambda p: p.d.Categorical(logits=p.real(4) + p.constant([0, -np.inf, 0, 0])),
    **{
        name: lambda p, name=name: getattr(p.d, name)(5, p.between(0.1, 0.6, 2, 3))
        for name in ("Binomial", "NegativeBinomial", "Multinomial")
    },
    "Binomial/logits": lambda p: p.d.Binomial(p.constant([4, 4]), logits=p.real(3, 1)),
    **{
        name: lambda p, name=name: getattr(p.d, name)(p.positive(), logits=p.real(2, 3))
        for name in ("RelaxedBernoulli", "RelaxedOneHotCategorical")
    },
    "MultivariateNormal": lambda p: p.d.MultivariateNormal(p.real(2, 3), p.covariance()),
    "MultivariateNormal/precision": lambda p: p.d.MultivariateNormal(p.real(3), precision_matrix=p.covariance(2)),
    "MultivariateNormal/factor": lambda p: p.d.MultivariateNormal(p.real(2, 3), scale_tril=p.positive(2, 3, 3).tril()),
    "LowRankMultivariateNormal": lambda p: p.d.LowRankMultivariateNormal(p.real(2, 3), p.real(3, 2), p.positive(2, 3)),
    "Independent": lambda p: p.d.Independent(p.d.Normal(p.real(2, 3, 2), p.positive(2)), 2),
    "MixtureSameFamily": lambda p: p.d.MixtureSameFamily(
        p.d.Categorical(p.chance(2, 3)), p.d.Normal(p.real(2, 3), p.positive(3))
    ),
    "MixtureSameFamily/vectors": lambda p: p.d.MixtureSameFamily(
        p.d.Categorical(logits=p.real(3)), p.d.Independent(p.d.Normal(p.real(3, 2), 0.5), 1)
    ),
    "TransformedDistribution": squashed,
    "TransformedDistribution/shapes": widened,
}

#: Pairs of `FAMILIES` whose divergence has a closed form. The second gets other parameters.
DIVERGENCES = [
    *((name, name) for name in ("Normal", "Laplace", "Cauchy", "Gumbel", "LogNormal", "Uniform", "HalfNormal")),
    *((name, name) for name in ("Exponential", "Gamma", "Beta", "Dirichlet", "Poisson", "Geometric", "Binomial")),
    *((name, name) for name in ("Bernoulli", "Bernoulli/logits", "Categorical", "Categorical/logits")),
    *((name, name) for name in ("OneHotCategorical", "Independent", "MultivariateNormal", "LowRankMultivariateNormal")),
    *((name, "Normal") for name in ("Beta", "Exponential", "Gamma", "Gumbel", "Laplace", "Uniform")),
    ("Normal", "Laplace"),
    ("Gamma", "Exponential"),
    ("Exponential", "Gamma"),
    ("MultivariateNormal/precision", "LowRankMultivariateNormal"),
    ("LowRankMultivariateNormal", "MultivariateNormal/factor"),
]

#: Each takes positive inputs of shape (2, 3, 3).
TRANSFORMS = {
    **{
        f"{name}Transform": lambda p, name=name: getattr(p.d, f"{name}Transform")()
        for name in ("Abs", "Exp", "LowerCholesky", "Sigmoid", "Softmax", "Softplus", "StickBreaking", "Tanh")
    },
    "AffineTransform": lambda p: p.d.AffineTransform(p.real(3, 1), p.real(3), event_dim=1),
    "PowerTransform": lambda p: p.d.PowerTransform(p.positive(3)),
    "ReshapeTransform": lambda p: p.d.ReshapeTransform((3, 3), (9,)),
    "IndependentTransform": lambda p: p.d.IndependentTransform(p.d.ExpTransform(), 2),
    "CumulativeDistributionTransform": lambda p: p.d.CumulativeDistributionTransform(p.d.Normal(p.real(3), 2.0)),
    "ComposeTransform": lambda p: p.d.ComposeTransform(
        [p.d.ExpTransform().inv, p.d.StickBreakingTransform(), p.d.ReshapeTransform((3, 4), (12,))]
    ),
    "identity_transform": lambda p: p.d.identity_transform,
    "biject_to/interval": lambda p: p.d.biject_to(p.d.constraints.interval(p.real(3), 4.0)),
    "biject_to/less_than": lambda p: p.d.biject_to(p.d.constraints.less_than(2.0)),
    "biject_to/vectors": lambda p: p.d.biject_to(p.d.constraints.independent(p.d.constraints.positive, 1)),
    "transform_to/simplex": lambda p: p.d.transform_to(p.d.constraints.simplex),
}
