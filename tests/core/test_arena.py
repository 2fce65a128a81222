import gc
import random
import tracemalloc

import numpy as np
import pytest

import gradcore
from gradcore import Arena, nn, optim
from gradcore.core.storage import permanent_storage
from gradcore.core.tensor import over


def lies_in(arena, tensor):
    return any(np.shares_memory(tensor._read(), block) for block in arena.blocks())


def kept(arena, length):
    """A tensor that lies where gradients and optimizer state do."""
    return over(permanent_storage(arena._backend, (length,), gradcore.float32, arena), arena._backend)


def train_once(model, optimizer, x):
    optimizer.zero_grad()
    loss = model(x).sum()
    loss.backward()
    optimizer.step()
    return loss


def test_tensors_are_aligned_and_a_rewind_reuses_their_memory():
    arena = Arena(1 << 12)
    with arena.scope():
        first = [arena.empty((3,), gradcore.uint8), arena.zeros((5, 7)), arena.empty(5000)]
        addresses = [t._read().ctypes.data for t in first]
        assert first[1].tolist() == [[0] * 7] * 5
    capacity = arena.capacity
    with arena.scope():
        again = [arena.empty((3,), gradcore.uint8), arena.zeros((5, 7)), arena.empty(5000)]
        assert [t._read().ctypes.data for t in again] == addresses
    assert all(address % 64 == 0 for address in addresses)
    assert (arena.capacity, arena.get_pos()) == (capacity, 0)
    assert 20_000 < arena.peak <= capacity


def test_the_cap_raises_and_leaves_the_arena_usable(device):
    arena = Arena(1024, device=device, growable=False)
    with pytest.raises(MemoryError, match="capped at 1,024 bytes"):
        arena.empty(300)
    assert arena.zeros(256).sum().item() == 0


def test_using_a_tensor_after_its_rewind_raises(device):
    w = gradcore.ones(3, device=device, requires_grad=True)
    with Arena(device=device).scope():
        y = w.exp()
        view, exported, loss = y[:1], y.detach().numpy(), y.sum()
    for use in (y.numpy, view.tolist, lambda: y + 1, loss.backward, y.detach().zero_):
        with pytest.raises(gradcore.ArenaError, match="rewound"):
            use()
    assert exported == pytest.approx([np.e] * 3)


def test_a_compiled_function_does_not_read_a_rewound_tensor(compiler):
    with Arena().scope():
        x = gradcore.ones(3)
        step = gradcore.compile(lambda: x * 2)
        step()
    with pytest.raises(gradcore.ArenaError):
        step()


def test_exports_are_never_overwritten():
    arena = Arena()
    lasting = arena.zeros(4).numpy()
    with arena.scope():
        temporary = gradcore.zeros(4).array
    arena.pop_to(0)
    with arena.scope():
        gradcore.ones(1000)
    assert lasting.tolist() == temporary.tolist() == [0] * 4


def test_tensors_outlive_their_arena():
    arena = Arena(1 << 16)
    kept = arena.zeros(8).numpy()
    del arena
    gc.collect()
    Arena(1 << 16).zeros(1000).fill_(1)
    assert kept.tolist() == [0] * 8


def test_rewinding_over_a_live_parameter_raises(device):
    arena = Arena(device=device)
    with pytest.raises(gradcore.ArenaError, match="live parameter"), arena.scope():
        model = nn.Linear(2, 2, device=device)
    assert np.isfinite(model.weight.tolist()).all()
    del model
    arena.pop_to(0)


def test_parameters_gradients_and_moments_live_in_the_permanent_arena():
    permanent, temporary = Arena(), Arena()
    with permanent.use():
        model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64))
    optimizer = optim.AdamW(model.parameters())
    with temporary.scope():
        assert lies_in(temporary, train_once(model, optimizer, gradcore.randn(8, 64)))
    owned = [t for p in model.parameters() for t in (p, p.grad, *optimizer.state[p].values())]
    assert all(lies_in(permanent, t) for t in [*owned, *model.buffers()])
    assert permanent.peak < 1.1 * sum(t.numel() * 4 for t in owned)


def test_one_arena_can_hold_both(device):
    arena = Arena(1 << 16, device=device, growable=False)
    with arena.use():
        model = nn.Linear(4, 4).to(device)
    optimizer = optim.AdamW(model.parameters())
    for _ in range(50):
        with arena.scope():
            train_once(model, optimizer, gradcore.ones(2, 4, device=device))
    assert model.bias.grad.tolist() == [2] * 4


@pytest.mark.parametrize("export", [False, True])
def test_a_dropped_optimizer_leaves_its_space_to_the_next(device, export):
    arena, exported = Arena(100_000, device=device, growable=False), []
    with arena.use():
        model = nn.Linear(64, 64).to(device)
    for number in range(4):
        optimizer = optim.AdamW(model.parameters())
        optimizer.cycle = optimizer
        train_once(model, optimizer, gradcore.full((1, 64), float(number), device=device))
        if export:
            exported.append(optimizer.state[model.weight]["exp_avg"].numpy()[1:])
    for number, moment in enumerate(exported):
        np.testing.assert_allclose(moment, 0.1 * number, rtol=1e-6)
    assert model.weight.grad.tolist() == [[3] * 64] * 64


def test_the_stack_takes_over_dropped_state():
    arena = Arena(4096, growable=False)
    kept(arena, 1024)
    assert arena.zeros(1024).sum().item() == 0


@pytest.mark.parametrize("seed", range(5))
def test_no_history_makes_live_values_overlap(seed):
    rng, arena, live, marks = random.Random(seed), Arena(2048), {}, []
    for number in range(300):
        length, action = rng.choice([1, 16, 100, 300, 700]), rng.randrange(6)
        if action == 0:
            marks.append((arena.get_pos(), number))
        elif action == 1 and marks:
            position, since = marks.pop()
            arena.pop_to(position)
            live = {n: x for n, x in live.items() if n < since or isinstance(x, np.ndarray) or x._storage.permanent}
        elif action == 2 and live:
            del live[rng.choice(list(live))]
        else:
            live[number] = (arena.empty(length) if action == 3 else kept(arena, length)).fill_(number)
            if rng.random() < 0.2:
                live[number] = live[number].numpy()[1:]
        assert all(((x if isinstance(x, np.ndarray) else x._read()) == n).all() for n, x in live.items())
        assert sum(x.numel() * 4 for x in live.values() if isinstance(x, gradcore.Tensor)) <= arena.peak
        assert arena.peak <= arena.capacity


def test_the_peak_counts_each_byte_in_use_once():
    arena = Arena(1024)
    state = kept(arena, 128)
    arena.empty(64)
    arena.empty(256)
    assert (arena.peak, arena.capacity) == (4 * (state.numel() + 64 + 256), 2048)


def test_only_what_a_scope_holds_is_exported_as_a_copy():
    arena = Arena()
    with arena.scope():
        with arena.scope():
            pass
        inside = gradcore.ones(1)
        inside.numpy()[0] = 5
        assert inside.item() == 1
    with arena.use():
        after = gradcore.ones(1)
    after.numpy()[0] = 5
    assert after.item() == 5


def test_activations_are_computed_in_the_arena_not_copied_there():
    model, x, arena = nn.Sequential(nn.Linear(64, 512), nn.ReLU()), gradcore.randn(512, 64), Arena(16 << 20)
    model(x).sum().item()
    tracemalloc.start()
    with arena.scope():
        model(x).sum().item()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 512 * 512 < arena.peak


@pytest.mark.parametrize("use", [lambda: Arena(0), lambda: Arena().pop_to(64), lambda: Arena().empty((-1,))])
def test_bad_arguments(use):
    with pytest.raises(gradcore.GradcoreError):
        use()
