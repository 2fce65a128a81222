"""Every loss offers the three reductions, and they agree with one another."""

import numpy as np
import pytest

import gradcore
from gradcore import nn
from tests.tables.losses import CASES

#: The first row of each loss.
LOSSES = {str(case).partition("/")[0]: case for case in reversed(CASES) if case.module is not None}


@pytest.mark.parametrize("name", LOSSES)
def test_mean_and_sum_reduce_what_none_gives(name):
    tensors = [gradcore.tensor(array) for array in LOSSES[name].arrays("float64")]
    kind = getattr(nn, name.removeprefix("nn."))

    def loss(how):
        gradcore.manual_seed(0)
        sizes = (4, 4) if kind is nn.LinearCrossEntropyLoss else ()
        return kind(*sizes, reduction=how).double()(*tensors).detach().numpy()

    each, total, mean = map(loss, ("none", "sum", "mean"))
    ignored = sum(int((x == -100).sum()) for x in tensors)
    assert each.shape[0] == len(tensors[0])
    np.testing.assert_allclose([total, mean], [each.sum(), each.sum() / (each.size - ignored)], rtol=1e-12)
