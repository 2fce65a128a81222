"""What the transforms refuse, the checks of derivatives, and what the tape makes of it all."""

import numpy as np
import pytest

import gradcore
from examples import heat_equation, numpy_model
from gradcore import AutogradError, func, nn
from gradcore.autograd import Function, grad, gradcheck, gradgradcheck
from gradcore.autograd.function import once_differentiable
from gradcore.core.op import Op
from gradcore.core.tape import tapes
from tests.tape.watching import on_a_new_thread, watching_programs


def leaf(*shape):
    return gradcore.randn(*shape, dtype=gradcore.float64, requires_grad=True)


def sine(backward, **methods):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.save_for_forward(x)
        return x.sin()

    methods = {name: staticmethod(f) for name, f in {"forward": forward, "backward": backward, **methods}.items()}
    return type("Sine", (Function,), methods).apply


def by_ops(ctx, grad):
    return grad * ctx.saved_tensors[0].cos()


def by_numpy(ctx, grad):
    return gradcore.tensor(grad.numpy() * np.cos(ctx.saved_tensors[0].numpy()))


@pytest.mark.parametrize("backward", [by_numpy, once_differentiable(by_ops)])
def test_a_backward_that_leaves_autograd_has_no_derivative(backward):
    x, f = leaf(3), sine(backward)
    (first,) = grad((f(x) + x**2).sum(), x, create_graph=True)
    assert gradcore.allclose(first, x.cos() + 2 * x)
    for differentiate in (first.sum().backward, lambda: func.jvp(f, (x,), (x,))):
        with pytest.raises(AutogradError, match=r"Sine\.backward cannot be differentiated"):
            differentiate()
    assert gradcore.allclose(gradcore.autograd.functional.jacobian(f, x), x.cos().diag())
    assert gradcore.allclose(func.jacfwd(sine(backward, jvp=by_ops))(x), x.cos().diag())


def test_a_function_may_bring_its_own_vmap():
    def vmap(info, in_dims, x):
        assert (info.batch_size, in_dims) == (3, (0,))
        return f(x.T), 1

    f, x = sine(by_numpy, vmap=vmap), leaf(3, 2)
    assert gradcore.allclose(grad(func.vmap(f)(x).sum(), x)[0], x.cos())


def test_a_formula_that_cannot_be_transformed_names_its_op():
    odd = Op(lambda xp, x: xp.sinh(x), lambda xp, grad, x: grad * xp.cosh(x), name="odd")
    x = leaf(2)
    with pytest.raises(AutogradError, match=r"no derivative of the gradient of odd, which uses xp\.cosh"):
        grad(odd(x).sum(), x, create_graph=True)[0].sum().backward()
    with pytest.raises(AutogradError, match="vmap cannot batch odd"):
        func.vmap(odd)(x)


def test_an_input_changed_in_place_stops_only_the_second_derivative():
    x = leaf(4)
    y = x * 1
    loss = nn.functional.mse_loss(y, x.detach() * 0)
    y.add_(1)
    assert gradcore.allclose(grad(loss, x, retain_graph=True)[0], x / 2)
    with pytest.raises(AutogradError, match="changed in place"):
        grad(loss, x, create_graph=True)


def test_the_checks_catch_wrong_derivatives():
    x = leaf(3)
    assert gradgradcheck(sine(by_ops), x, check_fwd_over_rev=True, check_batched_grad=True)
    detached = sine(lambda ctx, grad: grad * ctx.saved_tensors[0].detach().cos())
    assert gradcheck(detached, x) and not gradgradcheck(detached, x, raise_exception=False)
    with pytest.raises(AutogradError, match="forward mode gives"):
        gradcheck(sine(by_ops, jvp=lambda ctx, tangent: tangent), x, check_forward_ad=True)


def test_anomalies_name_their_op():
    x = gradcore.zeros(2, requires_grad=True)
    with gradcore.autograd.detect_anomaly(), pytest.raises(AutogradError, match="gradient of sqrt has NaN"):
        (x.sqrt() * 0).sum().backward()
    with gradcore.autograd.set_detect_anomaly(True):
        x.exp().sum().backward()
    (x.sqrt() * 0).sum().backward()
    assert x.grad.isnan().all()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda row: row[0].item(), "item needs a tensor's values"),
        (lambda row: row if row.sum() > 0 else -row, "if tensor:"),
        (lambda row: row[row > 0], "Indexing by a mask"),
        (gradcore.nonzero, "nonzero needs"),
        (lambda row: row.repeat_interleave(row.long()), "repeat_interleave needs"),
        (lambda row, total=gradcore.zeros(3): total.add_(row), "one tensor of shape .3,. from outside"),  # noqa: B008
        (lambda row: nn.functional.dropout(row), "randomness="),
        (lambda row: BATCH_NORM(row[:, None]), "track_running_stats=False"),
        (lambda row: LINEAR(row).sum().backward(), "func.grad"),
    ],
)
def test_vmap_refuses_values_and_side_effects(function, message):
    with pytest.raises(AutogradError, match=message):
        func.vmap(function)(gradcore.randn(2, 3))
    assert gradcore.rand(2).shape == (2,)


BATCH_NORM, LINEAR = nn.BatchNorm1d(1), nn.Linear(3, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: func.vmap(gradcore.add)(x, x.T), r"sizes \[2, 3\]"),
        (lambda x: func.vmap(gradcore.add)(x, 1), "cannot map over a int"),
        (lambda x: func.vmap(gradcore.add, (0,))(x, x), "in_dims"),
        (lambda x: func.vmap(gradcore.exp, 2)(x), "dimension 2"),
        (lambda x: func.vmap(gradcore.exp, 0, None)(x), "differs by sample"),
        (lambda x: func.vmap(len)(x), "must return tensors"),
        (lambda x: func.grad(gradcore.exp)(x), "Use jacrev"),
        (lambda x: func.grad(gradcore.sum)(x.long()), "floating-point"),
        (lambda x: func.jacrev(gradcore.argmax)(x), "no derivative of a result in int64"),
        (lambda x: gradcore.autograd.forward_ad.make_dual(x, x), "with dual_level"),
        (lambda x: func.grad(gradcore.sum, 1)(x), "argnums"),
        (lambda x: func.grad(gradcore.sum, has_aux=True)(x), "pair"),
        (lambda x: func.jvp(gradcore.exp, (x,), (x.T,)), "tangent of shape"),
        (lambda x: func.jvp(gradcore.exp, (x,), (x, x)), "same keys and lengths"),
        (lambda x: func.jvp(gradcore.zeros_like, (x,), (x,), strict=True), "does not depend"),
        (lambda x: func.jacfwd(gradcore.no_grad(gradcore.exp))(x), "around the call of jacfwd"),
        (lambda x: func.functional_call(LINEAR, {"weight": x}, x, strict=True), "Missing: .'bias'"),
        (lambda x: func.stack_module_state([LINEAR, BATCH_NORM]), "one class"),
        (lambda x: gradcore.autograd.functional.hessian(gradcore.exp, x), "one element"),
        (lambda x: x.requires_grad_().sum().backward(inputs=[]), "empty"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(gradcore.GradcoreError, match=message):
        call(gradcore.randn(2, 3))


def test_forward_mode_says_where_no_grad_stops_it():
    x = leaf(3).detach()
    with pytest.warns(gradcore.GradcoreWarning, match="for a constant, unlike PyTorch"):
        _, tangent = func.jvp(lambda x: x * gradcore.no_grad(gradcore.exp)(x), (x,), (x,))
    assert gradcore.allclose(tangent, x * x.exp())


def test_functional_call_keeps_ties_and_restores_the_module():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    model[1].weight = weight = model[0].weight
    given, x = {"0.weight": gradcore.tensor([[3.0]])}, gradcore.ones(1)
    assert func.functional_call(model, given, x).item() == 9
    with pytest.raises(gradcore.ShapeError):
        func.functional_call(model, given, gradcore.ones(2))
    assert model[0].weight is model[1].weight is weight


def test_linearize_runs_the_function_once():
    calls, x = [], leaf(3).detach()
    _, push = func.linearize(lambda x: calls.append(x) or x.sin(), x)
    assert all(gradcore.allclose(push(v), x.cos() * v) for v in (x, 2 * x)) and len(calls) == 1


def test_batch_norms_can_be_made_to_suit_vmap():
    model, x = func.replace_all_batch_norm_modules_(nn.Sequential(nn.BatchNorm1d(2))), gradcore.randn(3, 4, 2)
    assert gradcore.allclose(func.vmap(model)(x)[1], model(x[1]), atol=1e-5)


def test_a_module_that_is_only_named_like_a_batch_norm_is_left_alone():
    class ConvBatchNorm(nn.Sequential):
        pass

    assert func.replace_all_batch_norm_modules_(ConvBatchNorm(nn.BatchNorm1d(2)))[0].running_mean is None


def test_randomness_is_the_same_or_different_by_level():
    def draw(x):
        return gradcore.stack(
            [gradcore.randn(50), nn.functional.dropout(x + gradcore.ones(50)), x.new_empty(50).uniform_()]
        )

    def distinct(outer, inner):
        draws = func.vmap(func.vmap(draw, randomness=inner), randomness=outer, chunk_size=2)(gradcore.zeros(3, 4))
        return [len(np.unique(kind.reshape(12, 50), axis=0)) for kind in np.moveaxis(draws.numpy(), 2, 0)]

    modes = ["same", "different"]
    assert [distinct(outer, inner) for outer in modes for inner in modes] == [[n] * 3 for n in (1, 4, 3, 12)]


def test_vmap_takes_as_many_steps_for_any_batch():
    def steps(samples):
        x = gradcore.randn(samples, 3)
        x.numpy()
        gradients = func.vmap(func.grad(lambda row: LINEAR(row).tanh().sum()))(x)
        return len(tapes.on[x._backend].position.path()), gradients.shape

    assert steps(500) == (steps(2)[0], (500, 3))


@pytest.mark.slow
@pytest.mark.parametrize("by", ["create_graph", "func"])
def test_a_plain_loop_with_second_derivatives_is_one_program(by, compiler, monkeypatch):
    monkeypatch.delenv("GRADCORE_COMPILE", raising=False)
    model = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
    optimizer = gradcore.optim.SGD(model.parameters(), lr=0.01)

    def loop():
        for step in range(12):
            inside, edge = heat_equation.random_points("cpu", 16)
            optimizer.zero_grad()
            if by == "func":
                func.vmap(func.hessian(lambda point: model(point)[0]))(inside).square().mean().backward()
            else:
                heat_equation.physics_loss(model, inside, edge).backward()
            optimizer.step()
            yield step, programs.launches

    with watching_programs() as programs:
        launches = dict(on_a_new_thread(list, loop()))
    assert len(programs.built) == 1 and launches[11] - launches[5] == 6


@pytest.mark.slow
def test_the_heat_equation_is_solved(compiler):
    assert heat_equation.train() < 0.01


@pytest.mark.slow
def test_the_numpy_model_is_fitted():
    for name, value in numpy_model.fit().items():
        np.testing.assert_allclose(value, numpy_model.TRUTH[name], atol=0.03)
