"""Random programs, as Python source that gradcore and PyTorch can both run.

Every tensor is a float64 matrix. The writer follows which of them share memory and history, so that it asks for
nothing that PyTorch refuses or leaves undefined.
"""

import copy
import random
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

import gradcore

SETUP = """\
w0, w1 = lib.nn.Parameter(draw(size, size)), lib.nn.Parameter(draw(size, size))
w2 = lib.nn.Parameter({third})
s0, s1, table, carried = draw(size, size), draw(size, size), draw(3 * size, size), draw(size, size)
outside = rng.normal(size=(size, size))
shared, lent = lib.from_numpy(outside), draw(size, size)
loan = lent.numpy()
opt = lib.optim.{optimizer}
state = dict(scale=1.0)
everything = w0, w1, w2, s0, s1, table, shared, lent
"""
OPTIMIZERS = [
    "SGD([w0, w1, w2], lr=0.05)",
    "SGD([w0, w1, w2], lr=0.05, momentum=0.5, weight_decay=0.1)",
    "AdamW([w0, w1, w2], lr=0.05, eps=0.01)",
    "RMSprop([w2, w0], lr=0.01, eps=0.1)",
]
NUMBERS = ["0.5", "-0.75", "2", "c", "c", "state['scale']", "(k % 3)"]
#: Each view, and whether it needs and keeps a row-major layout.
VIEWS = [
    ("{}.t()", False, False),
    ("{}[:]", False, True),
    ("{0}[len({0}) // 2 :]", False, True),
    ("{0}[: (len({0}) + 1) // 2]", False, True),
    ("{}[::2]", False, False),
    ("{}[:, ::2]", False, False),
    ("{}[:, -3:]", False, False),
    ("{}[:, :3]", False, False),
    ("{}[-1][None]", False, True),
    ("{}[:, 0].unsqueeze(1)", False, False),
    ("{0}[k % 2 % len({0})].unsqueeze(0)", False, True),
    ("{}.diagonal()[None]", False, False),
    ("{}.view(1, -1)", True, True),
    ("{0}.view({0}.shape[1], -1)", True, True),
]
#: Their gradients need no values.
LINEAR = [
    "{a} + fit({b}, {a})",
    "{a} - {n} * fit({b}, {a})",
    "{a} * {n}",
    "{a} + {n}",
    "{a} * 1",
    "{a}.clone()",
    "{a}.flip(0)",
    "{a}.roll(1, 1)",
    "{a}.cumsum(1) / size",
    "{a}.mean(0, keepdim=True)",
    "{a}.mean().reshape(1, 1) + 0",
    "{a}.t().reshape({a}.shape) + 0",
    "{a}[:1].expand(3, -1).clone()",
    "lib.cat([{a}, fit({b}, {a}).expand({a}.shape)])[1 : size + 1].clone()",
    "{a}[lib.tensor([k % len({a}), 0, 0])]",
    "lib.where({a} > 0.123, {a}, fit({b}, {a}))",
    "lib.zeros_like({a}) + fit({b}, {a})",
    "lib.full(tuple({a}.shape), c, dtype=lib.float64) - {a}",
]
#: Their gradients need exactly their operands.
#: Bounded, since a weight that is squared in every round soon makes the sine in a score a matter of rounding.
PRODUCTS = ["({a} * fit({b}, {a})).clamp(-20, 20)", "({a} * {a}).clamp(max=20)"]
CURVED = [
    "{a}.tanh()",
    "{a}.sin()",
    "{a}.sigmoid()",
    "{a}.softmax(1)",
    "{a}.clamp(min=0.123)",
    "{a} / (1 + fit({b}, {a}) ** 2)",
    "({a} @ fit({b}, {a}).expand({a}.shape).t() / size).tanh()[:size, :size].clone()",
]
WRITES = [
    "{a}.add_({b})",
    "{a}.sub_({b}, alpha=0.5)",
    "{a}.copy_({b})",
    "{a}[...] = {b}",
    "{a}[-1] = {b}[0]",
    "{a}[:, k % 2 % {a}.shape[1]] = {b}[:, 0]",
    "{a}[:, :2].add_({b}[:, :2])",
    "{a}[lib.tensor([k % len({a})])] = {b}[:1]",
]
LONE_WRITES = [
    "{a}.mul_({n})",
    "{a}.add_({n})",
    "{a}.fill_({n})",
    "{a}.neg_()",
    "{a}[0].zero_()",
    "{a}[0, -1] = {n}",
    "{a}[{a} > 0.123] = {n}",
    "{a}.masked_fill_({a} < -0.321, {n})",
]


@dataclass(eq=False)
class Memory:
    #: "operand" if a gradient needs these values in any library, and "perhaps" if that is the library's choice.
    saved: str = ""
    #: A backward pass may write to it.
    gradient: bool = False


@dataclass(eq=False)
class History:
    """What a tensor has in common with its views."""

    tracked: bool = False
    #: It outlives the round, so it must gain no history.
    lasting: bool = False


@dataclass
class Variable:
    name: str
    memory: Memory = field(default_factory=Memory)
    history: History = field(default_factory=History)
    dense: bool = True
    view: bool = False

    def __str__(self):
        return self.name


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick, self.lines, self.count = self.random.choice, [], 0
        self.parameters = [Variable(f"w{n}", history=History(True, True)) for n in range(3)]
        self.pool = {p.name: p for p in self.parameters}
        for name in ("s0", "s1", "shared", "lent", "carried"):
            self.pool[name] = Variable(name, history=History(lasting=True))
        self.outside = {"outside": self.pool["shared"].memory, "loan": self.pool["lent"].memory}
        self.gradients, self.table = Memory(gradient=True), Memory()
        third = self.pick(["draw(size, size)", "draw(1, size)", "w0.detach().t()", "w1.detach()[1:]"])
        if third.startswith("w"):
            self.parameters[2].memory, self.parameters[2].dense = self.pool[third[:2]].memory, False
        self.setup = SETUP.format(third=third, optimizer=self.pick(OPTIMIZERS))
        for name in self.random.sample(["shared", "lent"], self.pick([0, 1, 2, 2])):
            del self.pool[name]  # Shared memory cuts tapes short.

    def program(self, length):
        if self.random.random() < 0.3:
            self.lines.append(f"{self.pick(self.parameters)}.requires_grad_(k % 2 == 0)")
        self.define(self.pick(["draw(size, size)", "draw(rows, size)"]))
        weights = {self.compute: 8, self.view: 6, self.write: 7, self.hidden_write: 2, self.detach: 2, self.window: 1}
        weights |= {self.gradient: 1, self.hook: 0.7, self.backward: 1.2, self.step: 0.5, self.python: 1}
        weights |= {self.from_outside: 1, self.read: 0.7, self.keep: 2, self.fail: 0.5, self.rebind: 0.4}
        weights = {action: weight * self.pick([0, 1, 1, 1, 2]) + 0.01 for action, weight in weights.items()}
        for action in self.random.choices(list(weights), list(weights.values()), k=length):
            action()
        self.keep()
        self.backward()
        self.pick([self.step, self.step, self.step, self.keep])()
        self.lines.append(f"carried = {self.any()}.detach().tanh().contiguous()[:1].repeat(size, size)[:, :size] * 1")
        self.lines.append("see(carried)")
        return Program(self.setup, self.lines)

    def any(self, fits=lambda variable: True):
        """A variable, more often a recent one."""
        found = [variable for variable in self.pool.values() if fits(variable)]
        return self.pick(found[-4:] if self.random.random() < 0.6 else found) if found else None

    def define(self, expression, like=None, **facts):
        self.count += 1
        name = f"v{self.count}"
        self.lines.append(f"{name} = {expression}")
        self.pool[name] = Variable(name, **facts) if like is None else replace(like, name=name, **facts)
        return self.pool[name]

    def sometimes(self, line):
        self.lines.append(self.pick(["", "", "", "", "", "if k % 2: "]) + line)

    def compute(self):
        a, b, other = self.any(), self.any(), self.any()
        operands = [a, b, other]
        kind = LINEAR if any(x.memory.gradient for x in operands) else self.pick([LINEAR, PRODUCTS, CURVED])
        formula = self.pick(kind)
        switches = self.random.random() < 0.15
        used = [a] + [b] * ("{b}" in formula) + [other] * ("{b}" in formula and switches)
        text = formula.format(a=a, b=f"({b} if k % 2 else {other})" if switches else b, n=self.pick(NUMBERS))
        tracked = any(x.history.tracked for x in used)
        result = self.define(f"({text}).contiguous()", history=History(tracked))
        if tracked and kind is not LINEAR:
            for x in [*used, result] if kind is CURVED else used:
                x.memory.saved = "perhaps" if kind is CURVED else x.memory.saved or "operand"

    def view(self):
        a = self.any()
        text, _, keeps_dense = self.pick([view for view in VIEWS if a.dense or not view[1]])
        self.define(text.format(a), a, dense=a.dense and keeps_dense, view=True)

    def window(self):
        text = self.pick(["table[k % (2 * size) :][:size]", "table[k % size][None]", "table[:size, k % size, None]"])
        self.define(text, memory=self.table, history=History(lasting=True), dense=False, view=True)

    def detach(self):
        a = self.any()
        self.define(f"{a}.detach()", a, history=History())

    def gradient(self):
        self.define(
            f"grad({self.pick(self.parameters)})", memory=self.gradients, history=History(lasting=True), dense=False
        )

    def assignment(self, target, a, b):
        if b is None or self.random.random() < 0.3:
            return self.pick(LONE_WRITES).format(a=target, n=self.pick(NUMBERS))
        source = f"fit({b}, {a})"
        return self.pick(WRITES).format(a=target, b=f"apart({source})" if b.memory is a.memory else source)

    def write(self):
        if a := self.any(lambda x: not x.memory.saved and not (x.history.lasting and x.history.tracked)):
            b = self.any(lambda x: not (a.history.lasting and x.history.tracked))
            if self.random.random() < 0.3:
                b = self.any(lambda x: x.history is a.history)
            if a.view and a.history.tracked:  # Until asked, PyTorch takes a view that has gained history for a leaf.
                self.lines.append(f"{a}.grad_fn")
            self.sometimes(self.assignment(a, a, b))
            a.history.tracked |= b is not None and b.history.tracked

    def hidden_write(self):
        """One that autograd does not follow."""
        if a := self.any(lambda x: x.memory.saved != "perhaps"):
            if a.memory.saved or self.random.random() < 0.5:
                self.sometimes(self.assignment(f"{a}.data", a, self.any(lambda x: not x.history.tracked)))
            else:
                self.lines.append(f"with lib.no_grad(): {self.assignment(a, a, self.any())}")

    def from_outside(self):
        name = self.pick(list(self.outside))
        if self.outside[name].saved != "perhaps":
            self.sometimes(self.pick(["{}[0] = c", "{}[...] *= -0.5", "log.append({}.copy())"]).format(name))
        if a := self.any(lambda x: x.memory.saved != "perhaps"):
            self.sometimes(self.pick(["{}.detach().numpy()[0] += c", "kept.append({}.detach().numpy())"]).format(a))

    def hook(self):
        """Not on a view: PyTorch drops such a hook at a write, and can crash if the write came first."""
        if a := self.any(lambda x: x.history.tracked and not x.history.lasting and not x.view):
            hook = self.pick(["lambda g: g * c", "lambda g: g.flip(0)", f"lambda g: note({a.name!r}, k, g)"])
            when = self.pick(["", " and k % 2"])
            self.lines.append(f"if {a}.requires_grad{when}: {a}.register_hook({hook})")

    def backward(self):
        terms = [self.any(lambda x: x.history.tracked and not x.memory.gradient) for _ in range(3)]
        loss = " + ".join(f"score({term})" for term in terms)
        if self.random.random() < 0.3:
            self.sometimes(f"backward({loss}, retain_graph=True)")
        else:
            self.lines.append(f"backward({loss})")
            self.forget_history()

    def forget_history(self):
        for variable in list(self.pool.values()):
            variable.memory.saved = ""
            if variable.history.tracked and variable not in self.parameters:
                del self.pool[variable.name]
                if self.random.random() < 0.3:
                    self.define(f"{variable}.detach()", variable, history=History())

    def step(self):
        self.sometimes("opt.step()")
        self.sometimes(self.pick(["opt.zero_grad()", "opt.zero_grad()", "opt.zero_grad(set_to_none=False)"]))
        self.forget_history()

    def rebind(self):
        self.forget_history()
        p = self.pick(self.parameters)
        # The old memory may still be the one that its earlier aliases show, so the writer keeps them together.
        self.sometimes(f"{p}.data = {p}.data.clamp(-0.9, 0.9)")

    def python(self):
        self.sometimes(
            self.pick(["state['scale'] *= -0.9", "opt.param_groups[0]['lr'] *= 0.9", "c = float(rng.random())"])
        )

    def read(self):
        lines = ["see({})", "c = {}.detach().sin().mean().item()", "if {}.sum() > 0.123: state['scale'] *= 0.9"]
        self.lines.append(self.pick(lines).format(self.any()))

    def keep(self):
        lines = ["kept.append({}.detach())", "kept.append({}.detach().clone())", "kept.append({}.detach() + c)"]
        lines += [f"kept.append(grad({self.pick(self.parameters)}))", "kept.append(deepcopy({}.detach()))"]
        self.sometimes(self.pick(lines).format(self.any()))

    def fail(self):
        lines = [
            "if k % 4 == 3: raise Stop",
            "with raises(IndexError): {}[lib.tensor([0, 99999])]",
            "with raises(IndexError): see({}[lib.tensor([0, 1]) * 99999])",
            "with raises(RuntimeError, ValueError): {}.view(99991, -1)",
        ]
        self.lines.append(self.pick(lines).format(self.any()))


class Stop(Exception):
    """The program's own exception."""


@dataclass
class Program:
    setup: str
    lines: list[str]

    def __str__(self):
        body = "".join(f"    {line}\n" for line in self.lines)
        return f"{self.setup}def one_round(k, c, rows):\n    global carried\n{body}"


def write_program(seed, length=20):
    return Writer(seed).program(length)


def fit(x, like):
    """`x`, or something made of it that broadcasts to the shape of `like`."""
    rows, columns = like.shape
    return x[: rows if len(x) >= rows else 1, : columns if x.shape[1] >= columns else 1] if x.shape != like.shape else x


class Run:
    """A program on one library, and all that it has observed."""

    def __init__(self, program, lib, prepare=lambda function: function, size=4):
        self.lib, self.size, self.rounds = lib, size, 0
        self.rng, self.log, self.kept, self.notes = np.random.default_rng(0), [], [], {}
        self.names = {name: getattr(self, name) for name in ("lib", "size", "rng", "log", "kept")}
        self.names |= {name: getattr(self, name) for name in ("draw", "see", "note", "grad", "score", "backward")}
        self.names |= {"fit": fit, "Stop": Stop, "deepcopy": copy.deepcopy}
        self.names["raises"] = lambda *kinds: pytest.raises(kinds)
        # PyTorch refuses overlapping operands. gradcore reads before it writes, as NumPy does.
        self.names["apart"] = (lambda x: x) if lib is gradcore else lib.clone
        exec(compile(str(program), "<program>", "exec"), self.names)
        self.one_round = prepare(self.names["one_round"])

    def draw(self, *shape):
        return self.lib.tensor(self.rng.normal(size=shape))

    def see(self, x):
        self.log.append(np.array(x if isinstance(x, np.ndarray) else x.tolist()))

    def note(self, name, k, grad):
        self.notes[name, k] = self.notes.get((name, k), 0) + grad

    def grad(self, p):
        return self.lib.zeros_like(p) if p.grad is None else p.grad

    def score(self, x):
        weights = self.lib.arange(x.numel(), dtype=self.lib.float64).cos().reshape(x.shape)
        return ((x * weights).sum() / self.size).sin()

    def backward(self, loss, **options):
        if loss.requires_grad:
            loss.backward(**options)

    def repeat(self, count):
        for k in range(self.rounds, self.rounds + count):
            with suppress(Stop):
                self.one_round(k, float(self.rng.uniform(-1, 1)), self.size + (k % 8 == 6))
        self.rounds += count
        return self

    def observations(self):
        tensors = self.names["everything"]
        notes = [self.notes[key] for key in sorted(self.notes)]
        for x in [
            *tensors,
            *map(self.grad, tensors[:3]),
            self.names["outside"],
            self.names["loan"],
            *self.kept,
            *notes,
        ]:
            self.see(x)
        return self.log


def assert_same_observations(actual, expected):
    assert len(actual) == len(expected)
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        limit = 1e-8 * max(1, np.abs(theirs).max())
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=limit, strict=True, err_msg=f"observation {number}")
