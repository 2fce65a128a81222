import gzip
import shutil

import numpy as np
import pytest

from gradcore.core.errors import DataError
from gradcore.data.images import holds_images, read_sets, read_unlabelled
from tests.vision.files import noise, write_batch, write_idx

COLOUR, GREY, LABELS = noise(6, 3, 5, 7), noise(6, 1, 5, 7), np.array([0, 1, 2, 2, 1, 0])


def assert_holds(images, pixels, labels):
    np.testing.assert_array_equal(images.pixels, pixels, strict=True)
    assert images.labels.tolist() == list(labels)


@pytest.fixture
def npz(tmp_path):
    def save(**arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return str(tmp_path / "data.npz")

    return save


@pytest.mark.parametrize(
    ("saved", "pixels"),
    [
        (COLOUR, COLOUR),
        (COLOUR.transpose(0, 2, 3, 1), COLOUR),
        (GREY[:, 0], GREY),
        (GREY.transpose(0, 2, 3, 1), GREY),
        (COLOUR.astype(np.int64), COLOUR),
        (COLOUR.astype(np.float32), COLOUR),
        (COLOUR / 255, COLOUR),
        ((COLOUR / 255).astype(np.float16), COLOUR),
        (GREY > 99, (GREY > 99) * np.uint8(255)),
        (noise(6, 13, 8, 8), noise(6, 13, 8, 8)),
        (noise(6, 13, 8, 8).transpose(0, 2, 3, 1), noise(6, 13, 8, 8)),
    ],
)
def test_arrays_of_any_layout_give_the_same_pixels(npz, saved, pixels):
    assert_holds(read_sets(npz(x_train=saved, y_train=LABELS)).train, pixels, LABELS)


@pytest.mark.parametrize("saved", [LABELS[:, None], LABELS.astype(np.uint8), LABELS * 1.0, np.eye(3)[LABELS]])
def test_labels_of_any_layout_give_the_same_labels(npz, saved):
    assert_holds(read_sets(npz(x_train=GREY, y_train=saved)).train, GREY, LABELS)


def test_an_npz_may_have_three_parts_capitals_and_text(npz):
    names = np.array(list("aébaéb"))
    parts = {"X_train": GREY, "y_train": names, "x_val": GREY[:2], "y_val": np.strings.encode(names[:2])}
    path = npz(**parts, X_test=GREY[3:], Y_test=names[3:], ids=LABELS)
    sets = read_sets(path)
    assert_holds(sets.validation, GREY[:2], "aé")
    assert_holds(sets.test, GREY[3:], "aéb")
    assert sets.notes == [f"Passed over ids in {path}."]
    np.testing.assert_array_equal(read_unlabelled(path).pixels, GREY[3:])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"x_train": GREY.reshape(6, 35)}, r"x_train .* \(6, 35\).*Reshape"),
        ({"x_train": GREY[:0]}, r"\(0, 1, 5, 7\)"),
        ({"x_train": GREY - 128.0}, "from -128 to 121"),
        ({"x_train": GREY * np.uint16(2)}, "uint16 from 0 to 498"),
        ({"x_train": GREY * np.nan}, "from nan to nan"),
        ({"y_train": LABELS[:5]}, r"\(5,\).* 6 images"),
        ({"y_train": LABELS / 2}, "0.5 at position 1"),
        ({"y_train": np.ones((6, 3))}, r"\(6, 3\)"),
        ({"y_train": LABELS.astype(object)}, "y_train as a plain array"),
        ({"x_test": GREY}, "no array y_test; it holds x_train, y_train, x_test"),
    ],
)
def test_a_bad_npz_is_explained(npz, changes, words):
    with pytest.raises(DataError, match=words):
        read_sets(npz(**{"x_train": GREY, "y_train": LABELS} | changes))


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "a.tar.gz", "train-images-idx3-ubyte.gz", "test_batch.bin"])
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", gzip.compress(bytes(999), mtime=0)[:-9]])
def test_a_file_that_is_not_what_its_name_says_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert holds_images(str(tmp_path / name))
    with pytest.raises(DataError, match=name):
        read_unlabelled(str(tmp_path / name))


def test_one_array_can_be_predicted(npz, tmp_path):
    np.save(tmp_path / "new.npy", COLOUR.transpose(0, 2, 3, 1))
    for path in (npz(anything=COLOUR), str(tmp_path / "new.npy")):
        np.testing.assert_array_equal(read_unlabelled(path).pixels, COLOUR)


def write_idx_set(folder, pattern="{}-{}-idx{}-ubyte.gz"):
    for part, rows in (("train", slice(4)), ("t10k", slice(4, 6))):
        write_idx(folder / pattern.format(part, "images", 3), GREY[rows, 0])
        write_idx(folder / pattern.format(part, "labels", 1), LABELS[rows])


@pytest.mark.parametrize("pattern", ["{}-{}-idx{}-ubyte.gz", "{}-{}.idx{}-ubyte", "MNIST/raw/x-{}-{}-idx{}-ubyte"])
def test_idx_files(tmp_path, pattern):
    write_idx_set(tmp_path, pattern)
    (tmp_path / "README").touch()
    (tmp_path / "._train-images-idx3-ubyte").touch()
    sets = read_sets(str(tmp_path))
    assert_holds(sets.train, GREY[:4], LABELS[:4])
    assert_holds(sets.test, GREY[4:], LABELS[4:])
    for source in (tmp_path, tmp_path / pattern.format("t10k", "images", 3)):
        np.testing.assert_array_equal(read_unlabelled(str(source)).pixels, GREY[4:])


def test_faults_in_idx_folders_are_named(tmp_path):
    write_idx_set(tmp_path, "{}-{}-idx{}-ubyte")
    (tmp_path / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(DataError, match="lacks the idx file of test labels"):
        read_sets(str(tmp_path))
    images = tmp_path / "train-images-idx3-ubyte"
    images.write_bytes(images.read_bytes()[:-1])
    with pytest.raises(DataError, match=r"train-images-idx3-ubyte .* takes 140 bytes, but 139 follow"):
        read_sets(str(tmp_path))
    write_idx_set(tmp_path, "letters-{}-{}-idx{}-ubyte")
    with pytest.raises(DataError, match=r"mixes idx files .*letters-"):
        read_sets(str(tmp_path))


def test_cifar_batches_in_a_folder_or_their_archive(tmp_path):
    images, folder = noise(6, 3, 32, 32), tmp_path / "unpacked" / "cifar-10-batches-bin"
    for name, start in (("data_batch_1", 0), ("data_batch_2", 2), ("test_batch", 4)):
        write_batch(folder / f"{name}.bin", images[start : start + 2], LABELS[start : start + 2])
    assert_holds(read_sets(str(folder)).train, images[:4], LABELS[:4])
    (folder / "batches.meta.txt").write_text("plane\ncar\nbird\n\n")
    for source in (folder, folder.parent, shutil.make_archive(tmp_path / "cifar", "gztar", folder.parent)):
        sets = read_sets(str(source))
        assert_holds(sets.train, images[:4], ["plane", "car", "bird", "bird"])
        assert_holds(sets.test, images[4:], ["car", "plane"])
    np.testing.assert_array_equal(read_unlabelled(str(folder / "data_batch_2.bin")).pixels, images[2:4])


def test_cifars_pickles_are_refused(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(bytes(3073))
    with pytest.raises(DataError, match=r"Python version.*binary version"):
        read_sets(str(tmp_path))


def test_sources_are_told_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert all(map(holds_images, ["mnist", "fashion-mnist", "cifar10", ".", "A.NPZ", "photo.JPG"]))
    assert not any(map(holds_images, ["housing", "digits", "table.csv", "table.csv.gz"]))
    with pytest.raises(DataError, match=r"no file or folder missing\.npz"):
        read_sets("missing.npz")
