"""Arithmetic, elementwise functions and reductions."""

import math

from tests.cases import Case, between, booleans, exactly, integers, normal


def function(name, inputs, *args, smooth=True, random=False, constant=(), **options):
    """A row that calls `lib.name(*tensors, *args, **options)`; or with "Tensor.name", that method of the first."""
    owner, _, call = name.partition("/")[0].rpartition(".")

    def run(lib, *tensors):
        return getattr(getattr(lib, owner) if owner else lib, call)(*tensors, *args, **options)

    return Case(name, run, inputs, smooth=smooth, random=random, constant=constant)


ANY, CUBE, POSITIVE, UNIT = (normal(3, 7),), (normal(3, 4, 9),), (between(0.1, 9, 3, 7),), (between(-0.9, 0.9, 3, 7),)
PAIR, WHOLE, TRUTHS = (normal(3, 1, 5), normal(4, 1)), (integers(9, 3, 4), integers(9, 4)), (booleans(3, 4),)
SMALL, SMALL_PAIR = (normal(2, 3),), (normal(2, 3), normal(3))
SPECIAL = (exactly([math.nan, math.inf, -math.inf, 0.0, -1.5]),)
SIGNED = (exactly([[7], [-7], [0], [6]]), exactly([2, -2, 3]))
UNORDERED = (exactly([1, math.nan, -math.inf, 1, 0, math.nan, 1]),)
TIES = (exactly([[1.0, 3, 3], [0, 0, -2]]),)
GAPS = (exactly([[1, math.nan, 2, -3], [4, 5, 7, 0]]),)
LOGARITHMS = (exactly([0, 2, -1.5]), between(0.5, 2, 3))

ARITHMETIC = [
    function("add", PAIR, alpha=2),
    function("sub", PAIR, alpha=0.5),
    *(function(name, PAIR) for name in ("mul", "multiply", "subtract", "divide")),
    function("div", (normal(3, 5), between(1, 2, 5))),
    Case("div/rounded", lambda lib, a, b: [lib.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc")], PAIR),
    Case("div/integers", lambda lib, a, b: (a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), 7 % b), SIGNED),
    function("floor_divide", PAIR, constant=(0, 1)),
    function("remainder", PAIR),
    function("fmod", PAIR),
    function("addcmul", (*PAIR, normal(5)), value=0.5),
    function("addcdiv", (*PAIR, between(1, 2, 5)), value=-2),
    function("lerp", (*PAIR, between(0, 1, 5))),
    Case("lerp/numbers", lambda lib, a, b: (a.lerp(b, 0.1), a.lerp(b, 1.0)), PAIR),
    function("neg", ANY),
    function("pow", (*POSITIVE, normal(7))),
    Case("pow/numbers", lambda lib, x: [x**p for p in (0, 1, 2, 3, 0.5, -0.5, -2, 1.7)] + [2**x], POSITIVE),
    Case("pow/integers", lambda lib, a, b: (a**b, a**2, a**0.5), WHOLE),
    function("square", ANY),
    *(function(name, SMALL_PAIR) for name in ("rsub", "true_divide", "ldexp")),
    function("positive", SMALL),
    function("float_power", (between(0.5, 2, 3), normal(3))),
    Case("add/older", lambda lib, a, b: (a.add(2, b), a.sub(2, b), a.addcmul(2, a, b), a.addcdiv(2, a, b)), SMALL_PAIR),
    Case("add/reflected", lambda lib, x: (1 + x, 2 - x, 3 * x, 4 / x, -x, abs(x)), POSITIVE),
    Case(
        "add/promotion",
        lambda lib, n, m, x: (n / 2, n + 0.5, m * x, m + m, m * 2, n * x),
        (WHOLE[0], *TRUTHS, normal()),
    ),
]

ELEMENTWISE = [
    *(function(name, ANY) for name in ("exp", "expm1", "tanh", "sigmoid", "sin", "cos", "atan", "sinh", "cosh")),
    *(function(name, POSITIVE) for name in ("log", "log1p", "log2", "log10", "sqrt", "rsqrt", "reciprocal")),
    *(function(name, UNIT) for name in ("tan", "asin", "acos", "atanh")),
    *(function(name, (between(-4, 4, 40),)) for name in ("erf", "erfc")),
    *(function(name, ANY) for name in ("abs", "relu", "sign", "floor", "ceil", "trunc", "frac")),
    function("round", ANY, decimals=1),
    function("round/halves", (exactly([0.5, 1.5, -2.5]),), smooth=False),
    Case("logit", lambda lib, p: (lib.logit(p), p.logit(eps=0.25)), (between(0.01, 0.99, 20),)),
    function("maximum", PAIR),
    function("minimum", PAIR),
    Case("maximum/ties", lambda lib, x: (lib.maximum(x[0], x[0].flatten()), x.abs(), x.relu()), TIES, smooth=False),
    function("clamp", (normal(5, 4), between(-1, 0, 4), between(0, 1, 5, 1))),
    function("clip", ANY, -0.5, 0.3),
    function("clamp_min", ANY, 0.1),
    function("clamp_max", ANY, 0.1),
    function("atan2", PAIR),
    Case("atan2/special", lambda lib, x: lib.atan2(x[:, None], -x), SPECIAL, smooth=False, constant=(0,)),
    function("logaddexp", PAIR),
    *(function(name, SMALL) for name in ("asinh", "exp2", "deg2rad", "rad2deg")),
    *(function(name, SMALL_PAIR) for name in ("hypot", "logaddexp2", "copysign", "fmax", "fmin")),
    function("acosh", (between(1.1, 9, 5),)),
    function("sinc", (exactly([0.04, -0.3, 2.5]),)),
    function("erfinv", (exactly([1e-3, -0.3, 0.6, -0.95]),)),
    function("heaviside", (exactly([-1.0, 0, 2]), normal(3)), constant=(0, 1)),
    function("angle", SMALL),
    *(function(name, LOGARITHMS) for name in ("xlogy", "special.xlog1py")),
    function("lgamma", (exactly([-2.4, 0.2, 1.3, 25]),)),
    # PyTorch's first derivative of digamma has only ten digits at smaller numbers. test_eager.py has those.
    function("digamma", (between(20, 30, 3),)),
    Case("polygamma", lambda lib, x: (lib.polygamma(1, x), x.polygamma(2)), (between(20, 30, 3),)),
    function("mvlgamma", (between(2, 5, 3),), 3),
    *(function(name, (exactly([0.3, 4, 12]), exactly([1.6, 3, 14])), constant=(0,)) for name in ("igamma", "igammac")),
    *(function(f"special.{name}", (between(-2, 2, 5),)) for name in ("erfcx", "ndtr", "log_ndtr")),
    *(function(f"special.{name}", (between(0.1, 0.9, 5),)) for name in ("entr", "ndtri")),
    function("nan_to_num", SPECIAL, 1.0, 2.0, -3.0, smooth=False),
]

LOGIC = [
    *(function(name, WHOLE) for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    *(function(f"{kind}_{name}", WHOLE) for kind in ("bitwise", "logical") for name in ("and", "or", "xor")),
    *(function(name, SPECIAL) for name in ("isnan", "isinf", "isfinite", "isposinf", "isneginf", "signbit")),
    Case("isclose", lambda lib, x: lib.isclose(x[:, None], x * 1.001, 0.01, equal_nan=True), SPECIAL),
    Case("eq/booleans", lambda lib, m: (m == -1, m > 0, m < m[0]), TRUTHS),
    function("isin", WHOLE),
    *(function(f"bitwise_{side}_shift", (SIGNED[0], exactly([0, 2, 64]))) for side in ("left", "right")),
    function("bitwise_not", TRUTHS),
    function("logical_not", WHOLE[:1]),
    function("where", (*TRUTHS, normal(4), normal(3, 1))),
    Case("where/numbers", lambda lib, c, x: (lib.where(c, 1, 0), lib.where(c, x, 0.5)), (*TRUTHS, normal(4))),
    function("masked_fill", (normal(3, 4), booleans(4)), -2.0),
]

REDUCTIONS = [
    function("sum", CUBE, (0, -1), keepdim=True),
    function("sum/booleans", TRUTHS, axis=0),
    function("mean", CUBE, 1),
    *(function(name, (exactly([[1, math.nan, 2], [4, 5, 7]]),), 1) for name in ("nansum", "nanmean")),
    function("prod", (exactly([[2.0, 0, 3], [0, 0, 4], [1, 2, -3]]),), 1),
    function("any", TRUTHS, 1),
    function("all", TRUTHS, 0, keepdim=True),
    Case("all/empty", lambda lib, x: (x.all(0), x.any(0), x.sum(0), x.prod(0)), (normal(0, 2),), constant=(0,)),
    function("count_nonzero", WHOLE[:1], 0),
    function("cumsum", CUBE, 1),
    Case("cumprod", lambda lib, x: (lib.cumprod(x, 1), x.relu().cumprod(0)), ANY),
    *(function(name, SMALL, 1) for name in ("logcumsumexp", "cummax", "cummin")),
    *(function(name, SMALL_PAIR) for name in ("trapezoid", "cumulative_trapezoid")),
    function("aminmax", SMALL, dim=1, constant=(0,)),
    function("renorm", SMALL, 2, 1, 1.0),
    Case("cov", lambda lib, x, w: lib.cov(x, aweights=w), (normal(2, 4), between(1, 2, 4))),
    function("corrcoef", (normal(2, 4),)),
    function("histc", ANY, 4, -1, 1, constant=(0,)),
    function("histogram", (*ANY, exactly([-1, 0, 0.3, 2])), density=True, constant=(0, 1)),
    function("diff", CUBE, 2, 1),
    function("Tensor.sum_to_size", CUBE, 4, 1),
    function("amax", CUBE, (0, 2)),
    function("amin", CUBE, 1, keepdim=True),
    function("argmax", CUBE, 1),
    function("argmin", CUBE),
    function("max", CUBE, 1),
    function("min", CUBE),
    Case("max/ties", lambda lib, x: (*x.max(1), x.max(), x.amax(1), *x.min(1, True)), TIES, smooth=False),
    function("var", CUBE, (0, 2), correction=0),
    function("std", CUBE, 1, keepdim=True),
    function("var_mean", CUBE, 1, keepdim=True, correction=0),
    function("std_mean", CUBE, False),
    function("dist", PAIR, 3),
    function("norm", CUBE),
    Case("norm/orders", lambda lib, x: [x.norm(p, dim=1) for p in (1, 3, math.inf)], ANY),
    function("norm/count", SPECIAL, 0, constant=(0,)),
    function("linalg.norm", CUBE, dim=(0, 2)),
    function("linalg.vector_norm", CUBE, 1, keepdim=True),
    function("cdist", (normal(2, 3, 5), normal(4, 5))),
    function("softmax", CUBE, 1),
    function("log_softmax", CUBE, -1),
    function("logsumexp", CUBE, (0, 2)),
]

ORDER = [
    function("sort", CUBE, 1, descending=True),
    function("argsort", ANY),
    Case("argsort/ties", lambda lib, x: [x.argsort(descending=d, stable=True) for d in (False, True)], UNORDERED),
    function("topk", CUBE, 3),
    Case("topk/smallest", lambda lib, x: x.topk(2, 0, largest=False), ANY),
    Case("median", lambda lib, x: (lib.median(x), *lib.median(x, 1), *x.median(2, True)), CUBE),
    Case(
        "quantile",
        lambda lib, x, q: (lib.quantile(x, q, 1, True), x.quantile(0.3)),
        (*CUBE, exactly([0, 0.4, 1])),
        constant=(1,),
    ),
    Case("median/nan", lambda lib, x: (x.median(), x.quantile(0.5)), UNORDERED, smooth=False, constant=(0,)),
    function("kthvalue", SMALL, 2),
    function("msort", SMALL),
    function("mode", (exactly([[1, 4, 4, 2], [3, 1, 2, 0]]),)),
    function("nanmedian", GAPS, 1),
    Case("nanquantile", lambda lib, x: [x.nanquantile(0.4, 1, interpolation=i) for i in ("linear", "higher")], GAPS),
    Case("searchsorted", lambda lib, x, v: lib.searchsorted(x.cumsum(1), v, right=True), (integers(3, 3, 5), WHOLE[0])),
    function("bucketize", (integers(9, 3, 4), exactly([1.0, 3, 3, 5.5, 7]))),
]

CASES = [*ORDER, *ARITHMETIC, *ELEMENTWISE, *LOGIC, *REDUCTIONS]
