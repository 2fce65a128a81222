"""New tensors, random draws and changes in place."""

from tests.cases import Case, between, booleans, exactly, normal
from tests.tables.ops import ANY, SMALL, UNIT, function


def made(name, *args, random=False, **options):
    """The input only says which device to use."""
    call = name.partition("/")[0]
    return Case(name, lambda lib, x: getattr(lib, call)(*args, device=x.device, **options), ANY, random=random)


def changed(name, others=(), *args, start=ANY, random=False, **options):
    """A row that calls an in-place method on a copy of its first input."""

    def run(lib, x, *tensors):
        return getattr(x.clone(), name)(*tensors, *args, **options)

    return Case(f"Tensor.{name}", run, (*start, *others), random=random)


def change_through_view(lib, x, y):
    z = x * 2
    whole = z.view(-1)
    z.T[1:].mul_(y)
    return z, whole


def change_by_operators(lib, x, y):
    z = x * 1
    z += y
    z *= y
    z /= 3
    z **= 2
    z -= y
    return z


CREATION = [
    made("tensor", [[1, 2.5], [3, 4]]),
    made("as_tensor", [True, False]),
    made("asarray", [1, 2]),
    made("zeros", 2, 3),
    made("ones", size=(2, 3), dtype=bool),
    made("full", (2,), 7),
    made("empty", 2, 0),
    made("eye", 3, 4),
    made("arange", 5),
    made("arange/fractions", 1, -1, -0.3),
    made("linspace", -1, 2, 7),
    made("logspace", -3, 1, 5),
    made("scalar_tensor", 2),
    made("tril_indices", 3, 4, 1),
    made("triu_indices", 3, 4, 1),
    function("fill", SMALL, 2),
    function("zeros_like", ANY),
    function("ones_like", (booleans(3),)),
    function("full_like", ANY, 2),
    function("empty_like", (normal(0, 2),)),
    function("Tensor.new_zeros", ANY, 2, 3),
    function("Tensor.new_ones", ANY, (2,)),
    function("Tensor.new_full", ANY, (2,), 3),
    function("Tensor.new_empty", ANY, 0),
    function("Tensor.new_tensor", ANY, [1, 2]),
]

RANDOM = [
    made("rand", 3, 4, random=True),
    made("randn", size=(3, 4), random=True),
    made("randint", -3, 9, (3, 4), random=True),
    made("randperm", 9, random=True),
    made("normal", 1.0, 2.0, (3, 4), random=True),
    function("rand_like", ANY, random=True),
    function("randn_like", ANY, random=True),
    function("randint_like", ANY, 5, random=True),
    function("bernoulli", (between(0, 1, 20),), random=True, constant=(0,)),
    function("multinomial", (between(0, 1, 3, 7),), 4, random=True),
    function("multinomial/replaced", (between(0, 1, 3, 7),), 9, True, random=True),
    changed("uniform_", (), -1, 2, random=True),
    changed("normal_", (), std=0.1, random=True),
    changed("bernoulli_", (), 0.3, random=True),
    changed("random_", (), 5, random=True),
    *(
        changed(name, (), 0.4, start=SMALL, random=True)
        for name in ("exponential_", "geometric_", "cauchy_", "log_normal_")
    ),
]

IN_PLACE = [
    changed("add_", (normal(7),), alpha=2),
    changed("copy_", (normal(7),)),
    changed("fill_", (), 2),
    changed("zero_"),
    changed("fill_diagonal_", (), 2),
    changed("clamp_", (), -0.5, 0.5, start=UNIT),
    changed("masked_fill_", (booleans(7),), 0.5),
    Case("Tensor.scatter_", lambda lib, x, i: x.clone().scatter_(1, i, 1), (*ANY, exactly([[2], [0], [6]]))),
    Case("Tensor.mul_/view", change_through_view, (normal(4, 3), normal(4))),
    Case("Tensor.__iadd__", change_by_operators, (*ANY, normal(7))),
]

CASES = [*CREATION, *RANDOM, *IN_PLACE]
