"""`topk` sorts only parts of a long row."""

import numpy as np
import pytest

import gradcore


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("size", "k"), [(129, 2), (200, 1), (1003, 5), (1024, 16), (300, 40)])
def test_topk_of_a_long_row_is_the_start_of_its_sort(size, k, largest, target):
    rng = np.random.default_rng(size)
    rows = np.concatenate([rng.normal(size=(2, size)), rng.integers(3, size=(2, size)), np.full((2, size), np.nan)])
    rows[1, rng.integers(size, size=3)], rows[3, -1], rows[4, [size // 2, -9]] = np.nan, -np.inf, np.inf
    for x in (target.tensor(rows.T), target.tensor(rows[2:3].T, dtype=gradcore.int32)):
        found, expected = target.prepare(lambda x: x.topk(k, 0, largest))(x), x.sort(0, largest)
        assert found.indices.tolist() == expected.indices[:k].tolist()
        np.testing.assert_array_equal(found.values.tolist(), expected.values[:k].tolist())
