"""A program's kernels as plain C99 functions, whose pointer `pn` is the kernel's nth access."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod

from gradcore.compiler.expressions import expression, identity, memory_type, offset, register_type, statements
from gradcore.compiler.program import Access, Contraction, Instruction, Loop, Scan, Scatter
from gradcore.core.layout import Layout

#: A long sum is kept as this many. A compiler may not reorder one, but it can do these side by side.
_LANES = 16


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def repeated(index: str, stop: int | str, lines: Sequence[str], start: int = 0, step: int = 1) -> list[str]:
    advance = f"{index}++" if step == 1 else f"{index} += {step}"
    return [f"for (long {index} = {start}; {index} < {stop}; {advance}) {{", *_indented(lines), "}"]


def _nested(loop: Loop, axes: Sequence[int], lines: list[str]) -> list[str]:
    for axis in reversed(axes):
        lines = repeated(f"i{axis}", loop.shape[axis], lines)
    return lines


def _unremarkable(loop: Loop, step: Instruction) -> Instruction:
    """`isnan` of an integer is `x != x`, which compilers warn of."""
    is_idle = step.op == "not_equal" and len(set(step.args)) == 1 and "float" not in loop.body[step.args[0]].dtype
    return step._replace(op="bitwise_xor") if is_idle else step


def _loop(loop: Loop) -> list[str]:
    loop = replace(loop, body=[_unremarkable(loop, step) for step in loop.body])
    axes, indices = range(len(loop.shape)), [f"i{axis}" for axis in range(len(loop.shape))]
    body = statements(loop, indices)
    totals = [step for step in loop.body if step.op == "reduce"]
    if not totals:
        return _nested(loop, axes, body)

    def place(total: Instruction) -> str:
        return f"p{total.detail[0]}[{offset(loop.accesses[total.detail[0]].layout.strides, indices)}]"

    def combined(total: Instruction, target: str, value: str) -> str:
        return f"{target} = {expression(total.detail[1], total.dtype, [target, value])};"

    def adding(targets: Sequence[str]) -> list[str]:
        return [*body, *(combined(total, x, f"v{total.args[0]}") for total, x in zip(totals, targets, strict=True))]

    # The totals of the last reduced axes stay in registers. Any others are added up in memory.
    outer = len(axes) - next((n for n, is_reduced in enumerate(loop.reduced[::-1]) if not is_reduced), len(axes))
    starts = [identity(total.detail[1], total.dtype) for total in totals]
    clearing = [f"{place(total)} = {start};" for total, start in zip(totals, starts, strict=True)]
    clearing = _nested(loop, [axis for axis in axes if not loop.reduced[axis]], clearing)
    if outer == len(axes):
        return [*clearing, *_nested(loop, axes, adding(list(map(place, totals))))]
    last, size, names = indices[-1], loop.shape[-1], [f"t{n}" for n in range(len(totals))]
    each = list(zip(totals, names, starts, strict=True))
    whole = size // _LANES * _LANES if size >= 2 * _LANES else 0
    before = [f"{register_type(total.dtype)} {name} = {start};" for total, name, start in each]
    work, after = repeated(last, size, adding(names), start=whole) if whole < size else [], []
    if whole:
        before += [f"{register_type(total.dtype)} {name}s[{_LANES}];" for total, name, _ in each]
        before += repeated("k", _LANES, [f"{name}s[k] = {start};" for _, name, start in each])
        lanes = repeated("k", _LANES, [f"const long {last} = j + k;", *adding([f"{name}s[k]" for name in names])])
        work = [*repeated("j", whole, lanes, step=_LANES), *work]
        after = repeated("k", _LANES, [combined(total, name, f"{name}s[k]") for total, name, _ in each])
    in_memory = any(loop.reduced[:outer])
    after += [combined(t, place(t), name) if in_memory else f"{place(t)} = {name};" for t, name, _ in each]
    lines = [*before, *_nested(loop, axes[outer:-1], work), *after]
    return [*(clearing if in_memory else []), *_nested(loop, axes[:outer], lines)]


def _as_loop(product: Contraction) -> Loop:
    a, b, result = product.accesses
    batch, depth, dtype = product.batch, product.depth, result.buffer.dtype
    rows, columns = len(a.layout.shape) - batch - depth, len(b.layout.shape) - batch - depth
    shape = (*a.layout.shape, *b.layout.shape[batch + depth :])
    strides = [
        (*a.layout.strides, *[0] * columns),
        (*b.layout.strides[:batch], *[0] * rows, *b.layout.strides[batch:]),
        (*result.layout.strides[: batch + rows], *[0] * depth, *result.layout.strides[batch + rows :]),
    ]
    sums = range(batch + rows, batch + rows + depth)
    axes = [axis for axis, n in enumerate(shape) if n > 1]
    if axes and abs(strides[1][axes[-1]]) != 1:  # Walk along `b`'s memory, whichever way that lies.
        axes.sort(key=lambda axis: axis in sums)
    accesses = [
        access._replace(layout=Layout(shape, own, access.layout.offset).permute(axes))
        for access, own in zip(product.accesses, strides, strict=True)
    ]
    body = [
        Instruction("load", dtype, (), 0),
        Instruction("load", dtype, (), 1),
        Instruction("multiply", dtype, (0, 1)),
    ]
    body.append(Instruction("reduce", dtype, (2,), (2, "add")))
    return Loop(accesses[0].layout.shape, tuple([axis in sums for axis in axes]), accesses, [], body)


def _scatter(kernel: Scatter) -> list[str]:
    (count, width), result = kernel.accesses[1].layout.shape, kernel.accesses[2]
    rows, place = result.layout.shape[0], f"p2[p0[i] * {width} + j]"
    value = expression(kernel.combine, result.buffer.dtype, [place, f"p1[i * {width} + j]"])
    row = [f"if (p0[i] < 0 || p0[i] >= {rows}) continue;", *repeated("j", width, [f"{place} = {value};"])]
    return [*repeated("i", rows * width, ["p2[i] = 0;"]), *repeated("i", count, row)]


def _scan(kernel: Scan) -> list[str]:
    shape = kernel.accesses[0].layout.shape
    _, length, inner = shape
    return repeated("i", prod(shape), [f"p1[i] = i % {length * inner} < {inner} ? p0[i] : p1[i - {inner}] + p0[i];"])


def _parameter(number: int, access: Access, accesses: Sequence[Access]) -> str:
    sharing = [other for other in accesses if other.buffer is access.buffer]
    is_alone = len(sharing) == 1 or not any(other.writes for other in sharing)
    return f"{'const ' * (not access.writes)}{memory_type(access.buffer.dtype)} *{'restrict ' * is_alone}p{number}"


def function(kernel: Loop | Contraction | Scatter | Scan) -> str:
    """All of its definition that follows its name."""
    if isinstance(kernel, Loop | Contraction):
        lines = _loop(kernel if isinstance(kernel, Loop) else _as_loop(kernel))
    else:
        lines = _scatter(kernel) if isinstance(kernel, Scatter) else _scan(kernel)
    parameters = ", ".join(_parameter(n, access, kernel.accesses) for n, access in enumerate(kernel.accesses))
    return "\n".join([f"({parameters}) {{", *_indented(lines), "}"])
