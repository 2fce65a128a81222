"""Products whose operands stay in bfloat16. Small whole numbers make every sum exact, in any order."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import gradcore
from gradcore.compiler.program import Access, Buffer, Contraction, Instruction, Loop
from gradcore.core.layout import dense
from gradcore.nn import functional as F
from gradcore_cpu import bfloat16, toolchain
from gradcore_cpu.backend import CpuBackend
from tests import needs

pytestmark = pytest.mark.usefixtures("compiler", "no_programs")
AMX, AMD = "__AVX512BF16__ __AMX_BF16__", "__AVX512BF16__ __SSE4A__"


def widened(kernel):
    """What a processor with no bfloat16 instructions can run in place of a kernel."""
    if not isinstance(kernel, Contraction) or kernel.accesses[0].buffer.dtype != "bfloat16":
        return [kernel]
    body = [Instruction("load", "bfloat16", (), 0), Instruction("astype", "float32", (0,))]
    body.append(Instruction("store", "float32", (1,), 1))
    copies, operands = [], []
    for x in kernel.accesses[:2]:
        shape, strides, offset = x.layout
        flat = dense((offset + 1 + sum((n - 1) * max(stride, 0) for n, stride in zip(shape, strides, strict=True)),))
        wide = Buffer("temporary", "float32", flat.shape)
        copies.append(Loop(flat.shape, (False,), [Access(x.buffer, flat), Access(wide, flat, True)], [], body))
        operands.append(x._replace(buffer=wide))
    return [*copies, replace(kernel, accesses=[*operands, kernel.accesses[2]])]


@pytest.fixture(
    params=[
        "widened",
        "tiles",
        "vectors",
        *(pytest.param(f"{kind} clang", marks=pytest.mark.slow) for kind in ("tiles", "vectors")),
    ]
)
def operands(request, monkeypatch):
    """Has products take bfloat16, by one kind of instruction. Gives the dtypes of those that are then compiled."""
    (kind, _, cc), load, seen = request.param.partition(" "), CpuBackend.load, []
    macros = toolchain.find().target
    if kind != "widened" and "__AVX512BF16__" not in macros:
        pytest.skip("this processor has no bfloat16 instructions")
    if kind == "tiles" and not ("__AMX" in macros and bfloat16.is_quicker(macros)):
        pytest.skip("this processor has no AMX")
    if cc and not shutil.which(cc):
        needs.missing("cross", f"{cc} is not installed")
    if kind != "widened":
        monkeypatch.setenv("CC", cc)
        monkeypatch.setenv(
            "GRADCORE_CFLAGS", "-march=x86-64-v4 -mavx512bf16" + " -mamx-bf16 -mamx-tile" * (kind == "tiles")
        )

    def noting(self, program):
        seen.extend(x.accesses[0].buffer.dtype for x in program.kernels if isinstance(x, Contraction))
        kernels = [each for x in program.kernels for each in widened(x)] if kind == "widened" else program.kernels
        return load(self, replace(program, kernels=kernels))

    monkeypatch.setattr(CpuBackend, "multiplies_bfloat16", lambda self: True)
    monkeypatch.setattr(CpuBackend, "load", noting)
    return seen


def whole_numbers(*shape):
    return gradcore.tensor(np.random.default_rng(shape).integers(-3, 4, shape), dtype=gradcore.bfloat16)


def assert_same_as_op_by_op(function, monkeypatch):
    found = [x.float().numpy() for x in gradcore.compile(function)()]
    monkeypatch.setenv("GRADCORE_COMPILE", "0")
    for actual, expected in zip(found, function(), strict=True):
        np.testing.assert_array_equal(actual, expected.float().numpy())


def test_every_edge_and_order_in_memory(operands, monkeypatch):
    sizes = [(2, 2, 2), (32, 32, 32), (33, 31, 17), (15, 65, 97), (70, 1100, 40), (40, 520, 900), (300, 3, 5)]
    pairs = [
        (whole_numbers(m, k), whole_numbers(k, m).T, whole_numbers(k, n), whole_numbers(n, k).T) for m, k, n in sizes
    ]
    assert_same_as_op_by_op(lambda: [a @ b for each in pairs for a in each[:2] for b in each[2:]], monkeypatch)
    assert operands == ["bfloat16"] * 4 * len(sizes)


def test_views_and_batches(operands, monkeypatch):
    x, y = whole_numbers(3, 40, 4, 50), whole_numbers(50, 70)

    def products():
        heads = (x + 1).transpose(1, 2)
        return [
            heads @ heads.mT,
            heads[:, 1:3, 5:, :20] @ heads[:, :2, :33, 30:].mT,
            x[..., ::2] @ y[::2, 1::3],
            x[:, 3:, 1] @ y,
            x[0, :, :1].expand(40, 6, 50) @ y,
            gradcore.cat([y, y[:9]]).T @ gradcore.cat([y[:9], -y]),
        ]

    assert_same_as_op_by_op(products, monkeypatch)
    assert set(operands) == {"bfloat16"}


@pytest.mark.parametrize(("channels", "stride", "groups"), [(3, 1, 1), (40, 2, 1), (64, 1, 2)])
def test_convolution_and_its_gradients(channels, stride, groups, operands, monkeypatch):
    x, weight = whole_numbers(2, channels, 9, 11), whole_numbers(36, channels // groups, 3, 3)

    def passes():
        inputs = [each.detach().requires_grad_() for each in (x, weight)]
        out = F.conv2d(*inputs, stride=stride, padding=1, groups=groups)
        return [out.detach(), *gradcore.autograd.grad(out, inputs, whole_numbers(*out.shape))]

    assert_same_as_op_by_op(passes, monkeypatch)
    assert set(operands) == {"bfloat16"}


def test_what_is_not_finite_stays_in_its_row_and_column(operands, monkeypatch):
    a, b = whole_numbers(35, 37), whole_numbers(37, 33)
    a[34, 36], a[3, 0], b[36, 32] = np.inf, np.nan, -np.inf
    assert_same_as_op_by_op(lambda: [a @ b, b.T @ a.T, a[:34, 1:36] @ b[1:36]], monkeypatch)


def test_weights_are_read_before_they_are_written(operands):
    w = whole_numbers(40, 40)
    expected = (w.double() @ w.double()).bfloat16()
    assert gradcore.equal(gradcore.compile(lambda: (w @ w, w.zero_())[0])(), expected)


def test_an_operand_with_more_digits_is_not_rounded(operands):
    a, b = whole_numbers(40, 40), whole_numbers(40, 41).float() + 2**-10
    found = gradcore.compile(lambda: [a.float() @ b, F.pad(a.float(), (0, 0, 1, 0), value=2**-10 + 1) @ a.float()])()
    np.testing.assert_array_equal(found[0].numpy(), a.double().numpy() @ b.double().numpy())
    np.testing.assert_array_equal(found[1][0].numpy(), a.double().numpy().sum(0) * (2**-10 + 1))
    assert operands == ["float32"] * 2


@pytest.mark.parametrize("dropout", [0, 0.25])
def test_attention_multiplies_in_bfloat16_and_stays_near_float64(dropout, operands):
    values = [gradcore.tensor(x).bfloat16() for x in np.random.default_rng(0).normal(size=(4, 2, 3, 130, 16))]

    def passes(dtype):
        gradcore.manual_seed(0)
        inputs = [x.to(dtype).detach().requires_grad_() for x in values[:3]]
        out = F.scaled_dot_product_attention(*inputs, dropout_p=dropout, is_causal=True)
        return [out.detach(), *gradcore.autograd.grad(out, inputs, values[3].to(dtype))]

    found = gradcore.compile(passes)(gradcore.bfloat16)
    assert set(operands) == {"bfloat16"}
    for actual, exact in zip(found, passes(gradcore.float64), strict=True):
        assert (actual - exact).abs().max() < 2**-7 * exact.abs().max()


@pytest.mark.parametrize("prepare", [lambda function: function, gradcore.compile], ids=["plain", "compile"])
def test_attention_has_a_second_derivative(prepare):
    values = gradcore.tensor(np.random.default_rng(0).normal(size=(2, 5, 8))).bfloat16()

    def second(dtype):
        x = values.to(dtype).detach().requires_grad_()
        (first,) = gradcore.autograd.grad(F.scaled_dot_product_attention(x, x, x).sum(), x, create_graph=True)
        return gradcore.autograd.grad(first.square().sum(), x)[0]

    found, exact = prepare(second)(gradcore.bfloat16), second(gradcore.float64)
    assert (found - exact).abs().max() < 2**-5 * exact.abs().max()


def test_the_bits_do_not_depend_on_the_threads(operands):
    a, b = (gradcore.tensor(x).bfloat16() for x in np.random.default_rng(0).normal(size=(2, 600, 600)))
    step, before, found = gradcore.compile(lambda: [a @ b, a[:40] @ b]), gradcore.get_num_threads(), []
    try:
        for threads in (1, 3):
            gradcore.set_num_threads(threads)
            found.append(step())
    finally:
        gradcore.set_num_threads(before)
    assert all(map(gradcore.equal, *found))


@pytest.mark.parametrize(
    ("macros", "permitted", "expected"),
    [
        (AMX, True, True),
        (AMX, False, False),
        (AMD, False, True),
        ("__AVX512BF16__", True, False),
        ("__SSE4A__", True, False),
    ],
)
def test_the_instructions_are_used_only_where_they_are_quicker(macros, permitted, expected, monkeypatch):
    monkeypatch.setattr(bfloat16, "_may_use_tiles", lambda: permitted)
    assert bfloat16.is_quicker.__wrapped__(macros) is expected
