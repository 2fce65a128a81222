"""Sizes that reach a kernel as arguments, so that one compilation serves every batch size and sequence length."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from gradcore.compiler.program import Loop
from gradcore.core.layout import Layout


class Sizes:
    """The numbers that one kernel's source mentions by name."""

    def __init__(self) -> None:
        self.integers: list[int] = []
        self.floats: list[float] = []

    def declarations(self, pointer: int) -> list[str]:
        """They lie at `p[pointer]`, the integers first."""
        count = len(self.integers)
        return [f"const int64 n{k} = ((const int64 *)p[{pointer}])[{k}];" for k in range(count)] + [
            f"const double c{k} = ((const double *)p[{pointer}])[{count + k}];" for k in range(len(self.floats))
        ]

    def of(self, loop: Loop) -> Loop:
        """The same loop, with extents, strides and float constants that print as names."""

        def named(layout: Layout) -> Layout:
            strides = tuple([stride if stride in (0, 1) else Named(stride, self) for stride in layout.strides])
            return Layout(layout.shape, strides, Named(layout.offset, self))

        body = list(loop.body)
        for position, step in enumerate(body):
            if step.op == "const" and step.dtype in ("float32", "float64"):
                body[position] = step._replace(op="named", detail=f"c{len(self.floats)}")
                self.floats.append(step.detail)
            elif step.op == "gather":
                body[position] = step._replace(detail=(step.detail[0], *[Named(n, self) for n in step.detail[1:]]))
        return replace(
            loop,
            shape=tuple([Named(extent, self) for extent in loop.shape]),
            accesses=[access._replace(layout=named(access.layout)) for access in loop.accesses],
            positions=list(map(named, loop.positions)),
            body=body,
        )


def _keeping_names(operation: Callable[..., int]) -> Callable[..., int]:
    return lambda self, *other: Named(operation(self, *other), self.sizes)


class Named(int):
    """An integer that the generator can compute with and branch on, and that the source refers to by a new name."""

    sizes: Sizes

    def __new__(cls, value: int, sizes: Sizes) -> Named:
        named = super().__new__(cls, value)
        named.sizes = sizes
        return named

    def __format__(self, spec: str) -> str:
        self.sizes.integers.append(int(self))
        return f"n{len(self.sizes.integers) - 1}"

    __sub__, __neg__ = _keeping_names(int.__sub__), _keeping_names(int.__neg__)
    __mul__ = __rmul__ = _keeping_names(int.__mul__)
    __floordiv__ = _keeping_names(int.__floordiv__)
