"""Shake-Shake in PyTorch, written from the paper's description, with gradcore's parameter names."""

from collections import OrderedDict

import torch
from torch import nn
from torch.nn import functional as F


def convolution(inputs, outputs, size, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


def branch(inputs, width, stride):
    first, second = convolution(inputs, width, 3, stride), convolution(width, width, 3)
    return nn.Sequential(first, nn.BatchNorm2d(width), nn.ReLU(inplace=True), second, nn.BatchNorm2d(width))


class Shake(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b, alpha, beta):
        ctx.beta = beta
        return alpha * a + (1 - alpha) * b

    @staticmethod
    def backward(ctx, grad):
        return ctx.beta * grad, (1 - ctx.beta) * grad, None, None


class Projection(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.stride = stride
        self.straight, self.shifted = convolution(inputs, width // 2, 1), convolution(inputs, width // 2, 1)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x):
        views = [y[:, :, :: self.stride, :: self.stride] for y in (x, F.pad(x[:, :, 1:, 1:], (0, 1, 0, 1)))]
        return self.norm(torch.cat([self.straight(views[0]), self.shifted(views[1])], 1))


class Block(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.branch1, self.branch2 = branch(inputs, width, stride), branch(inputs, width, stride)
        self.projection = Projection(inputs, width, stride) if inputs != width else None

    def draw(self, like):
        return torch.rand(len(like), 1, 1, 1, dtype=like.dtype, device=like.device)

    def forward(self, x):
        active = F.relu(x)
        alpha, beta = (self.draw(x), self.draw(x)) if self.training else (0.5, 0.5)
        mixed = Shake.apply(self.branch1(active), self.branch2(active), alpha, beta)
        return (x if self.projection is None else self.projection(active)) + mixed


def shake_shake(depth=26, width=32, num_classes=10, in_channels=3):
    count = (depth - 2) // 6

    def stage(inputs, width, stride):
        return nn.Sequential(Block(inputs, width, stride), *[Block(width, width, 1) for _ in range(count - 1)])

    return nn.Sequential(
        OrderedDict(
            stem=nn.Sequential(convolution(in_channels, 16, 3), nn.BatchNorm2d(16)),
            stage1=stage(16, width, 1),
            stage2=stage(width, 2 * width, 2),
            stage3=stage(2 * width, 4 * width, 2),
            head=nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * width, num_classes)),
        )
    )
