"""Tensors share memory with each other and with NumPy as in PyTorch, although their arithmetic waits."""

import copy
import pickle

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim, tensor


def tied_by_parameter(lib):
    first, second = lib.nn.Linear(3, 2, bias=False), lib.nn.Linear(2, 3, bias=False)
    second.weight = lib.nn.Parameter(first.weight.t())
    return first, second, second.weight


def tied_by_data(lib):
    first, second = lib.nn.Linear(3, 2, bias=False), lib.nn.Linear(2, 3, bias=False)
    second.weight.data = first.weight.data.t()
    return first, second, second.weight


def tied_by_buffer(lib):
    first, second = lib.nn.Linear(3, 2, bias=False), lib.nn.Identity()
    second.register_buffer("column", first.weight.detach()[:, 1])
    second.forward = lambda x: x + second.column
    return first, second, second.column


def slices_of_one_vector(lib):
    first, second, flat = lib.nn.Linear(3, 2, bias=False), lib.nn.Linear(2, 3, bias=False), lib.ones(10)
    first.weight, second.weight = lib.nn.Parameter(flat[:6].view(2, 3)), lib.nn.Parameter(flat[4:].view(3, 2))
    return first, second, flat


@pytest.mark.parametrize("tie", [tied_by_parameter, tied_by_data, tied_by_buffer, slices_of_one_vector])
def test_tied_memory_trains_as_in_pytorch(tie, prepare, torch):
    def path(lib, prepare):
        *layers, watched = tie(lib)
        model = lib.nn.Sequential(*layers)
        model[0].weight.data.copy_(lib.arange(6.0).reshape(2, 3) / 6)
        optimizer = lib.optim.SGD(model.parameters(), lr=0.05, momentum=0.5, weight_decay=0.1)

        @prepare
        def step(x):
            optimizer.zero_grad()
            model(x).sin().sum().backward()
            optimizer.step()

        return [(step(lib.full((2, 3), n / 4)), watched.tolist())[1] for n in range(6)]

    np.testing.assert_allclose(path(gradcore, prepare), path(torch, lambda step: step), atol=2e-5)


@pytest.mark.parametrize("name", ["ReLU", "ReLU6", "LeakyReLU", "ELU", "SELU", "SiLU", "Hardtanh", "Hardswish", "Mish"])
def test_an_in_place_layer_changes_its_input(name, torch):
    def results(lib):
        w = lib.tensor([[-1.5, 0.5], [7.0, -0.25]], requires_grad=True)
        x = w * 1
        total = getattr(lib.nn, name)(inplace=True)(x[:, :1]) + x
        total.sum().backward()
        return [x.tolist(), total.tolist(), w.grad.tolist()]

    np.testing.assert_allclose(results(gradcore), results(torch), atol=2e-5)


OVERLAPS = {
    "shifted up": lambda x: (x[1:], x[:-1]),
    "shifted down": lambda x: (x[:-1], x[1:]),
    "transposed": lambda x: (x, x.T),
    "a row of itself": lambda x: (x, x[1]),
    "a column into a row": lambda x: (x[2], x[:, 0]),
}


def test_an_overlapping_write_reads_before_it_writes(prepare):
    def write(matrices, copy):
        for overlap, x in zip(OVERLAPS.values(), matrices, strict=True):
            target, source = overlap(x)
            target += copy(source)
            target[...] = copy(source)

    expected = [np.arange(9.0).reshape(3, 3) for _ in OVERLAPS]
    matrices, step = [tensor(x) for x in expected], prepare(write)
    for _ in range(6):
        step(matrices, lambda x: x)
        write(expected, np.copy)
        assert [x.tolist() for x in matrices] == [x.tolist() for x in expected]


@pytest.mark.parametrize(
    "keep", [lambda g: g, lambda g: g.detach(), lambda g: g[:], lambda g: g.numpy(), lambda g: g * 1]
)
def test_a_kept_gradient_keeps_its_values(prepare, keep):
    w, kept = nn.Parameter(gradcore.zeros(2)), []
    optimizer = optim.SGD([w], lr=0.5)

    @prepare
    def step(n):
        optimizer.zero_grad()
        (w * n).sum().backward()
        kept.append(keep(w.grad))
        optimizer.step()

    for n in range(6):
        step(float(n))
    assert [x.tolist() for x in kept] == [[n, n] for n in range(6)]


@pytest.mark.parametrize(
    "change",
    [
        lambda w, kept: setattr(w.grad, "data", kept),
        lambda w, kept: setattr(w.grad, "data", w.grad[:1].clone().expand(2)),
        lambda w, kept: w.grad.add_(0.1 * w),
        lambda w, kept: w.grad.unsqueeze_(0),
    ],
    ids=["other memory", "expanded memory", "history", "another shape"],
)
def test_a_new_gradient_owes_nothing_to_the_last(change):
    w = gradcore.ones(2, requires_grad=True)
    w.sum().backward()
    kept = gradcore.ones(2) * 7
    change(w, kept)
    w.grad = None
    (w * 2).sum().backward()
    assert (w.grad.tolist(), w.grad.requires_grad, kept.tolist()) == ([2, 2], False, [7, 7])


def test_gradients_can_accumulate_into_one_flat_tensor(prepare):
    flat, a, b = gradcore.zeros(3), gradcore.ones(2, requires_grad=True), gradcore.ones(2, requires_grad=True)
    a.grad, b.grad = flat[:2], flat[1:]
    step = prepare(lambda: (a * 2 + b * 3 + a.sin() * 0).sum().backward())
    assert [(step(), flat.tolist())[1] for _ in range(6)] == [[2 * n, 5 * n, 3 * n] for n in range(1, 7)]


def test_a_view_shows_the_history_that_its_base_gained():
    base = gradcore.zeros(3)
    view = base[1:]
    base.add_(gradcore.ones(3, requires_grad=True))
    assert (view.is_leaf, view.requires_grad, view.grad_fn is None) == (False, True, False)


def test_one_row_of_an_expanded_tensor_can_be_written(prepare):
    @prepare
    def step(w):
        x = w[None] * 1
        x.expand(2, 3)[1, 1:].mul_(w[:2])
        w.grad = None
        x.sum().backward()
        with pytest.raises(gradcore.ShapeError, match="expanded"):
            x.detach().expand(2, 3).add_(1)
        return x

    for n in range(6):
        w = tensor([n, 2.0, 3.0], requires_grad=True)
        assert (step(w).tolist(), w.grad.tolist()) == ([[n, 2 * n, 6]], [3, n + 3, 2])


def test_equal_results_do_not_share_memory(prepare):
    step = prepare(lambda x: [(y := ((x + 1) * 2 - 2) * 0.5), y * 1, y.clone(), y.clone(), y + 0, x.clone(), x])
    for _ in range(5):
        results = step(tensor([0.0]))
        results[0].tolist()
        for n, result in enumerate(results):
            result.add_(n)
        assert [result.item() for result in results] == list(range(7))


# Memory that others can see


def exported(export):
    def share(values):
        x = tensor(values) + 0
        return x, export(x)

    return share


SHARES = {
    "from_numpy": lambda values: (gradcore.from_numpy(values), values),
    "asarray": lambda values: (gradcore.asarray(values), values),
    "from_dlpack": lambda values: (gradcore.from_dlpack(values), values),
    "numpy()": exported(lambda x: x.numpy()),
    "a view of numpy()": exported(lambda x: x.numpy()[:].T.T),
    "numpy() of a view": exported(lambda x: x[:].numpy()),
    "np.asarray": exported(np.asarray),
    "a memoryview": exported(lambda x: np.asarray(memoryview(x.numpy()))),
}
each_share = pytest.mark.parametrize("share", SHARES.values(), ids=SHARES)


@each_share
@pytest.mark.parametrize("size", [3, 1 << 20], ids=["small", "large"])
def test_an_op_sees_shared_memory_as_it_was_when_called(share, size):
    x, array = share(np.zeros(size))
    results = []
    for n in range(4):
        array[...] = n
        results += [x + 1, x[1:].sum(), x[tensor([0])]]
    array[...] = -1
    assert [y.max().item() for y in results] == [m for n in range(4) for m in (n + 1, n * (size - 1), n)]


@each_share
def test_a_write_to_shared_memory_has_happened_when_it_returns(share, prepare):
    if share is SHARES["from_dlpack"] and not np.from_dlpack(np.zeros(1)).flags.writeable:
        pytest.skip("this NumPy imports read-only arrays through DLPack")
    x, array = share(np.zeros(3))

    @prepare
    def step():
        x.add_(1)
        x[1:].mul_(-1)
        x.data[2] = 7
        return array.tolist()

    assert [step() for _ in range(4)] == [[1, -1, 7], [2, 0, 7], [3, -1, 7], [4, 0, 7]]


def test_a_dlpack_consumer_shares_memory(torch):
    x = gradcore.zeros(2) + 1
    theirs = torch.from_dlpack(x)
    before = x * 2
    theirs += 1
    x.mul_(5)
    assert (theirs.tolist(), before.tolist()) == ([10, 10], [2, 2])


def test_an_export_waits_for_the_ops_that_read_the_tensor():
    x = tensor([1.0, 2.0])
    whole, part = x * 2, x[1:] * 2
    x.numpy()[...] = 0
    assert (whole.tolist(), part.tolist(), x.tolist()) == ([2, 4], [4], [0, 0])


def test_two_tensors_over_one_array_see_each_others_writes():
    x = gradcore.zeros(3)
    first, second = gradcore.from_numpy(x.numpy()), gradcore.from_numpy(x.numpy()[1:])
    seen = []
    for writer in (x, first, second):
        writer.add_(1)
        seen += [x[1] * 1, first[1] * 1, second[0] * 1]
    assert [y.item() for y in seen] == [1, 1, 1, 2, 2, 2, 3, 3, 3]


@pytest.mark.parametrize("use", [tensor, lambda a: gradcore.arange(9)[a]])
def test_an_array_that_an_op_was_given_can_be_used_again(use):
    array, results = np.zeros(2, "int64"), []
    for n in range(4):
        array[...] = n
        results.append(use(array))
    assert [x.tolist() for x in results] == [[n, n] for n in range(4)]


def test_a_step_on_a_reused_batch_array_is_compiled(prepare, programs):
    w, batch = nn.Parameter(gradcore.zeros(2)), np.zeros(2, "float32")
    optimizer, x = optim.SGD([w], lr=1), gradcore.from_numpy(batch)

    @prepare
    def step():
        optimizer.zero_grad()
        (w * x * 2 + x).sum().backward()
        batch[...] += 1
        optimizer.step()

    for _ in range(8):
        step()
    assert w.tolist() == [-2 * sum(range(8))] * 2
    assert programs.launches >= 5


def test_a_living_export_follows_the_optimizer(prepare):
    w = nn.Parameter(gradcore.zeros(2))
    optimizer = optim.SGD([w], lr=1)
    step = prepare(lambda: (optimizer.zero_grad(), (w * 2 + 1).sum().backward(), optimizer.step()))
    for _ in range(5):
        step()
    array = w.detach().numpy()
    for n in range(5):
        array[1] = 0
        step()
        assert array.tolist() == [-12 - 2 * n, -2]


# Copies of tensors that have no values yet

each_duplicate = pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)


def test_copies_share_memory_as_pytorchs_do(torch):
    def results(lib):
        x, w = lib.arange(6.0).reshape(2, 3) * 2, lib.nn.Parameter(lib.ones(2, 2))
        leaf = lib.ones(2, requires_grad=True)
        (leaf.sum() + w.sum()).backward()
        shallow = copy.copy(x)
        deep = copy.deepcopy([x, x.t()[1], w, lib.nn.Parameter(w.t()), leaf])
        x.add_(1), deep[0].neg_(), deep[2].data.add_(1), leaf.grad.zero_()
        return [t.tolist() for t in (shallow, *deep, deep[4].grad)], deep[2].grad

    assert results(gradcore) == results(torch)


@each_duplicate
def test_a_copy_has_the_values_of_its_moment(duplicate):
    written = tensor([1.0, 2.0]).mul_(2)
    computed = written + 1
    copies = duplicate([written, computed, computed[1:]])
    written.zero_(), computed.neg_(), copies[0].add_(1)
    assert [x.tolist() for x in (*copies, written, computed)] == [[3, 5], [3, 5], [5], [0, 0], [-3, -5]]


@each_duplicate
def test_a_model_can_be_copied_between_forward_and_backward(duplicate, prepare):
    model = nn.Sequential(nn.BatchNorm1d(1, momentum=1.0), nn.Linear(1, 1))
    optimizer = optim.SGD(model.parameters(), lr=1)
    nn.init.zeros_(model[1].bias)

    @prepare
    def step(x):
        optimizer.zero_grad()
        loss = model(x).sum()
        twin = duplicate(model)
        loss.backward()
        optimizer.step()
        return twin

    twins = [step(tensor([[n - 1.0], [n + 1.0]])) for n in range(5)]
    assert [(twin[0].running_mean.item(), twin[1].bias.item()) for twin in twins] == [(n, -2 * n) for n in range(5)]


def test_a_shallow_copy_shares_memory(torch):
    def values(lib):
        x = lib.ones(2) * 2
        twin = copy.copy(x)
        x.add_(1)
        return twin.tolist()

    assert values(gradcore) == values(torch)


def test_a_deep_copy_keeps_views_tied(torch):
    def values(lib):
        x = lib.ones(3) * 2
        whole, part = copy.deepcopy([x, x[1:]])
        whole.add_(1)
        return part.tolist()

    assert values(gradcore) == values(torch)


# Arenas


def test_a_scope_runs_its_writes_and_frees_its_results():
    total, arena = gradcore.zeros(2), gradcore.Arena()
    before = total + 5
    for _ in range(6):
        with arena.scope():
            inside = (before * 2).sqrt().square().round() - 9
            total.add_(inside)
            unread = total * 2
        for gone in (inside, unread, unread[1:]):
            with pytest.raises(gradcore.ArenaError, match="rewound"):
                (gone + 1).tolist()
    assert (before.tolist(), total.tolist()) == ([5, 5], [6, 6])


def test_a_backward_pass_after_a_rewind_raises():
    w = tensor([1.0, 2.0], requires_grad=True)
    with gradcore.Arena().scope():
        hidden = w.exp()
    with pytest.raises(gradcore.ArenaError, match="rewound"):
        hidden.backward(gradcore.ones(2))
    assert w.grad is None


def test_training_in_scopes_is_compiled_and_needs_no_more_room(prepare, programs):
    def path(scope, prepare):
        gradcore.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
        optimizer, losses, peaks = optim.AdamW(model.parameters(), lr=0.1), [], []

        @prepare
        def step(x):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        for _ in range(12):
            with scope():
                before = programs.launches
                losses.append(step(gradcore.randn(16, 4)).item())
            peaks.append(arena.peak)
        assert programs.launches > before
        return losses, peaks

    arena = gradcore.Arena(1 << 12)
    losses, peaks = path(arena.scope, prepare)
    assert 0 < peaks[6] == peaks[-1]
    assert losses == pytest.approx(path(gradcore.enable_grad, prepare)[0], abs=2e-5)


def test_a_parameter_or_buffer_that_is_assigned_in_a_scope_outlives_it(prepare):
    model, arena = nn.Linear(1, 1), gradcore.Arena()
    model.register_buffer("count", gradcore.zeros(()))
    nn.init.ones_(model.weight)

    @prepare
    def step():
        model.weight.data = model.weight.data * 2
        model.count = model.count + 1

    for _ in range(5):
        with arena.scope():
            step()
    assert (model.weight.item(), model.count.item()) == (32, 5)
