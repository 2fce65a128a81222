"""A mistake raises where it is made, with the values and the repair."""

import numpy as np
import pytest

import gradcore
import gradcore.nn.functional as F
from gradcore import ArgumentError, DTypeError, OutOfRangeError, ShapeError, nn, ones


def labels(*shape):
    return gradcore.zeros(shape, dtype=gradcore.int64)


def attend(*, key=(6, 8), **options):
    return F.scaled_dot_product_attention(ones(4, 8), ones(key), ones(key), **options)


def encode(**masks):
    return nn.TransformerEncoderLayer(4, 2, 4)(ones(3, 2, 4), **masks)


class Forgetful(nn.Module):
    def __init__(self):
        self.layer = nn.ReLU()


MISTAKES = [
    (lambda: nn.Linear(12.5, 3), ArgumentError, "in_features.*, not 12.5"),
    (lambda: nn.Linear(4, 3)(ones(2, 5)), ShapeError, r"\(2, 5\).*in_features"),
    (lambda: nn.Linear(4, 3)(ones(2, 4).double()), DTypeError, r"float64 and float32.*\.float\(\)"),
    (lambda: nn.Linear(4, 3)(np.ones((2, 4))), DTypeError, "ndarray.*asarray"),
    (lambda: nn.Dropout(50), ArgumentError, "from 0 to 1, not 50"),
    (lambda: nn.Dropout("0.5"), ArgumentError, "from 0 to 1, not '0.5'"),
    (lambda: nn.GELU("fast"), ArgumentError, "'none' or 'tanh', not 'fast'"),
    (lambda: nn.Hardtanh(1, -1), ArgumentError, "1 and -1"),
    (lambda: nn.PReLU(3)(ones(2, 4)), ShapeError, "one per channel"),
    (lambda: nn.BatchNorm1d(4)(ones(2, 5)), ShapeError, r"\(batch, 4\).*not \(2, 5\)"),
    (lambda: nn.BatchNorm2d(4)(ones(2, 4)), ShapeError, "height, width"),
    (lambda: nn.BatchNorm1d(4, momentum=9), ArgumentError, "momentum to be a number from 0 to 1"),
    (lambda: F.batch_norm(ones(2, 4), None, None), ArgumentError, "running_mean"),
    (lambda: nn.LayerNorm(4)(ones(4, 5)), ShapeError, r"\(4, 5\).*end in"),
    (lambda: nn.GroupNorm(4, 6), ShapeError, "6 channels into 4"),
    (lambda: nn.Embedding(4, 3)(ones(2)), DTypeError, r"\.long\(\)"),
    (lambda: nn.Embedding(4, 3, padding_idx=4), ArgumentError, "below 4"),
    (lambda: attend(key=(6, 7)), ShapeError, r"\(4, 8\), key \(6, 7\)"),
    (lambda: attend(attn_mask=ones(2, 4, 6)), ShapeError, r"broadcast to the scores' shape, \(4, 6\)"),
    (lambda: attend(attn_mask=labels(4, 6)), DTypeError, r"\.bool\(\)"),
    (lambda: nn.ReLU(ones(2)), ArgumentError, r"ReLU\(...\)\(x\)"),
    (lambda: nn.Softmax(ones(2)), ArgumentError, "Tensor for dim"),
    (lambda: nn.Flatten(ones(2)), ArgumentError, "Tensor for start_dim"),
    (lambda: nn.LeakyReLU("0.2"), ArgumentError, "str for negative_slope"),
    (lambda: F.glu(ones(2, 3)), ShapeError, "must be even"),
    (lambda: nn.MSELoss(reduction="avg"), ArgumentError, "not 'avg'"),
    (lambda: nn.HuberLoss(delta=0), ArgumentError, "delta to be a number above 0"),
    (lambda: F.cross_entropy(ones(2, 3), ones(2)), DTypeError, r"\.long\(\)"),
    (lambda: F.cross_entropy(ones(2, 3), labels(2, 1)), ShapeError, r"needs \(2,\)"),
    (lambda: F.cross_entropy(ones(2, 3), labels(2, 3)), ShapeError, "argmax"),
    (lambda: F.cross_entropy(ones(2, 5, 3), labels(2, 5)), ShapeError, "dimension 1"),
    (lambda: F.cross_entropy(ones(2, 3), labels(2), ones(2)), ShapeError, "one per class"),
    (lambda: F.cross_entropy(ones(2, 3), ones(2, 3), ignore_index=0), ArgumentError, "needs labels"),
    (lambda: F.triplet_margin_loss(ones(2, 3), ones(2, 3), ones(3)), ShapeError, "same number of dimensions"),
    (lambda: F.cosine_embedding_loss(ones(2, 3), ones(2, 3), ones(2, 1)), ShapeError, "one per pair"),
    (lambda: F.hinge_loss(ones(2), labels(2)), OutOfRangeError, "−1 and 1"),
    (lambda: nn.init.xavier_uniform_(ones(3)), ShapeError, "bias"),
    (lambda: nn.init.kaiming_normal_(ones(3, 3), mode="in"), ArgumentError, "fan_in"),
    (lambda: nn.Sequential([nn.ReLU()]), ArgumentError, r"\*layers"),
    (lambda: nn.Sequential(nn.ReLU), DTypeError, r"ReLU\(\)"),
    (lambda: nn.Sequential(nn.ReLU())[1], OutOfRangeError, "1 items"),
    (lambda: nn.ModuleDict({"keys": nn.ReLU()}), ArgumentError, "another name"),
    (lambda: nn.Module().register_buffer("a.b", ones(1)), ArgumentError, "without dots"),
    (lambda: setattr(nn.Linear(1, 1), "weight", ones(1, 1)), DTypeError, "nn.Parameter"),
    (lambda: setattr(nn.BatchNorm1d(1), "running_mean", 0.0), DTypeError, "is a buffer"),
    (lambda: nn.Linear(1, 1).get_buffer("bias"), ArgumentError, r"named_buffers\(\)"),
    (lambda: F.nll_loss(ones(2, 3), labels(2), ignore_index=None), ArgumentError, "integer for ignore_index"),
    (lambda: nn.Linear(1, 1).to(gradcore.int64), DTypeError, "floating-point dtype, not int64"),
    (lambda: nn.MultiheadAttention(8, 3), ArgumentError, "embed_dim=8 evenly among num_heads=3"),
    (lambda: nn.MultiheadAttention(4, 2)(ones(3, 2, 4), *[ones(3, 5, 4)] * 2), ShapeError, "batch_first=False"),
    (lambda: encode(src_key_padding_mask=ones(3, 2)), ShapeError, r"key_padding_mask of shape \(2, 3\)"),
    (lambda: encode(src_mask=labels(3, 3)), DTypeError, "True hides a key"),
    (lambda: nn.TransformerEncoderLayer(4, 2, activation="tanh"), ArgumentError, "'relu' or 'gelu'"),
    (lambda: nn.InstanceNorm2d(3)(ones(2, 3, 1, 1)), ShapeError, "more than one position"),
    (lambda: nn.EmbeddingBag(4, 3)(labels(5)), ShapeError, "a vector of offsets"),
    (lambda: nn.EmbeddingBag(4, 3)(labels(5), labels(1) + 1), OutOfRangeError, "must start at 0"),
    (lambda: nn.Bilinear(2, 3, 4)(ones(5, 3), ones(5, 2)), ShapeError, "last two sizes"),
    (lambda: F.gaussian_nll_loss(ones(2), ones(2), -ones(2)), OutOfRangeError, "negative variance"),
    (lambda: F.ctc_loss(ones(3, 1, 2), labels(1, 2), [4], [2]), OutOfRangeError, "input length 4"),
    (lambda: F.multi_margin_loss(ones(2, 3), labels(3)), ShapeError, r"labels \(2,\)"),
    (lambda: nn.init.normal_(nn.LazyLinear(2).weight), ShapeError, "Call the model once first"),
    (lambda: nn.utils.weight_norm(nn.ReLU()), ArgumentError, "no tensor 'weight'"),
    (lambda: nn.utils.weight_norm(nn.utils.weight_norm(nn.Linear(1, 1))), ArgumentError, "computed already"),
    (lambda: nn.utils.remove_spectral_norm(nn.Linear(1, 1)), ArgumentError, "no spectral_norm"),
    (Forgetful, ArgumentError, r"super\(\).__init__\(\)"),
]


@pytest.mark.parametrize(("mistake", "kind", "message"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistake_is_explained(mistake, kind, message):
    with pytest.raises(kind, match=message):
        repr(mistake())  # What cannot be checked at once is found when a value is read.
