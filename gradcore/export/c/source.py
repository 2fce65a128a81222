"""A recording as the text of a C file."""

from __future__ import annotations

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gradcore.compiler import expressions
from gradcore.compiler.expressions import HALVES, literal, memory_type
from gradcore.compiler.memory import plan_memory
from gradcore.compiler.program import Access, Buffer, Check, Contraction, External, Kernel, Repeat
from gradcore.compiler.tracing import program_of
from gradcore.core.backend import CannotCompile, HostArray
from gradcore.core.errors import ArgumentError, ExportError
from gradcore.core.layout import dense
from gradcore.core.steps import Operand, schedule
from gradcore.export.c import loops
from gradcore.export.recording import Recording

_SUPPORT = Path(__file__).with_name("support.h").read_text(encoding="utf-8")
_DEFINITION = re.compile(r"^(?://.*\n)*INLINE \w+ (\w+)\((?:.*\}$|(?s:.*?)^\}$)", re.MULTILINE)
_KEYWORDS = """auto break case char const continue default do double else enum extern float for goto if inline int long
    main register restrict return short signed sizeof static struct switch typedef union unsigned void volatile while
    abs exit free gamma index j0 j1 jn malloc memcpy memmove memset printf rint round time y0 y1 yn"""
#: C99 promises string literals of 4,095 characters.
_LONGEST_LITERAL = 4000

C_TYPES = {"float32": "float", "float64": "double", "bool": "uint8_t", "float16": "uint16_t"}


def c_type(dtype: Any) -> str:
    """As a caller spells it."""
    return C_TYPES.get(name := np.dtype(dtype).name, f"{name}_t")


def require_name(name: str) -> None:
    ours = set(_DEFINITION.findall(_SUPPORT + expressions.PRELUDE))
    ours |= {*re.findall(r"^typedef .* (\w+);$", _SUPPORT, re.MULTILINE), *re.findall(r"#define (\w+)", _SUPPORT)}
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,47}", name):
        raise ArgumentError(f"The C function's name must be a letter and up to 47 letters, digits or _, not {name!r}.")
    if name in {*_KEYWORDS.split(), *ours} or hasattr(math, name) or (name[-1] in "fl" and hasattr(math, name[:-1])):
        raise ArgumentError(f"{name!r} already means something in C. Give the function another name.")


def quoted(text: str) -> str:
    """A literal for any text, as UTF-8. It is plain ASCII with no trigraph, so it is safe in a comment too."""
    data = text.encode(errors="backslashreplace")
    if len(data) > _LONGEST_LITERAL:
        return "(const char *)(const unsigned char[]){" + ", ".join(map(str, [*data, 0])) + "}"
    letters = (chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?*' else f"\\{byte:03o}" for byte in data)
    return f'"{"".join(letters)}"'


def array(declaration: str, items: Sequence[str], per_line: int = 8) -> str:
    lines = (", ".join(items[start : start + per_line]) for start in range(0, len(items), per_line))
    return f"{declaration}[{len(items)}] = {{\n    " + ",\n    ".join(lines) + "\n};"


def _numbers(values: HostArray) -> list[str]:
    flat, dtype = values.ravel(), values.dtype.name
    if dtype in HALVES:
        return list(map(str, flat.view(np.uint16).tolist()))
    if flat.dtype.kind != "f":
        return [literal(n, dtype).removesuffix("LL") for n in flat.tolist()]
    texts = [f"{text}f" for text in flat.astype(str).tolist()] if dtype == "float32" else list(map(repr, flat.tolist()))
    for at in np.flatnonzero(~np.isfinite(flat)):
        texts[at] = literal(flat[at], dtype)
    return texts


def _fold_constants(recording: Recording) -> None:
    """Store what follows from the weights alone, such as a normalised weight, unless that takes more room."""
    written = {step.operands[at].where for step in recording.steps for at in step.operation.writes}
    stored: dict[int, int] = {}

    def folded(slot: int, nbytes: int) -> int:
        if slot not in stored:
            sources = {each for step in recording.steps_for([slot]) for each in step.slots_read() if each < 0}
            is_smaller = 0 < nbytes <= sum(recording.constants[each].nbytes for each in sources)
            stored[slot] = recording.add_constant(recording.value_of(slot)) if is_smaller else slot
        return stored[slot]

    for step in recording.steps:
        if not recording.varying.isdisjoint(step.slots_read()):
            step.operands = [
                Operand(folded(slot, form.whole.nbytes), form)
                if form is not None and slot >= 0 and slot not in recording.varying and slot not in written
                else Operand(slot, form)
                for slot, form in step.operands
            ]


def _with_libm(code: str) -> str:
    """In place of the functions that a backend would tune."""
    for name in expressions.TUNED:
        code = code.replace(f" {name}_float32(", f" {name}f(").replace(f" {name}_float64(", f" {name}(")
    return code


def _flattened(kernels: Sequence[Kernel]) -> Iterator[Kernel]:
    for kernel in kernels:
        yield from _flattened(kernel.body) if isinstance(kernel, Repeat) else [kernel]


class Network:
    """The parts of a file that compute a recording. Every name in them starts with `name`."""

    def __init__(self, recording: Recording, name: str) -> None:
        self.name, self._recording = name, recording
        self.inputs = [f"input{n or ''}" for n in range(len(recording.inputs))]
        self.outputs = [f"output{n or ''}" for n in range(len(recording.outputs))]
        _fold_constants(recording)
        wanted = [slot for slot, _ in recording.outputs]
        steps = [step for step, _ in schedule(recording.steps, wanted)]
        for step in steps:
            if step.outline.refused:
                raise ExportError(f"{recording.origins[step]}, cannot be written as C, at least at this size.")
        try:
            self._kernels = program_of(steps, wanted, ()).kernels
        except CannotCompile as reason:
            raise ExportError(f"The model cannot be written as C: {reason}.") from None
        self._weights: dict[Buffer, HostArray] = {}
        self._functions: dict[str, str] = {}
        self._places: dict[Buffer, str] = {}
        self._find_weights()
        self._arena = self._plan_arena()
        self._calls = self._lines(self._kernels, 0)
        self.arena_bytes = sum(count * np.dtype(dtype).itemsize for dtype, count in self._arena.items())
        self.weight_bytes = sum(weight.nbytes for weight in self._weights.values())
        self.can_fault = any(isinstance(kernel, Check) for kernel in _flattened(self._kernels))

    def _find_weights(self) -> None:
        """A matrix that only one product reads is stored in the order that it is read in."""
        kernels, constants = list(_flattened(self._kernels)), self._recording.constants
        uses = Counter(access.buffer for kernel in kernels for access in kernel.accesses)
        for kernel in kernels:
            for position, (buffer, layout, _, advance) in enumerate(kernel.accesses):
                if buffer.kind != "argument" or ~buffer.index not in constants:
                    continue
                values = np.ascontiguousarray(constants[~buffer.index])
                is_matrix = isinstance(kernel, Contraction) and position == 1 and not advance
                if is_matrix and uses[buffer] == 1 and layout.size <= values.size:
                    steps = [stride * values.itemsize for stride in layout.strides]
                    flat = values.ravel()[layout.offset :]
                    values = np.lib.stride_tricks.as_strided(flat, layout.shape, steps).copy()
                    buffer = replace(buffer, shape=layout.shape)
                    kernel.accesses[position] = Access(buffer, dense(layout.shape))
                self._weights.setdefault(buffer, values)
        self._places |= {buffer: f"{self.name}_weights{n}" for n, buffer in enumerate(self._weights)}

    def _plan_arena(self) -> dict[str, int]:
        """Each type has its own part, since C lets no memory change its type. The widest come first."""
        accesses = [[x for x in kernel.accesses if x.buffer.kind == "temporary"] for kernel in self._kernels]
        dtypes = {x.buffer.dtype for each in accesses for x in each}
        counts, widest = {}, max([np.dtype(dtype).itemsize for dtype in dtypes], default=1)
        for dtype in sorted(dtypes, key=lambda dtype: (-np.dtype(dtype).itemsize, dtype)):
            offsets, nbytes = plan_memory([[x for x in each if x.buffer.dtype == dtype] for each in accesses], widest)
            counts[dtype] = nbytes // (size := np.dtype(dtype).itemsize)
            self._places |= {x: f"{self.name}_arena.{dtype}s + {start // size}" for x, start in offsets.items()}
        return counts

    def _pointer(self, access: Access, depth: int) -> str:
        buffer = access.buffer
        base = self._places.get(buffer) or (self.outputs if buffer.kind == "result" else self.inputs)[buffer.index]
        moves = [f"round{depth} * {access.advance}"] * bool(access.advance)
        return " + ".join([base, *[str(access.layout.offset)] * bool(access.layout.offset), *moves])

    def _lines(self, kernels: Sequence[Kernel], depth: int) -> list[str]:
        lines = []
        for kernel in kernels:
            if isinstance(kernel, Repeat):
                if depth:
                    raise ExportError("A loop inside a recurrent layer's step cannot be written as C.")
                lines += loops.repeated(f"round{depth + 1}", kernel.rounds, self._lines(kernel.body, depth + 1))
                continue
            pointers = [self._pointer(access, depth) for access in kernel.accesses]
            if isinstance(kernel, Check):
                test = f"*({pointers[0]}) < {kernel.low} || *({pointers[1]}) >= {kernel.high}"
                lines.append(f"if ({test}) {self.name}_fault = 1;")
            else:
                assert not isinstance(kernel, External)
                text = _with_libm(loops.function(kernel))
                name = self._functions.setdefault(text, f"{self.name}_step{len(self._functions)}")
                lines.append(f"{name}({', '.join(pointers)});")
        return lines

    def signature(self, name: str) -> str:
        recording = self._recording
        inputs = [f"const {c_type(x.dtype.numpy)} *{n}" for x, n in zip(recording.inputs, self.inputs, strict=True)]
        outputs = [f"{c_type(x.dtype.numpy)} *{n}" for (_, x), n in zip(recording.outputs, self.outputs, strict=True)]
        return f"void {name}({', '.join([*inputs, *outputs])})"

    def definition(self, head: str) -> str:
        """The weights, the arena and the kernels, and then a function with this head that runs them."""
        name, calls = self.name, "\n".join(self._calls)
        parts = [
            array(f"static const {memory_type(buffer.dtype)} {self._places[buffer]}", _numbers(values))
            for buffer, values in self._weights.items()
        ]
        if self._arena:
            members = "".join(f"    {memory_type(dtype)} {dtype}s[{count}];\n" for dtype, count in self._arena.items())
            parts.append(f"static struct {{\n{members}}} {name}_arena;")
        parts += [f"static void {function}{text}" for text, function in self._functions.items()]
        unused = [f"(void){x};\n" for x in (*self.inputs, *self.outputs) if not re.search(rf"\b{x}\b", calls)]
        body = textwrap.indent(f"{''.join(unused)}{name}_fault = 0;\n{calls}", "    ")
        return "\n\n".join([f"int {name}_fault;", *parts, f"{head} {{\n{body}\n}}"])

    def file(self, signature: str, notes: Sequence[str], code: str) -> str:
        """`code`, after a heading and whatever it needs of the support code."""
        name = self.name
        heading = [
            "A trained model, written by gradcore. It is C99, and needs only libm.",
            "",
            f"  {signature};",
            "",
            *notes,
            "",
            f"The weights are {self.weight_bytes} bytes of constants. The work is done in one static arena of",
            f"{self.arena_bytes} bytes, so two calls must not overlap in time. Nor may outputs overlap inputs.",
        ]
        macros = [f"#define {name.upper()}_ARENA_BYTES {self.arena_bytes}"]
        calls = set(re.findall(r"(\w+)\(", code))
        needed: list[str] = []
        for found in reversed(list(_DEFINITION.finditer(f"{_SUPPORT}\n{expressions.PRELUDE}"))):
            if found[1] in calls:
                needed.insert(0, found[0])
                calls.update(re.findall(r"(\w+)\(", found[0]))
        types = re.sub(r"\n{3,}", "\n\n", _DEFINITION.sub("", _SUPPORT)).strip()
        comment = "\n".join(f"// {line}".rstrip() for line in heading)
        return "\n\n".join([comment, types, *macros, *needed, f"{signature};", code]) + "\n"
