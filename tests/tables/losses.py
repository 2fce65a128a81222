from tests.cases import Case, between, exactly, integers, normal
from tests.tables.modules import both, function, layer, with_twin


def weighted(module_name, function_name, inputs, weights, constant=(), **options):
    """A loss and its function, with options that are tensors."""

    def tensors(lib, **where):
        return {name: lib.tensor(values, **where) for name, values in weights.items()}

    def build(lib):
        return getattr(lib.nn, module_name.partition("/")[0])(**tensors(lib), **options)

    def call(lib, input, target):
        loss = getattr(lib.nn.functional, function_name.partition("/")[0])
        return loss(input, target, **tensors(lib, dtype=input.dtype, device=input.device), **options)

    return [
        Case(f"nn.{module_name}", module=build, inputs=inputs, constant=constant),
        Case(f"nn.functional.{function_name}", call, inputs, constant=constant),
    ]


def without_twin(module_name, function_name, inputs, formula):
    """A loss that PyTorch lacks, with the formula for its elements."""
    return with_twin(both(module_name, function_name, inputs), lambda *tensors: formula(*tensors).mean())


def with_sample_weights(lib, x, target, weight):
    F = lib.nn.functional
    losses = (F.mse_loss, F.l1_loss, F.huber_loss)
    return [loss(x, target, weight=weight, reduction=how) for loss in losses for how in ("mean", "none")]


def with_trained_weights(lib, x, target, weight, pos_weight):
    return lib.nn.functional.binary_cross_entropy_with_logits(x, target, weight, pos_weight=pos_weight)


def written_out(torch, x, target, weight, pos_weight):
    return -(weight * (pos_weight * target * x.sigmoid().log() + (1 - target) * (-x).sigmoid().log())).mean()


PAIR = (normal(9, 2), normal(9, 2))
REGRESSION = [
    *both("MSELoss", "mse_loss", PAIR),
    *both("L1Loss", "l1_loss", PAIR, reduction="sum"),
    *both("HuberLoss", "huber_loss", PAIR, delta=0.7),
    *both("SmoothL1Loss", "smooth_l1_loss", PAIR, beta=0.5, reduction="none"),
    function("smooth_l1_loss/no rounding", beta=0.0, reduction="sum", inputs=PAIR),
    Case("nn.functional.mse_loss/sample weights", with_sample_weights, (*PAIR, between(0.1, 2, 9, 2))),
    *both("PoissonNLLLoss", "poisson_nll_loss", (normal(6), between(0.1, 4, 6)), full=True),
    *both("GaussianNLLLoss", "gaussian_nll_loss", (*PAIR, between(0.5, 2, 9))),
    *without_twin("L1Penalty", "l1_penalty", PAIR[:1], abs),
    *without_twin("L2Penalty", "l2_penalty", PAIR[:1], lambda w: w * w / 2),
]


def aligned(module, function):
    """The gradient of this loss is right only behind log_softmax."""
    inputs = (normal(3, 2, 4), exactly([[1, 1], [3, 0]]), exactly([3, 2]), exactly([2, 1]))
    return [
        Case(name, lambda lib, x, *rest, loss=loss: loss(lib)(x.log_softmax(2), *rest), inputs)
        for name, loss in (("nn.CTCLoss", module), ("nn.functional.ctc_loss", function))
    ]


PER_CLASS = {"weight": [0.5, 2.0, 1.0, 3.0]}
LABELLED = (normal(5, 4), exactly([3, -100, 0, 1, 3]))
CLASSES = [
    *both("CrossEntropyLoss", "cross_entropy", LABELLED),
    *weighted("CrossEntropyLoss/smoothed", "cross_entropy/smoothed", LABELLED, PER_CLASS, label_smoothing=0.2),
    *weighted(
        "CrossEntropyLoss/images",
        "cross_entropy/images",
        (normal(2, 4, 3, 5), integers(4, 2, 3, 5)),
        PER_CLASS,
        ignore_index=2,
        reduction="none",
        label_smoothing=0.1,
    ),
    *weighted(
        "CrossEntropyLoss/probabilities",
        "cross_entropy/probabilities",
        (normal(5, 4, 2), between(0, 1, 5, 4, 2)),
        PER_CLASS,
        label_smoothing=0.2,
    ),
    function("cross_entropy/many classes", label_smoothing=0.1, inputs=(normal(3, 300), exactly([299, -100, 7]))),
    function("cross_entropy/one row", reduction="none", inputs=(normal(4), exactly(2))),
    function("cross_entropy/one row of probabilities", inputs=(normal(4), between(0, 1, 4))),
    layer("LinearCrossEntropyLoss", 4, 4, inputs=LABELLED),
    function("linear_cross_entropy", inputs=(LABELLED[0], normal(4, 4), LABELLED[1])),
    *weighted("MultiMarginLoss", "multi_margin_loss", (normal(5, 4), integers(4, 5)), PER_CLASS, p=2),
    *both("MultiLabelMarginLoss", "multilabel_margin_loss", (normal(2, 4), exactly([[3, 0, -1, 1], [2, -1, 0, 0]]))),
    *aligned(lambda lib: lib.nn.CTCLoss(), lambda lib: lib.nn.functional.ctc_loss),
    *weighted("NLLLoss", "nll_loss", LABELLED, PER_CLASS),
    function("nll_loss/sequences", reduction="sum", ignore_index=0, inputs=(normal(2, 4, 3), integers(4, 2, 3))),
]

SOFT = between(0.05, 0.95, 6, 4)
SIGNS = exactly([1, -1, -1, 1, -1, -1])
BINARY = [
    *weighted("BCELoss", "binary_cross_entropy", (SOFT, SOFT), PER_CLASS),
    Case(
        "nn.functional.binary_cross_entropy/certain",
        lambda lib, p, target: lib.nn.functional.binary_cross_entropy(p, target, reduction="none"),
        (exactly([0.0, 0.0, 1.0, 1.0]), exactly([0.0, 1.0, 0.0, 1.0])),
        smooth=False,
        constant=(1,),
    ),
    *both("BCEWithLogitsLoss", "binary_cross_entropy_with_logits", (between(-100, 100, 6, 4), SOFT)),
    *weighted(
        "BCEWithLogitsLoss/weighted",
        "binary_cross_entropy_with_logits/weighted",
        (normal(6, 4), SOFT),
        PER_CLASS | {"pos_weight": [3.0, 0.25, 1.0, 2.0]},
        reduction="sum",
    ),
    Case(
        "nn.functional.binary_cross_entropy_with_logits/trained weights",
        with_trained_weights,
        (normal(6, 4), SOFT, between(1, 2, 6, 1), between(1, 2, 4)),
        twin=written_out,
    ),
    *with_twin(
        both("SoftMarginLoss", "soft_margin_loss", (normal(6), SIGNS)), lambda x, t: (-x * t).exp().log1p().mean()
    ),
    *both("MultiLabelSoftMarginLoss", "multilabel_soft_margin_loss", (normal(6, 4), SOFT)),
    *both("KLDivLoss", "kl_div", (normal(6, 4), SOFT), reduction="batchmean"),
    function("kl_div/logarithms", log_target=True, reduction="none", inputs=PAIR),
    Case(
        "nn.functional.kl_div/zero target",
        lambda lib, x, target: lib.nn.functional.kl_div(x, target, reduction="sum"),
        (normal(3), exactly([0.0, 1.0, 0.0])),
        constant=(1,),
    ),
    *without_twin(
        "HingeLoss", "hinge_loss", (normal(6), exactly([1.0, -1, -1, 1, 1, -1])), lambda x, t: (1 - x * t).clamp(min=0)
    ),
]

VECTORS = normal(6, 5)
EMBEDDINGS = [
    *both("CosineEmbeddingLoss", "cosine_embedding_loss", (VECTORS, VECTORS, SIGNS), margin=-0.2),
    *both("TripletMarginLoss", "triplet_margin_loss", (VECTORS,) * 3),
    *both("TripletMarginWithDistanceLoss", "triplet_margin_with_distance_loss", (VECTORS,) * 3),
    *both("MarginRankingLoss", "margin_ranking_loss", (normal(6), normal(6), SIGNS), margin=0.5),
    *both("HingeEmbeddingLoss", "hinge_embedding_loss", (normal(6), SIGNS), margin=0.5),
    function("triplet_margin_loss/swap", margin=0.5, p=1, swap=True, reduction="none", inputs=(VECTORS,) * 3),
]

CASES = [*REGRESSION, *CLASSES, *BINARY, *EMBEDDINGS]
