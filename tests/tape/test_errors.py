"""An error is raised where it can be understood. What came before it has taken effect, and nothing after it."""

import inspect
import re

import pytest

import gradcore
from gradcore import nn, optim, tensor
from gradcore.nn import functional as F

#: Each is given an index of two elements, which is good if they are below 3.
INDEXED = {
    "getitem": lambda x, index: x[index],
    "index_select": lambda x, index: x.index_select(1, index),
    "gather": lambda x, index: x.gather(0, index[None]),
    "scatter_add": lambda x, index: x.scatter_add(0, index[None], x[:1, :2]),
    "setitem": lambda x, index: x.clone().__setitem__(index, 1.0),
    "embedding": lambda x, index: F.embedding(index, x),
    "one_hot": lambda x, index: F.one_hot(index, 3),
    "cross_entropy": lambda x, index: F.cross_entropy(x[:2], index),
    "nll_loss": lambda x, index: F.nll_loss(x[:2], index),
}
each_indexed = pytest.mark.parametrize("use", INDEXED.values(), ids=INDEXED)


def pending(values):
    """A tensor that has no value until the tape runs."""
    return tensor(values) + 0


@each_indexed
@pytest.mark.parametrize("warm", [0, 2], ids=["new", "known"])
def test_an_index_that_has_a_value_is_checked_at_once(use, warm):
    def step(index):
        total.add_(1)
        use(gradcore.ones(3, 3), index)

    total = tensor(0.0)
    for _ in range(warm):
        step(tensor([0, 2]))
        total.item()
    with pytest.raises(IndexError, match="7"):
        step(tensor([0, 7]))
    assert total.item() == warm + 1


@pytest.mark.parametrize(("name", "use"), INDEXED.items(), ids=INDEXED)
def test_a_later_failure_names_the_op_and_the_users_line(name, use):
    with pytest.raises(IndexError, match=rf"7.*line {use.__code__.co_firstlineno} of .*test_errors.py") as raised:
        use(gradcore.ones(3, 3), pending([0, 7]))
        pending([0]).item()
    assert re.search("It was indexing" if name.endswith(("item", "hot")) else name, str(raised.value))


def test_the_same_tape_from_another_line_names_that_line():
    x = gradcore.ones(3)
    x.tolist()
    x[pending([0])].tolist()
    with pytest.raises(IndexError, match=f"line {inspect.currentframe().f_lineno + 1} of"):
        x[pending([5])].tolist()


@pytest.mark.parametrize(
    "mistake",
    [lambda x: x @ x, lambda x: x + gradcore.ones(4), lambda x: x.view(5), lambda x: x[0].add_(x), lambda x: x[2]],
)
def test_a_wrong_shape_is_refused_at_once_and_loses_nothing(mistake):
    x = pending([[1.0] * 3] * 2).mul_(2)
    with pytest.raises(gradcore.GradcoreError):
        mistake(x)
    assert (x + 1).tolist() == [[3] * 3] * 2


@pytest.mark.parametrize("warm", [0, 5], ids=["new", "repeated"])
def test_what_came_before_a_failure_counts_and_nothing_after(prepare, warm):
    table, before, after, kept = tensor([1.0, 2.0]), tensor([0.0, 0.0]), tensor([0.0, 0.0]), {}

    @prepare
    def step(index):
        before[1:].add_(1)
        kept["before"] = before * 2 + 1
        after.add_(table[index * 1])
        before[:1].add_(1)
        kept["after"] = table * 2
        after.tolist()

    for _ in range(warm):
        step(tensor([1]))
    with pytest.raises(IndexError):
        step(tensor([2]))
    assert (before.tolist(), after.tolist()) == ([warm, warm + 1], [2 * warm] * 2)
    assert kept["before"].tolist() == [2 * warm + 1, 2 * warm + 3]
    for use in (lambda x: x.tolist(), lambda x: (x + 1).tolist(), lambda x: x.add_(1).tolist(), lambda x: x.numpy()):
        with pytest.raises(gradcore.GradcoreError, match="an op before it failed"):
            use(kept["after"])
    step(tensor([0]))
    assert (before.tolist(), after.tolist()) == ([warm + 1, warm + 2], [2 * warm + 1] * 2)


@pytest.mark.parametrize("bad_step", [0, 1, 5])
@pytest.mark.parametrize("zero_first", [True, False], ids=["zero_grad first", "zero_grad last"])
@pytest.mark.parametrize(("kind", "options"), [("AdamW", {}), ("SGD", {"momentum": 0.9, "dampening": 0.5})])
def test_training_goes_on_as_if_the_bad_batch_had_been_skipped(kind, options, zero_first, bad_step):
    def weights(bad_step):
        gradcore.manual_seed(0)
        model = nn.Linear(2, 3).double()
        optimizer = getattr(optim, kind)(model.parameters(), lr=0.1, **options)

        def step(label):
            if zero_first:
                optimizer.zero_grad()
            F.cross_entropy(model(tensor([[1.0, 2.0]], dtype=gradcore.float64)), pending([label])).backward()
            optimizer.step()
            if not zero_first:
                optimizer.zero_grad()

        for n in range(8):
            if n == bad_step:
                with pytest.raises(IndexError, match="label 3"):
                    step(3)
            step(n % 3)
        return model.weight.flatten().tolist()

    assert weights(bad_step) == pytest.approx(weights(None), abs=1e-11)


def test_a_failure_does_not_change_what_was_read_of_the_last_gradient(prepare):
    w, table, seen = nn.Parameter(gradcore.zeros(2)), gradcore.ones(2), []
    optimizer = optim.SGD([w], lr=1)
    w.sum().backward()

    @prepare
    def step(n, index):
        seen.append(w.grad * 1)
        optimizer.zero_grad()
        (w * n).sum().backward()
        table[index * 1].add_(1)
        optimizer.step()

    for n in range(2, 8):
        step(float(n), tensor([0]))
    with pytest.raises(IndexError):
        step(8.0, tensor([2]))
    assert [x.tolist() for x in seen] == [[n, n] for n in range(1, 8)]
    assert (w.grad.tolist(), w.tolist()) == ([8, 8], [-27, -27])


def test_a_failure_leaves_an_accumulated_gradient_as_it_was(prepare):
    w = nn.Parameter(gradcore.zeros(2))
    step = prepare(lambda index: (w[index * 1].sum().backward(), w.grad.tolist()))
    for _ in range(6):
        step(tensor([1]))
    with pytest.raises(IndexError):
        step(tensor([2]))
    assert w.grad.tolist() == [0, 6]


def test_a_buffer_that_is_rebound_after_a_failure_leaves_the_model_usable():
    model = nn.Identity()
    model.register_buffer("mean", tensor([1.0]))
    with pytest.raises(IndexError):
        gradcore.ones(2)[pending([2])]
        model.mean = model.mean * 0.5
        model.mean.tolist()
    assert model.state_dict()["mean"].tolist() == [1]


def test_a_write_to_shared_memory_does_not_overtake_a_failure():
    x = gradcore.zeros(2)
    array = x.numpy()
    with pytest.raises(IndexError):
        gradcore.ones(2)[pending([2])]
        x.add_(1)
    assert array.tolist() == [0, 0]


def test_a_failure_is_raised_once():
    x = tensor([1.0])
    with pytest.raises(IndexError):
        x[pending([2])].tolist()
    assert (x * 2).tolist() == [2]


def test_the_users_own_exception_loses_no_op_and_switches_no_mode(prepare, programs):
    total = tensor(0.0)

    @prepare
    @gradcore.no_grad()
    def step():
        total.add_(1)
        raise KeyError

    for _ in range(3):
        with pytest.raises(KeyError):
            step()
    assert (total.item(), gradcore.is_grad_enabled()) == (3, True)
    built = len(programs.built)
    assert (total.sin() * 0).item() == 0
    assert len(programs.built) == built, "a tape outside the function was compiled at its first run"


def test_a_failure_at_the_end_of_a_scope_still_rewinds_it():
    arena, total = gradcore.Arena(), tensor(0.0)
    with pytest.raises(IndexError), arena.scope():
        total.add_(gradcore.ones(()))
        gradcore.ones(2)[pending([2])]
    outside = total * 2
    with arena.scope():
        assert arena.get_pos() == 0
    assert outside.item() == 2


def test_the_users_line_is_found_behind_a_cached_property():
    policy = gradcore.distributions.Categorical(logits=gradcore.zeros(2, 3))
    with gradcore.profile() as found:
        policy.probs.tolist()
    assert {row.line.partition(":")[0] for row in found.rows("line")} <= {"test_errors.py", ""}
