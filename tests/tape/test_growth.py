"""Work and memory grow no faster than they must. They are counted, never timed."""

import copy
import gc
import itertools
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

import gradcore
from gradcore import nn, optim
from gradcore.core import budget
from gradcore.core.devices import backend_for
from gradcore_cpu import pool
from tests.tape.watching import compiling, on_a_new_thread, peak_bytes, resident_bytes

MB = 1 << 20


def training(model, prepare, optimizer=None):
    optimizer = optimizer or optim.AdamW(model.parameters())

    @prepare
    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


# Loops over time steps


def unbound(x):
    return sum(column.tanh() for column in x.unbind(1))


def indexed(x):
    return sum(x[:, t].tanh() for t in range(x.shape[1]))


def assigned(x):
    out, h = gradcore.zeros(x.shape), x[:, 0]
    for t in range(x.shape[1]):
        out[:, t] = h = h.tanh()
    return out


def read_back(x):
    out = x.clone()
    for t in range(1, x.shape[1]):
        out[:, t] = (out[:, t - 1] + x[:, t]).tanh()
    return out


each_loop = pytest.mark.parametrize("loop", [unbound, indexed, assigned, read_back])


def backward_of(loop, steps):
    x = gradcore.ones(8, steps, 32, requires_grad=True)
    loop(x).sum().backward()
    return x.grad.sum().item()


def allocated_bytes(function):
    """The sum of all rises in traced memory, looked at whenever a Python function returns."""
    total = last = 0

    def look(frame, event, argument):
        nonlocal total, last
        if event == "return":
            now = tracemalloc.get_traced_memory()[0]
            total, last = total + (now - last) * (now - last >= 1024), now

    tracemalloc.start()
    sys.setprofile(look)
    try:
        function()
    finally:
        sys.setprofile(None)
        tracemalloc.stop()
    return total


@each_loop
def test_a_loop_over_time_steps_allocates_in_proportion(loop):
    with compiling("0"):
        short, long = (allocated_bytes(lambda n=n: backward_of(loop, n)) for n in (12, 48))
    assert long < 6 * short  # Linear growth gives 4, and quadratic 16.


@each_loop
def test_a_compiled_loop_over_time_steps_touches_memory_in_proportion(loop, programs):
    def cost(steps):
        programs.built.clear()
        on_a_new_thread(gradcore.compile(backward_of), loop, steps)
        kernels = [kernel for program in programs.built for kernel in program.kernels]
        return len(kernels), sum(access.layout.size for kernel in kernels for access in kernel.accesses)

    (few, little), (many, much) = cost(8), cost(32)
    assert 0 < many < 6 * few
    assert much < 6 * little


@pytest.mark.slow
@each_loop
def test_500_time_steps_fit_in_a_few_copies_of_the_input(loop, prepare):
    x, arena = gradcore.ones(8, 500, 32, requires_grad=True), gradcore.Arena()
    step = prepare(lambda: loop(x).sum().backward())
    for _ in range(4):
        x.grad = None
        with arena.scope():
            step()
    assert 0 < arena.peak < 16 * x.numel() * 4


@pytest.mark.parametrize("place", [lambda t: t, lambda t: (slice(None), -1 - t)], ids=["rows", "columns backwards"])
def test_filling_an_old_tensor_slice_by_slice_is_one_program(place, programs):
    kept = gradcore.zeros(12, 12)

    @gradcore.compile
    def fill(h):
        for t in range(12):
            kept[place(t)] = h = h + 1

    fill(gradcore.zeros(12))
    assert programs.launches == 1
    assert [kept[place(t)].tolist() for t in range(12)] == [[t + 1] * 12 for t in range(12)]


def test_a_weights_gradient_is_summed_as_the_time_steps_go(programs):
    layer, arena = nn.Linear(256, 256), gradcore.Arena()

    @gradcore.compile
    def step(h):
        for _ in range(24):
            h = layer(h).tanh()
        h.sum().backward()

    with arena.scope():
        step(gradcore.ones(2, 256))
    assert programs.launches
    assert 0 < arena.peak < 8 * layer.weight.numel() * 4


# Shapes


@pytest.mark.parametrize("scoped", [False, True], ids=["no arena", "an arena"])
def test_five_lengths_share_one_set_of_temporaries(prepare, programs, scoped, monkeypatch):
    # A new pool's blocks, idle ones too. Resident memory would depend on what earlier tests left in the heap.
    blocks, allocate = weakref.WeakValueDictionary(), pool.aligned_memory
    monkeypatch.setattr(backend_for("cpu"), "_pool", pool.Pool())
    monkeypatch.setattr(pool, "aligned_memory", lambda size: blocks.setdefault(object(), allocate(size)))

    def held_after(lengths):
        model, arena = nn.Sequential(nn.Linear(2, 256), nn.Tanh(), nn.Linear(256, 2)), gradcore.Arena(16 * MB)
        step = training(model, prepare)
        for length in lengths:
            for _ in range(5):
                launches = programs.launches
                with arena.scope() if scoped else gradcore.enable_grad():
                    step(gradcore.ones(length, 2))
            assert programs.launches > launches
            held.append(arena.capacity if scoped else sum(map(len, blocks.values())))

    held = []
    gc.collect()
    on_a_new_thread(held_after, [4096, 4080, 4064, 4048, 4032])
    assert held[0] > 4 * MB
    assert held[-1] - held[0] < 4 * MB  # One activation takes this much.


def test_a_loop_over_many_tapes_compiles_only_what_its_work_can_pay_for(programs, monkeypatch):
    monkeypatch.setattr(budget, "MOST_TRUST", 2.5 * budget.compile_cost(20))

    def run(orders):
        for order in orders:
            x = gradcore.tensor(np.ones(3, "float32"))
            for function in order:
                x = function(x * 0.5 + 1)
            x.sum().item()

    on_a_new_thread(run, [*itertools.product([gradcore.tanh, gradcore.sin], repeat=5)][:20] * 6)
    assert len(programs.built) == 3


def test_a_moving_slice_and_changing_numbers_need_one_program(prepare, programs):
    data, model = gradcore.randn(64, 4), nn.Linear(4, 1)
    optimizer = optim.AdamW(model.parameters())
    step = training(model, prepare, optimizer)
    for n in range(40):
        optimizer.param_groups[0]["lr"] = 0.01 / (1 + n)
        step(data[n : n + 8])
    assert len(programs.built) <= 2  # The first step also makes the optimizer's state.
    assert programs.launches >= 36


def test_a_loop_that_reads_nothing_does_not_keep_its_inputs():
    def loop():
        total = gradcore.zeros(())
        for _ in range(200):
            total = total + gradcore.tensor(batch).sum()
        assert total.item() == 200 * len(batch)

    batch = gradcore.ones(MB).numpy()
    before = resident_bytes()
    assert peak_bytes(loop) < 200 * MB  # All the batches take 800 MB.
    assert resident_bytes() - before < 200 * MB


def test_a_loop_that_reads_nothing_does_not_keep_its_models():
    model, x, alive = nn.Linear(1024, 1024), gradcore.ones(1, 1024), []
    with gradcore.no_grad():
        scores = []
        for _ in range(40):
            twin = copy.deepcopy(model)
            scores.append(twin(x).sum())
            alive.append(weakref.ref(twin.weight._storage))
    assert sum(storage() is not None for storage in alive) <= 18  # Each takes 4 MB.
    assert len({score.item() for score in scores}) == 1


def test_programs_keep_no_tensor_alive(prepare, programs):
    model = nn.Linear(4, 4)
    step, x = training(model, prepare), gradcore.ones(2, 4)
    for _ in range(5):
        step(x)
    assert programs.launches
    references = [weakref.ref(each) for each in (model, model.weight, model.weight.grad, x)]
    del model, step, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def test_a_large_embedding_needs_little_more_than_its_own_memory(compiler):
    def build():
        assert nn.Embedding(8192, 1024).weight[-1].std().item() == pytest.approx(1, abs=0.1)

    assert peak_bytes(build) < 1.25 * 32 * MB


# Memory over many rounds


def clamping(prepare, width):
    model = nn.Linear(width, width)
    step = training(model, prepare)
    while True:
        step(gradcore.ones(2, width))
        for p in model.parameters():
            p.data = p.data.clamp(-0.5, 0.5)
        yield


def new_optimizers(prepare, width):
    model = nn.Linear(width, width)
    while True:
        step = training(model, prepare)
        yield step(gradcore.ones(2, width)), step(gradcore.ones(2, width))


def new_targets(prepare, width):
    model = nn.Linear(width, width)
    step, ask = training(model, prepare), prepare(lambda target: target(gradcore.ones(2, width)).detach())
    while True:
        yield step(ask(copy.deepcopy(model)))


def new_models(prepare, width):
    while True:
        step = training(nn.Sequential(nn.Linear(width, width), nn.ReLU()), prepare)
        yield step(gradcore.ones(2, width)), step(gradcore.ones(2, width))


def new_threads(prepare, width):
    step = training(nn.Linear(width, width), prepare)
    while True:
        yield on_a_new_thread(step, gradcore.ones(2, width))


def new_shapes(prepare, width):
    step = training(nn.Linear(2, 2), prepare)
    for rows in itertools.count(1):
        yield step(gradcore.ones(rows, 2))


def one_step_again(prepare, width):
    step = training(nn.Sequential(nn.Linear(8, width), nn.ReLU(), nn.Dropout(), nn.Linear(width, 1)), prepare)
    while True:
        yield step(gradcore.randn(16, 8))


def growth(rounds, settling, measured):
    """How far the peak rises. Nothing is collected by hand, as nothing is in a user's loop."""

    def peak(count):
        return max(resident_bytes() for _ in itertools.islice(rounds, count))

    gc.collect()
    settled = peak(settling)
    return peak(measured) - settled


@pytest.mark.parametrize("rounds", [clamping, new_optimizers, new_targets, new_models])
def test_memory_is_flat_when_each_round_replaces_something(rounds, prepare):
    assert growth(rounds(prepare, 512), 8, 24) < 6 * MB  # The weights take 1 MB.


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [clamping, new_optimizers, new_targets, new_models, new_threads])
def test_memory_is_flat_over_1000_rounds(rounds, prepare):
    assert growth(rounds(prepare, 128), 150, 1000) < 4 * MB  # Keeping the weights would take 64 MB.


@pytest.mark.slow
def test_memory_is_flat_over_new_shapes(prepare):
    assert growth(new_shapes(prepare, 2), 6000, 6000) < 16 * MB


@pytest.mark.slow
def test_memory_is_flat_over_100000_steps(prepare):
    assert growth(one_step_again(prepare, 16), 500, 100_000) < MB
