"""Convolution, pooling and padding against PyTorch, over random geometries, and their refusals."""

import numpy as np
import pytest

import gradcore
from gradcore import nn
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError
from gradcore.nn import functional as F
from tests.cases import Case, assert_same, exactly, normal


def some(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def convolution(rng, rank):
    groups, inputs, outputs = some(rng, 1, 3, 3)
    arrays = (
        normal(2, groups * inputs, *some(rng, 1, 9, rank)),
        normal(groups * outputs, inputs, *some(rng, 1, 4, rank)),
        normal(groups * outputs),
    )
    return f"conv{rank}d", arrays, (some(rng, 1, 4, rank), some(rng, 0, 4, rank), some(rng, 1, 3, rank), groups)


def window(rng, rank):
    sizes = some(rng, 1, 5, rank)
    return sizes, some(rng, 1, 4, rank), tuple(int(rng.integers(size // 2 + 1)) for size in sizes)


def max_pool(rng, rank):
    # Few distinct values, so that most windows hold a tie.
    values = rng.choice([0.0, 1.0, -np.inf, np.nan], (2, 2, *some(rng, 3, 9, rank)), p=[0.3, 0.3, 0.35, 0.05])
    return f"max_pool{rank}d", (exactly(values),), (*window(rng, rank), some(rng, 1, 2, rank), rng.random() < 0.5)


def avg_pool(rng, rank):
    flags = (rng.random(2) < 0.5).tolist() + [3] * (rank == 2 and rng.random() < 0.2)
    return f"avg_pool{rank}d", (normal(2, 3, *some(rng, 1, 9, rank)),), (*window(rng, rank), *flags)


def adaptive_pool(rng, rank):
    return f"adaptive_avg_pool{rank}d", (normal(2, 3, *some(rng, 1, 8, rank)),), (some(rng, 1, 5, rank),)


def padding(rng, rank):
    mode = str(rng.choice(["constant", "reflect", "replicate", "circular"]))
    return (
        "pad",
        (normal(2, 3, *some(rng, 3, 6, rank)),),
        (some(rng, 0 if mode == "circular" else -1, 4, 2 * rank), mode),
    )


def agree(draw, seed, torch, prepare=lambda function: function):
    """Whether the drawn call is valid. If so the results match PyTorch's, and if not both libraries refuse it."""
    name, inputs, args = draw(np.random.default_rng(seed), 1 + seed % 2)
    case = Case(name, lambda lib, *tensors: getattr(lib.nn.functional, name)(*tensors, *args), inputs)
    try:
        expected = case.results(torch, "float64")
    except RuntimeError:
        with pytest.raises(ShapeError):
            case.results(gradcore, "float64")
        return False
    actual = case.results(gradcore, "float64", prepare=prepare)
    del expected["total"]
    assert_same(actual, expected, "float64")
    return True


KINDS = [convolution, max_pool, avg_pool, adaptive_pool, padding]


@pytest.mark.parametrize("draw", KINDS)
def test_random_geometries_match_pytorch(draw, torch):
    assert sum(agree(draw, seed, torch) for seed in range(200)) > 100


@pytest.mark.slow
@pytest.mark.parametrize("draw", KINDS)
def test_random_geometries_match_pytorch_when_compiled(draw, torch, compiler):
    assert sum(agree(draw, seed, torch, gradcore.compile) for seed in range(10)) > 4


@pytest.mark.parametrize("layer", [nn.MaxPool2d(1), nn.AvgPool2d(1), lambda x: F.pad(x, (0, 0, 0, -1))])
def test_a_result_never_shares_memory_with_the_input(layer):
    x = gradcore.ones(1, 1, 3, 3)
    layer(x).zero_()
    assert x.sum().item() == 9


@pytest.mark.parametrize("layer", [nn.Conv2d(2, 2, 3, 2), nn.MaxPool2d(2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(3)])
def test_an_empty_batch_passes_through(layer):
    x = gradcore.ones(0, 2, 7, 7, requires_grad=True)
    output = layer(x)
    output.sum().backward()
    assert (output.shape, x.grad.shape) == ((0, 2, 3, 3), x.shape)


def test_pad_keeps_integers():
    assert F.pad(gradcore.tensor([1, 2]), (1, 2), value=7).tolist() == [7, 1, 2, 7, 7]


def test_layers_print_as_in_pytorch(torch):
    for build in (
        lambda lib: lib.nn.Conv2d(2, 4, 3, padding=1, groups=2, bias=False),
        lambda lib: lib.nn.MaxPool2d(2),
        lambda lib: lib.nn.AvgPool2d(3, 1),
        lambda lib: lib.nn.AdaptiveAvgPool2d((1, 1)),
    ):
        assert repr(build(gradcore)) == repr(build(torch))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: nn.Conv2d(5, 4, 3)(x), ShapeError, "with 3 channels"),
        (lambda x: nn.Conv2d(3, 4, 9)(x), ShapeError, "cannot fit a kernel"),
        (lambda x: nn.Conv1d(3, 4, 3)(x), ShapeError, r"takes \(batch, channels, length\)"),
        (lambda x: nn.Conv2d(3, 4, 3)(x.long()), DTypeError, "floating-point"),
        (lambda x: nn.Conv2d(3, 4, 3, groups=2), ArgumentError, "groups=2 to divide"),
        (lambda x: nn.Conv2d(3, 4, 3, stride=2, padding="same"), ArgumentError, "padding='same' with stride"),
        (lambda x: nn.Conv2d(3, 4, (3, 3, 3)), ArgumentError, "kernel_size"),
        (lambda x: nn.Conv2d(3, 4, 3, stride=1.5), ArgumentError, "stride"),
        (lambda x: nn.Conv2d(3, 4, 3, padding_mode="mirror"), ArgumentError, "padding_mode"),
        (lambda x: nn.MaxPool2d(2, padding=2), ArgumentError, "at most half"),
        (lambda x: nn.ConvTranspose2d(4, 3, 3)(x), ShapeError, "takes 4"),
        (lambda x: nn.ConvTranspose2d(3, 4, 3, output_padding=1)(x), ArgumentError, "output_padding below stride"),
        (lambda x: nn.ConvTranspose2d(3, 4, 3, 2)(x, output_size=(4, 4)), ShapeError, "cannot give"),
        (lambda x: F.interpolate(x), ArgumentError, "either size or scale_factor"),
        (lambda x: F.interpolate(x[0], (2, 2)), ShapeError, "missing batch"),
        (lambda x: F.interpolate(x, 2, mode="linear"), ShapeError, "1 more dimensions"),
        (lambda x: F.interpolate(x, 2, align_corners=True), ArgumentError, "mode that blends"),
        (lambda x: F.pixel_shuffle(x, 2), ShapeError, "multiple of 4 channels"),
        (lambda x: F.fold(x[0], 4, 2), ShapeError, "multiple of 4, 9"),
        (lambda x: F.grid_sample(x, x), ShapeError, "rows, columns, 2"),
        (lambda x: F.adaptive_avg_pool2d(x, 0), ArgumentError, "output_size"),
        (lambda x: F.pad(x, (1, 2, 3)), ArgumentError, "two amounts"),
        (lambda x: F.pad(x, (1, 1), "reflect", 2.0), ArgumentError, "a value only"),
        (lambda x: F.pad(x, (-4, -4)), ShapeError, "cannot crop"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call(gradcore.ones(2, 3, 6, 6))
