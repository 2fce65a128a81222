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
FEW = (normal(2, 4),)
#: The kinks, and values whose exponentials overflow.
EDGES = (exactly([-1000.0, -90.0, -3.0, -1.0, 0.0, 1.0, 3.0, 6.0, 20.0, 90.0, 1000.0]),)


def every_activation(lib, x):
    F = lib.nn.functional
    kinked = [F.relu6, F.leaky_relu, F.elu, F.hardtanh, F.hardswish]
    return [f(x) for f in (*kinked, F.silu, F.gelu, F.softplus, F.logsigmoid, F.mish)]


def in_place(name, *args):
    def changed(lib, x):
        getattr(lib.nn.functional, name)(x := x.clone(), *args)
        return x

    return Case(f"nn.functional.{name}", changed, FEW)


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
    # PyTorch's own gradient rounds alpha to float32, which this one survives.
    *both("CELU", "celu", FEW, alpha=0.5),
    *both("RReLU", "rrelu", FEW, random=True),
    *both("Softsign", "softsign", FEW),
    *both("Tanhshrink", "tanhshrink", FEW),
    *both("Hardshrink", "hardshrink", FEW, lambd=0.7),
    *both("Softshrink", "softshrink", FEW, lambd=0.7),
    *both("Threshold", "threshold", FEW, threshold=0.2, value=3.0),
    *both("Softmin", "softmin", WIDE, dim=0),
    layer("Softmax2d", inputs=(normal(3, 2, 2),)),
    function("gumbel_softmax", 0.5, inputs=FEW, random=True),
    *map(in_place, ("relu_", "leaky_relu_", "rrelu_", "hardtanh_", "elu_", "celu_", "selu_")),
    in_place("threshold_", 0.2, 3.0),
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
    layer("BatchNorm3d", 3, inputs=(normal(2, 3, 4, 5, 1),)),
    layer("InstanceNorm1d", 3, affine=True, track_running_stats=True, inputs=(normal(2, 3, 4),)),
    layer("InstanceNorm2d", 3, inputs=(normal(3, 2, 2),)),
    layer("InstanceNorm3d", 3, track_running_stats=True, training=False, inputs=(normal(3, 1, 2, 2),)),
    function("instance_norm", inputs=(normal(1, 3, 4),)),
    *both("LocalResponseNorm", "local_response_norm", (normal(2, 4, 3),), size=2, alpha=0.5),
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
    *both("Dropout1d", "dropout1d", (normal(3, 4, 4),), p=0.3, random=True),
    *both("Dropout3d", "dropout3d", (normal(3, 4, 1, 2, 2),), p=0.3, random=True),
    *both("AlphaDropout", "alpha_dropout", FEW, p=0.3, random=True),
    *both("FeatureAlphaDropout", "feature_alpha_dropout", FEW, p=0.3, random=True),
    layer("Bilinear", 3, 4, 2, inputs=(normal(5, 3), normal(5, 4))),
    function("bilinear", inputs=(normal(5, 3), normal(5, 4), normal(2, 3, 4))),
    layer("EmbeddingBag", 5, 3, inputs=(integers(5, 7), exactly([0, 2, 2]))),
    function("embedding_bag", mode="sum", inputs=(integers(5, 2, 3), normal(5, 3))),
    function("pdist", inputs=(normal(4, 3),)),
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


def with_functional_heads(lib, x, inner, outer):
    return lib.nn.functional.multi_head_attention_forward(
        x, x, x, 4, 2, inner, None, None, None, False, 0.0, outer, None
    )


def transformer(name, build, *inputs):
    return Case(f"nn.{name}", module=lambda lib: build(lib.nn), inputs=inputs)


SOURCE = normal(3, 2, 4)
HEADS = (normal(2, 3, 4, 5), normal(2, 3, 6, 5), normal(2, 3, 6, 7))
ATTENTION = [
    attention("causal", *HEADS, is_causal=True),
    attention("boolean mask", *HEADS, booleans(2, 1, 4, 6), scale=0.3),
    attention("nothing to see", normal(2, 5), normal(3, 5), normal(3, 4), exactly([[False] * 3, [True, False, True]])),
    attention("added mask, broadcast", normal(3, 4, 5), normal(2, 1, 6, 5), normal(2, 3, 6, 7), normal(4, 6)),
    attention("grouped", normal(2, 4, 3, 5), normal(2, 2, 3, 5), normal(2, 2, 3, 5), enable_gqa=True),
    attention("dropout", *HEADS, dropout_p=0.4, random=True),
    layer("MultiheadAttention", 4, 2, inputs=(SOURCE,) * 3),
    Case("nn.functional.multi_head_attention_forward", with_functional_heads, (SOURCE, normal(12, 4), normal(4, 4))),
    transformer("TransformerEncoderLayer", lambda nn: nn.TransformerEncoderLayer(4, 2, 4, 0.0), SOURCE),
    transformer("TransformerDecoderLayer", lambda nn: nn.TransformerDecoderLayer(4, 2, 4, 0.0), SOURCE, SOURCE),
    transformer("TransformerEncoder", lambda nn: nn.Transformer(4, 2, 1, 0, 4, 0.0).encoder, SOURCE),
    transformer("TransformerDecoder", lambda nn: nn.Transformer(4, 2, 1, 1, 4, 0.0).decoder, SOURCE, SOURCE),
    transformer("Transformer", lambda nn: nn.Transformer(4, 2, 1, 1, 4, 0.0), SOURCE, SOURCE),
]


def two_layers(nn):
    return [nn.Linear(3, 3), nn.Linear(3, 3)]


def two_parameters(lib):
    return [lib.nn.Parameter(lib.ones(3)), lib.nn.Parameter(lib.ones(3))]


CONTAINERS = [
    Case(f"nn.{name}", module=build, inputs=(normal(4, 3),))
    for name, build in {
        "Sequential": lambda lib: lib.nn.Sequential(*two_layers(lib.nn)),
        "DataParallel": lambda lib: lib.nn.DataParallel(lib.nn.Linear(3, 3), [0]),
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


def lazy(name, rank, *args):
    """A lazy layer after its first call."""
    shape = (2, 2, *[1] * (rank - 1), 2)

    def build(lib):
        module = getattr(lib.nn, f"Lazy{name}")(*args)
        module(lib.ones(shape))
        return module

    return Case(f"nn.Lazy{name}", module=build, inputs=(normal(*shape),))


LAZY = [
    lazy("Linear", 1, 3),
    *(lazy(f"{kind}{rank}d", rank, 3, 1) for kind in ("Conv", "ConvTranspose") for rank in (1, 2, 3)),
    *(lazy(f"{kind}{rank}d", rank) for kind in ("BatchNorm", "InstanceNorm") for rank in (1, 2, 3)),
]

CASES = [*ACTIVATIONS, *NORMS, *LAYERS, *ATTENTION, *CONTAINERS, *LAZY]
