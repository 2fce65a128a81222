"""What each rank of a test job does: `python -m tests.distributed.ranks FOLDER TARGET PART...`.

It saves what it saw as FOLDER/RANK, for the tests to judge. A launch is slow, so one serves many tests.
"""

import sys
import warnings
from pathlib import Path

import gradcore
from gradcore import distributed, nn, optim
from gradcore.distributed import DataParallel, buckets
from gradcore.training import Trainer
from gradcore.utils.data import DataLoader
from tests.cuda import mock
from tests.distributed import habits
from tests.distributed.training import PLANS, SHARDED_NADAM, Training


def trained(plans, world, device):
    results = {}
    for name, plan in plans.items():
        training = Training(plan, world, device)
        results[name] = training.run(2)
        moments = [state["exp_avg"] for state in training.optimizer.state.values() if "exp_avg" in state]
        results[f"moments of {name}"] = sum(moment.numel() for moment in moments)
        results[f"recordings of {name}"] = getattr(training.step, "recordings", 0)
    return results


def eager(world, device, folder):
    return trained({name: plan for name, plan in PLANS.items() if not plan.compiled}, world, device)


def compiled(world, device, folder):
    return trained({name: plan for name, plan in PLANS.items() if plan.compiled}, world, device)


def small_buckets(world, device, folder):
    most, buckets.MOST_ELEMENTS = buckets.MOST_ELEMENTS, 8
    results = {name: Training(PLANS[name], world, device).run(2) for name in ("sgd", "sgd-clipped-sharded")}
    buckets.MOST_ELEMENTS = most
    return results


def resumed(world, device, folder):
    checkpoint = gradcore.load(folder / "checkpoint")
    return {name: Training(PLANS[name], world, device).resume(checkpoint).run(1) for name in ("adamw", "adamw-sharded")}


def resumed_nadam(world, device, folder):
    checkpoint = Training(SHARDED_NADAM, world, device).run(2)
    return Training(SHARDED_NADAM, world, device).resume(checkpoint).run(1)


def accumulated(world, device, folder):
    """Rank r has r + 1 rows, each of the value r + 1, and runs backward for each."""
    model, count = nn.Linear(1, 1, bias=False).to(device), world.rank + 1
    parallel = DataParallel(model)
    for _ in range(count):
        (parallel(gradcore.full((1,), float(count), device=device)) / count).sum().backward()
    loss = parallel.average_gradients(gradcore.tensor(float(count), device=device), count)
    return loss.item(), model.weight.grad.item()


def masks(world, device, folder):
    model = nn.Dropout(0.5)
    model.gain = nn.Parameter(gradcore.ones(1, device=device))
    parallel, ones = DataParallel(model), gradcore.ones(64, device=device)
    found = {}
    for name, forward in {"eager": parallel, "compiled": gradcore.compile(lambda x: parallel(x))}.items():
        gradcore.manual_seed(0)
        found[name] = [forward(ones).tolist() for _ in range(2)]
    return found | {"state": gradcore.get_rng_state()}


def batch_norm(world, device, folder):
    model = nn.BatchNorm1d(1, momentum=1.0).to(device)
    optimizer = optim.SGD(model.parameters(), lr=0)
    parallel = DataParallel(model, optimizer)
    for x in parallel.batches([gradcore.tensor([[0.0], [1.0], [2.0], [10.0], [14.0]], device=device)], least=2):
        loss = parallel(x).square().mean() if len(x) else None
        if loss is not None:
            loss.backward()
        parallel.step(loss, len(x))
    return model.running_mean.item(), model.running_var.item()


def loaded(world, device, folder):
    return habits.loaded(world)


def restless(world, device, folder):
    return {shard: habits.restless(world, device, compiled=shard, shard=shard) for shard in (False, True)}


def fitted(world, device, folder):
    return {compiled: habits.fitted(world, compiled) for compiled in (False, True)}


def refusal(action):
    try:
        action()
    except (gradcore.GradcoreError, OSError) as error:
        return f"{type(error).__name__}: {error}"
    return ""


def mistakes(world, device, folder):
    def converted():
        training = Training(PLANS["adamw"], world, device)
        training.model.double()
        loss = training.model.unused.sum()
        loss.backward()
        training.parallel.step(loss, 1)

    sharded = Training(PLANS["adamw-sharded"], world, device)
    actions = {
        "other models": lambda: DataParallel(nn.Linear(1, 1 + world.rank).to(device)),
        "other data": lambda: list(sharded.parallel.batches(DataLoader(range(4 + world.rank)))),
        "other rows": lambda: Trainer(nn.Linear(1, 1), world=world).fit([[1.0], [world.rank]], [0.0, 1.0]),
        "a loss of the whole batch": lambda: Trainer(nn.Linear(1, 1), lambda p, t: (p - t).norm(), world=world).fit(
            [[1.0], [2.0], [4.0]], [0.0, 1.0, 0.0]
        ),
        "no rows to cut": lambda: list(sharded.parallel.batches([(gradcore.ones(4), gradcore.ones(3))])),
        "rows or columns": lambda: list(sharded.parallel.batches([(gradcore.ones(2), [gradcore.ones(2)] * 2)])),
        "converted": converted,
        "saved by one rank": lambda: sharded.parallel.step(None, 0) if world.rank else sharded.checkpoint(),
        "sharded step": sharded.optimizer.step,
        "sharded state": sharded.optimizer.state_dict,
        "sharded average": lambda: sharded.parallel.average_gradients(None, 0),
        "failed on the first": lambda: world.on_first((folder / "absent").read_text),
    }
    return {name: refusal(action) for name, action in actions.items()}


def sent_past_a_limit(world):
    """Some MPIs refuse a pickled message of over 2 GiB. This communicator refuses any."""

    class Limited(type(world._communicator)):
        bcast = allgather = None

    limited = distributed.World(Limited(world._communicator))
    return limited.broadcast(world.rank), limited.gather(world.rank)


def values(world, device, folder):
    exchanged = world.broadcast(world.rank + 10), world.gather(world.rank), world.on_first(lambda: world.rank + 20)
    return {
        "large": sent_past_a_limit(world),
        "place": (world.rank, world.size, world.local_rank),
        "exchanged": exchanged,
        "device": str(device),
    }


def main(folder, kind, *parts):
    warnings.simplefilter("error", gradcore.GradcoreWarning)
    if kind == "cuda" and mock.WANTED:
        mock.install()
    world = distributed.init()
    seen = {part: globals()[part](world, world.device(kind), Path(folder)) for part in parts}
    gradcore.save(seen, Path(folder, str(world.rank)))


if __name__ == "__main__":
    main(*sys.argv[1:])
