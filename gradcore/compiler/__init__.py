"""`gradcore.compile`: record a function, fuse it into kernels, and replay it. Everything else here is internal."""

from gradcore.compiler.function import CompiledFunction, compile

__all__ = ["CompiledFunction", "compile"]
