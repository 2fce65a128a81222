import itertools

import numpy as np
import pytest

import gradcore
from gradcore.core.errors import DTypeError, ShapeError
from gradcore.models.preparation import PrepareImages

IMAGE = np.random.default_rng(0).integers(1, 256, (2, 16, 18), np.uint8)


@pytest.mark.parametrize(("augment", "training"), [(False, True), (True, False)])
def test_images_are_only_normalized_unless_training_with_augmentation(augment, training, device):
    layer = PrepareImages([100, 50], [20, 4], augment).train(training).to(device)
    expected = [(IMAGE[0] - 100.0) / 20, (IMAGE[1] - 50.0) / 4]
    np.testing.assert_allclose(layer(gradcore.tensor(IMAGE[None], device=device)).numpy(), [expected], rtol=1e-6)


def test_each_image_gets_any_flip_and_crop_anew_at_each_step(target):
    framed = np.pad(IMAGE, [(0, 0), (2, 2), (2, 2)])
    crops = [framed[:, top : top + 16, left : left + 18] for top, left in itertools.product(range(5), repeat=2)]
    numbers = {crop.tobytes(): n for n, crop in enumerate([*crops, *[crop[..., ::-1] for crop in crops]])}
    step = target.prepare(PrepareImages([0, 0], [1, 1], augment=True).to(target.device))
    batch = target.tensor(np.tile(IMAGE, (1000, 1, 1, 1)))
    first, second = ([numbers[image.tobytes()] for image in step(batch).numpy().astype(np.uint8)] for _ in range(2))
    counts = np.bincount(first + second, minlength=50)
    assert 15 < counts.min() <= counts.max() < 70
    assert np.mean(np.equal(first, second)) < 0.05


def test_augmentation_keeps_images_apart_and_in_order():
    images = np.arange(1, 6, dtype=np.uint8).reshape(5, 1, 1, 1) * np.ones((1, 1, 8, 8), np.uint8)
    shifted = PrepareImages([0], [1], augment=True)(gradcore.tensor(images)).numpy()
    assert [set(np.unique(image)) - {0} for image in shifted] == [{1}, {2}, {3}, {4}, {5}]


def test_images_that_are_already_floats_or_of_other_channels_are_refused():
    with pytest.raises(DTypeError, match="uint8, not float32"):
        PrepareImages([0], [1])(gradcore.ones(1, 1, 4, 4))
    with pytest.raises(ShapeError, match=r"\(batch, 1, height, width\), not \(1, 2, 16, 18\)"):
        PrepareImages([0], [1])(gradcore.tensor(IMAGE[None]))
