import json
from dataclasses import replace

import numpy as np
import pytest

import gradcore
from gradcore.core.errors import ArgumentError, DataError
from gradcore.training.images.problem import ImageProblem
from gradcore.training.settings import DataOptions
from tests import needs
from tests.vision.files import noise, write_pictures

IMAGES, LABELS = noise(40, 3, 8, 8) // np.array([1, 2, 4], np.uint8)[:, None, None], np.tile([10, 2], 20)


@pytest.fixture
def read(tmp_path):
    def read(options=None, learned=None, **changes):
        arrays = {"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES[:3], "y_test": LABELS[:3]} | changes
        np.savez(tmp_path / "data.npz", **arrays)
        return ImageProblem.read(str(tmp_path / "data.npz"), options or DataOptions(), learned)

    return read


def test_validation_images_come_out_of_the_training_images_with_their_labels(read):
    data = read(DataOptions(validation=0.25))
    assert (len(data.train), data.validation.targets.sum(), len(data.validation), len(data.test)) == (30, 5, 10, 3)
    assert data.train.inputs.dtype == np.uint8
    found = [
        (image.tobytes(), data.problem.classes[target])
        for rows in (data.train, data.validation)
        for image, target in zip(rows.inputs, rows.targets, strict=True)
    ]
    assert sorted(found) == sorted((image.tobytes(), label) for image, label in zip(IMAGES, LABELS, strict=True))


def test_the_model_normalizes_by_the_training_images_alone(read):
    data = read()
    normalized = data.problem.build_model(data.recipe).eval().prepare(gradcore.tensor(data.train.inputs)).numpy()
    np.testing.assert_allclose(normalized.mean(axis=(0, 2, 3), dtype=float), 0, atol=1e-6)
    np.testing.assert_allclose(normalized.std(axis=(0, 2, 3), dtype=float), 1, atol=1e-6)


def test_a_channel_that_never_changes_is_not_divided_by_zero(read):
    assert read(x_train=IMAGES * np.uint8([1, 0, 0])[:, None, None]).problem.std[1:] == [1, 1]


@pytest.mark.parametrize(
    ("channels", "asked", "done"), [(3, None, True), (1, None, False), (1, True, True), (3, False, False)]
)
def test_colour_images_are_augmented_unless_told_otherwise(read, channels, asked, done):
    data = read(DataOptions(augment=asked), x_train=IMAGES[:, :channels], x_test=IMAGES[:3, :channels])
    assert data.problem.build_model(data.recipe).prepare.augment is done


@pytest.mark.parametrize("model", ["cnn", "mlp", "shake-shake-8-2x2d"])
def test_a_stored_problem_rebuilds_its_model(read, model):
    data = read()
    stored, recipe = (
        ImageProblem.from_state(json.loads(json.dumps(data.problem.state()))),
        replace(data.recipe, model=model),
    )
    first, second = data.problem.build_model(recipe).eval(), stored.build_model(recipe).eval()
    second.load_state_dict(first.state_dict())
    outputs = [network(gradcore.tensor(data.test.inputs)).detach().numpy() for network in (first, second)]
    np.testing.assert_array_equal(*outputs)
    assert outputs[0].shape == (3, 2)
    assert read(DataOptions(seed=1), learned=stored).problem is stored


def test_the_fingerprint_follows_the_data_and_not_the_split(read):
    assert read().fingerprint == read(DataOptions(seed=1)).fingerprint
    changes = [{}, {"x_train": IMAGES[::-1]}, {"y_train": LABELS[::-1]}, {"x_test": IMAGES[1:4]}]
    assert len({read(**change).fingerprint for change in changes}) == 4


def test_predictions_are_the_users_labels(read):
    columns = read().problem.decode(np.log([[0.2, 0.8], [0.9, 0.1]]), probabilities=True)
    assert list(columns) == ["prediction", "probability_2", "probability_10"]
    assert columns["prediction"].tolist() == [10, 2]
    np.testing.assert_allclose(columns["probability_10"], [0.8, 0.1])


def test_images_to_predict_take_the_models_channels_and_size(read, tmp_path):
    colour, grey = read().problem, read(x_train=IMAGES[:, 0], x_test=IMAGES[:3, 0]).problem
    write_pictures(tmp_path, [IMAGES[0], IMAGES[0, :1], np.full((3, 4, 4), 77, np.uint8)], ["colour", "grey", "small"])
    queries = colour.read_queries(str(tmp_path / "grey"), DataOptions())
    assert queries.names == {"file": ["001.png"]}
    np.testing.assert_array_equal(queries.inputs[0], IMAGES[0, [0, 0, 0]])
    expected = np.asarray(needs.module("PIL.Image").open(tmp_path / "colour/000.png").convert("L"), int)
    np.testing.assert_allclose(
        grey.read_queries(str(tmp_path / "colour"), DataOptions()).inputs[0, 0], expected, atol=1
    )
    np.save(tmp_path / "small.npy", np.full((1, 3, 4, 4), 77, np.uint8))
    for small in ("small", "small.npy"):
        fitted = colour.read_queries(str(tmp_path / small), DataOptions()).inputs
        np.testing.assert_array_equal(fitted, np.full((1, 3, 8, 8), 77, np.uint8), strict=True)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"y_test": [2, 3, 10]}, "test images .* class 3, which no training image has"),
        ({"x_test": IMAGES[:3, 0]}, "test images .* 8×8 grey, but the training images are 8×8 colour"),
        ({"x_train": IMAGES * 0}, "look the same"),
        ({"y_train": np.full(40, 2)}, "of the class 2. Two classes"),
    ],
)
def test_parts_that_do_not_fit_together_are_explained(read, changes, words):
    with pytest.raises(DataError, match=words):
        read(**changes)


def test_options_that_would_have_no_effect_are_refused(read):
    with pytest.raises(ArgumentError, match="--target is for tables"):
        read(DataOptions(target=("y",)))
    with pytest.raises(ArgumentError, match="own validation images"):
        read(DataOptions(validation=0.2), x_val=IMAGES, y_val=LABELS)
    data = read()
    with pytest.raises(ArgumentError, match="Leave out --hidden"):
        data.problem.build_model(replace(data.recipe, model="shake-shake-8-2x2d", hidden=(8,)))
    with pytest.raises(ArgumentError, match="no model 'resnet' for images"):
        data.problem.build_model(replace(data.recipe, model="resnet"))
