"""The ops that ONNX has an operator for, by their names.

A rule takes its op's own arguments and gives the outputs, or None to leave the work to the op's formula.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import sqrt
from typing import Any

import numpy as np

from gradcore.core.layout import Shape
from gradcore.core.primitives import Formula
from gradcore.export.onnx.graph import Choice, Value
from gradcore.export.onnx.namespace import Nodes
from gradcore.nn.functional.spatial.geometry import Margins, Slide
from gradcore.nn.functional.spatial.resizing import _taps

#: For float32, which is all that runtimes have of most of these.
RULES: dict[str, Formula] = {
    "relu": lambda xp, x: xp.node("Relu", x),
    "sigmoid": lambda xp, x: xp.node("Sigmoid", x),
    "erf": lambda xp, x: xp.node("Erf", x),
    "silu": lambda xp, x: x * xp.node("Sigmoid", x),
    "gelu": lambda xp, x: xp.node("Gelu", x) if xp.opset >= 20 else x * (xp.node("Erf", x / sqrt(2)) + 1) * 0.5,
    "hardtanh": lambda xp, x, *, low, high: xp.node("Clip", x, xp.asarray(low, x.dtype), xp.asarray(high, x.dtype)),
    "elu": lambda xp, x, *, alpha, rate: xp.node("Elu", x, alpha=alpha) if rate == 1 else None,
    "leaky_relu": lambda xp, x, slope: None if isinstance(slope, Value) else xp.node("LeakyRelu", x, alpha=slope),
    "softmax": lambda xp, x, *, axes: xp.node("Softmax", x, axis=axes[0]) if axes else None,
    "log_softmax": lambda xp, x, *, axes: xp.node("LogSoftmax", x, axis=axes[0]) if axes else None,
    "mean": lambda xp, x, *, axes, keepdim, count: xp.reduce("mean", x, axis=axes, keepdims=keepdim) if count else None,
}


def _rule(name: str) -> Callable[[Formula], Formula]:
    return lambda formula: RULES.setdefault(name, formula)


@_rule("linear")
def _linear(xp: Nodes, x: Value, weight: Value, bias: Value | None) -> Any:
    if x.ndim == 2:
        return xp.node("Gemm", x, weight, bias, shape=(x.shape[0], weight.shape[0]), transB=1)
    product = xp.node("MatMul", x, weight.mT, shape=(*x.shape[:-1], weight.shape[0]))
    return product if bias is None else product + bias


@_rule("batch_norm")
def _batch_norm(xp: Nodes, x: Value, weight: Any, bias: Any, mean: Any, variance: Any, **options: Any) -> Any:
    if options["training"]:
        return None
    weight = xp.constant(np.ones(mean.shape, x.dtype)) if weight is None else weight
    bias = xp.constant(np.zeros(mean.shape, x.dtype)) if bias is None else bias
    return xp.node("BatchNormalization", x, weight, bias, mean, variance, epsilon=options["eps"])


@_rule("sample_norm")
def _layer_norm(xp: Nodes, x: Value, weight: Any, bias: Any, *, axes: Shape, eps: float, centre: bool) -> Any:
    if xp.opset < 17 or not centre or weight is None or weight.shape != x.shape[axes[0] :]:
        return None
    return xp.node("LayerNormalization", x, weight, bias, axis=axes[0], epsilon=eps)


# Sliding windows


def _stops(slide: Slide, after: int) -> int:
    return (slide.before + slide.length + after - slide.span) // slide.step + 1


def _window(slides: Sequence[Slide], afters: Sequence[int]) -> dict[str, list[int]]:
    return {
        "kernel_shape": [slide.size for slide in slides],
        "strides": [slide.step for slide in slides],
        "dilations": [slide.dilation for slide in slides],
        "pads": [*(slide.before for slide in slides), *afters],
    }


@_rule("convolution")
def _convolution(xp: Nodes, x: Value, weight: Value, bias: Any, *, slides: Sequence[Slide], groups: int) -> Any:
    afters = [slide.before if _stops(slide, slide.before) == slide.stops else slide.margins[1] for slide in slides]
    shape = (x.shape[0], weight.shape[0], *[slide.stops for slide in slides])
    return xp.node("Conv", x, weight, bias, shape=shape, group=groups, **_window(slides, afters))


@_rule("conv_transpose")
def _conv_transpose(xp: Nodes, x: Value, weight: Value, bias: Any, *, slides: Sequence[Slide], groups: int) -> Any:
    extras = [s.length + 2 * s.before - (s.stops - 1) * s.step - s.span for s in slides]
    shape = (x.shape[0], weight.shape[1] * groups, *[slide.length for slide in slides])
    window = _window(slides, [slide.before for slide in slides])
    return xp.node("ConvTranspose", x, weight, bias, shape=shape, group=groups, output_padding=extras, **window)


def _pool(xp: Nodes, op: str, x: Value, slides: Sequence[Slide], may_overhang: bool, **attributes: int) -> Any:
    """Slides do not say which `ceil_mode` made them. Rounding up is the same as more padding at the end."""
    choices = []
    if all(slide.span == slide.size == slide.length and not slide.before for slide in slides):
        choices.append(Choice(f"Global{op}", {}))
    overhangs = [min(slide.before + slide.step, slide.span) - 1 for slide in slides]
    for afters in [[slide.before for slide in slides], overhangs][: 1 + may_overhang]:
        if all(_stops(s, after) == s.stops and after < s.size for s, after in zip(slides, afters, strict=True)):
            window = {name: sizes for name, sizes in _window(slides, afters).items() if name != "dilations"}
            dilations = {"dilations": [slide.dilation for slide in slides]} if op == "MaxPool" else {}
            choices.append(Choice(op, window | dilations | attributes))
    if not choices:
        return None
    result = xp.node(op, x, shape=(*x.shape[:2], *[slide.stops for slide in slides]))
    result.node.choices = choices
    return result


@_rule("max_pool")
def _max_pool(xp: Nodes, x: Value, *, slides: Sequence[Slide]) -> Any:
    return _pool(xp, "MaxPool", x, slides, may_overhang=True)


@_rule("avg_pool")
def _avg_pool(xp: Nodes, x: Value, *, slides: Sequence[Slide], count_padding: bool, divisor: int | None) -> Any:
    counts = count_padding and any(slide.before for slide in slides)
    return None if divisor else _pool(xp, "AveragePool", x, slides, not counts, count_include_pad=int(counts))


@_rule("pad_constant")
def _pad(xp: Nodes, x: Value, value: float, *, margins: Sequence[Margins]) -> Any:
    margins = [*[(0, 0)] * (x.ndim - len(margins)), *margins]
    if not margins or any(n + min(a, 0) + min(b, 0) < 1 for n, (a, b) in zip(x.shape, margins, strict=True)):
        return None
    shape = tuple([n + sum(pair) for n, pair in zip(x.shape, margins, strict=True)])
    pads = xp.integers([pair[side] for side in (0, 1) for pair in margins])
    return xp.node("Pad", x, pads, xp.asarray(value, x.dtype), shape=shape)


# Resizing


@_rule("enlarge")
def _enlarge(xp: Nodes, x: Value, *, factors: Shape) -> Any:
    scales = (1, 1, *factors)
    shape = tuple([n * scale for n, scale in zip(x.shape, scales, strict=True)])
    how: dict[str, Any] = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return xp.node("Resize", x, None, xp.asarray(scales, np.float32), shape=shape, **how)


@_rule("interpolate")
def _interpolate(xp: Nodes, x: Value, sources: Any, weights: Any, *_: Any, axis: int) -> Any:
    """The op has only tables, which are for one size. Those of the usual modes are recognised."""
    (taps, count), length = sources.shape, x.shape[axis + 1]
    shape = (*x.shape[: axis + 1], count, *x.shape[axis + 2 :])

    def is_made_by(mode: str, corners: bool) -> bool:
        step = (length - 1) / max(count - 1, 1) * (count > 1) if corners else 1 / (count / length)
        places, shares = _taps(mode, length, count, step, corners, False, np.float32)
        return np.array_equal(places, sources.node.array) and np.allclose(shares, weights.node.array, atol=1e-6)

    if taps == 1 and is_made_by("nearest", False):
        step = xp.astype(xp.asarray(float(length)) / xp.asarray(float(count)), np.float32)
        nearest = xp.astype(xp.arange(count, dtype=np.float32) * step, np.int64)
        return xp.take(x, xp.minimum(nearest, length - 1), axis=axis + 1)
    if taps != 2 and (taps, x.ndim) != (4, 4):
        return None
    mode, name = ("linear", "linear") if taps == 2 else ("bicubic", "cubic")
    choices = [
        Choice("Resize", {"mode": name, "coordinate_transformation_mode": "align_corners" if corners else "half_pixel"})
        for corners in (False, True)
        if is_made_by(mode, corners)
    ]
    if not choices:
        return None
    result = xp.node("Resize", x, None, None, xp.integers(shape), shape=shape)
    result.node.choices = choices
    return result


# Recurrent layers

#: Each mode's operator and attributes, and its gates in ONNX's order.
_CELLS: dict[str, tuple[str, dict[str, Any], list[int]]] = {
    "LSTM": ("LSTM", {}, [0, 3, 1, 2]),
    "GRU": ("GRU", {"linear_before_reset": 1}, [1, 0, 2]),
    "RNN_TANH": ("RNN", {"activations": ["Tanh"]}, [0]),
    "RNN_RELU": ("RNN", {"activations": ["Relu"]}, [0]),
}


@_rule("recurrence")
def _recurrence(
    xp: Nodes, x: Value, h: Any, c: Any, active: Any, *weights: Any, mode: str, reverse: bool, batch_first: bool
) -> Any:
    w_ih, w_hh, b_ih, b_hh, w_hr = weights
    if x.ndim != 3 or active is not None or w_hr is not None or (b_ih is None) != (b_hh is None):
        return None
    (op, attributes, gates), width = _CELLS[mode], w_hh.shape[1]
    rows = np.arange(len(gates) * width).reshape(-1, width)[gates].reshape(1, -1)
    w_ih, w_hh, *biases = (xp.take(w, xp.constant(rows)) for w in (w_ih, w_hh, b_ih, b_hh) if w is not None)
    x = xp.permute_dims(x, (1, 0, 2)) if batch_first else x
    (length, batch, _), state = x.shape, [h, c][: 1 + (mode == "LSTM")]
    inputs = [x, w_ih, w_hh, xp.concat(biases, axis=1) if biases else None, None, *state]
    results = [((length, 1, batch, width), x.dtype), *[((1, batch, width), x.dtype)] * len(state)]
    direction = "reverse" if reverse else "forward"
    each, *last = xp.add_node(op, inputs, results, hidden_size=width, direction=direction, **attributes)
    output = xp.node("Squeeze", each, xp.integers([1]), shape=(length, batch, width))
    return *(*last, None)[:2], xp.permute_dims(output, (1, 0, 2)) if batch_first else output
