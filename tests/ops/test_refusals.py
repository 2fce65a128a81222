"""Bad arguments raise at once, with the values, and change nothing."""

import pytest

import gradcore as g

REFUSED = [
    (lambda x: x + x.T, r"broadcast \(2, 3\) and \(3, 2\)"),
    (lambda x: x @ x, r"multiply \(2, 3\) by \(2, 3\)"),
    (lambda x: x @ x.T.double(), "float32 and float64"),
    (lambda x: x.bmm(x.T), "Use matmul"),
    (lambda x: x.sum(2), "dim=2.*Use -2 to 1"),
    (lambda x: x.long().mean(), r"\.float\(\)"),
    (lambda x: x[:0].max(), "empty dimension"),
    (lambda x: x.view(4, -1), "6 elements"),
    (lambda x: x.T.view(-1), "Use reshape"),
    (lambda x: x[2], "index 2 is out of range"),
    (lambda x: x[g.tensor([0, -3])], "index -3 is out of range"),
    (lambda x: x[::-1], "flip"),
    (lambda x: x[x[0]], r"\.long\(\)"),
    (lambda x: x[x[0] > 0], r"mask of shape \(3,\)"),
    (lambda x: x.__setitem__([0, 5], 1.0), "index 5 is out of range"),
    (lambda x: x.__setitem__(x > 2, g.ones(2)), r"\(2,\)"),
    (lambda x: x[0].add_(x), r"values of shape \(2, 3\) into a tensor of shape \(3,\)"),
    (lambda x: x.long().div_(2), "int64 tensor cannot hold"),
    (lambda x: x.requires_grad_().add_(1), "no_grad"),
    (lambda x: x[0].expand(2, 3).zero_(), "expanded"),
    (lambda x: x.scatter_(1, g.tensor([[3]]), 1.0), "index 3 is out of range"),
    (lambda x: x.gather(1, g.tensor([0])), "unsqueeze"),
    (lambda x: g.cat([x, x.T]), r"\(2, 3\) and \(3, 2\)"),
    (lambda x: g.stack(x), "list or tuple"),
    (lambda x: g.where(x, x, x), "boolean"),
    (lambda x: g.exp(1.0), "takes tensors"),
    (lambda x: x.topk(4), "k=4.*0 to 3"),
    (lambda x: x.repeat(2), "count for every dimension"),
    (lambda x: g.einsum("ij,jk->ik", x, x), "sizes 3 and 2 for 'j'"),
    (lambda x: g.einsum("ij->k", x), "must be in an input"),
    (lambda x: g.einsum("i,j", x), "1 tensors"),
    (lambda x: g.linalg.norm(x[None], 2), "Use vector_norm"),
    (lambda x: x.multinomial(3).tolist(), "positive in 3"),
    (lambda x: x.multinomial(4), "replacement=True"),
    (lambda x: x.bernoulli_(1.5), "from 0 to 1"),
    (lambda x: g.randint(5, 5, (1,)), "low < high"),
    (lambda x: g.randint(300, (1,), dtype=g.uint8), "299"),
    (lambda x: g.zeros(2, -1), "negative"),
    (lambda x: g.tensor([[1], [2, 3]]), "different lengths"),
]


@pytest.mark.parametrize(("call", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_mistake_is_named(call, message):
    x = g.arange(6.0).reshape(2, 3).clone()
    with pytest.raises(g.GradcoreError, match=message):
        call(x)
    assert x.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    "call", [lambda x: x[x > 0], g.nonzero, g.unique, lambda x: x[x.argmax()].add_(1), lambda x: x.unsqueeze_(0)]
)
def test_what_needs_values_works_in_a_compiled_function(call, compiler):
    assert g.compile(lambda x: call(x * 2) + 1)(g.arange(3.0)).tolist() == (call(g.arange(3.0) * 2) + 1).tolist()
