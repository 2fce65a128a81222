import os
import shutil

import numpy as np
import pytest

from gradcore.core.errors import DataError
from gradcore.data.images import holds_images, read_sets, read_unlabelled
from tests import needs
from tests.vision.files import noise, picture, write_pictures

Image = needs.module("PIL.Image")

COLOUR, GREY, LABELS = noise(4, 3, 5, 7), noise(4, 1, 5, 7), ["007", "007", "tea pot", "train"]


@pytest.mark.parametrize("below", ["", "archive/inner", "train", "archive/Training"])
@pytest.mark.parametrize("images", [COLOUR, GREY])
def test_class_folders(tmp_path, below, images):
    write_pictures(tmp_path / below, images, LABELS)
    sets = read_sets(str(tmp_path))
    np.testing.assert_array_equal(sets.train.pixels, images, strict=True)
    assert (sets.train.labels.tolist(), sets.validation, sets.test, sets.notes) == (LABELS, None, None, [])


def test_parts_keep_their_images_and_agree_in_channels(tmp_path):
    write_pictures(tmp_path / "train", COLOUR, LABELS)
    write_pictures(tmp_path / "val", COLOUR[:1], LABELS[:1])
    write_pictures(tmp_path / "test", GREY[2:], LABELS[2:])
    sets = read_sets(str(tmp_path))
    np.testing.assert_array_equal(sets.train.pixels, COLOUR)
    np.testing.assert_array_equal(sets.validation.pixels, COLOUR[:1])
    np.testing.assert_array_equal(sets.test.pixels, GREY[2:].repeat(3, axis=1))
    assert sets.test.labels.tolist() == LABELS[2:]


def test_strays_are_passed_over(tmp_path):
    write_pictures(tmp_path, COLOUR, LABELS)
    for stray in ("007/Thumbs.db", "007/._000.png", "007/.ipynb_checkpoints/0.png", "__MACOSX/0.png", "docs/a.txt"):
        (tmp_path / stray).parent.mkdir(exist_ok=True)
        (tmp_path / stray).write_text("stray")
    picture(noise(3, 20, 20)).save(tmp_path / "cover.png")
    (tmp_path / "empty").mkdir()
    (tmp_path / "007" / "loop").symlink_to(tmp_path)
    sets = read_sets(str(tmp_path))
    assert sets.train.labels.tolist() == LABELS
    assert sets.notes == [f"Passed over 3 stray file(s), such as {tmp_path / '007/Thumbs.db'}."]


def test_a_drives_thumbnails_are_not_images_of_the_class(tmp_path):
    write_pictures(tmp_path, COLOUR, LABELS)
    write_pictures(tmp_path / "007", COLOUR[:1], ["@eaDir"])
    np.testing.assert_array_equal(read_sets(str(tmp_path)).train.pixels, COLOUR)


def test_an_accent_makes_one_class_however_it_is_stored(tmp_path):
    write_pictures(tmp_path / "train", COLOUR[:2], ["cafe\u0301", "tea"])
    write_pictures(tmp_path / "test", COLOUR[2:], ["caf\u00e9", "tea"])
    sets = read_sets(str(tmp_path))
    assert sets.train.labels.tolist() == sets.test.labels.tolist() == ["caf\u00e9", "tea"]


def test_names_that_are_not_text_become_escapes(tmp_path):
    try:
        write_pictures(tmp_path, COLOUR[:2], [os.fsdecode(b"caf\xe9"), "tea"])
    except (OSError, UnicodeError):
        pytest.skip("this file system holds only names that are text")
    assert read_sets(str(tmp_path)).train.labels.tolist() == [r"caf\udce9", "tea"]
    assert read_unlabelled(str(tmp_path)).files == [r"caf\udce9/000.png", "tea/001.png"]


@pytest.mark.parametrize("read", [read_sets, read_unlabelled])
def test_zipped_images_are_to_be_unpacked(tmp_path, read):
    write_pictures(tmp_path / "images", COLOUR, LABELS)
    archive = shutil.make_archive(tmp_path / "images", "zip", tmp_path / "images")
    assert holds_images(archive)
    with pytest.raises(DataError, match="Unpack it"):
        read(archive)


def turned_by_exif(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(np.rot90(GREY[0], axes=(1, 2))).save(path, exif=exif)


def as_ink_on_nothing(path):
    picture(np.concatenate([np.zeros((3, 5, 7), np.uint8), 255 - GREY[0]])).save(path)


@pytest.mark.parametrize(
    "save",
    [
        *[lambda path, mode=mode: picture(GREY[0]).convert(mode).save(path) for mode in ("RGB", "RGBA", "LA", "P")],
        lambda path: picture(GREY[0] * np.uint16(257)).save(path),
        lambda path: picture(GREY[0]).save(path, "BMP"),
        turned_by_exif,
        as_ink_on_nothing,
    ],
)
def test_an_image_reads_as_a_viewer_shows_it(tmp_path, save):
    save(tmp_path / "a.PNG")
    np.testing.assert_array_equal(read_unlabelled(str(tmp_path / "a.PNG")).pixels, GREY[:1], strict=True)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_jpeg(tmp_path, mode):
    Image.new("RGB", (8, 8), (200, 100, 30)).convert(mode).save(tmp_path / "a.jpeg", quality=95)
    np.testing.assert_allclose(read_unlabelled(str(tmp_path)).pixels[0, :, 4, 4], [200, 100, 30], atol=3)


@pytest.mark.parametrize("kept", [0, 30, 100])
def test_an_unreadable_image_is_named(tmp_path, kept):
    write_pictures(tmp_path, COLOUR, LABELS)
    broken = tmp_path / "tea pot" / "002.png"
    broken.write_bytes(broken.read_bytes()[:kept])
    with pytest.raises(DataError, match=r"tea pot.002\.png: "):
        read_sets(str(tmp_path))


@pytest.mark.parametrize("places", [[""] * 4, ["train", "train", "test", "test"]])
def test_images_without_classes_can_be_predicted_but_not_trained_on(tmp_path, places):
    write_pictures(tmp_path, COLOUR, places)
    with pytest.raises(DataError, match="have no classes"):
        read_sets(str(tmp_path))
    pixels, files, _ = read_unlabelled(str(tmp_path))
    assert files == sorted(f"{place}/{n:03}.png".lstrip("/") for n, place in enumerate(places))
    np.testing.assert_array_equal(pixels, COLOUR[[int(file[-7:-4]) for file in files]])


def test_a_folder_without_images_says_what_it_holds(tmp_path):
    (tmp_path / "table.csv").touch()
    with pytest.raises(DataError, match=r"holds no image files.* table\.csv"):
        read_sets(str(tmp_path))


def test_two_levels_that_could_each_be_the_classes_are_refused(tmp_path):
    write_pictures(tmp_path / "a", COLOUR, ["day/cat", "day/dog", "night/cat", "night/dog"])
    with pytest.raises(DataError, match="could be day, night or cat, dog"):
        read_sets(str(tmp_path / "a"))
    write_pictures(tmp_path / "b", COLOUR, ["cat/images", "cat/tabby", "dog/images", "dog/pug"])
    assert read_sets(str(tmp_path / "b")).train.labels.tolist() == ["cat", "cat", "dog", "dog"]


def test_the_plots_of_a_run_inside_the_data_are_not_images(tmp_path):
    write_pictures(tmp_path, COLOUR, LABELS)
    write_pictures(tmp_path / "runs", noise(1, 3, 9, 9), ["first"])
    (tmp_path / "runs/first/run.json").touch()
    assert read_sets(str(tmp_path)).train.labels.tolist() == LABELS
    assert len(read_unlabelled(str(tmp_path)).pixels) == len(LABELS)
