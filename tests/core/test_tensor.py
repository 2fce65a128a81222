import copy
import pickle

import array_api_strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices

import gradcore
from gradcore import tensor
from gradcore.core.layout import dense


def test_tensor_copies_and_asarray_shares():
    source = np.zeros(2)
    copied, shared = tensor(source), gradcore.asarray(source)
    source += 1
    assert (copied.tolist(), shared.tolist(), shared.dtype) == ([0, 0], [1, 1], gradcore.float64)
    assert shared.array is source
    assert np.shares_memory(np.from_dlpack(shared), source)


def test_a_tensor_computes_in_its_own_library():
    array = array_api_strict.ones(2, device=array_api_strict.Device("device1"))
    result = (gradcore.asarray(array) * 2).array
    assert (type(result), result.device) == (type(array), array.device)
    with pytest.raises(gradcore.DeviceError, match=r"\.to\(device\)"):
        gradcore.asarray(array) + gradcore.ones(2, dtype=gradcore.float64)


def test_default_dtypes():
    assert [tensor(x).dtype for x in (1.0, 1, True)] == [gradcore.float32, gradcore.int64, gradcore.bool]
    assert (tensor([1.0]) * np.sqrt(2.0)).dtype is gradcore.float32
    gradcore.set_default_dtype(gradcore.float64)
    assert gradcore.nn.Linear(1, 1)(tensor([0.1])).dtype is gradcore.float64


@pytest.mark.parametrize("make", [tensor, gradcore.asarray])
def test_an_unknown_dtype_is_refused_by_name(make):
    with pytest.raises(gradcore.DTypeError, match="complex64"):
        make(np.ones(2, "complex64"))


def test_views_share_memory_on_every_backend(device):
    x = gradcore.zeros(2, 3, device=device)
    column, flat = x.T[1], x.view(-1)
    column += 1
    flat[0] = 5
    assert (x.tolist(), column.tolist()) == ([[5, 1, 0], [0, 1, 0]], [1, 1])


@pytest.mark.parametrize("through", [lambda x: x, lambda x: x[:], lambda x: x.detach()])
def test_backward_after_an_in_place_change_raises(target, through):
    x = target.tensor([2.0], requires_grad=True)

    def step():
        y = (x * x).sum()
        with gradcore.no_grad():
            through(x).fill_(7)
        y.backward()

    with pytest.raises(gradcore.AutogradError, match="changed in place"):
        target.prepare(step)()


def test_autograd_does_not_notice_a_write_through_data(target):
    def step(x):
        y = (x * x).sum()
        x.data.fill_(7)
        y.backward()

    x = target.tensor([2.0], requires_grad=True)
    target.prepare(step)(x)
    assert x.grad.tolist() == [14]


def test_backward_after_an_optimizer_step_raises():
    x = tensor([2.0], requires_grad=True)
    y = (x * x).sum()
    y.backward(retain_graph=True)
    gradcore.optim.AdamW([x]).step()
    with pytest.raises(gradcore.AutogradError, match="changed in place"):
        y.backward()


def test_a_gradient_s_memory_is_reused_unless_it_was_kept(device):
    x = tensor([1.0, 2.0], device=device, requires_grad=True)
    for _ in range(2):
        (x * x + x).sum().backward()
    buffer = x.grad
    assert buffer.tolist() == [6, 10]
    x.grad = None
    x.sum().backward()
    assert (x.grad.tolist(), buffer.tolist()) == ([1, 1], [6, 10])
    memory, x.grad = id(x.grad._storage), None
    x.sum().backward()
    assert id(x.grad._storage) == memory


def test_a_second_backward_needs_retain_graph():
    y = tensor(1.0, requires_grad=True).exp()
    y.backward()
    with pytest.raises(gradcore.AutogradError, match="retain_graph"):
        y.backward()


def test_a_long_chain_needs_no_recursion():
    x = y = tensor(1.0, requires_grad=True)
    for _ in range(20_000):
        y = y + 1
    y.backward()
    del y
    assert x.grad.item() == 1


def test_grad_modes():
    x = tensor(1.0, requires_grad=True)

    @gradcore.no_grad()
    def generate():
        yield x * 2

    with gradcore.no_grad():
        assert not (x * 2).requires_grad
        with gradcore.enable_grad():
            assert (x * 2).requires_grad
    with gradcore.set_grad_enabled(False):
        assert not gradcore.is_grad_enabled()
    assert [(y.requires_grad, gradcore.is_grad_enabled()) for y in generate()] == [(False, True)]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent(device, duplicate):
    x = gradcore.nn.Parameter(gradcore.ones(2, device=device))
    y = duplicate(x)
    y.data.zero_()
    assert (type(y), y.device, y.requires_grad, x.tolist()) == (type(x), x.device, True, [1, 1])


def test_random_numbers_are_uniform_and_independent():
    a, b = gradcore.rand(100_000).numpy(), gradcore.rand(100_000).numpy()
    counts = np.histogram2d(a, b, 10, [[0, 1]] * 2)[0], np.histogram2d(a[1:], a[:-1], 10, [[0, 1]] * 2)[0]
    assert all(50 < ((table - 1000) ** 2 / 1000).sum() < 160 for table in counts)  # Chi-squared, 99 degrees.
    state, expected = gradcore.get_rng_state(), gradcore.randn(3).tolist()
    gradcore.set_rng_state(state)
    assert gradcore.randn(3).tolist() == expected


@given(st.data(), array_shapes(max_dims=4, max_side=4))
def test_layouts_agree_with_numpy(data, shape):
    positions = np.arange(np.prod(shape)).reshape(shape)
    order = data.draw(st.permutations(range(len(shape))))
    key = data.draw(basic_indices(positions.transpose(order).shape, allow_newaxis=True))
    key = key if isinstance(key, tuple) else (key,)
    expected, layout = np.asarray(positions.transpose(order)[key]), dense(shape).permute(order).index(key)
    for candidate in (layout, layout.merged(), layout.reshape(tuple(data.draw(st.permutations(layout.shape))))):
        if candidate is not None:
            found = [candidate.offset + np.dot(at, candidate.strides) for at in np.ndindex(candidate.shape)]
            assert found == expected.ravel().tolist()


@pytest.mark.parametrize("wrap", [gradcore.tensor, gradcore.asarray, gradcore.as_tensor, gradcore.Tensor])
def test_layers_take_what_was_made_from_a_pytorch_tensor(wrap, torch):
    theirs = torch.ones(2, requires_grad=True)
    ours = wrap(theirs)
    assert gradcore.nn.Linear(2, 1)(ours).shape == (1,)
    ours.add_(1)
    assert theirs.tolist() == ([2, 2] if wrap in (gradcore.asarray, gradcore.as_tensor) else [1, 1])


def test_a_state_of_pytorchs_narrow_floats_loads(torch):
    layer = gradcore.nn.LayerNorm(1)
    layer.load_state_dict({"weight": torch.full((1,), 1.5).bfloat16(), "bias": torch.full((1,), 2.5).half()})
    assert (layer.weight.item(), layer.bias.item()) == (1.5, 2.5)


def test_a_list_of_pytorch_tensors_is_read(torch):
    assert gradcore.tensor([torch.ones(2), torch.zeros(2)]).tolist() == [[1, 1], [0, 0]]


def test_a_negative_stride_is_never_exported(torch):
    backwards = gradcore.from_numpy(np.arange(3.0)[::-1])
    assert np.from_dlpack(backwards).strides == (8,)  # PyTorch would abort on another.
    assert torch.from_dlpack(backwards).tolist() == [2, 1, 0]
    with pytest.raises(BufferError, match="negative stride"):
        backwards.__dlpack__(copy=False)


def test_a_temporary_refuses_an_export_that_may_not_copy():
    with gradcore.Arena(1 << 10).scope():
        temporary = gradcore.ones(2) + 1
        with pytest.raises(BufferError, match="arena"):
            temporary.__dlpack__(copy=False)
        with pytest.raises(ValueError, match="arena"):
            np.asarray(temporary, copy=False)
        assert np.from_dlpack(temporary).tolist() == [2, 2]


def test_the_array_of_a_diagonal_or_of_windows_shares_memory():
    x = gradcore.zeros(3, 3)
    x.t()[1:].diagonal().numpy()[:] = 1
    assert x.tolist() == [[0, 1, 0], [0, 0, 1], [0, 0, 0]]
    assert np.shares_memory(x.t().unfold(0, 2, 1).numpy(), x.numpy())
