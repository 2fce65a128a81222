"""Views, joins, indexing and matrices."""

from tests.cases import Case, between, booleans, exactly, integers, normal
from tests.tables.ops import ANY, CUBE, PAIR, function


def set_rows(lib, x, index, values):
    y = x * 1
    y[index] = values
    return y


def set_parts(lib, x, values, mask):
    y = x * 1
    y[1:, ::3] = values
    y[mask] = 0
    y[0] += 1
    return y


def joined(name, inputs, *args):
    return Case(name, lambda lib, *tensors: getattr(lib, name)(tensors, *args), inputs)


def einsum(equation, *shapes):
    return Case(f"einsum/{equation}", lambda lib, *xs: lib.einsum(equation, *xs), tuple(normal(*s) for s in shapes))


COLUMNS, THIN = (normal(3, 2), normal(3, 5)), (normal(3, 1, 4, 1),)
SPARSE = (normal(2, 5), exactly([[4, 0], [1, 3]]), normal(2, 2))

VIEWS = [
    function("reshape", CUBE, (6, -1)),
    function("Tensor.view", CUBE, -1, 9),
    function("permute", CUBE, (2, 0, 1)),
    function("transpose", CUBE, 0, -1),
    function("t", ANY),
    function("movedim", CUBE, 0, -1),
    function("Tensor.expand", THIN, 2, -1, 5, 4, 1),
    function("broadcast_to", THIN, (3, 2, 4, 2)),
    function("broadcast_tensors", PAIR),
    function("squeeze", THIN),
    function("unsqueeze", ANY, -2),
    function("flatten", CUBE, 1),
    Case("ravel", lambda lib, x: (lib.ravel(x), x.T.ravel()), ANY),
    function("unflatten", CUBE, 2, (3, -1)),
    function("narrow", CUBE, 2, -4, 3),
    function("select", CUBE, 1, -1),
    function("unbind", ANY),
    function("split", ANY, 3, 1),
    function("split/sizes", ANY, [1, 0, 2]),
    function("chunk", ANY, 2, dim=1),
    Case("Tensor.view_as", lambda lib, x: x.view_as(x.T), ANY),
    Case("Tensor.reshape_as", lambda lib, x: x.T.reshape_as(x), ANY),
    Case("Tensor.expand_as", lambda lib, x: x[0].expand_as(x), ANY),
    Case("Tensor.T", lambda lib, x: x.T, ANY),
    Case("Tensor.mT", lambda lib, x: x.mT, CUBE),
    function("Tensor.swapaxes", CUBE, 0, 1),
    function("meshgrid", (normal(2), normal(3), normal(4)), indexing="xy"),
]

COPIES = [
    function("clone", ANY),
    Case("Tensor.contiguous", lambda lib, x: x.T.contiguous().view(-1), ANY),
    function("flip", CUBE, (0, -1)),
    Case("Tensor.__reversed__", lambda lib, x: reversed(x), ANY),
    Case("roll", lambda lib, x: (lib.roll(x, (1, -2), (0, 1)), x.roll(4)), ANY),
    function("Tensor.repeat", ANY, 2, 1, 3),
    function("Tensor.unfold", CUBE, 1, 2, 1),
    function("tile", ANY, (2,)),
    Case("repeat_interleave", lambda lib, x: (lib.repeat_interleave(x, 2, 0), x.repeat_interleave(3)), ANY),
    *(function(f"Tensor.{name}", (between(0, 3, 9),)) for name in ("bool", "byte", "int", "long", "double")),
    function("Tensor.float", ANY, smooth=False),
    Case("Tensor.to", lambda lib, x: (x.to(lib.float64), x.to(x.device, lib.int16), x.to(int)), ANY),
    Case("Tensor.type", lambda lib, x: x.type(lib.float64), ANY),
    Case("Tensor.type_as", lambda lib, n, x: n.type_as(x), (integers(5, 3), *ANY)),
]

JOINS = [
    joined("cat", COLUMNS, 1),
    joined("concat", (normal(2), integers(5, 3))),
    joined("concatenate", COLUMNS, -1),
    joined("stack", ANY * 2, 1),
    joined("hstack", COLUMNS),
    joined("vstack", (normal(4), normal(2, 4))),
]

INDEXING = [
    Case("Tensor.__getitem__/repeats", lambda lib, x, i: x[i], (normal(3), exactly([2, 2, 0, -1]))),
    Case("Tensor.__getitem__/mixed", lambda lib, x, i: x[1:, i, None, ::2], (normal(3, 4, 5), integers(4, 2, 3))),
    Case("Tensor.__getitem__/apart", lambda lib, x, i: (x[i, :, i], x[range(3), i]), (*CUBE, integers(3, 3))),
    Case("Tensor.__getitem__/0-d", lambda lib, x, i: (x[i[0]], x[i[1], :, i]), (*CUBE, integers(3, 2))),
    Case("Tensor.__setitem__/rows", set_rows, (normal(5, 3), exactly([4, 0]), normal(3))),
    Case("Tensor.__setitem__/parts", set_parts, (*ANY, normal(3), booleans(3, 7))),
    Case("gather", lambda lib, x, i: lib.gather(x, 1, i), (*ANY, integers(7, 2, 9))),
    function("take_along_dim", (*ANY, integers(7, 1, 2)), 1),
    Case("index_select", lambda lib, x, i: lib.index_select(x, 1, i), (*CUBE, integers(4, 6))),
    Case("index_add", lambda lib, x, i, y: lib.index_add(x, 1, i, y, alpha=2), (*ANY, integers(3, 5), normal(3, 5))),
    Case(
        "index_fill",
        lambda lib, x, i: (lib.index_fill(x, 1, i, 2), x.clone().index_fill_(2, i, 0)),
        (*CUBE, exactly([0, -1, 0])),
    ),
    Case("scatter", lambda lib, x, i, y: (lib.scatter(x, 1, i, y), lib.scatter(x, 1, i, 2.0)), SPARSE),
    Case("scatter_add", lambda lib, x, i, y: lib.scatter_add(x, 1, i, y), (*ANY, integers(3, 3, 5), normal(3, 5))),
]

MATRICES = [
    function("matmul", (normal(2, 1, 7, 5), normal(3, 5, 19))),
    Case("matmul/vectors", lambda lib, m, v: (m @ v, v @ m.mT, v @ v), (normal(2, 3, 5), normal(5))),
    function("dot", (normal(5), normal(5))),
    function("mv", (*ANY, normal(7))),
    function("mm", (*ANY, normal(7, 2))),
    function("bmm", (*CUBE, normal(3, 9, 2))),
    function("addmm", (normal(2), *ANY, normal(7, 2)), beta=0.5, alpha=2),
    function("outer", (normal(3), normal(5))),
    einsum("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 1, 6, 5)),
    einsum("...ij,...j", (2, 3, 4, 5), (3, 5)),
    einsum("bn, anm, bm -> ba", (2, 5), (3, 5, 4), (2, 4)),
    einsum("iji,k->j", (3, 4, 3), (2,)),
    function("tril", CUBE, 1),
    function("triu", ANY, -1),
    function("diagonal", CUBE, 1, 2, 0),
    Case("diag", lambda lib, x: (lib.diag(x, 1), lib.diag(x[0], -1)), ANY),
    function("trace", ANY),
]

CASES = [*VIEWS, *COPIES, *JOINS, *INDEXING, *MATRICES]
