"""torchvision's ResNets, with its attributes and `state_dict` keys. `models.resnet` also loads pretrained weights."""

from __future__ import annotations

from collections.abc import Callable

from gradcore import models, nn
from gradcore.core.errors import ArgumentError

__all__ = ["resnet18", "resnet34", "resnet50", "resnet101", "resnet152"]


def _resnet(depth: int) -> Callable[..., nn.Module]:
    def resnet(
        pretrained: bool = False, progress: bool = True, *, weights: object = None, num_classes: int = 1000
    ) -> nn.Module:
        if pretrained or weights is not None:
            raise ArgumentError(
                "gradcore does not support downloading torchvision's weights. Pass their .pth file through load to "
                f"load_state_dict, or use gradcore.models.resnet({depth}, pretrained=HUB_NAME)."
            )
        return models.resnet(depth, num_classes)

    resnet.__name__ = resnet.__qualname__ = f"resnet{depth}"
    resnet.__doc__ = f"A ResNet of {depth} layers, with fresh weights."
    return resnet


resnet18, resnet34, resnet50, resnet101, resnet152 = map(_resnet, (18, 34, 50, 101, 152))
