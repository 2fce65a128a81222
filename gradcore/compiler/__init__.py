"""Turning a tape into fused kernels. Only `compile` and what it returns are public."""

from gradcore.compiler.function import CompiledFunction, compile

__all__ = ["CompiledFunction", "compile"]
