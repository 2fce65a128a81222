import itertools
from collections import Counter, OrderedDict, namedtuple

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


def test_an_endless_sampler_is_read_a_batch_at_a_time():
    for dataset in ([5, 6, 7], TensorDataset(np.array([5, 6, 7]))):
        batches = iter(loader := DataLoader(dataset, 4, sampler=itertools.cycle(range(3))))
        assert np.ravel(next(batches)).tolist() == [5, 6, 7, 5]
    with pytest.raises(gradcore.StateError, match="goes on past"):
        loader.state_dict()
    assert next(batches)[0].tolist() == [6, 7, 5, 6]
    for replacement in (False, True):
        assert len(next(iter(DataLoader(TEN, 4, sampler=data.RandomSampler(TEN, replacement, 10**15))))[0]) == 4


def changing_between_batches(library, utils):
    wanted, seen = [0], []

    def following():
        while True:
            yield wanted[0]

    for (batch,) in itertools.islice(
        utils.DataLoader(utils.TensorDataset(library.arange(9)), 2, sampler=following()), 3
    ):
        seen.append(batch.tolist())
        wanted[0] += 3
    return seen


def changing_the_tensors(library, utils):
    array = np.arange(24.0).reshape(8, 3)
    dataset = utils.TensorDataset(library.from_numpy(array)[:, ::2])
    batches = iter(utils.DataLoader(dataset, 2))
    seen = [next(batches)[0].tolist()]
    array += 100
    seen.append(next(batches)[0].tolist())
    dataset.tensors[0].data.neg_()
    seen.append(next(batches)[0].tolist())
    dataset.tensors = (library.arange(8),)
    return [*seen, next(batches)[0].tolist()]


def changing_a_subset(library, utils):
    subset = utils.Subset(utils.TensorDataset(library.arange(9)), [0, 1, 2, 3, 4, 5])
    batches = iter(utils.DataLoader(subset, 2))
    seen = [next(batches)[0].tolist()]
    subset.indices = library.tensor([8, 7, 6, 5, 4, 3])
    seen.append(next(batches)[0].tolist())
    subset.dataset = utils.TensorDataset(-library.arange(9))
    return [*seen, next(batches)[0].tolist()]


def growing(library, utils):
    memory = [0, 1]
    loader = utils.DataLoader(memory, 9, sampler=utils.RandomSampler(memory))
    batches = iter(loader)
    memory += [2, 3]
    return sorted(next(batches).tolist()), len(loader.sampler)


def changing_weights(library, utils):
    weights = library.tensor([1.0, 0, 0], dtype=library.float64)
    sampler = utils.WeightedRandomSampler(weights, 2)
    weights.copy_(weights.roll(1))
    seen = list(sampler)
    sampler.weights = library.tensor([0.0, 0, 1])
    return seen + list(sampler)


def other_keys(library, utils):
    named = utils.DataLoader({"a": 1, "b": 2}, 2, sampler=["b", "a"])
    several = utils.DataLoader(utils.TensorDataset(library.arange(4)), sampler=[[0, 2], [3, 1]])
    one = list(utils.SubsetRandomSampler([(1, 2)]))
    return [batch.tolist() for batch in named], [batch.tolist() for (batch,) in several], one


def whole_batches(library, utils):
    class Together(utils.Dataset):
        def __getitem__(self, n):
            return n

        def __getitems__(self, keys):
            return [sum(keys)] * len(keys)

    sampler = utils.BatchSampler(range(5), 2, drop_last=False)
    loader = utils.DataLoader(utils.Subset(Together(), range(10, 15)), batch_sampler=sampler)
    return len(loader), [batch.tolist() for batch in loader]


def going_on_after_an_error(library, utils):
    batches = iter(utils.DataLoader({0: 5, 2: 7}, sampler=range(3)))
    first = next(batches)
    with pytest.raises(KeyError):
        next(batches)
    return first.tolist(), [batch.tolist() for batch in batches], len(batches)


def collating(library, utils):
    batch = utils.default_collate([OrderedDict(pair=("a", 1), range=range(1)), OrderedDict(pair=("b", 2.5), range=[7])])
    return type(batch), batch["pair"][0], batch["pair"][1].numpy().dtype, batch["range"][0].tolist()


@pytest.mark.parametrize(
    "program",
    [
        changing_between_batches,
        changing_the_tensors,
        changing_a_subset,
        growing,
        changing_weights,
        other_keys,
        whole_batches,
        going_on_after_an_error,
        collating,
    ],
)
def test_it_reads_and_gives_what_pytorch_does(torch, program):
    assert program(gradcore, data) == program(torch, torch.utils.data)


def test_copies_on_the_device_follow_their_source(device):
    array, own = np.zeros(4), gradcore.zeros(4)
    loader = DataLoader(TensorDataset(array, own), 2, device=device)
    batches = iter(loader)
    next(batches)
    own.data.add_(1)
    assert next(batches)[1].tolist() == [1, 1]
    array += 2
    assert rows(loader) == [[2, 2], [2, 2]]


@pytest.mark.parametrize("in_batches", [False, True])
def test_a_sampler_resumes_with_its_own_generator(tmp_path, in_batches):
    def loader(seed):
        sampler = data.RandomSampler(TEN, generator=seeded(seed))
        return (
            DataLoader(TEN, batch_sampler=data.BatchSampler(sampler, 3, False))
            if in_batches
            else DataLoader(TEN, 3, sampler=sampler)
        )

    unbroken, broken, resumed = loader(0), loader(0), loader(1)
    first, second = rows(unbroken), rows(unbroken)
    next(batches := iter(broken))
    gradcore.save(broken.state_dict(), tmp_path / "loader")
    resumed.load_state_dict(gradcore.load(tmp_path / "loader"))
    assert (rows(batches), rows(resumed), rows(resumed)) == (first[1:], first[1:], second)


def test_a_state_of_the_first_release_resumes():
    loader = DataLoader(TEN, 3)
    loader.load_state_dict({"rows": 10, "pass": {"order": np.arange(10)[::-1], "position": 6}, "generator": None})
    assert rows(loader) == [[3, 2, 1], [0]]
