from collections import Counter, namedtuple

import numpy as np
import pytest

import gradcore
from gradcore.utils import data
from gradcore.utils.data import DataLoader, TensorDataset

TEN = TensorDataset(np.arange(10), np.arange(20.0).reshape(2, 10).T)


class Squares(data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, n):
        return n, np.array([n, n + 10.0])


def rows(loader):
    return [batch[0].tolist() for batch in loader]


def seeded(seed=0):
    return gradcore.Generator().manual_seed(seed)


@pytest.mark.parametrize("dataset", [TEN, Squares()])
def test_batches_keep_their_columns_together_on_the_device(dataset, device):
    loader = DataLoader(dataset, 4, shuffle=True, device=device)
    batches = list(loader)
    assert [len(x) for x, _ in batches] == [4, 4, 2]
    assert sorted(n for x, _ in batches for n in x.tolist()) == list(range(10))
    for x, y in batches:
        assert x.device == y.device == device
        assert y.tolist() == [[n, n + 10] for n in x.tolist()]
    assert (len(loader), len(DataLoader(dataset, 4, drop_last=True))) == (3, 2)
    assert rows(DataLoader(dataset, 4, drop_last=True)) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_orders_follow_the_seed_and_change_each_epoch():
    loader, twin = (DataLoader(dataset, 10, shuffle=True, generator=seeded()) for dataset in (TEN, Squares()))
    orders = [rows(loader), rows(loader)]
    assert orders == [rows(twin), rows(twin)]
    assert orders[0] != orders[1]


def test_a_batch_is_a_copy():
    values = np.arange(4.0)
    next(iter(DataLoader(TensorDataset(values), 4)))[0].zero_()
    assert values.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("dataset", [TEN, Squares()])
def test_a_loader_resumes_with_exactly_the_remaining_rows(tmp_path, dataset):
    unbroken, broken = (DataLoader(dataset, 2, shuffle=True, generator=seeded()) for _ in range(2))
    first, second = rows(unbroken), rows(unbroken)
    batches = iter(broken)
    assert [next(batches)[0].tolist() for _ in range(3)] == first[:3]
    gradcore.save(broken.state_dict(), tmp_path / "loader")
    resumed = DataLoader(dataset, 2, shuffle=True)
    resumed.load_state_dict(gradcore.load(tmp_path / "loader"))
    assert (rows(resumed), rows(resumed)) == (first[3:], second)


def test_leaving_a_loop_early_does_not_shorten_the_next():
    loader = DataLoader(TEN, 5)
    next(iter(loader))
    assert len(rows(loader)) == 2


def test_subsets_concatenations_and_streams():
    nested = data.Subset(data.Subset(TEN, [9, 7, 5, 3]), [-1, 0])
    assert rows(DataLoader(nested, 2)) == [[3, 9]]
    assert rows(DataLoader(nested + data.Subset(TEN, [1]), 2)) == [[3, 9], [1]]

    class Stream(data.IterableDataset):
        def __iter__(self):
            return ((n,) for n in range(5))

    assert rows(DataLoader(Stream(), 2)) == [[0, 1], [2, 3], [4]]
    assert rows(DataLoader(Stream(), 2, drop_last=True)) == [[0, 1], [2, 3]]


def test_collating_gives_what_pytorch_does(torch):
    Point = namedtuple("Point", "x name")
    samples = [{"at": Point(np.full(2, n, "f"), f"p{n}"), "more": (n, n / 2, n > 0)} for n in range(3)]
    ours, theirs = data.default_collate(samples), torch.utils.data.default_collate(samples)
    assert list(ours["at"].name) == list(theirs["at"].name)
    for mine, other in zip([ours["at"].x, *ours["more"]], [theirs["at"].x, *theirs["more"]], strict=True):
        assert (mine.tolist(), mine.numpy().dtype) == (other.tolist(), other.numpy().dtype)


def test_samplers():
    assert rows(DataLoader(TEN, 2, sampler=[3, -1, 3])) == [[3, 9], [3]]
    assert list(data.SequentialSampler(TEN)) == list(range(10))
    assert sorted(data.SubsetRandomSampler([5, 2, 8])) == [2, 5, 8]
    assert set(Counter(data.RandomSampler(TEN, num_samples=30)).values()) == {3}
    assert set(data.RandomSampler(TEN, replacement=True, num_samples=300)) == set(range(10))
    drawn = Counter(data.WeightedRandomSampler([0, 1, 3, 0], 4000))
    assert (set(drawn), drawn[2]) == ({1, 2}, pytest.approx(3000, abs=100))
    assert sorted(data.WeightedRandomSampler([0, 1, 3, 0], 2, replacement=False)) == [1, 2]


def test_splits_are_disjoint_and_keep_proportions():
    parts = data.random_split(TEN, [0.55, 0.45], seeded())
    assert [len(part) for part in parts] == [6, 4]
    assert sorted(parts[0].indices + parts[1].indices) == list(range(10))
    labels = np.repeat([0, 1, 2], [80, 19, 1])
    train, test, _, test_labels = data.train_test_split(np.arange(100), labels, stratify=labels)
    assert sorted(train.tolist() + test.tolist()) == list(range(100))
    assert test_labels.tolist() == labels[test.numpy()].tolist() == [0] * 16 + [1] * 4


def test_scalers_and_one_hot():
    x = np.array([[1, 5, 0], [3, 5, np.nan], [5, 5, 4]])
    assert data.MinMaxScaler(x)(x[[0, 2]]).tolist() == [[0, 0, 0], [1, 0, 1]]
    scaler = data.StandardScaler(x)
    np.testing.assert_allclose(scaler(x[2:]).numpy(), [[1.5**0.5, 0, 1]], rtol=1e-6)
    np.testing.assert_allclose(scaler.inverse(scaler(x)).numpy(), x, rtol=1e-6)
    assert data.one_hot(["b", "a"])[1] == ["a", "b"]
    assert data.one_hot(["b", "z"], ["a", "b"])[0].tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: TensorDataset(np.ones(2), np.ones(3)), "same number of rows"),
        (lambda: DataLoader(TEN, 0), "batch_size"),
        (lambda: DataLoader(TEN, shuffle=True, sampler=[0]), "not both"),
        (lambda: rows(DataLoader(TEN, sampler=[10])), "Row 10"),
        (lambda: rows(DataLoader(data.Subset(TEN, [-11]))), "Row -11"),
        (lambda: rows(DataLoader(TEN, sampler=[0.5])), "integers"),
        (lambda: data.default_collate([(1,), (1, 2)]), "lengths"),
        (lambda: DataLoader([1]).load_state_dict(DataLoader(TEN).state_dict()), "for 10 rows"),
        (lambda: data.random_split(TEN, [3, 3]), "add up to 10"),
        (lambda: data.WeightedRandomSampler([1, -1], 1), "negative"),
        (lambda: data.StandardScaler(np.ones((2, 3)))(np.ones((2, 1))), r"shape \(3,\)"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(gradcore.GradcoreError, match=message):
        mistake()
