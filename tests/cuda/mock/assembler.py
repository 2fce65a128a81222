"""From a PTX kernel to the instructions of warp.h. Calls are inlined, and every operand becomes a register."""

from __future__ import annotations

import ctypes
import functools
import itertools
import struct
from collections import ChainMap, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from tests.cuda.mock import ptx
from tests.cuda.mock.native import Violation, library

WARP = 32
#: As in native.cpp.
SPECIAL_REGISTERS = ["_", "carry", "%laneid"]
SPECIAL_REGISTERS += [f"%{name}.{axis}" for name in ("tid", "ctaid", "ntid", "nctaid") for axis in "xyz"]

_MOST_OPERANDS = 15
_INSTRUCTION = struct.Struct(f"Qq5i{_MOST_OPERANDS}i")
_SPACE_SHIFT = 56
#: Bytes left free after each shared variable.
_GAP = 64

Space = IntEnum("Space", "GLOBAL SHARED LOCAL PARAMETER GENERIC", start=0)
_SPACES = {"global": Space.GLOBAL, "const": Space.GLOBAL, "shared": Space.SHARED, "local": Space.LOCAL}
_SPACES |= {"param": Space.PARAMETER}
_NEGATED_GUARD, _FLAGS = 1, {"ftz": 2, "sat": 4}
_ROUNDINGS = {"rn": 0, "rz": 1, "rm": 2, "rp": 3}
#: Hints about caches and precision, and the lengths of vectors, which their operands show.
_IGNORED = {"uni", "nc", "volatile", "approx", "full", "v2", "v4"}
_LESS, _EQUAL, _GREATER, _UNORDERED = 1, 2, 4, 8
_RELATIONS = {"lt": _LESS, "eq": _EQUAL, "gt": _GREATER, "le": _LESS | _EQUAL, "ge": _GREATER | _EQUAL}
_RELATIONS |= {"ne": _LESS | _GREATER}
_RELATIONS |= {f"{name}u": relation | _UNORDERED for name, relation in _RELATIONS.items()}
_RELATIONS |= {"nan": _UNORDERED, "num": _LESS | _EQUAL | _GREATER}
_CARRY_IN, _CARRY_OUT = 1, 2


class Symbol(NamedTuple):
    space: Space
    address: int


class Opcode(NamedTuple):
    """An instruction's name, with its modifiers taken apart."""

    #: What instructions.h calls it.
    name: str
    flags: int = 0
    rounding: int = 0
    space: Space = Space.GENERIC
    number: int = 0


@functools.cache
def _opcode(text: str) -> Opcode:
    stem, *modifiers = text.split(".")
    kept, flags, rounding, space, number = [], 0, 0, Space.GENERIC, 0
    if stem in ("addc", "subc", "madc") or "cc" in modifiers:
        stem, number = f"carry.{stem[:3]}", _CARRY_IN * stem.endswith("c")
    for modifier in modifiers:
        if modifier == "cc":
            number |= _CARRY_OUT
        elif modifier == "ftz" or (modifier == "sat" and "f32" in modifiers):
            flags |= _FLAGS[modifier]
        elif modifier.removesuffix("i") in _ROUNDINGS:
            rounding = _ROUNDINGS[modifier[:2]]
            stem = "rint" if modifier.endswith("i") and modifiers[-2].startswith("f") else stem
        elif modifier in _SPACES:
            space = _SPACES[modifier]
        elif stem == "setp" and modifier in _RELATIONS:
            number = _RELATIONS[modifier]
        elif modifier not in _IGNORED:
            kept.append(modifier)
    return Opcode(".".join([stem, *kept]), flags, rounding, space, number)


@functools.cache
def _handler(name: str) -> int | None:
    found: int | None = library().find_handler(name.encode())
    return found


def _aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


@dataclass
class _Scope:
    """One function, as inlined at one place."""

    symbols: ChainMap[str, Symbol]
    #: The operand that each name or literal stands for.
    operands: dict[str, int]
    labels: dict[str, int] = field(default_factory=dict)
    #: The labels of each table for indexed branches.
    tables: dict[str, list[str]] = field(default_factory=dict)
    #: Each branch's position and label.
    branches: list[tuple[int, str]] = field(default_factory=list)


class Assembly:
    """One kernel's code, and the memory that it needs."""

    def __init__(
        self,
        entry: ptx.Function,
        functions: Mapping[str, ptx.Function],
        variables: list[ptx.Variable],
        addresses: Mapping[str, int],
        dynamic_shared_bytes: int,
    ) -> None:
        """`variables` are the module's, of which those in global memory are at `addresses`."""
        self._functions = functions
        self._constants: dict[int, int] = defaultdict(itertools.count().__next__)
        self._fields: list[list[int]] = []
        self._module = {name: Symbol(Space.GLOBAL, address) for name, address in addresses.items()}
        shared = [x._replace(nbytes=x.nbytes or dynamic_shared_bytes) for x in variables if x.space == "shared"]
        self._unplaced = {variable.name: variable for variable in shared}
        #: The statement that each instruction came from.
        self.statements: list[ptx.Statement] = []
        self.registers = len(SPECIAL_REGISTERS)
        self.local_bytes = self.parameter_bytes = 0
        #: A flag for each byte of shared memory.
        self.shared_is_declared = b""
        #: Each parameter's offset and size.
        self._parameters: list[tuple[int, int]] = []
        for parameter in entry.parameters:
            offset = _aligned(self.parameter_bytes, parameter.alignment)
            self._parameters.append((offset, parameter.nbytes))
            self.parameter_bytes = offset + parameter.nbytes
        places = [Symbol(Space.PARAMETER, offset) for offset, _ in self._parameters]
        self._inline(entry, entry.parameters, places)
        self._emit(ptx.Statement("exit", ""), None, Opcode("exit"), [])
        self.code = b"".join(itertools.starmap(_INSTRUCTION.pack, self._fields))
        self.constants = b"".join(value.to_bytes(8, "little") * WARP for value in self._constants)

    def copy_parameters(self, addresses: int) -> bytes:
        """As a driver does, take each from its address, with the size that the kernel declares."""
        packed, sources = bytearray(self.parameter_bytes + 16), ctypes.cast(addresses, ctypes.POINTER(ctypes.c_void_p))
        for number, (offset, size) in enumerate(self._parameters):
            packed[offset : offset + size] = ctypes.string_at(sources[number], size)
        return bytes(packed)

    def _place(self, variable: ptx.Variable) -> Symbol:
        """A call's parameters are in local memory too."""
        if variable.space == "shared":
            start = _aligned(len(self.shared_is_declared), variable.alignment)
            self.shared_is_declared = (
                self.shared_is_declared.ljust(start, b"\0") + b"\1" * variable.nbytes + bytes(_GAP)
            )
            return Symbol(Space.SHARED, start)
        start, self.local_bytes = self.local_bytes, self.local_bytes + _aligned(variable.nbytes, 16)
        return Symbol(Space.LOCAL, start)

    def _constant(self, value: int) -> int:
        return ~self._constants[value]

    def _operand(self, scope: _Scope, text: str) -> int:
        if text in scope.operands:
            return scope.operands[text]
        if text in self._unplaced:
            self._module[text] = self._place(self._unplaced.pop(text))
        if text in scope.symbols:
            return self._constant(scope.symbols[text].address)
        if text[0] in "-0123456789":
            scope.operands[text] = self._constant(ptx.number(text))
        elif text.rstrip("0123456789") + "<" in scope.operands:
            scope.operands[text] = self._new_register()
        else:
            raise Violation(f"The mock does not know the PTX operand {text!r}.")
        return scope.operands[text]

    def _new_register(self) -> int:
        self.registers += 1
        return self.registers - 1

    def _inline(self, function: ptx.Function, formals: list[ptx.Variable], places: list[Symbol]) -> None:
        given = {formal.name: place for formal, place in zip(formals, places, strict=True)}
        known = {name: number for number, name in enumerate(SPECIAL_REGISTERS)} | {"WARP_SZ": self._constant(WARP)}
        scope, label = _Scope(ChainMap(given, self._module), known), ""
        for statement in function.statements():
            match statement.name:
                case "label":
                    label = statement.rest
                    if scope.labels.setdefault(label, len(self._fields)) != len(self._fields):
                        raise Violation(f"The mock does not know scoped labels, such as {label}.")
                case ".branchtargets":
                    scope.tables[label] = statement.operands
                case ".reg":
                    # A family such as %r<9> is entered as "%r<", and its members get their registers when first used.
                    for name in statement.operands[1:]:
                        scope.operands.setdefault("".join(name.partition("<")[:2]), self._new_register())
                case ".local" | ".param" | ".shared":
                    variable = ptx.variable(str(statement))
                    scope.symbols[variable.name] = self._place(variable)
                case ".pragma":
                    pass
                case _:
                    self._instruction(scope, statement)
        scope.labels["return"] = len(self._fields)
        for position, label in scope.branches:
            self._fields[position][1] = scope.labels[label]

    def _instruction(self, scope: _Scope, statement: ptx.Statement) -> None:
        opcode, texts = _opcode(statement.name), statement.operands
        stem, _, modifiers = opcode.name.partition(".")
        if stem in ("bra", "ret"):
            return self._branch(scope, statement, texts[0] if texts else "return")
        if stem == "brx":
            return self._indexed_branch(scope, statement)
        if stem == "call" and not statement.guard:
            return self._call(scope, statement)
        if stem in ("ld", "st", "atom"):
            base, _, offset = texts.pop(stem != "st").strip("[] ").partition("+")
            symbol = scope.symbols.get(base) if opcode.space == Space.PARAMETER else None
            opcode = opcode._replace(number=int(offset or 0), space=symbol.space if symbol else opcode.space)
            texts.insert(0, base)
        elif stem == "mov" and "{" in statement.rest:
            opcode = opcode._replace(name=f"{'unpack' if texts[0][0] == '{' else 'pack'}.{modifiers}")
        elif stem == "cvta":
            opcode, texts = Opcode("xor.b64"), [*texts, str(opcode.space << _SPACE_SHIFT)]
        elif stem == "isspacep":
            texts.append(str(opcode.space.value))
        elif stem == "shfl":
            texts[:1] = [*texts[0].split("|"), "_"][:2]
        elif stem == "carry":
            texts.append("carry")
        if "{" in statement.rest:
            texts = [part for text in texts for part in ptx.operands(text.strip("{}"))]
        return self._emit(statement, scope, opcode, [self._operand(scope, text) for text in texts])

    def _branch(self, scope: _Scope, statement: ptx.Statement, label: str) -> None:
        scope.branches.append((len(self._fields), label))
        self._emit(statement, scope, Opcode("bra"), [])

    def _indexed_branch(self, scope: _Scope, statement: ptx.Statement) -> None:
        index, table = statement.operands
        scope.operands["chosen"] = self._new_register()
        for number, label in enumerate(scope.tables[table]):
            self._instruction(scope, ptx.Statement("setp.eq.u32", f"chosen, {index}, {number}"))
            self._branch(scope, statement._replace(guard="chosen"), label)
        self._emit(statement, scope, Opcode("trap"), [])

    def _call(self, scope: _Scope, statement: ptx.Statement) -> None:
        (name,) = (text for text in statement.operands if text[0] != "(")
        actuals = [part for text in statement.operands if text != name for part in ptx.operands(text.strip("()"))]
        if name == "__assertfail":
            return self._emit(statement, scope, Opcode("trap"), [])
        if name not in self._functions:
            raise Violation(f"The mock does not know the device function {name}.")
        callee = self._functions[name]
        return self._inline(callee, [*callee.results, *callee.parameters], [scope.symbols[x] for x in actuals])

    def _emit(self, statement: ptx.Statement, scope: _Scope | None, opcode: Opcode, operands: list[int]) -> None:
        handler, guard, flags = _handler(opcode.name), 0, opcode.flags
        if handler is None:
            raise Violation(f"The mock does not know the PTX instruction `{statement}`. Add it to instructions.h.")
        if scope and statement.guard:
            guard = self._operand(scope, statement.guard.lstrip("!"))
            flags |= _NEGATED_GUARD * statement.guard.startswith("!")
        padding = [0] * (_MOST_OPERANDS - len(operands))
        head = [handler, opcode.number, guard, flags, opcode.rounding, opcode.space, len(operands)]
        self._fields.append([*head, *operands, *padding])
        self.statements.append(statement)
