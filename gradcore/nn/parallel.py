"""PyTorch's wrapper for several GPUs in one process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradcore import cuda
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import warn
from gradcore.nn.module import Module


class DataParallel(Module):
    """Holds a model as `module`, and runs it on one device. To use several, see `gradcore.distributed`."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[int | DeviceLike] | None = None,
        output_device: int | DeviceLike = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        gpus = range(cuda.device_count())
        self.add_module("module", module)
        self.device_ids, self.dim = list(gpus if device_ids is None or not gpus else device_ids), dim
        if len(self.device_ids) > 1:
            warn(
                "DataParallel runs the whole batch on one GPU, so a BatchNorm sees more rows than in PyTorch. "
                "gradcore.distributed trains on several."
            )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)
