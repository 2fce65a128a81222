"""The Shake-Shake residual network (Gastaldi, 2017), on which Loshchilov & Hutter (2019) compare weight decays."""

from __future__ import annotations

from gradcore import nn
from gradcore.core.checks import require_sizes
from gradcore.core.errors import ArgumentError
from gradcore.core.op import Op
from gradcore.core.tensor import Tensor
from gradcore.models.residual import convolution
from gradcore.nn import functional as F
from gradcore.ops import cat, rand

_STEM_WIDTH = 16

_mix = Op(
    lambda xp, a, b, forward, backward: forward * a + (1 - forward) * b,
    lambda xp, grad, backward: backward * grad,
    lambda xp, grad, backward: (1 - backward) * grad,
    name="shake",
)


class Shake(nn.Module):
    """`α·a + (1−α)·b`. In training α is uniform for each image, and the gradient has its own; otherwise it is ½."""

    def draw(self, like: Tensor) -> Tensor:
        return rand(like.shape[0], 1, 1, 1, dtype=like.dtype, device=like.device)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return _mix(a, b, self.draw(a), self.draw(a)) if self.training else _mix(a, b, 0.5, 0.5)


def _branch(in_channels: int, width: int, stride: int) -> nn.Sequential:
    """All but a branch's first ReLU, which the block computes once for both."""
    first, second = convolution(in_channels, width, 3, stride), convolution(width, width, 3)
    return nn.Sequential(first, nn.BatchNorm2d(width), nn.ReLU(), second, nn.BatchNorm2d(width))


class Projection(nn.Module):
    """The skip to a new width: half the channels see the input, and half see it shifted by a pixel each way."""

    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.straight = convolution(in_channels, width // 2, 1, stride)
        self.shifted = convolution(in_channels, width // 2, 1, stride)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        joined: Tensor = self.norm(cat([self.straight(x), self.shifted(F.pad(x, (-1, 1, -1, 1)))], dim=1))
        return joined


class Block(nn.Module):
    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch1, self.branch2 = _branch(in_channels, width, stride), _branch(in_channels, width, stride)
        self.shake = Shake()
        self.projection = None if in_channels == width else Projection(in_channels, width, stride)

    def forward(self, x: Tensor) -> Tensor:
        active = F.relu(x)
        skip: Tensor = x if self.projection is None else self.projection(active)
        mixed: Tensor = self.shake(self.branch1(active), self.branch2(active))
        return mixed + skip


def shake_shake(depth: int = 26, width: int = 32, num_classes: int = 10, in_channels: int = 3) -> nn.Sequential:
    """The two-branch residual network of Gastaldi (2017), for images of any size: `--model shake-shake-26-2x32d`.

    It is built as Loshchilov & Hutter (2019) use it in their experiment (docs/experiment.md). `depth` is 8, 14, 20, 26
    and so on, and `width` is even.

    | Part | Layers |
    |---|---|
    | `stem` | A 3×3 convolution to 16 channels, and `BatchNorm2d` |
    | `stage1` to `stage3` | (depth − 2) / 6 blocks each, of 1, 2 and 4 times `width` channels, at strides 1, 2 and 2 |
    | `head` | `ReLU`, global average pooling, `Linear` |

    A block computes skip + α·branch₁ + (1 − α)·branch₂, and a branch is `ReLU`, a 3×3 convolution and `BatchNorm2d`,
    twice. In training, α is drawn uniformly for each image at each step, and the backward pass draws its own.
    Evaluation uses ½. Where the width changes, the skip is a `ReLU`, two strided 1×1 convolutions, of which one sees
    the input shifted by a pixel each way, and a `BatchNorm2d` over both. Convolutions have no bias, and start normal
    with variance 2 / (kernel area × output channels).

    At depth 26 with 10 classes, the widths 32, 64 and 96 have 2,923,162, 11,653,978 and 26,192,922 parameters.
    `benchmarks/torch_shake_shake.py` is the same network in PyTorch, with the same `state_dict` keys.
    """
    require_sizes("shake_shake", depth=depth, width=width, num_classes=num_classes, in_channels=in_channels)
    if depth < 8 or depth % 6 != 2 or width % 2:
        raise ArgumentError(
            f"Shake-Shake needs a depth of 8, 14, 20, 26… and an even width, not depth {depth} and width {width}."
        )
    parts = {"stem": nn.Sequential(convolution(in_channels, _STEM_WIDTH, 3), nn.BatchNorm2d(_STEM_WIDTH))}
    channels = _STEM_WIDTH
    for stage, wide in enumerate((width, 2 * width, 4 * width), 1):
        first = Block(channels, wide, stride=1 if stage == 1 else 2)
        parts[f"stage{stage}"] = nn.Sequential(first, *[Block(wide, wide, 1) for _ in range(depth // 6 - 1)])
        channels = wide
    parts["head"] = nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, num_classes))
    return nn.Sequential(parts)
