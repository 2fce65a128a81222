"""Jobs of two and three real MPI processes, against one process."""

import functools
import re

import numpy as np
import pytest

import gradcore
from gradcore.distributed import World
from tests import needs
from tests.distributed import habits
from tests.distributed.launch import seen_by
from tests.distributed.training import PLANS, SHARDED_NADAM, Training, assert_same

pytestmark = pytest.mark.slow
PARTS = ("values", "eager", "compiled", "small_buckets", "resumed", "accumulated", "masks", "batch_norm", "mistakes")
PARTS += ("loaded", "restless", "fitted", "resumed_nadam")


@functools.cache
def alone(name, epochs=2):
    return Training(PLANS[name]).run(epochs)


@pytest.fixture(scope="module")
def job_of(tmp_path_factory):
    """Each job resumes the sharded checkpoint of the job that has one rank fewer."""
    needs.compiler()

    @functools.cache
    def launched(size):
        folder = tmp_path_factory.mktemp("job")
        earlier = alone("adamw") if size == 2 else launched(size - 1)[0]["eager"]["adamw-sharded"]
        gradcore.save(earlier, folder / "checkpoint")
        return seen_by(size, folder, "cpu", *PARTS)

    return launched


@pytest.fixture(params=[2, 3])
def ranks(request, job_of):
    return job_of(request.param)


@pytest.mark.parametrize("name", PLANS)
def test_ranks_give_one_process_losses_weights_and_state(ranks, name):
    first, *others = (seen["compiled" if PLANS[name].compiled else "eager"][name] for seen in ranks)
    assert_same(first, alone(name), PLANS[name].dtype)
    for other in others:
        assert_same(other, first)


def test_the_limit_on_the_norm_is_low_enough_to_matter():
    assert abs(alone("sgd")["losses"][1] - alone("sgd-clipped-sharded")["losses"][1]) > 1e-3


def test_a_compiled_step_is_recorded_once_for_each_size_of_share(ranks):
    for seen in ranks:
        assert [seen["compiled"][f"recordings of {name}"] for name in PLANS if PLANS[name].compiled] == [2, 2]


def test_sharded_equals_unsharded_with_a_part_of_the_moments_on_each_rank(ranks):
    assert_same(ranks[0]["eager"]["adamw-sharded"], ranks[0]["eager"]["adamw"], "float32")
    assert {seen["eager"]["moments of adamw"] for seen in ranks} == {59}
    # The parts are cut from 61 elements: the unused parameter has a place, though it never gets moments.
    parts = [seen["eager"]["moments of adamw-sharded"] for seen in ranks]
    assert parts == {2: [29, 30], 3: [19, 21, 19]}[len(ranks)]


def test_many_buckets_give_what_one_does(ranks):
    for name, result in ranks[-1]["small_buckets"].items():
        assert_same(result, alone(name), "float64")


def test_a_checkpoint_resumes_on_more_ranks_and_on_one(ranks):
    straight = alone("adamw", 3)
    on_one = Training(PLANS["adamw"]).resume(ranks[0]["eager"]["adamw-sharded"]).run(1)
    for resumed in (on_one, *ranks[-1]["resumed"].values()):
        assert_same(resumed, straight | {"losses": straight["losses"][-3:]}, "float32")


def test_sharded_state_that_is_one_number_for_a_parameter_is_loaded_whole(ranks):
    straight = Training(SHARDED_NADAM).run(3)
    assert_same(ranks[-1]["resumed_nadam"], straight | {"losses": straight["losses"][-3:]}, "float64")


def test_accumulated_gradients_are_averaged_by_rows(ranks):
    rows = np.repeat(np.arange(len(ranks)) + 1, np.arange(len(ranks)) + 1)
    for seen in ranks:
        assert seen["accumulated"] == pytest.approx((rows.mean(), rows.mean()))


def test_dropout_differs_between_ranks_and_steps_and_the_saved_state_does_not(ranks):
    masks = [seen["masks"] for seen in ranks]
    assert len({tuple(mask) for own in masks for mask in own["eager"]}) == 2 * len(ranks)
    assert all(own["compiled"] == own["eager"] and own["state"] == masks[0]["state"] for own in masks)


def test_batch_norm_averages_the_ranks_own_statistics(ranks):
    # [0, 1, 2] has variance 1, and [10, 14] has 8. A third rank gets no rows, as the other choice is one.
    for seen in ranks:
        assert seen["batch_norm"] == pytest.approx((27 / 5, (3 * 1 + 2 * 8) / 5))


def test_python_values_are_exchanged(ranks):
    for rank, seen in enumerate(ranks):
        assert seen["values"]["place"] == (rank, len(ranks), rank)
        assert seen["values"]["exchanged"] == (10, list(range(len(ranks))), 20)
        assert seen["values"]["large"] == (0, list(range(len(ranks))))


@pytest.mark.parametrize("name", habits.LOADERS)
def test_every_row_is_seen_once_and_whole_whatever_the_loader(ranks, name):
    rows = [row for seen in ranks for row in seen["loaded"][name]]
    assert sorted(rows) == [(n, f"row {n}", [n] * (n + 1)) for n in range(habits.ROWS)]
    assert all(seen["loaded"][name] for seen in ranks)


@pytest.mark.parametrize("shard", [False, True])
def test_whatever_the_model_changes_ends_alike_on_all_ranks(ranks, shard):
    first, *others = (seen["restless"][shard] for seen in ranks)
    for other in others:
        assert_same(other, first)
    expected = habits.restless(World())
    for name in ("centre", "hidden", "gain", "calls", "rare", "line.weight", "line.bias"):
        assert_same(first[name], expected[name], "float64")
    for name in ("mask", "key", "thirds"):
        assert_same(first[name], expected[name])


@pytest.mark.parametrize("compiled", [False, True])
def test_a_fit_sees_each_row_once_and_weighs_it_as_one_process_does(ranks, compiled):
    fits, expected = [seen["fitted"][compiled] for seen in ranks], habits.fitted(World(), False)
    assert sorted(row for fit in fits for row in fit["seen"]) == sorted(expected["seen"])
    for fit in fits:
        assert_same(fit["state"], fits[0]["state"])
        assert_same((fit["state"], fit["losses"]), (expected["state"], expected["losses"]), "float64")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("other models", "StateError: Rank 1's model differs"),
        ("other data", r"data sets have \[4, 5"),
        ("other rows", "given different rows"),
        ("a loss of the whole batch", "does not add up from parts"),
        ("no rows to cut", r"4 rows holds an array of shape \(3,\)"),
        ("rows or columns", "may be rows or columns"),
        ("converted", "StateError: .* converted after"),
        ("saved by one rank", "rank 0 has reached a gather or barrier, and rank 1 has reached a training step"),
        ("sharded step", r"DataParallel's step\(\)"),
        ("sharded state", r"DataParallel's optimizer_state\(\)"),
        ("sharded average", "no rank holds the whole gradient"),
        ("failed on the first", "FileNotFoundError: .*absent"),
    ],
)
def test_a_mistake_is_named_on_every_rank(ranks, mistake, message):
    for seen in ranks:
        assert re.search(message, seen["mistakes"][mistake])
