"""Whether bfloat16.c can run here, and beat a product in float32."""

from __future__ import annotations

import ctypes
import functools
import sys

_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18


def _may_use_tiles() -> bool:
    """Linux keeps room for AMX's registers only for a process that asks, and may refuse."""
    request = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(*request)


@functools.cache
def is_quicker(macros: str) -> bool:
    """For a compiler with these predefined macros."""
    if "__AVX512BF16__" not in macros:
        return False
    if "__AMX_BF16__" in macros or "__AMXBF16__" in macros:
        return _may_use_tiles()
    # Only AMD has SSE4a. Intel's vector instruction for bfloat16 does half the work of its float32 ones in a cycle.
    return "__SSE4A__" in macros
