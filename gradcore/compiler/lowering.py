"""From the graph to a program of kernels."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gradcore.compiler.expressions import HALVES
from gradcore.compiler.fusion import Group, fuse
from gradcore.compiler.graph import Node, Ref
from gradcore.compiler.program import (
    Access,
    Buffer,
    Check,
    Contraction,
    External,
    Instruction,
    Kernel,
    Loop,
    Repeat,
    Scan,
    Scatter,
    collapsed,
)
from gradcore.compiler.recurrence import Body
from gradcore.compiler.simplify import place_outputs, recompute_cheap_values, uses_of
from gradcore.core.layout import Layout, dense


class _Buffers(dict[Node, Buffer]):
    def __missing__(self, node: Node) -> Buffer:
        self[node] = node.detail if node.op == "buffer" else Buffer("temporary", node.dtype, node.shape)
        return self[node]


def lower(writes: Sequence[Node], checks: Sequence[Node], externals: Sequence[Node]) -> list[Kernel]:
    """The kernels that do `writes`, the stores to results, arguments and state, `checks` and `externals`.

    Their `sources` are when each of their nodes was born.
    """
    nodes, homes = place_outputs(writes, checks, externals)
    nodes = recompute_cheap_values(nodes, homes)
    uses, buffers = uses_of(nodes), _Buffers(homes)
    kernels: list[Kernel] = []
    live = set(nodes)
    for group in fuse(nodes, set(homes)):
        if group.is_loop:
            inside = set(group.nodes)
            leaving = {n for n in inside if n in homes or any(reader not in inside for reader, _ in uses[n])}
            kernels.append(_LoopBuilder(group, buffers).build(leaving))
        elif group.nodes[0].op == "recur":
            kernels.append(_repeat(group.nodes[0].detail, live, buffers))
        elif group.nodes[0].op == "assemble":
            continue
        else:
            kernels.append(_standalone(group.nodes[0], buffers))
        kernels[-1].sources = [node.born for node in group.nodes]
    return kernels


def _repeat(body: Body, live: Collection[Node], buffers: _Buffers) -> Repeat:
    def outside(access: Access) -> Access:
        if access.buffer not in body.ports:
            return access
        node, offset, advance = body.ports[access.buffer]
        layout = access.layout._replace(offset=access.layout.offset + offset)
        return Access(buffers[node], layout, access.writes, advance)

    kernels = lower([*body.carried, *(write for stack, write in body.outputs.items() if stack in live)], (), ())
    for kernel in kernels:
        kernel.accesses[:] = map(outside, kernel.accesses)
    return Repeat(kernels, body.rounds)


def _standalone(node: Node, buffers: _Buffers) -> Kernel:
    reads = [Access(buffers[ref.node], ref.layout) for ref in node.inputs]
    if node.op == "check":
        return Check(reads, *node.detail)
    accesses = [*reads, Access(buffers[node], dense(node.shape), True)]
    if node.op == "external":
        return External(accesses, node.detail)
    if node.op == "contract":
        widened = [ref.node.op == "astype" and ref.node.inputs[0].node.dtype in HALVES for ref in node.inputs]
        return Contraction(accesses, node.detail[0], node.detail[1], all(widened))
    return Scatter(accesses, node.detail) if node.op == "scatter" else Scan(accesses)


class _LoopBuilder:
    def __init__(self, group: Group, buffers: _Buffers) -> None:
        self.group, self.buffers, self.shape = group, buffers, group.shape
        self.body: list[Instruction] = []
        self.numbered: dict[tuple[Instruction, str], int] = {}
        self.values: dict[Node, int] = {}
        self.slots: dict[tuple[Buffer, Layout], int] = {}
        self.written: set[int] = set()
        self.positions: list[Layout] = []

    def build(self, leaving: set[Node]) -> Loop:
        last: list[Instruction] = []
        for node in self.group.nodes:
            if node.op == "gather":
                detail = (self._slot(node.inputs[0]), *node.detail)
                self.values[node] = self._add(Instruction("gather", node.dtype, (self._value(node.inputs[1]),), detail))
            elif node.target is None:
                self.values[node] = self._add(Instruction(node.op, node.dtype, tuple(map(self._value, node.inputs))))
            else:
                slot = self._slot(node.target, writes=True)
                where = slot if node.op == "store" else (slot, node.detail)
                last.append(Instruction(node.op, node.dtype, (self._value(node.inputs[0]),), where))
            if node in leaving and node.target is None:
                slot = self._slot(Ref(node, dense(node.shape)), writes=True)
                last.append(Instruction("store", node.dtype, (self.values[node],), slot))
        accesses = [Access(buffer, layout, slot in self.written) for (buffer, layout), slot in self.slots.items()]
        return collapsed(Loop(self.shape, (), accesses, self.positions, self.body + last))

    def _add(self, instruction: Instruction) -> int:
        key = instruction, repr(instruction.detail)  # 0.0 and -0.0 are equal, but not the same constant.
        if key not in self.numbered:
            self.numbered[key] = len(self.body)
            self.body.append(instruction)
        return self.numbered[key]

    def _over_space(self, layout: Layout) -> Layout:
        reshaped = layout.reshape(self.shape)
        assert reshaped is not None
        return reshaped

    def _slot(self, ref: Ref, writes: bool = False) -> int:
        slot = self.slots.setdefault((self.buffers[ref.node], self._over_space(ref.layout)), len(self.slots))
        if writes:
            self.written.add(slot)
        return slot

    def _value(self, ref: Ref) -> int:
        node = ref.node
        if node in self.values:
            return self.values[node]
        if node.op == "const":
            return self._add(Instruction("const", node.dtype, (), node.detail))
        if node.op == "iota":
            self.positions.append(self._over_space(ref.layout))
            return self._add(Instruction("position", node.dtype, (), len(self.positions) - 1))
        return self._add(Instruction("load", node.dtype, (), self._slot(ref)))
