"""The older spellings of `gradcore.amp`, which take the GPU for granted."""

from __future__ import annotations

import functools
from typing import Any

from gradcore import amp
from gradcore.core import dtypes

__all__: list[str] = []


class autocast(amp.autocast):
    def __init__(self, enabled: bool = True, dtype: dtypes.dtype = dtypes.float16, cache_enabled: bool = True) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    def __init__(self, *settings: Any, **named: Any) -> None:
        super().__init__("cuda", *settings, **named)


custom_fwd = functools.partial(amp.custom_fwd, device_type="cuda")
custom_bwd = functools.partial(amp.custom_bwd, device_type="cuda")
