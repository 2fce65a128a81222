"""C for a fused loop. Each function returns the lines of a kernel's body, and how many items it has."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from gradcore.compiler.expressions import (
    expression,
    identity,
    invariant,
    memory_type,
    offset,
    register_type,
    statements,
)
from gradcore.compiler.program import Instruction, Loop
from gradcore_cpu.sizes import Named

#: The columns that a reduction over outer axes totals at a time, which stay in the L1 cache.
_TILE = 256
#: An innermost reduction shorter than this is left to scalar code.
_SHORTEST_VECTOR = 8
#: Floats in the widest vector.
_LANES = 16
_LONGEST_OVERLAPPED = 1 << 10
_OPENMP = {"add": "+", "multiply": "*", "maximum": "max", "minimum": "min"}


def total_type(combine: str, dtype: str) -> str:
    """Float sums are kept in float64, so their error does not grow with their length."""
    return "float64" if combine == "add" and dtype == "float32" else register_type(dtype)


def _block(header: str, body: Sequence[str]) -> list[str]:
    return [f"{header} {{", *(f"    {line}" for line in body), "}"]


def _for(index: str, start: object, stop: object, body: Sequence[str]) -> list[str]:
    return _block(f"for (int64 {index} = {start}; {index} < {stop}; {index}++)", body)


def _nest(loop: Loop, axes: Sequence[int], body: list[str]) -> list[str]:
    for axis in reversed(axes):
        body = _for(f"i{axis}", 0, loop.shape[axis], body)
    return body


def _decode(loop: Loop, axes: Sequence[int], scale: int = 1) -> list[str]:
    """The indices along `axes` that an item stands for."""
    lines = []
    for axis in reversed(axes):
        wrap = "" if axis == axes[0] else f" % {loop.shape[axis]}"
        lines.append(f"const int64 i{axis} = item / {scale}{wrap};")
        scale *= loop.shape[axis]
    return lines


def _split_body(loop: Loop) -> tuple[list[str], list[str]]:
    """The statements that can stand before the innermost loop, and the rest."""
    indices, steady = _indices(loop), invariant(loop, len(loop.shape) - 1)
    return statements(loop, indices, steady.__contains__), statements(loop, indices, lambda n: n not in steady)


def _indices(loop: Loop) -> list[str]:
    return [f"i{axis}" for axis in range(len(loop.shape))]


def _totals(loop: Loop) -> list[tuple[str, Instruction]]:
    return [(f"total{n}", step) for n, step in enumerate(loop.body) if step.op == "reduce"]


def _destination(loop: Loop, step: Instruction) -> str:
    slot = step.detail[0]
    return f"p{slot}[{offset(loop.accesses[slot].layout.strides, _indices(loop))}]"


def _along_row(loop: Loop, inner: list[str], clauses: str = "", adds: Sequence[str] = ()) -> list[str]:
    """Vector loops over the innermost axis. `adds` put each reduction's term into its total."""
    index, length = _indices(loop)[-1], loop.shape[-1]
    pragma, whole = f"#pragma omp simd {clauses}".strip(), length - length % _LANES
    written = {access.buffer for access in loop.accesses if access.writes}
    read = (step.detail if step.op == "load" else step.detail[0] for step in loop.body if step.op in ("load", "gather"))
    if (
        whole == 0
        or (whole == length and not isinstance(length, Named))
        or length > _LONGEST_OVERLAPPED
        or any(loop.accesses[slot].buffer in written for slot in read)
    ):
        return [pragma, *_for(index, 0, length, [*inner, *_terms(loop), *adds])]
    # A scalar tail can take longer than the rest of the row, so the last vector overlaps the one before.
    last = _LANES if isinstance(length, Named) or length - whole > _SHORTEST_VECTOR else _SHORTEST_VECTOR
    tail = _for(index, length - last, length, [*inner, *_terms(loop, f"(int32){index} >= {whole}"), *adds])
    return [pragma, *_for(index, 0, whole, [*inner, *_terms(loop), *adds]), pragma, *tail]


def _terms(loop: Loop, only_if: str = "") -> list[str]:
    """Declare what each reduction takes in at this point."""
    lines = []
    for name, step in _totals(loop):
        kind, value = register_type(step.dtype), f"v{step.args[0]}"
        chosen = f"{only_if} ? {value} : ({kind}){identity(step.detail[1], step.dtype)}" if only_if else value
        lines.append(f"const {kind} {name}_term = {chosen};")
    return lines


def _elementwise(loop: Loop) -> tuple[list[str], int]:
    before, inner = _split_body(loop)
    last = len(loop.shape) - 1
    if last == 0:
        # The length is not in the source, so one kernel serves every size.
        return [*before, "#pragma omp simd", *_for("i0", "begin", "end", inner)], loop.shape[0]
    row = [*before, *_along_row(loop, inner)]
    shared = [0] if loop.shape[0] >= 16 or last == 1 else [0, 1]
    body = [*_decode(loop, shared), *_nest(loop, range(len(shared), last), row)]
    return _for("item", "begin", "end", body), prod(loop.shape[: len(shared)])


def _reduce_rows(loop: Loop) -> tuple[list[str], int]:
    """The innermost axis is reduced: an item is one result."""
    before, inner = _split_body(loop)
    last = len(loop.shape) - 1
    starts, clauses, adds, ends = [], [], [], []
    for name, step in _totals(loop):
        combine, value, result = step.detail[1], f"{name}_term", name
        starts.append(f"{total_type(combine, step.dtype)} {name} = {identity(combine, step.dtype)};")
        clauses.append(f"reduction({_OPENMP[combine]}:{name})")
        if combine in ("maximum", "minimum") and step.dtype.startswith("float"):
            # A vectorised maximum drops NaN, so it is tracked apart.
            starts.append(f"int32 {name}_nan = 0;")
            clauses.append(f"reduction(|:{name}_nan)")
            adds += [f"{name}_nan |= {value} != {value};", f"{name} = {expression(combine, 'int32', [value, name])};"]
            result = f"{name}_nan ? NOT_A_NUMBER : {name}"
        else:
            adds.append(f"{name} = {expression(combine, step.dtype, [name, value])};")
        ends.append(f"{_destination(loop, step)} = {result};")
    pragma, *row = _along_row(loop, inner, " ".join(clauses), adds)
    row = [*before, pragma, *row] if loop.shape[last] >= _SHORTEST_VECTOR else [*before, *row]
    kept = [axis for axis in range(last) if not loop.reduced[axis]]
    body = [*_decode(loop, kept), *starts, *_nest(loop, [a for a in range(last) if loop.reduced[a]], row), *ends]
    return _for("item", "begin", "end", body), prod(loop.shape[axis] for axis in kept)


def _reduce_columns(loop: Loop) -> tuple[list[str], int]:
    """The innermost axis is kept: an item is a tile of neighbouring results."""
    before, inner = _split_body(loop)
    last, length = len(loop.shape) - 1, loop.shape[-1]
    tiles, index = -(-length // _TILE), f"i{len(loop.shape) - 1}"
    width = _TILE if isinstance(length, Named) else min(length, _TILE)
    declarations, starts, adds, ends = [], [], [], []
    for name, step in _totals(loop):
        combine, total = step.detail[1], f"{name}[{index} - first]"
        declarations.append(f"{total_type(combine, step.dtype)} {name}[{width}];")
        starts.append(f"{total} = {identity(combine, step.dtype)};")
        adds.append(f"{total} = {expression(combine, step.dtype, [total, f'{name}_term'])};")
        ends.append(f"{_destination(loop, step)} = {total};")

    def across(lines: list[str]) -> list[str]:
        return ["#pragma omp simd", *_for(index, "first", "stop", lines)]

    kept = [axis for axis in range(last) if not loop.reduced[axis]]
    stop = f"first + {_TILE} < {length} ? first + {_TILE} : {length}"
    row = across([*inner, *_terms(loop), *adds]) if tiles > 1 else _along_row(loop, inner, "", adds)
    rows = _nest(loop, [axis for axis in range(last) if loop.reduced[axis]], [*before, *row])
    body = [*_decode(loop, kept, tiles), f"const int64 first = item % {tiles} * {_TILE}, stop = {stop};"]
    body += [*declarations, *across(starts), *rows, *across(ends)]
    return _for("item", "begin", "end", body), tiles * prod(loop.shape[axis] for axis in kept)


def loop_source(loop: Loop) -> tuple[list[str], int]:
    pointers = []
    for n, access in enumerate(loop.accesses):
        element = ("" if access.writes else "const ") + memory_type(access.buffer.dtype)
        pointers.append(f"{element} *const p{n} = ({element} *)p[{n}];")
    build = _elementwise if not any(loop.reduced) else _reduce_rows if loop.reduced[-1] else _reduce_columns
    lines, items = build(loop)
    return [*pointers, *lines], items
