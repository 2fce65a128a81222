"""Integer arithmetic at the ends of each dtype, where PyTorch itself may trap."""

import itertools

import numpy as np
import pytest

import gradcore


@pytest.mark.parametrize("dtype", [gradcore.int8, gradcore.uint8, gradcore.int64], ids=str)
def test_fmod_and_truncating_division_are_exact(target, dtype):
    low, high = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max
    values = [x for x in (low, low + 1, -7, -1, 0, 1, 7, 100, high) if x >= low]
    pairs = [(a, b) for a, b in itertools.product(values, values) if b != 0]
    a, b = (gradcore.tensor(column, dtype=dtype, device=target.device) for column in zip(*pairs, strict=True))
    rests, quotients = target.prepare(lambda a, b: (a.fmod(b), a.div(b, rounding_mode="trunc")))(a, b)
    for (a, b), rest, quotient in zip(pairs, rests.tolist(), quotients.tolist(), strict=True):
        assert rest == abs(a) % abs(b) * (-1 if a < 0 else 1)
        assert quotient * b + rest == a or (a, b) == (low, -1)
