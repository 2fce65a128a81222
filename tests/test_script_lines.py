"""The lines around a script's model: devices, seeds, loaders' options, logs and comparisons."""

import random

import numpy as np
import pytest

import gradcore
from gradcore.utils import data
from tests import needs


def test_questions_about_gpus_have_answers_without_one():
    if gradcore.cuda.is_available():
        pytest.skip("there is a GPU")
    gradcore.cuda.empty_cache()
    assert (gradcore.accelerator.current_accelerator(), gradcore.cuda.max_memory_allocated()) == (None, 0)
    assert gradcore.device(1) == "cuda:1" and not isinstance(gradcore.ones(1), gradcore.cuda.FloatTensor)
    with pytest.raises(gradcore.DeviceError):
        gradcore.cuda.get_device_name(0)


def test_a_gpu_is_chosen_and_described(gpu):
    cuda = gradcore.cuda
    cuda.set_device(last := cuda.device_count() - 1)
    try:
        before = cuda.memory_allocated()
        x = cuda.FloatTensor(np.ones(1000))
        assert (x.device.index, cuda.current_device(), x.sum().item()) == (last, last, 1000)
        assert before + 4000 <= cuda.memory_allocated() <= cuda.max_memory_allocated()
    finally:
        cuda.set_device(0)
    assert cuda.get_device_name() and cuda.get_device_properties(0).total_memory == cuda.mem_get_info()[1]


def test_a_device_is_the_default_within_its_block(device):
    with device:
        assert gradcore.nn.Linear(1, 1).weight.device == gradcore.get_default_device() == device
    assert gradcore.ones(1).device == "cpu"


def test_a_forked_generator_is_put_back():
    seed = gradcore.seed()
    with gradcore.random.fork_rng():
        first = gradcore.rand(3)
    assert first.equal(gradcore.rand(3)) and gradcore.initial_seed() == seed != gradcore.seed()


def loaders(utils):
    class Stream(utils.IterableDataset):
        start, step = 0, 1

        def __iter__(self):
            return iter(range(self.start, 7, self.step))

    class Noise(utils.Dataset):
        def __len__(self):
            return 6

        def __getitem__(self, row):
            return np.random.randint(1000), random.randrange(1000)

    def divide(number):
        info = utils.get_worker_info()
        info.dataset.start, info.dataset.step = info.id, info.num_workers

    def seed(number):
        np.random.seed(number)
        random.seed(number)

    rows, pairs = list(range(7)), utils.StackDataset(a=np.arange(4), b=np.ones((4, 2)))
    return [
        utils.DataLoader(Stream(), 2, num_workers=2),
        utils.DataLoader(Stream(), 2, num_workers=2, worker_init_fn=divide, persistent_workers=True),
        utils.DataLoader(Stream() + Stream(), None),
        utils.DataLoader(Noise(), 2, num_workers=2, worker_init_fn=seed, prefetch_factor=4),
        utils.DataLoader(pairs, None),
        utils.DataLoader(pairs, 3, False, None, None, 0, None, False, True),
        utils.DataLoader(rows, 3).batch_sampler,
        *(utils.DistributedSampler(rows, 3, 2, shuffle=False, drop_last=drop) for drop in (False, True)),
    ]


def listed(batch):
    if isinstance(batch, dict | list):
        return [listed(part) for part in (batch.values() if isinstance(batch, dict) else batch)]
    return (str(batch.dtype).rpartition(".")[2], batch.tolist()) if hasattr(batch, "tolist") else batch


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_loaders_give_pytorchs_batches(torch):
    ours, theirs = ([listed(list(loader)) for loader in loaders(utils)] for utils in (data, torch.utils.data))
    assert ours == theirs


def test_workers_leave_the_callers_streams_alone():
    np.random.seed(5)
    assert len(list(loaders(data)[3])) == 3
    assert (np.random.rand(), data.get_worker_info()) == (np.random.RandomState(5).rand(), None)


def test_collating_keeps_gradients_and_promotes():
    x = gradcore.ones(2, requires_grad=True)
    data.default_collate([x, x * 2]).sum().backward()
    assert x.grad.tolist() == [3, 3]
    assert data.default_collate([gradcore.tensor(1), gradcore.tensor(0.5)]).tolist() == [1, 0.5]


def test_tensorboard_reads_the_log(tmp_path):
    reader = needs.module("tensorboard.backend.event_processing.event_accumulator")
    with gradcore.utils.tensorboard.SummaryWriter(tmp_path) as writer:
        writer.add_scalar("loss", gradcore.tensor([0.5], requires_grad=True), 300)
        writer.add_scalars("both", {"train": 2}, 1)
        writer.add_text("note", "é")
        writer.add_histogram("weights", gradcore.arange(5.0), bins=2)
        writer.add_images("digits", gradcore.ones(9, 1, 2, 3))
    log, inner = (reader.EventAccumulator(str(folder)).Reload() for folder in (tmp_path, tmp_path / "both_train"))
    assert [(event.step, event.value) for event in log.Scalars("loss") + inner.Scalars("both")] == [(300, 0.5), (1, 2)]
    assert log.Tensors("note/text_summary")[0].tensor_proto.string_val == ["é".encode()]
    histogram, image = log.Histograms("weights")[0].histogram_value, log.Images("digits")[0]
    assert (histogram.bucket_limit, histogram.bucket, histogram.sum) == ([0, 2, 4], [0, 2, 3], 10)
    assert (image.height, image.width) == (4, 24)


def test_assert_close_knows_each_dtypes_tolerance():
    close, x = gradcore.testing.assert_close, gradcore.tensor([1.0, float("nan")])
    close({"x": [x + 1e-6, 3]}, {"x": [x, 3]}, equal_nan=True)
    for actual, expected, why in [
        ([x], [x], r"1 of 2 elements at \[0\]"),
        (x[:1].double() + 1e-6, x[:1].double(), "by up to 1e-06"),
        (x.double(), x, "dtypes"),
        (gradcore.tensor(2**60), gradcore.tensor(2**60 + 1), "1 of 1"),
    ]:
        with pytest.raises(AssertionError, match=why):
            close(actual, expected)


def test_a_checkpointed_function_keeps_its_gradient():
    x, checkpoint = gradcore.ones(1, requires_grad=True), gradcore.utils.checkpoint
    y = checkpoint.checkpoint(gradcore.mul, x, other=3, use_reentrant=False)
    checkpoint.checkpoint_sequential([gradcore.square, gradcore.neg], 2, y).backward()
    assert x.grad.item() == -18


def test_a_tensor_serves_as_a_setting():
    labels, F = gradcore.tensor([0, 1]), gradcore.nn.functional
    assert F.one_hot(labels, labels.max() + 1).tolist() == [[1, 0], [0, 1]]
    assert gradcore.tensor(0.26, dtype=gradcore.float64).round(decimals=labels[1]).item() == pytest.approx(0.3)
    scores = gradcore.tensor([[0.0, 0.0], [9.0, 0.0]])
    assert F.cross_entropy(scores, labels, ignore_index=labels[1]).item() == pytest.approx(np.log(2))
