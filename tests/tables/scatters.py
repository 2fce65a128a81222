"""Writing by index, and further products of matrices."""

from tests.cases import Case, exactly, normal
from tests.tables.ops import SMALL, SMALL_PAIR, function


def along(name, inputs, *args, **options):
    """A row whose arguments are a tensor, dimension 1, and more tensors."""
    call = name.partition("/")[0]
    return Case(name, lambda lib, x, *rest: getattr(lib, call)(x, 1, *rest, *args, **options), inputs)


EACH = (normal(2, 3), exactly([[2, 0, 2, 2], [1, 1, 0, 1]]), normal(2, 4))
SLICES = (normal(2, 3), exactly([2, 0, 2]), normal(2, 3))

SCATTERS = [
    *(along(f"scatter_reduce/{how}", EACH, how) for how in ("sum", "amax")),
    *(along(f"scatter_reduce/{how}", EACH, how, include_self=False) for how in ("mean", "amin")),
    along("index_reduce", SLICES, "mean"),
    along("index_copy", (normal(2, 3), exactly([2, 0]), normal(2, 2))),
    Case("index_put", lambda lib, x, i, v: lib.index_put(x.T, (i,), v.T, accumulate=True), SLICES),
    Case("index_put_", lambda lib, x, i, v: lib.index_put_(x * 1, (i // 2, i), v[0], accumulate=True), SLICES),
    function("put", EACH, accumulate=True),
    function("take", EACH[:2]),
    function("masked_scatter", (normal(2, 3), exactly([True, False, True]), normal(5))),
    function("select_scatter", SMALL_PAIR, 0, 1),
    function("slice_scatter", (normal(2, 3), normal(2, 2)), 1, None, None, 2),
    function("diagonal_scatter", (normal(2, 3), normal(2)), 1),
    function("unravel_index", EACH[1:2], (2, 2)),
    function("combinations", (normal(4),)),
    function("cartesian_prod", (normal(2), normal(3))),
]

BATCHES = (normal(3, 2), normal(2, 3, 4), normal(2, 4, 2))

PRODUCTS = [
    *(function(name, BATCHES, beta=0.5, alpha=2) for name in ("baddbmm", "addbmm")),
    function("addmv", (normal(2), *SMALL_PAIR), beta=2),
    function("addr", (*SMALL, normal(2), normal(3)), alpha=2),
    function("tensordot", BATCHES[1:], ([2, 0], [1, 0])),
    *(function(name, SMALL_PAIR) for name in ("inner", "kron", "block_diag", "linalg.vecdot")),
    function("vdot", (normal(3), normal(3))),
    function("cross", (normal(3, 2), normal(3, 1)), dim=0),
    function("linalg.cross", (*SMALL, normal(1, 3))),
    Case("diag_embed", lambda lib, x: (lib.diag_embed(x, 1), x.diag_embed(-2, 0, 2)), SMALL),
    *(function(name, SMALL) for name in ("diagflat", "linalg.diagonal", "linalg.vander")),
    Case("linalg.multi_dot", lambda lib, x, v: lib.linalg.multi_dot([v, x.T, x, x.T]), SMALL_PAIR),
    Case("linalg.matrix_norm", lambda lib, x: [lib.linalg.matrix_norm(x, p) for p in ("fro", 1, -lib.inf)], SMALL),
]

CASES = [*SCATTERS, *PRODUCTS]
