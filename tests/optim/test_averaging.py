import numpy as np
import pytest

import gradcore
from gradcore import nn
from gradcore.optim import swa_utils
from tests.tables.optimizers import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:Detected call of")

WAYS = {
    "equal": lambda m: {},
    "equal, with buffers": lambda m: {"avg_fn": m.get_swa_avg_fn(), "use_buffers": True},
    "exponential": lambda m: {"avg_fn": m.get_ema_avg_fn(0.8)},
    "exponential, with buffers": lambda m: {"multi_avg_fn": m.get_ema_multi_avg_fn(0.75), "use_buffers": True},
}


@pytest.mark.parametrize("way", WAYS)
def test_a_run_with_averaging_follows_pytorch(way, torch):
    def run(lib):
        rng, utils = np.random.default_rng(0), lib.optim.swa_utils
        model = lib.nn.Sequential(lib.nn.Linear(3, 2), lib.nn.BatchNorm1d(2)).double()
        for p in model.parameters():
            p.data.copy_(lib.tensor(rng.normal(size=tuple(p.shape))))
        batches = [(lib.tensor(rng.normal(size=(4, 3))), None) for _ in range(5)]
        averaged, optimizer = utils.AveragedModel(model, **WAYS[way](utils)), lib.optim.SGD(model.parameters(), 0.1)
        schedule = utils.SWALR(optimizer, 0.02, 3, "linear" if "buffers" in way else "cos")
        for x, _ in batches:
            optimizer.zero_grad()
            model(x).sin().sum().backward()
            optimizer.step()
            schedule.step()
            averaged.update_parameters(model)
        results = {name: x.tolist() for name, x in averaged.state_dict().items()}
        utils.update_bn(batches, averaged.eval())
        assert (averaged.training, averaged.module[1].momentum) == (False, 0.1)
        return results | {"output": averaged(batches[0][0]).tolist()}

    ours, theirs = run(gradcore), run(torch)
    assert list(ours) == list(theirs)
    for name in theirs:
        assert_close(ours[name], theirs[name])


def test_another_model_is_refused():
    with pytest.raises(gradcore.ShapeError, match="not shaped like"):
        swa_utils.AveragedModel(nn.Linear(2, 2)).update_parameters(nn.Linear(1, 2))
