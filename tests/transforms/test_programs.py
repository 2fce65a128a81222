"""Programs that use higher derivatives and transforms, written once and run on gradcore and on PyTorch."""

import copy

import numpy as np
import pytest

import gradcore
from gradcore.core.trees import leaves

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


class Kit:
    """A library, with seeded tensors and weights that are the same in both."""

    def __init__(self, lib, device="cpu"):
        self.lib, self.nn, self.func, self.grad, self.device = lib, lib.nn, lib.func, lib.autograd.grad, device
        self.rng = np.random.default_rng(0)

    def normal(self, *shape, grad=False):
        return self.lib.tensor(self.rng.normal(size=shape), requires_grad=grad, device=self.device)

    def filled(self, *layers):
        model = self.nn.Sequential(*layers).double().to(self.device)
        with self.lib.no_grad():
            for p in model.parameters():
                p.copy_(self.normal(*p.shape) / 2)
        return model

    def mlp(self, inputs=3, outputs=2):
        return self.filled(self.nn.Linear(inputs, 4), self.nn.Tanh(), self.nn.Linear(4, outputs))


@program
def fourth_derivative(k):
    x = k.normal(5, grad=True)
    found = [(x.sin() * x.exp() / (1 + x**2)).softmax(0)[1:].log()]
    for _ in range(4):
        found += k.grad(found[-1].square().sum(), x, create_graph=True)
    return found


@program
def gradient_penalty_through_convolutions(k):
    nn = k.nn
    critic = k.filled(
        nn.Conv2d(2, 3, 3, 2, 1), nn.BatchNorm2d(3), nn.LeakyReLU(0.2), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(3, 1)
    )
    x = k.normal(4, 2, 5, 5, grad=True)
    scores = critic(x)
    (slope,) = k.grad(scores, x, k.lib.ones_like(scores), create_graph=True)
    (slope.flatten(1).norm(dim=1) - 1).square().mean().backward()
    return [p.grad for p in critic.parameters()]


@program
def learning_to_learn(k):
    model, x, y = k.mlp(), k.normal(6, 3), k.normal(6, 2)
    weights = dict(model.named_parameters())
    for _ in range(2):
        loss = k.nn.functional.mse_loss(k.func.functional_call(model, weights, x), y)
        grads = k.grad(loss, list(weights.values()), create_graph=True)
        weights = {name: w - 0.1 * g for (name, w), g in zip(weights.items(), grads, strict=True)}
    k.func.functional_call(model, weights, x).square().sum().backward()
    return [p.grad for p in model.parameters()]


@program
def writes_in_place_and_views(k):
    x = k.normal(3, 4, grad=True)
    y = x * x
    for row in range(1, 3):
        y[row] = y[row - 1].clone().sin() * x[row]
    y.t()[1:3].mul_(x.t()[:2])
    (first,) = k.grad((y.diagonal() ** 2).sum() + y.unfold(1, 2, 1).prod(), x, create_graph=True)
    return first, k.grad(first.square().sum(), x)


@program
def hooks_and_accumulation_make_a_graph(k):
    x = k.normal(3, grad=True)
    y = x**3
    y.retain_grad()
    y.register_hook(lambda grad: grad * x)
    y.square().sum().backward(create_graph=True)
    x.sin().sum().backward(create_graph=True)
    return x.grad.clone(), y.grad.clone(), k.grad(x.grad.sum() + y.grad.sum(), x)


@program
def backward_to_chosen_inputs(k):
    a, b = k.normal(3, grad=True), k.normal(3, grad=True)
    middle = a * b
    middle.exp().sum().backward(inputs=[b, middle])
    return a.grad, b.grad, middle.grad


@program
def saturated_activations_have_finite_curvature(k):
    x = k.lib.tensor([-900.0, -1.0, 2.0, 900.0], dtype=k.lib.float64, device=k.device, requires_grad=True)
    F = k.nn.functional
    (first,) = k.grad((F.softplus(x, beta=100) + F.silu(x) + F.elu(x) + F.logsigmoid(x)).sum(), x, create_graph=True)
    (second,) = k.grad(first.sum(), x)
    assert k.lib is not gradcore or second.isfinite().all()
    return second[1:3]


@program
def per_sample_gradients(k):
    model = k.filled(k.nn.Embedding(5, 3), k.nn.LayerNorm(3), k.nn.Flatten(), k.nn.Linear(6, 4))
    tokens, labels = (k.lib.tensor(k.rng.integers(4, size=size), device=k.device) for size in [(7, 2), 7])

    def loss(weights, x, y):
        return k.nn.functional.cross_entropy(k.func.functional_call(model, weights, x[None]), y[None])

    weights = {name: p.detach() for name, p in model.named_parameters()}
    return k.func.vmap(k.func.grad_and_value(loss), (None, 0, 0))(weights, tokens, labels)


@program
def ensemble_with_batch_statistics(k):
    models = [k.filled(k.nn.Linear(3, 4), k.nn.BatchNorm1d(4), k.nn.ReLU(inplace=True)) for _ in range(3)]
    weights, buffers = k.func.stack_module_state(models)
    base, x = copy.deepcopy(models[0]), k.normal(5, 3)
    outputs = k.func.vmap(lambda *state: k.func.functional_call(base, state, x))(weights, buffers)
    outputs.square().sum().backward()
    return outputs, [w.grad for w in weights.values()], buffers


@program
def backward_through_batched_hessians(k):
    model, x = k.mlp(2, 1), k.normal(5, 2, grad=True)
    curvature = k.func.vmap(k.func.hessian(lambda point: model(point)[0]))(x)
    curvature.square().sum().backward()
    return curvature, x.grad, [p.grad for p in list(model.parameters())[:3]]


@program
def every_pair_of_transforms(k):
    func, w, x = k.func, k.normal(2, 2, grad=True), k.normal(2, 2)
    transforms = [
        func.jacrev,
        func.jacfwd,
        lambda f: func.grad(lambda x: f(x).sin().sum()),
        lambda f: lambda x: func.vmap(f, 1, -1)(k.lib.stack([x, x * x, x.cos()], 1)),
        lambda f: lambda x: func.jvp(f, (x,), (x.exp(),))[1],
    ]
    found = [outer(inner(lambda x: (x @ w).tanh() * x))(x) for outer in transforms for inner in transforms]
    return found, [k.grad(each.square().sum(), w) for each in found]


@program
def nested_derivatives_are_not_confused(k):
    return k.func.grad(lambda x: x * k.func.grad(lambda y: x + y * x)(x))(k.normal())


@program
def structures_and_aux(k):
    def f(a, rest, *, scale):
        return {"sum": a * rest["b"][0] * scale, "pair": (a.sum(), rest["b"][0].exp())}, {"aux": a + 1}

    a, rest = k.normal(2), {"b": [k.normal(3, 1)]}
    value, pull, aux = k.func.vjp(lambda *args: f(*args, scale=2), a, rest, has_aux=True)
    assert not aux["aux"].requires_grad and not value["sum"].requires_grad
    jacobians = k.func.jacrev(lambda *args: f(*args, scale=3), (0, 1), has_aux=True, chunk_size=4)(a, rest)
    return value, pull(value), aux, jacobians, k.func.jacfwd(lambda *args: f(*args, scale=3)[0], 1)(a, rest)


@program
def dimensions_chunks_and_nesting(k):
    vmap, a, b = k.func.vmap, k.normal(3, 5, grad=True), k.normal(4, 3, grad=True)
    outer = vmap(vmap(k.lib.dot, (None, 0)), (1, None), 1, chunk_size=2)(a, b)
    constant = vmap(lambda row, pair: (b * 2, row + pair["x"]), (-1, {"x": None}), (0, 1))(a, {"x": b})
    return outer, constant, k.grad(outer.sin().sum() + constant[0].sum(), [a, b])


@program
def samples_fill_a_buffer_of_their_own(k):
    w, x = k.normal(2, grad=True), k.normal(4, 3, grad=True)

    def f(row):
        out = k.lib.zeros_like(row)
        out[:2] = row[1:] * w
        out[2] = w[0]
        return out.mul_(row)

    y = k.func.vmap(f)(x)
    return y, k.grad(y.square().sum(), [w, x])


@program
def a_mapped_argument_is_changed_in_place(k):
    plain, leaf = k.normal(2, 3), k.normal(2, 3, grad=True)
    tracked = leaf * 1
    k.func.vmap(lambda a, b: (a.add_(1), b.mul_(a)), 1)(plain, tracked)
    return plain, tracked, k.grad(tracked.sum(), leaf)


@program
def functional_forms(k):
    forms, inputs, v = k.lib.autograd.functional, (k.normal(2, grad=True), k.normal(3)), (k.normal(2), k.normal(3))

    def pair(a, b):
        return a[:, None] * b.exp(), a.sum()

    def number(a, b):
        return pair(a, b)[0].sin().sum()

    hessian = forms.hessian(number, inputs, create_graph=True)
    return [
        [forms.jacobian(pair, inputs, **how) for how in ({}, {"vectorize": True, "strategy": "forward-mode"})],
        forms.jacobian(lambda a: a**2, inputs[0], strict=True),
        [forms.jvp(pair, inputs, v), forms.vjp(number, inputs), forms.hvp(number, inputs, v)],
        [forms.vhp(number, inputs, v), hessian, k.grad(hessian[0][1].sum(), inputs[0])],
        k.grad(inputs[0] ** 3, inputs[0], k.normal(4, 2), is_grads_batched=True),
    ]


@program
def users_function(k):
    class Both(k.lib.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x, w):
            return (x * w).exp(), x.sin()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs, output[0])
            ctx.save_for_forward(*inputs, output[0])

        @staticmethod
        def backward(ctx, first, second):
            x, w, out = ctx.saved_tensors
            return first * out * w + second * x.cos(), first * out * x

        @staticmethod
        def jvp(ctx, dx, dw):
            x, w, out = ctx.saved_tensors
            return out * (dx * w + dw * x), dx * x.cos()

    x, w = k.normal(2, 3), k.normal(3, grad=True)

    def f(x):
        return k.lib.mul(*Both.apply(x, w)).sum()

    mapped = k.func.vmap(f)(x)
    hessians = [outer(k.func.grad(f))(x[0]) for outer in (k.func.jacrev, k.func.jacfwd)]
    return mapped, k.grad(mapped.sum(), w), hessians, k.func.jacfwd(f)(x[0])


@program
def users_function_changes_its_argument(k):
    class ExpInPlace(k.lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x.exp_())
            ctx.save_for_backward(x)
            return x

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0]

    x = k.normal(3, grad=True)
    y = x * 2
    ExpInPlace.apply(y)
    (first,) = k.grad(y.sum(), x, create_graph=True)
    return y, first, k.grad(first.sum(), x)


@program
def forward_mode_through_overwritten_values(k):
    def f(x):
        state = x.exp()
        for _ in range(2):
            state[0] = state[0] * state[1].sin()
            state += state.cos() / 4
        return state

    def after_a_backward_pass(x):
        y = x.sin()
        (slope,) = k.grad((y * y).sum(), x, create_graph=True)
        return slope * y.mul_(2)

    x, w = k.normal(2, 3) / 4, k.normal(3, grad=True)
    moved = k.func.jvp(f, (w,), (x[0],))[1]
    with k.lib.autograd.forward_ad.dual_level():
        dual = k.lib.autograd.forward_ad.make_dual(w.detach().requires_grad_(), x[0])
        found = k.lib.autograd.forward_ad.unpack_dual(after_a_backward_pass(dual)).tangent
    return moved, found, k.func.vmap(k.func.jacfwd(k.func.jacfwd(f)))(x)


@program
def dual_tensors(k):
    forward_ad, model, x = k.lib.autograd.forward_ad, k.mlp(), k.normal(5, 3)
    with forward_ad.dual_level():
        y, tangent = forward_ad.unpack_dual(model(forward_ad.make_dual(x, k.normal(5, 3))))
        absent = forward_ad.unpack_dual(model(x)).tangent
    with k.lib.no_grad(), forward_ad.dual_level():
        duals = {name: forward_ad.make_dual(p, k.normal(*p.shape)) for name, p in model.named_parameters()}
        by_weights = forward_ad.unpack_dual(k.func.functional_call(model, duals, x))
    assert not any(each.requires_grad for each in by_weights)
    return absent, tuple(by_weights), k.grad((y * tangent).sum(), model.parameters())


@program
def hessian_of_a_polynomial_at_zero(k):
    powers, x = k.lib.arange(4.0).double(), k.normal(2) * 0
    return k.func.hessian(lambda x: (x[:, None] ** powers).sum())(x)


@program
def functions_with_keywords_and_outputs_on_ctx(k):
    class Scaled(k.lib.autograd.Function):
        @staticmethod
        def forward(x, rate=2, scale=1):
            return scale * (rate * x).exp()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.rate, ctx.output = inputs[1], output

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.rate * ctx.output, None, None

    x = k.normal(3, grad=True)
    (first,) = k.grad(Scaled.apply(x, scale=3).sum(), x, create_graph=True)
    return first, k.grad(first.sum(), x)


@program
def an_ensemble_calls_a_module_without_values(k):
    models = [k.mlp() for _ in range(2)]
    (weights, _), base = k.func.stack_module_state(models), copy.deepcopy(models[0]).to("meta")
    x = k.normal(3)
    with pytest.raises((RuntimeError, NotImplementedError), match="meta"):
        base(x).tolist()
    return k.func.vmap(lambda weights: k.func.functional_call(base, weights, x))(weights)


@program
def a_learner_puts_adapted_weights_in_its_module(k):
    layer, x = k.mlp()[0], k.normal(3)
    start = list(layer.parameters())
    for _ in range(2):
        grads = k.grad(layer(x).square().sum(), layer.parameters(), create_graph=True)
        for name, grad in zip(list(layer._parameters), grads, strict=True):
            layer._parameters[name] = layer._parameters[name] - grad / 10
    return k.grad(layer(x).square().sum(), start)


@program
def a_function_shifts_its_argument_without_saying_so(k):
    class Softmax(k.lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            x -= x.max()
            ctx.save_for_backward(y := x.softmax(0))
            return y

        @staticmethod
        def backward(ctx, grad):
            (y,) = ctx.saved_tensors
            return y * (grad - grad @ y)

    x = k.normal(3, grad=True)
    with pytest.raises(RuntimeError, match=r"in ?place"):
        Softmax.apply(x.exp())[0].backward()
    return k.grad(Softmax.apply(doubled := x * 2)[0] + doubled.square().sum(), x)


def results(run, lib, device="cpu"):
    return [None if x is None else x.detach().clone().cpu().numpy() for x in leaves(run(Kit(lib, device)))]


def assert_same(actual, expected):
    for n, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert (ours is None) == (theirs is None), n
        if ours is not None:
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9, strict=True, err_msg=f"result {n}")


each_program = pytest.mark.parametrize("run", PROGRAMS, ids=lambda run: run.__name__)


@each_program
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_agrees_with_pytorch(run, torch):
    assert_same(results(run, gradcore), results(run, torch))


@pytest.mark.slow
@pytest.mark.parametrize(
    "run", [gradient_penalty_through_convolutions, per_sample_gradients, backward_through_batched_hessians]
)
def test_every_backend_agrees(run, target):
    step = target.prepare(run)
    with gradcore.device(target.device):  # Or the layers would start on the CPU, in a program of their own.
        found = results(step, gradcore, target.device)
    assert_same(found, results(run, gradcore))
    assert not target.compiled or step.recordings == 1


@each_program
def test_a_known_tape_gives_the_same(run, monkeypatch):
    """The second time, backward passes are replayed and not walked."""
    monkeypatch.setenv("GRADCORE_COMPILE", "0")
    first = results(run, gradcore)
    for _ in range(2):
        assert_same(results(run, gradcore), first)
