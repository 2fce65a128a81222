"""Random functions follow their distributions. Each bound is about five standard errors."""

import numpy as np
import pytest

import gradcore

DRAWS = 20_000


def shares(draws, size):
    return np.bincount(draws.numpy().ravel(), minlength=size) / draws.numel()


def test_randint_is_uniform_over_small_and_huge_ranges():
    assert shares(gradcore.randint(-2, 3, (DRAWS,)) + 2, 5) == pytest.approx([0.2] * 5, abs=0.015)
    assert shares(gradcore.randint(3 << 40, (DRAWS,)) // (1 << 40), 3) == pytest.approx([1 / 3] * 3, abs=0.017)


def test_randperm_gives_every_order_alike():
    assert sorted(gradcore.randperm(1000).tolist()) == list(range(1000))
    _, counts = np.unique([gradcore.randperm(3).tolist() for _ in range(900)], axis=0, return_counts=True)
    assert counts == pytest.approx([150] * 6, abs=55)


@pytest.mark.parametrize(("count", "replacement"), [(1, False), (3, False), (3, True)])
def test_multinomial_follows_its_weights(count, replacement):
    drawn = gradcore.tensor([0.0, 1, 0, 3, 6, 0]).expand(DRAWS, 6).multinomial(count, replacement)
    assert shares(drawn[:, 0], 6) == pytest.approx([0, 0.1, 0, 0.3, 0.6, 0], abs=0.018)
    assert drawn.unique().tolist() == [1, 3, 4]
    if count == 3 and not replacement:
        assert (drawn.sort().values == gradcore.tensor([1, 3, 4])).all()
        assert shares(drawn[:, 1], 6)[1] == pytest.approx(0.3 / 7 + 0.6 / 4, abs=0.015)


def test_bernoulli_and_normal():
    means = gradcore.tensor([0.0, 0.25, 1]).expand(DRAWS, 3)
    assert gradcore.bernoulli(means).mean(0).tolist() == pytest.approx([0, 0.25, 1], abs=0.016)
    drawn = gradcore.normal(means, 2.0)
    assert drawn.mean(0).tolist() == pytest.approx([0, 0.25, 1], abs=0.07)
    assert drawn.std(0).tolist() == pytest.approx([2, 2, 2], abs=0.05)


def test_a_compiled_function_draws_anew_and_checks_at_every_call(target):
    draw = target.prepare(lambda weights: weights.multinomial(20, True))
    even = target.tensor([1.0, 1, 1])
    assert draw(even).tolist() != draw(even).tolist()
    with pytest.raises(gradcore.GradcoreError, match="pass logits through softmax"):
        draw(target.tensor([1.0, -0.5, 1])).tolist()


@pytest.mark.parametrize(
    ("fill", "number", "share"),
    [
        (lambda x: x.exponential_(2), 0.5, 1 - np.exp(-1)),
        (lambda x: x.geometric_(0.25), 2, 1 - 0.75**2),
        (lambda x: x.cauchy_(1, 2), 3, 0.75),
        (lambda x: x.log_normal_(1, 2), np.exp(3), 0.8413),
        (lambda x: x.byte().random_(), 63, 0.25),
        (lambda x: gradcore.rand_like(x.bfloat16()), 0.998, 1),
    ],
)
def test_a_fill_has_its_share_of_values_up_to_a_number(fill, number, share):
    found = (fill(gradcore.zeros(DRAWS)).double() <= number).double().mean().item()
    assert found == pytest.approx(share, abs=5 * (share * (1 - share) / DRAWS) ** 0.5)
