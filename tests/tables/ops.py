from tests.cases import Case, between, booleans, exactly, integers, normal


def set_rows(lib, x, index, values):
    y = x * 1
    y[index] = values
    return y


def change_through_view(lib, x, y):
    z = x * 2
    whole = z.view(-1)
    z.T[1:].mul_(y)
    return z, whole


CASES = [
    Case("add", lambda lib, a, b: a + b, (normal(3, 1, 5), normal(4, 1))),
    Case("div", lambda lib, a, b: a / b, (normal(3, 5), between(1, 2, 5))),
    Case("tanh", lambda lib, x: x.tanh(), (normal(7, 9),)),
    Case("log", lambda lib, x: x.log(), (between(0.1, 9, 7, 9),)),
    Case("where", lambda lib, c, a, b: lib.where(c, a, b), (booleans(3, 4), normal(4), normal(3, 1))),
    Case("amax", lambda lib, x: x.amax((0, 2)), (normal(3, 4, 9),)),
    Case("argmax", lambda lib, x: x.argmax(1), (normal(3, 4, 9),)),
    Case("matmul/batched", lambda lib, a, b: a @ b, (normal(2, 1, 7, 5), normal(3, 5, 19))),
    Case("Tensor.__getitem__/repeats", lambda lib, x, i: x[i], (normal(3), exactly([2, 2, 0, -1]))),
    Case("Tensor.__getitem__/mixed", lambda lib, x, i: x[1:, i, None, ::2], (normal(3, 4, 5), integers(4, 2, 3))),
    Case("Tensor.__setitem__/rows", set_rows, (normal(5, 3), exactly([4, 0]), normal(3))),
    Case("Tensor.mul_/view", change_through_view, (normal(4, 3), normal(4))),
]
