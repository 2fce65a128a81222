"""The residual networks of He et al. (2016), with the attributes and keys that timm and torchvision give them."""

from __future__ import annotations

import os
from typing import Any

from gradcore import nn
from gradcore.core.checks import require_choice, require_sizes
from gradcore.core.errors import DataError, StateError
from gradcore.core.tensor import Tensor
from gradcore.models.hub import pretrained_file
from gradcore.serialization import load

#: By depth, the blocks in each stage.
DEPTHS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
#: Of ImageNet's red, green and blue from 0 to 1, by which the pretrained networks' inputs were normalized.
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def convolution(in_channels: int, out_channels: int, size: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(in_channels, out_channels, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return layer


class Block(nn.Module):
    """Two 3×3 convolutions beside a skip. A bottleneck has one, between two of 1×1, and ends four times as wide."""

    def __init__(self, in_channels: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        plan = (
            [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            if bottleneck
            else [(width, 3, stride), (width, 3, 1)]
        )
        channels = in_channels
        for n, (wide, size, step) in enumerate(plan, 1):
            self.add_module(f"conv{n}", convolution(channels, wide, size, step))
            self.add_module(f"bn{n}", nn.BatchNorm2d(wide))
            channels = wide
        self.bottleneck, self.out_channels, self.downsample = bottleneck, channels, None
        if channels != in_channels:
            self.downsample = nn.Sequential(convolution(in_channels, channels, 1, stride), nn.BatchNorm2d(channels))

    def forward(self, x: Tensor) -> Any:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        if self.bottleneck:
            y = self.bn3(self.conv3(y.relu()))
        return (y + (x if self.downsample is None else self.downsample(x))).relu()


class ResNet(nn.Module):
    def __init__(self, depth: int, num_classes: int, in_channels: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(in_channels, 64, 7, stride=2), nn.BatchNorm2d(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        channels = 64
        for stage, count in enumerate(DEPTHS[depth]):
            blocks = nn.Sequential()
            for n in range(count):
                blocks.append(Block(channels, 64 << stage, stride=2 if stage and not n else 1, bottleneck=depth >= 50))
                channels = blocks[-1].out_channels
            self.add_module(f"layer{stage + 1}", blocks)
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(channels, num_classes)

    def forward(self, x: Tensor) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))

    def load_pretrained(self, source: str | os.PathLike[str]) -> None:
        """Take a trained network's weights, apart from a last layer for another number of classes."""
        state = load(source if os.path.isfile(source) else pretrained_file(source))
        if not isinstance(state, dict) or not isinstance(first := state.get("conv1.weight"), Tensor):
            raise DataError(f"{source} does not hold a ResNet's weights as timm or torchvision names them.")
        channels = self.conv1.in_channels
        if first.shape[1] != channels:
            # Each channel gets an even share of what a grey image would have given.
            state["conv1.weight"] = first.sum(1, keepdim=True).expand(-1, channels, -1, -1) / channels
        if len(state.get("fc.bias", ())) != self.fc.out_features:
            state |= self.fc.state_dict(prefix="fc.")
        try:
            self.load_state_dict(state)
        except StateError as error:
            example = str(error).splitlines()[1].strip()
            raise DataError(f"{source} holds a ResNet of another depth or kind: {example}.") from error


def resnet(
    depth: int = 18, num_classes: int = 1000, in_channels: int = 3, pretrained: str | os.PathLike[str] | None = None
) -> ResNet:
    """A residual network (He et al., 2016) of depth 18, 34, 50, 101 or 152, for any size of image: `--model resnet18`.

    Its parts are `conv1`, `bn1`, `layer1` to `layer4` and `fc`, as in timm and torchvision. `pretrained` is a name on
    the Hugging Face hub such as "timm/resnet18.a1_in1k", a folder with a `model.safetensors`, or a file of weights.
    With another number of classes than theirs, `fc` is new. Those weights expect red, green and blue from 0 to 1, less
    (0.485, 0.456, 0.406) and divided by (0.229, 0.224, 0.225).
    """
    require_choice("resnet", "depth", depth, *DEPTHS)
    require_sizes("resnet", num_classes=num_classes, in_channels=in_channels)
    network = ResNet(depth, num_classes, in_channels)
    if pretrained is not None:
        network.load_pretrained(pretrained)
    return network
