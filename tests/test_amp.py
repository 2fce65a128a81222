"""Autocast gives PyTorch's dtypes, and the scaler its steps."""

import threading

import numpy as np
import pytest

import gradcore
from gradcore import amp, nn, optim
from gradcore.core import dtypes
from tests import devices

CALLS = {
    "linear": lambda lib, F, x, w: F.linear(x, w, w[0]),
    "matmul": lambda lib, F, x, w: x @ F.linear(w, w),
    "addmm": lambda lib, F, x, w: lib.addmm(w, w, w),
    "einsum": lambda lib, F, x, w: lib.einsum("abc,cd->abd", x, w),
    "convolution": lambda lib, F, x, w: F.conv1d(x, w[..., None], w[0]),
    "attention": lambda lib, F, x, w: F.scaled_dot_product_attention(x @ w, x, x, w),
    "residual": lambda lib, F, x, w: x + F.gelu(x @ w),
    "softmax": lambda lib, F, x, w: (x @ w).softmax(1),
    "layer_norm": lambda lib, F, x, w: F.layer_norm(x @ w, (4,), w[0], w[1]),
    "batch_norm": lambda lib, F, x, w: F.batch_norm(x @ w, lib.zeros(4), lib.ones(4), w[0], w[1], True),
    "cross_entropy": lambda lib, F, x, w: F.cross_entropy(x[0] @ w, lib.arange(4)),
    "mse_loss": lambda lib, F, x, w: F.mse_loss(x @ w, x),
    "logits": lambda lib, F, x, w: F.binary_cross_entropy_with_logits(x @ w, x.sigmoid()),
    "dot": lambda lib, F, x, w: lib.mv(w, x[0, 0]).dot(w[0]),
    "vecdot": lambda lib, F, x, w: lib.linalg.vecdot(x @ w, x),
    "cosine_similarity": lambda lib, F, x, w: F.cosine_similarity(x @ w, x),
    "index_copy": lambda lib, F, x, w: (x @ w).index_copy(0, lib.tensor([1]), x[:1]),
    "float64": lambda lib, F, x, w: x.double() @ w.double(),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("half", ["bfloat16", "float16"])
def test_autocast_agrees_with_pytorch(name, half, torch):
    def outcome(lib):
        rng = np.random.default_rng(0)
        x, w = (lib.tensor(rng.normal(size=s).astype("float32"), requires_grad=True) for s in ((2, 4, 4), (4, 4)))
        with lib.amp.autocast("cpu", getattr(lib, half)):
            result = CALLS[name](lib, lib.nn.functional, x, w)
        (result * lib.tensor(rng.normal(size=tuple(result.shape)))).sum().backward()
        return result, w.grad

    for ours, theirs in zip(outcome(gradcore), outcome(torch), strict=True):
        assert f"torch.{ours.dtype.name}" == str(theirs.dtype)
        expected = theirs.detach().double().numpy()
        limit = 4 * torch.finfo(getattr(torch, half)).eps * abs(expected).max()
        np.testing.assert_allclose(ours.detach().double().numpy(), expected, rtol=0, atol=limit)


def test_recurrent_layers_follow_autocast():
    x = gradcore.ones(2, 3)
    with amp.autocast("cpu", dtypes.float16):
        assert nn.LSTM(3, 2)(x)[0].dtype is dtypes.float16
        assert nn.GRU(3, 2)(x.half(), gradcore.zeros(1, 2))[0].dtype is gradcore.float32
        assert nn.LSTM(3, 2)(nn.utils.rnn.pack_sequence([x]))[0].data.dtype is gradcore.float32


def test_a_gpu_widens_more_than_the_cpu(gpu):
    x = gradcore.full((2, 2), 3.0, device=gpu)
    with amp.autocast("cuda"):
        y = x @ x
        halves, wide = [y, y.relu(), x[0].dot(x[0]), nn.GRUCell(2, 2, device=gpu)(x)], [y.exp(), y.sum(), y.softmax(1)]
        assert (x.cpu() @ x.cpu()).dtype is gradcore.float32
    assert {each.dtype for each in halves} == {dtypes.float16}
    assert {each.dtype for each in wide} == {gradcore.float32}
    assert wide[0][0, 0].item() == pytest.approx(np.exp(18))


def test_autocast_nests_and_stays_in_its_thread():
    x, seen = gradcore.ones(2, 2), []

    def product():
        seen.append((x @ x).dtype.name)

    with amp.autocast("cpu", dtypes.float16):
        amp.autocast("cpu", enabled=False)(product)()
        (thread := threading.Thread(target=product)).start()
        thread.join()
        product()
    product()
    assert seen == ["float32", "float32", "float16", "float32"]


def test_a_custom_function_chooses_its_precision():
    seen = []

    class Square(gradcore.autograd.Function):
        @staticmethod
        @amp.custom_fwd(device_type="cpu", cast_inputs=gradcore.float32)
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x @ x

        @staticmethod
        @amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append(amp.is_autocast_enabled("cpu"))
            return grad @ ctx.saved_tensors[0].T + ctx.saved_tensors[0].T @ grad

    x = gradcore.eye(2, requires_grad=True)
    with amp.autocast("cpu", dtypes.float16):
        y = Square.apply(x @ x)
        y.sum().backward()
    assert (y.dtype, seen, x.grad.tolist()) == (gradcore.float32, [False], [[4, 4], [4, 4]])


def scaled_training(lib, device="cpu", prepare=lambda function: function):
    weight = lib.nn.Parameter(lib.tensor([[0.5, -1.0], [2.0, 0.25]], device=device))
    kind, x = weight.device.type, lib.ones(1, 2, device=device)
    optimizer, scaler = lib.optim.SGD([weight], lr=0.05), lib.amp.GradScaler(kind, growth_interval=2)

    @prepare
    def step():
        optimizer.zero_grad()
        with lib.amp.autocast(kind, lib.float16):
            loss = lib.nn.functional.mse_loss(x @ weight, 0 * x)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        lib.nn.utils.clip_grad_norm_([weight], 3.0)
        scaler.step(optimizer)
        scaler.update()

    path = []
    for _ in range(12):
        step()
        path.append([scaler.get_scale(), *weight.flatten().tolist()])
    return path, scaler.state_dict()


def test_the_scaler_skips_shrinks_and_grows_as_pytorchs_does(torch):
    (path, state), (expected, expected_state) = scaled_training(gradcore), scaled_training(torch)
    np.testing.assert_allclose(path, expected, rtol=1e-5)
    assert {-1, 1} <= set(np.sign(np.diff(np.array(path)[:, 0])))
    resumed = amp.GradScaler("cpu")
    resumed.load_state_dict(expected_state)
    assert state == expected_state == resumed.state_dict()


@pytest.mark.parametrize("name", devices.marked(["numpy-compiled", "cuda", "cuda-compiled"]))
def test_gradients_overflow_alike_on_every_backend(name):
    with devices.opened(name) as target:
        path, _ = scaled_training(gradcore, target.device, target.prepare)
    np.testing.assert_allclose(path, scaled_training(gradcore)[0], rtol=1e-5)


def test_the_scale_may_exceed_the_range_of_what_it_scales():
    losses = gradcore.tensor([0.125, 0.0], dtype=dtypes.float16)
    scaled = amp.GradScaler("cpu").scale(losses)
    assert (scaled.dtype, scaled.tolist()) == (dtypes.float16, [8192, 0])


def test_the_scaler_refuses_calls_out_of_order():
    weight = nn.Parameter(gradcore.ones(1))
    optimizer, scaler = optim.SGD([weight], lr=1), amp.GradScaler("cpu")
    with pytest.raises(gradcore.StateError, match="no step"):
        scaler.update()
    scaler.scale(weight.sum()).backward()
    scaler.step(optimizer)
    for again in (scaler.step, scaler.unscale_):
        with pytest.raises(gradcore.StateError, match="already"):
            again(optimizer)
    assert weight.item() == 0


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_both_are_off_without_their_device(kind):
    if kind == "cuda" and gradcore.cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.warns(gradcore.GradcoreWarning, match="is off"):
        assert amp.GradScaler(kind).scale(x := gradcore.ones(1, 1)) is x
    with pytest.warns(gradcore.GradcoreWarning, match="is off"), amp.autocast(kind):
        assert (x @ x).dtype is gradcore.float32
