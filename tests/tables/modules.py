from tests.cases import Case, between, booleans, exactly, integers, normal


def layer(name, *args, inputs, training=True, smooth=True, random=False, **options):
    def build(lib):
        return getattr(lib.nn, name.partition("/")[0])(*args, **options).train(training)

    return Case(f"nn.{name}", module=build, inputs=inputs, smooth=smooth, random=random)


def function(name, *args, inputs, smooth=True, random=False, **options):
    def call(lib, *tensors):
        return getattr(lib.nn.functional, name.partition("/")[0])(*tensors, *args, **options)

    return Case(f"nn.functional.{name}", call, inputs, smooth=smooth, random=random)


def both(module_name, function_name, inputs, random=False, **options):
    """A layer and its function."""
    return [
        layer(module_name, inputs=inputs, random=random, **options),
        function(function_name, inputs=inputs, random=random, **options),
    ]


def with_twin(cases, formula):
    """Compare a layer and its function with a formula on PyTorch's tensors."""
    as_module, as_function = cases
    as_module.twin = calling(lambda _, *tensors: formula(*tensors), lambda lib, nn: nn.Identity())
    as_function.twin = lambda torch, *tensors: formula(*tensors)
    return cases


def calling(forward, member):
    """A module that holds another, with a `forward` that uses it."""

    def build(lib):
        module = lib.nn.Module()
        module.member = member(lib, lib.nn)
        module.forward = lambda *tensors: forward(module.member, *tensors)
        return module

    return build


WIDE = (between(-8, 8, 6, 9),)
#: The kinks, and values whose exponentials overflow.
EDGES = (exactly([-1000.0, -90.0, -3.0, -1.0, 0.0, 1.0, 3.0, 6.0, 20.0, 90.0, 1000.0]),)


def every_activation(lib, x):
    F = lib.nn.functional
    kinked = [F.relu6, F.leaky_relu, F.elu, F.hardtanh, F.hardswish]
    return [f(x) for f in (*kinked, F.silu, F.gelu, F.softplus, F.logsigmoid, F.mish)]


ACTIVATIONS = [
    *both("ReLU", "relu", WIDE),
    *both("ReLU6", "relu6", WIDE),
    *both("LeakyReLU", "leaky_relu", WIDE, negative_slope=0.2),
    *both("ELU", "elu", WIDE, alpha=0.7),
    *both("SELU", "selu", WIDE),
    *both("SiLU", "silu", WIDE),
    *both("Mish", "mish", WIDE),
    *both("GELU", "gelu", WIDE),
    *both("GELU/tanh", "gelu/tanh", WIDE, approximate="tanh"),
    *both("Softplus", "softplus", WIDE, beta=2.0, threshold=5.0),
    *both("Tanh", "tanh", WIDE),
    *both("Sigmoid", "sigmoid", WIDE),
    *both("LogSigmoid", "logsigmoid", WIDE),
    *both("Hardtanh", "hardtanh", WIDE, min_val=-2.0, max_val=3.0),
    # PyTorch's own gradient multiplies by a float32 sixth, even in float64.
    *with_twin(both("Hardsigmoid", "hardsigmoid", WIDE), lambda x: (x / 6 + 0.5).clamp(0, 1)),
    *both("Hardswish", "hardswish", WIDE),
    *both("GLU", "glu", WIDE, dim=0),
    *both("Softmax", "softmax", WIDE, dim=0),
    *both("LogSoftmax", "log_softmax", WIDE, dim=1),
    layer("PReLU", 3, inputs=(normal(2, 3, 4),)),
    function("prelu", inputs=(normal(5), normal(1))),
    Case("nn.functional.relu6/edges of every activation", every_activation, EDGES, smooth=False),
]


def batch_norm_with_statistics(lib, x, mean, var):
    mean, var = mean.clone(), var.clone()
    return lib.nn.functional.batch_norm(x, mean, var, training=True, momentum=0.3), mean, var


NORMS = [
    layer("BatchNorm1d", 5, inputs=(normal(6, 5),)),
    layer("BatchNorm1d/length, even average", 5, momentum=None, inputs=(normal(6, 5, 3),)),
    layer("BatchNorm1d/untracked", 5, track_running_stats=False, training=False, inputs=(normal(6, 5),)),
    layer("BatchNorm2d", 3, eps=0.1, inputs=(normal(2, 3, 4, 5),)),
    layer("BatchNorm2d/eval", 3, training=False, inputs=(normal(1, 3, 4, 5),)),
    Case(
        "nn.functional.batch_norm",
        batch_norm_with_statistics,
        (normal(6, 5), normal(5), between(1, 2, 5)),
        constant=(1, 2),
    ),
    layer("LayerNorm", 7, inputs=(normal(2, 3, 7),)),
    layer("LayerNorm/no bias", (3, 7), bias=False, inputs=(normal(3, 7),)),
    function("layer_norm", (3, 7), eps=0.1, inputs=(normal(2, 3, 7),)),
    layer("RMSNorm", 7, inputs=(normal(2, 3, 7),)),
    function("rms_norm", (3, 7), eps=0.1, inputs=(normal(2, 3, 7),)),
    layer("GroupNorm", 2, 6, inputs=(normal(2, 6, 3, 4),)),
    function("group_norm", 2, inputs=(normal(3, 8),)),
]

LAYERS = [
    layer("Linear", 5, 7, inputs=(normal(2, 3, 5),)),
    function("linear", inputs=(normal(5), normal(7, 5))),
    *both("Dropout", "dropout", (normal(6, 5),), p=0.3, random=True),
    *both("Dropout2d", "dropout2d", (normal(3, 4, 2, 2),), p=0.3, random=True),
    layer("Identity", 54, unused=True, inputs=(normal(2, 3),)),
    layer("Flatten", inputs=(normal(2, 3, 4),)),
    layer("Unflatten", 1, (2, -1), inputs=(normal(2, 6),)),
    layer("Embedding", 5, 3, inputs=(integers(5, 2, 7),)),
    # The padding row is read and gets no gradient, which finite differences cannot see.
    function("embedding/padding", padding_idx=-1, inputs=(exactly([4, 0, 4, 2, 0]), normal(5, 3)), smooth=False),
    function("one_hot", 6, inputs=(integers(5, 2, 3),)),
    function("normalize", inputs=(normal(3, 4, 2),)),
    function("normalize/zero row", p=1, dim=-1, eps=0.1, inputs=(exactly([[0.0, 0.0], [3.0, -1.0]]),)),
    *both("CosineSimilarity", "cosine_similarity", (normal(3, 1, 5), normal(4, 5)), dim=-1),
    *both("PairwiseDistance", "pairwise_distance", (normal(3, 5), normal(3, 5)), p=3, keepdim=True),
]


def attention(variant, *inputs, **options):
    return function(f"scaled_dot_product_attention/{variant}", inputs=inputs, **options)


HEADS = (normal(2, 3, 4, 5), normal(2, 3, 6, 5), normal(2, 3, 6, 7))
ATTENTION = [
    attention("causal", *HEADS, is_causal=True),
    attention("boolean mask", *HEADS, booleans(2, 1, 4, 6), scale=0.3),
    attention("nothing to see", normal(2, 5), normal(3, 5), normal(3, 4), exactly([[False] * 3, [True, False, True]])),
    attention("added mask, broadcast", normal(3, 4, 5), normal(2, 1, 6, 5), normal(2, 3, 6, 7), normal(4, 6)),
    attention("grouped", normal(2, 4, 3, 5), normal(2, 2, 3, 5), normal(2, 2, 3, 5), enable_gqa=True),
    attention("dropout", *HEADS, dropout_p=0.4, random=True),
]


def two_layers(nn):
    return [nn.Linear(3, 3), nn.Linear(3, 3)]


def two_parameters(lib):
    return [lib.nn.Parameter(lib.ones(3)), lib.nn.Parameter(lib.ones(3))]


CONTAINERS = [
    Case(f"nn.{name}", module=build, inputs=(normal(4, 3),))
    for name, build in {
        "Sequential": lambda lib: lib.nn.Sequential(*two_layers(lib.nn)),
        "ModuleList": calling(lambda m, x: m[-1](m[0](x)), lambda lib, nn: nn.ModuleList(two_layers(nn))),
        "ModuleDict": calling(
            lambda m, x: m["b"](m.a(x)), lambda lib, nn: nn.ModuleDict(zip("ab", two_layers(nn), strict=True))
        ),
        "ParameterList": calling(lambda m, x: x * m[0] + m[1], lambda lib, nn: nn.ParameterList(two_parameters(lib))),
        "ParameterDict": calling(
            lambda m, x: x * m["a"] + m.b, lambda lib, nn: nn.ParameterDict(zip("ab", two_parameters(lib), strict=True))
        ),
    }.items()
]

CASES = [*ACTIVATIONS, *NORMS, *LAYERS, *ATTENTION, *CONTAINERS]
