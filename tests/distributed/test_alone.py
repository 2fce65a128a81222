"""What needs no MPI: one process, dividing rows, and refusals."""

import sys

import pytest

import gradcore
from gradcore import distributed, nn, optim
from gradcore.distributed import DataParallel, World
from tests.distributed.training import PLANS, Training, assert_same


def placed(rank, size, local_rank=0):
    world = World()
    world.rank, world.size, world.local_rank = rank, size, local_rank
    return world


@pytest.mark.parametrize("name", [name for name, plan in PLANS.items() if not plan.compiled])
def test_without_a_launcher_the_same_script_trains_as_one_process(name):
    assert_same(Training(PLANS[name], distributed.init()).run(2), Training(PLANS[name]).run(2))


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_launched_without_mpi4py_it_refuses(variable, monkeypatch):
    monkeypatch.setenv(variable, "4")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    with pytest.raises(gradcore.DeviceError, match=r"one of 4 processes.*gradcore\[mpi\]"):
        distributed.init.__wrapped__()


def test_a_batch_script_that_starts_one_process_is_alone_and_loads_no_mpi(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    monkeypatch.setenv("SLURM_NTASKS", "4")
    assert distributed.init.__wrapped__().size == 1


@pytest.mark.parametrize("least", [1, 2, 5])
@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_shares_cover_the_rows_in_order_and_evenly(size, least):
    for count in range(30):
        shares = [range(count)[placed(rank, size).share(count, least)] for rank in range(size)]
        assert [row for share in shares for row in share] == list(range(count))
        lengths = [len(share) for share in shares if share] or [0]
        assert max(lengths) - 1 <= min(lengths) >= min(least, count)
        assert count < least or len(lengths) == min(size, count // least)


def test_a_rank_takes_the_gpu_of_its_local_rank(log):
    assert [placed(rank, 4, rank % 2).device("cuda").index for rank in range(4)] == [0, 1, 0, 1]
    assert placed(1, 2, 1).device("cuda:0").index == 0
    assert placed(1, 2, 1).device("cpu") == gradcore.device("cpu")


def test_fail_prints_and_exits(capsys):
    with pytest.raises(SystemExit, match="3"):
        distributed.fail("No such column.", 3)
    assert capsys.readouterr().err == "No such column.\n"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m, p: DataParallel(m.parameters()), "takes a module"),
        (lambda m, p: DataParallel(nn.ReLU()), "no parameter"),
        (lambda m, p: DataParallel(m, optim.Muon([m.weight]), shard=True), "not Muon"),
        (lambda m, p: DataParallel(m, optim.LBFGS([m.weight]), shard=True), "not LBFGS"),
        (lambda m, p: DataParallel(m).step(m.weight.sum(), 1), "needs the optimizer"),
        (lambda m, p: p.step(None, 4), "None with a weight of 0"),
        (lambda m, p: p.step(m.weight, 4), r"not shape \(2, 2\)"),
        (lambda m, p: p.step(m.weight.sum(), -1), "weight.* not -1"),
        (lambda m, p: p.step(m.weight.sum(), 1, max_norm=-1), "max_norm .* not -1"),
    ],
)
def test_a_bad_argument_is_named(mistake, message):
    model = nn.Linear(2, 2)
    with pytest.raises(gradcore.GradcoreError, match=message):
        mistake(model, DataParallel(model, optim.AdamW(model.parameters())))
