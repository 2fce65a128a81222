"""Short programs at the corners of PyTorch's behaviour. Each gives PyTorch's values, or raises and says why."""

import warnings
from math import inf, nan

import numpy as np
import pytest

import gradcore


def with_gradients(t, function, *values):
    leaves = [t.tensor(value, requires_grad=True) for value in values]
    result = function(*leaves)
    result.sum().backward()
    return [result, *(x.grad for x in leaves)]


def grid(t, *shape):
    return t.arange(1.0, np.prod(shape) + 1).reshape(shape).clone()


def small(t):
    """Bytes, whose sums and products do not fit a byte."""
    return t.tensor([200, 100, 1], dtype=t.uint8)


VALUES = {
    "bincount of booleans": lambda t: t.bincount(t.tensor([0, 0, 0, 1]), t.tensor([True, True, True, False])),
    "bincount of bytes": lambda t: t.bincount(t.tensor([0, 0, 1]), small(t)),
    "einsum of bytes": lambda t: [t.einsum(e, *[small(t)] * (e.count(",") + 1)) for e in ("i->", "i,j->", "i,j->i")],
    "einsum of booleans": lambda t: t.einsum("i->", small(t) > 1),
    "sum_to_size of bytes": lambda t: [small(t).sum_to_size(1), (small(t) > 1).sum_to_size(1)],
    "alpha on bytes": lambda t: [t.add(t.zeros(3), small(t), alpha=2), t.sub(t.zeros(3).long(), small(t), alpha=2)],
    "alpha on booleans": lambda t: t.add(small(t) > 1, small(t) > 100, alpha=2),
    "addcmul of bytes": lambda t: t.addcmul(t.zeros(3), small(t), small(t), value=2),
    "addcdiv of bytes": lambda t: t.addcdiv(t.zeros(3), small(t), t.ones(3), value=2),
    "any of bytes": lambda t: [small(t).any(), small(t).all(0)],
    "no dimensions": lambda t: [t.ones(1, 1).squeeze(()), t.eye(2).any(()), t.eye(2).all(()), t.eye(2).sum(())],
    "sizes from a shape": lambda t: [
        t.Tensor(sizes).numel()
        for shape in [t.zeros(2, 3, 4).shape]
        for sizes in (shape[1:], shape[:1] + shape[2:], (5,) + shape[2:], shape[2:] * 2, np.int64(3))  # noqa: RUF005
    ],
    "a list of mixed numbers": lambda t: [t.tensor(x) for x in ([1, np.float64(2)], [np.float32(1), 2.0], [1, 2.0])],
    "a list of tensors": lambda t: t.tensor([t.ones(1, requires_grad=True), t.zeros(1, 1), t.tensor(2)]),
    "full of a tensor": lambda t: [t.full((2,), t.tensor(1, dtype=dtype)) for dtype in (t.float64, t.int32)],
    "integer ranges": lambda t: [t.arange(2.1, -2.9, -1, dtype=t.int32), t.linspace(0.9, 4.9, 6, dtype=t.int64)],
    "round to thousands": lambda t: t.tensor([2500.0, 3500.0]).round(decimals=-3) == t.tensor([2000, 4000]),
    "a NumPy function": lambda t: np.exp(grid(t, 3)).std(),
    "truncated division by zero": lambda t: with_gradients(
        t, lambda a, b: t.div(a, b, rounding_mode="trunc"), [1.0, inf], [0.0, 2.0]
    ),
    "fmod at its edges": lambda t: with_gradients(t, t.fmod, [1.0, -5.0, inf, 1.0], [0.0, 2.0, 1.0, inf]),
    "logit outside": lambda t: with_gradients(t, t.logit, [2.0, -1.0, 0.0, 0.25]),
    "logit with eps": lambda t: with_gradients(t, lambda p: p.logit(0.2), [2.0, 0.1, 0.25]),
    "lerp from infinity": lambda t: with_gradients(t, t.lerp, [1.0, inf], [inf, 1.0], [0.0, 1.0]),
    "median among ties": lambda t: with_gradients(t, t.median, [1.0, 1.0, 1.0, 2.0]),
    "median of nothing": lambda t: t.zeros(0).median(),
    "a draw's gradient": lambda t: with_gradients(t, lambda p: t.bernoulli(p) + t.normal(p, 0.0), [0.0, 1.0]),
    "a short vector's cosine": lambda t: with_gradients(
        t, lambda x: t.nn.functional.cosine_similarity(x, grid(t, 1, 2), eps=1.0), [[0.3, 0.1]]
    ),
    "kl_div at a target of 0": lambda t: with_gradients(
        t, lambda x, y: t.nn.functional.kl_div(x, y, reduction="sum"), [-1.0, -2.0], [0.0, 0.5]
    ),
    "a certain prediction": lambda t: with_gradients(t, t.nn.functional.binary_cross_entropy, [0.0, 1.0], [1.0, 1.0]),
}


def program(function):
    VALUES[function.__name__.replace("_", " ")] = function
    return function


# Views


VIEWS = {
    "diagonal": lambda t, x: x.diagonal(),
    "diagonal of a transpose": lambda t, x: x.t().diagonal(1),
    "diagonal of a slice": lambda t, x: x[::2, 1:].diagonal(-1),
    "diagonal of distant dimensions": lambda t, x: x.view(2, 5, 2).diagonal(0, 2, 0),
    "an empty diagonal": lambda t, x: x.diagonal(7),
    "windows": lambda t, x: x.unfold(0, 2, 2),
    "windows with gaps": lambda t, x: x.t()[1:].unfold(0, 1, 2),
    "patches": lambda t, x: x.unfold(0, 2, 2).unfold(1, 2, 3),
    "some overlapping windows": lambda t, x: x.unfold(1, 2, 1)[1:, ::2],
    "diagonal of windows": lambda t, x: x.unfold(1, 3, 1).diagonal(0, 0, 2)[0],
    "einsum's transpose": lambda t, x: t.einsum("ij->ji", x),
    "einsum's diagonal": lambda t, x: t.einsum("ii->i", x[:, :4]),
    "Tensor of a tensor": lambda t, x: t.Tensor(x),
    "FloatTensor of a tensor": lambda t, x: t.FloatTensor(x),
    "a 0-d array as an index": lambda t, x: x[np.array(1)],
}


def shows_its_base(view):
    def run(t):
        x = grid(t, 4, 5)
        shown = view(t, x)
        shown.mul_(grid(t, *shown.shape))
        x.add_(1)
        return x, shown

    return run


def carries_gradients(view):
    def changed_through(t, x):
        y = x * x
        view(t, y).mul_(view(t, x))
        return (y * grid(t, 4, 5)).sum() + view(t, y).square().sum()

    return lambda t: with_gradients(t, lambda x: changed_through(t, x), (grid(t, 4, 5) / 10).tolist())


VALUES |= {f"writing to {name}": shows_its_base(view) for name, view in VIEWS.items()}
VALUES |= {f"gradients through {name}": carries_gradients(view) for name, view in VIEWS.items()}


@program
def overlapping_windows(t):
    x = grid(t, 7)
    x[1:].unfold(0, 3, 2).fill_(0)
    return x, with_gradients(t, lambda x: x.unfold(1, 3, 1).unfold(0, 2, 1) ** 2, grid(t, 3, 5).tolist())


@program
def an_array_given_to_tensor_is_shared(t):
    array = np.ones(2, np.float32)
    x = t.Tensor(array)
    array[0] = 5
    return x


@program
def a_row_with_spare_dimensions_is_assigned(t):
    x = grid(t, 2, 3)
    x[[1]] = t.ones(1, 1, 3)
    return x


@program
def an_activation_in_place(t):
    x = t.tensor([-1.0])
    return t.nn.LeakyReLU(0.1, inplace=True)(x) + x


# Autograd


def retained(change):
    def run(t):
        w = t.tensor([2.0, 1.0], requires_grad=True)
        h = w * 1
        view = h[:1]
        for x in (h, view):
            x.retain_grad()
        change(h)
        (2 * h.sum() + 3 * view.sum()).backward()
        return h.grad, view.grad, w.grad

    return run


VALUES |= {
    "retain_grad, then a change": retained(lambda h: h.mul_(4)),
    "retain_grad, then a change to a part": retained(lambda h: h[0].mul_(4)),
    "retain_grad, then a hook": retained(lambda h: h.register_hook(lambda grad: grad * 5)),
    "retain_grad twice": retained(lambda h: h.mul_(4).retain_grad()),
}


@program
def leaving_inference_mode(t):
    with t.no_grad(), t.inference_mode(False):
        return t.is_grad_enabled()


# Modules and optimizers


def with_grad(t, value=1.0):
    p = t.ones(1)
    p.grad = t.full((1,), value)
    return p


@program
def a_parameter_as_a_buffer(t):
    holder, p = t.nn.Module(), t.nn.Parameter(t.ones(2))
    holder.register_buffer("tied", p)
    (holder.tied * 3 + p).sum().backward()
    return p.grad, len(list(holder.parameters())), len(holder.state_dict())


@program
def converting_a_module_leaves_a_given_buffer(t):
    weight = t.ones(2)
    return weight, t.nn.CrossEntropyLoss(weight).double().weight


@program
def clipping_a_parameter_twice(t):
    p = with_grad(t, 4.0)
    return t.nn.utils.clip_grad_norm_([p, p], 1.0), p.grad


@program
def whatever_has_a_gradient_is_stepped(t):
    p = with_grad(t)
    t.optim.SGD([p], lr=0.5).step()
    return p


@program
def a_group_is_the_users_own_dict(t):
    group = {"params": with_grad(t)}
    optimizer = t.optim.SGD([group], lr=1.0)
    group["lr"] = 0.25
    optimizer.step()
    return group["params"]


@program
def momentum_that_is_supplied_and_then_dropped(t):
    p = with_grad(t)
    optimizer = t.optim.SGD([p], lr=1.0, momentum=0.5, dampening=0.25)
    for buffer in (t.full((1,), 3.0), None):
        optimizer.state[p]["momentum_buffer"] = buffer
        optimizer.step()
        optimizer.step()
    return p


@program
def a_schedule_moves_a_rate_that_is_a_tensor(t):
    rate = t.tensor(1.0)
    t.optim.lr_scheduler.StepLR(t.optim.SGD([with_grad(t)], lr=rate), 1, 0.5).step()
    return rate


def leaves(result):
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in leaves(item)]
    return [result.detach().numpy() if hasattr(result, "detach") else np.asarray(result)]


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("compiled", [False, True], ids=["plain", "compile"])
def test_it_gives_pytorchs_values(name, compiled, torch, request):
    run = VALUES[name]
    with warnings.catch_warnings(action="ignore"):
        expected = leaves(run(torch))
    if compiled:
        request.getfixturevalue("compiler")
        run = gradcore.compile(run)
    for ours, theirs in zip(leaves(run(gradcore)), expected, strict=True):
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=1e-5)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)


@pytest.mark.parametrize("name", [name for name in VIEWS if "Tensor" not in name])
def test_views_are_the_same_on_every_device(name, target):
    def run(device):
        x = (grid(gradcore, 4, 5).to(device) / 10).requires_grad_()
        y = x * x
        VIEWS[name](gradcore, y).mul_(VIEWS[name](gradcore, x))
        y.square().sum().backward()
        return y, x.grad

    np.testing.assert_allclose(leaves(target.prepare(run)(target.device)), leaves(run("cpu")), rtol=1e-5)


REFUSALS = {
    "division by 0": (lambda x: x.long() // 0, "divided by zero"),
    "division by a computed 0": (lambda x: 7 // (x.long() - 2), "divided by zero"),
    "a remainder by 0": (lambda x: x.long() % (x.long() - 2), "divided by zero"),
    "fmod by 0": (lambda x: x.long().fmod(0), "divided by zero"),
    "truncated division by 0": (lambda x: x.long().div(0, rounding_mode="trunc"), "divided by zero"),
    "a NumPy function of a tracked tensor": (lambda x: np.fft.fft(x.requires_grad_()), "lose.*gradient"),
    "a ufunc of a tracked tensor": (lambda x: np.spacing(x.requires_grad_() * 2), "lose.*gradient"),
    "a NumPy function of tracked tensors": (lambda x: np.mean(list(x.requires_grad_())), "lose.*gradient"),
    "a comparison that would wrap": (lambda x: x.byte() < 256, "uint8 cannot hold"),
    "a number that would wrap": (lambda x: gradcore.tensor([300], dtype=gradcore.uint8), "uint8 cannot hold"),
    "a fractional alpha": (lambda x: x.long().add(1, alpha=0.5), "cannot scale int64"),
    "a write to overlapping windows": (lambda x: x.repeat(2).unfold(0, 2, 1).add_(1), "overlapping windows"),
    "NaN as a probability": (lambda x: gradcore.nn.BCELoss()(x * nan, x * 0), "got NaN"),
    "a group's own accumulator": (
        lambda x: gradcore.optim.Adagrad([{"params": x, "initial_accumulator_value": 1}]),
        "for all groups",
    ),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_it_raises_where_it_has_not_pytorchs_value(name, target):
    run, message = REFUSALS[name]
    with pytest.raises(gradcore.GradcoreError, match=message):
        target.prepare(run)(target.tensor([1.0, 2.0])).tolist()


def test_a_view_made_without_gradients_refuses_history():
    base, w = gradcore.ones(2, 2), gradcore.ones(2, requires_grad=True)
    with gradcore.no_grad():
        row = base[0]
    for write in (lambda: row.mul_(w), lambda: row[:1].copy_(w[:1])):
        with pytest.raises(gradcore.AutogradError, match="view made under no_grad"):
            write()
    assert row.mul_(2).tolist() == base[0].tolist() == [2, 2]
