"""Ops that need values at once. They split a compiled function, so tests/ops/test_linalg.py runs them apart."""

import numpy as np

from tests.cases import Case, normal
from tests.tables.ops import function
from tests.tables.scatters import EACH, along


def regular(rng):
    return rng.normal(size=(2, 3, 3)) / 2 + 2 * np.eye(3)


def of_symmetric(name, call):
    """Gradients are for changes that keep the matrix symmetric."""
    return Case(name, lambda lib, x, *rest: call(lib, x @ x.mT, *rest), (regular,))


def unsigned(results):
    """What is left of vectors whose signs are the library's choice."""
    return [x.square() for x in results]


SQUARE, SYSTEM = (regular,), (regular, normal(3, 2))
TALL, WIDE = (normal(2, 4, 3),), (normal(2, 4),)

ROWS = [
    *(function(name, SQUARE) for name in ("inverse", "linalg.inv", "det", "slogdet", "logdet", "matrix_exp")),
    function("matrix_power", SQUARE, -3),
    function("linalg.solve", SYSTEM),
    function("linalg.solve/vectors", (regular, normal(2, 3))),
    Case("linalg.solve/shared", lambda lib, a, b: lib.linalg.solve(a[0], b, left=False), (regular, normal(2, 4, 3))),
    function("linalg.solve_triangular", SYSTEM, upper=True),
    function("linalg.solve_triangular/unit", SYSTEM, upper=False, unitriangular=True),
    Case("cholesky_solve", lambda lib, a, b: lib.cholesky_solve(b, a.tril()), SYSTEM),
    Case("cholesky_inverse", lambda lib, a: lib.cholesky_inverse(a.triu(), upper=True), SQUARE),
    Case("linalg.tensorinv", lambda lib, a: lib.linalg.tensorinv(a[0, None], 2), SQUARE),
    Case("linalg.tensorsolve", lambda lib, a, b: lib.linalg.tensorsolve(a[0, :, None], b[:, 0]), SYSTEM),
    of_symmetric("cholesky", lambda lib, a: lib.cholesky(a, upper=True)),
    of_symmetric("linalg.cholesky", lambda lib, a: lib.linalg.cholesky(a)),
    of_symmetric("linalg.cholesky_ex", lambda lib, a: lib.linalg.cholesky_ex(a)),
    of_symmetric("linalg.eigh", lambda lib, a: unsigned(lib.linalg.eigh(a))),
    of_symmetric("linalg.eigvalsh", lambda lib, a: lib.linalg.eigvalsh(a, "U")),
    function("linalg.qr", TALL),
    function("qr", WIDE),
    Case("linalg.svd", lambda lib, a: unsigned(lib.linalg.svd(a, full_matrices=False)), TALL),
    Case("svd", lambda lib, a: unsigned(lib.svd(a)), WIDE),
    *(function(f"linalg.{name}", TALL) for name in ("svdvals", "pinv", "matrix_rank", "cond")),
    function("pinverse", WIDE),
    Case("linalg.lstsq", lambda lib, a, b: lib.linalg.lstsq(a, b).solution, (*TALL, normal(2, 4, 2))),
    Case("linalg.norm/matrices", lambda lib, a: [lib.linalg.norm(a, p) for p in ("nuc", 2, -2)], WIDE),
    along("scatter_reduce/prod", EACH, "prod"),
]
