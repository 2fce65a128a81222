"""Reading PTX text into its variables, functions and statements."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from tests.cuda.mock.native import Violation

_HEADER = re.compile(r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)([{;])")
_LINKAGE = re.compile(r"\.(visible|weak|extern|common)\b|\.(version|target|address_size)\b.*")
_VARIABLE = re.compile(
    r"\.(?P<space>global|const|shared|local|param)\s+(?:\.align\s+(?P<align>\d+)\s+)?\.[busf](?P<bits>\d+)\s+"
    r"(?:\.ptr\s*(?:\.global\s*)?\.align\s+\d+\s+)?(?P<name>[\w$]+)(?P<sizes>(?:\[\d*\])*)\s*(?:=\s*(?P<values>.*))?",
    re.DOTALL,
)
_STATEMENT = re.compile(
    r"\s*(?:(?P<brace>[{}])|(?P<label>[\w$]+)\s*:(?!:)|(?:@(?P<guard>\S+)\s+)?(?P<name>[\w.:]+)\s*(?P<rest>[^;]*);|(\S))"
)
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,\s]+")


class Variable(NamedTuple):
    space: str
    name: str
    alignment: int
    #: 0 for dynamic shared memory, whose size a launch gives.
    nbytes: int
    #: Its first bytes. The rest are zero.
    initial: bytes


class Statement(NamedTuple):
    """An instruction or a directive; or with the name "label", a label."""

    name: str
    rest: str
    guard: str | None = None

    @property
    def operands(self) -> list[str]:
        return operands(self.rest)

    def __str__(self) -> str:
        return f"{self.name} {self.rest}"


@dataclass
class Function:
    name: str
    results: list[Variable]
    parameters: list[Variable]
    #: The most threads that a block may have.
    most_threads: int
    body: str

    def statements(self) -> Iterator[Statement]:
        for brace, label, guard, name, rest, stray in _STATEMENT.findall(self.body):
            if stray:
                raise Violation(f"The mock cannot read the PTX of {self.name}, at a {stray!r}.")
            if not brace:
                yield Statement("label", label) if label else Statement(name, rest, guard or None)


def operands(text: str) -> list[str]:
    """The parts between commas, with anything in brackets as one."""
    return _OPERAND.findall(text)


def number(text: str) -> int:
    """The bits of a literal."""
    return int(text[2:], 16) if text[:2] in ("0f", "0d", "0F", "0D") else int(text.rstrip("U"), 0) % (1 << 64)


def variable(text: str) -> Variable:
    found = _VARIABLE.fullmatch(text.strip())
    if found is None:
        raise Violation(f"The mock does not know the PTX declaration {text.strip()!r}.")
    itemsize, count = int(found["bits"]) // 8, prod(map(int, re.findall(r"\d+", found["sizes"])))
    count *= "[]" not in found["sizes"]
    values = operands((found["values"] or "").strip("{} \n"))
    initial = b"".join(number(value).to_bytes(8, "little")[:itemsize] for value in values)
    return Variable(found["space"], found["name"], int(found["align"] or itemsize), itemsize * count, initial)


def _variables(text: str, separator: str) -> list[Variable]:
    return [variable(part) for part in text.split(separator) if part.strip()]


def _end_of_body(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise Violation("A PTX function has no end.")


def parse(text: str) -> tuple[list[Variable], dict[str, Function]]:
    """A module's own variables, and its functions by name."""
    text, outside, functions, position = re.sub("//.*", "", text), "", {}, 0
    while header := _HEADER.search(text, position):
        outside += text[position : header.start()]
        position = header.end()
        _, results, name, parameters, directives, opening = header.groups("")
        if opening == "{":
            end, bound = _end_of_body(text, position), re.search(r"\.maxntid([\d, ]+)", directives)
            most_threads = prod(map(int, bound[1].split(","))) if bound else 1024
            signature = _variables(results, ","), _variables(parameters, ",")
            functions[name] = Function(name, *signature, most_threads, text[position:end])
            position = end + 1
    return _variables(_LINKAGE.sub("", outside + text[position:]), ";"), functions
