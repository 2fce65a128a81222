"""Probability distributions, with PyTorch's names, arguments and numbers.

Parameters are tensors or numbers, and broadcast. Unless `validate_args=False`, they and the values given to `log_prob`
are checked. A bad number raises at once. A tensor's check waits on the tape, so that it does not split a compiled step:
it raises a `ValueError` that names your line when a value is next read or the step ends, before any weight changes.

```python
import gradcore
from gradcore.distributions import Categorical, Normal, kl_divergence

logits = gradcore.zeros(8, 3, requires_grad=True)
policy = Categorical(logits=logits)
actions = policy.sample()  # It has no history, so the gradient comes through log_prob.
(-policy.log_prob(actions) * (actions == 2)).mean().backward()

mean = gradcore.ones(8, 2, requires_grad=True)
posterior = Normal(mean, 0.5)
codes = posterior.rsample()  # The gradient flows through the draw.
(codes.square().mean() + kl_divergence(posterior, Normal(0.0, 1.0)).mean()).backward()
```

## Differences from PyTorch

- Not offered: `ContinuousBernoulli`, `GeneralizedPareto`, `Kumaraswamy`, `LKJCholesky`, `VonMises`, `Wishart`,
  `ExponentialFamily`, the transforms that join others or make correlation matrices, and `kl_divergence` between
  most unlike families.
- `AffineTransform` counts a scale that is broadcast within one value once for each element, as the density needs.
- Where a mixture's weights have a larger batch than its components, so has the mixture.
"""

import sys

from gradcore.distributions import constraints, transforms, utils
from gradcore.distributions.combined import Independent, MixtureSameFamily, TransformedDistribution
from gradcore.distributions.derived import HalfCauchy, HalfNormal, LogisticNormal, LogNormal, Pareto, Weibull
from gradcore.distributions.discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    Geometric,
    Multinomial,
    NegativeBinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
    Poisson,
)
from gradcore.distributions.distribution import Distribution
from gradcore.distributions.gamma import Beta, Chi2, Dirichlet, Exponential, FisherSnedecor, Gamma, InverseGamma
from gradcore.distributions.kl import kl_divergence, register_kl
from gradcore.distributions.multivariate import LowRankMultivariateNormal, MultivariateNormal
from gradcore.distributions.real import Cauchy, Gumbel, Laplace, Normal, StudentT, Uniform
from gradcore.distributions.relaxed import RelaxedBernoulli, RelaxedOneHotCategorical
from gradcore.distributions.transforms import *  # noqa: F403
from gradcore.distributions.transforms import biject_to, transform_to

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chi2",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "FisherSnedecor",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "LogisticNormal",
    "LowRankMultivariateNormal",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "Pareto",
    "Poisson",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "StudentT",
    "TransformedDistribution",
    "Uniform",
    "Weibull",
    "biject_to",
    "constraints",
    "kl_divergence",
    "register_kl",
    "transform_to",
    "transforms",
    "utils",
]
__all__ += transforms.__all__

#: PyTorch has a module for each family, and scripts import from those. By the file here that holds them:
_PYTORCHS_MODULES = {
    "combined": "independent mixture_same_family transformed_distribution",
    "derived": "half_cauchy half_normal log_normal logistic_normal pareto weibull",
    "discrete": "bernoulli binomial categorical geometric multinomial negative_binomial one_hot_categorical poisson",
    "gamma": "beta chi2 dirichlet exponential fishersnedecor inverse_gamma",
    "multivariate": "lowrank_multivariate_normal multivariate_normal",
    "real": "cauchy gumbel laplace normal studentT uniform",
    "relaxed": "relaxed_bernoulli relaxed_categorical",
    "transforms": "constraint_registry",
}
for _file, _names in _PYTORCHS_MODULES.items():
    for _name in _names.split():
        sys.modules[f"{__name__}.{_name}"] = globals()[_name] = sys.modules[f"{__name__}.{_file}"]
