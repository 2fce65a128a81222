"""Photos as cameras and scanners save them, in the layouts that people keep them in."""

import struct
import zlib
from contextlib import contextmanager

import numpy as np
import pytest

from gradcore.core.errors import ArgumentError, DataError
from gradcore.data.images import read_sets, read_unlabelled
from gradcore.data.images.pictures import SUFFIXES, Fitting
from gradcore.training import report
from gradcore.training.images.problem import ImageProblem
from gradcore.training.settings import DataOptions
from tests import needs
from tests.vision.files import noise, picture, write_pictures

Image = needs.module("PIL.Image")
ImageOps = needs.module("PIL.ImageOps")

PETS = ["cat", "dog"] * 3


def read(folder, **options):
    return ImageProblem.read(str(folder), DataOptions(**options))


@pytest.mark.parametrize(
    ("sizes", "option", "expected"),
    [
        ([(100, 90)], None, (100, 90)),
        ([(400, 100)], None, (128, 32)),
        ([(400, 300), (300, 400)], None, (64, 64)),
        ([(20, 10), (20, 10), (22, 11)], None, (20, 10)),
        ([(400, 300), (9, 9)], "24", (24, 24)),
        ([(9, 9)], "20x10", (20, 10)),
    ],
)
def test_the_size_that_images_are_fitted_to(tmp_path, sizes, option, expected):
    write_pictures(tmp_path, [noise(3, *sizes[n % len(sizes)][::-1], seed=n) for n in range(6)], PETS)
    data = read(tmp_path, image_size=option)
    assert data.train.inputs.shape[1:] == (3, *expected[::-1])
    asked = data.problem.read_queries(str(tmp_path), DataOptions()).inputs
    assert {image.tobytes() for image in data.train.inputs} < {image.tobytes() for image in asked}


@pytest.mark.parametrize("size", ["0", "big", "64x", "5000"])
def test_a_size_that_is_none(tmp_path, size):
    with pytest.raises(ArgumentError, match="--image-size is like"):
        read(tmp_path, image_size=size)


def test_arrays_are_fitted_on_request(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=noise(6, 8, 8), y_train=PETS)
    assert read(tmp_path / "a.npz", image_size="4").train.inputs.shape[1:] == (1, 4, 4)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    corners = Image.fromarray(np.uint8([[0, 80], [160, 240]])).resize((96, 48), Image.Resampling.NEAREST)
    corners.save(path, exif=exif)
    corners.info["exif"] = exif.tobytes()
    shown = ImageOps.exif_transpose(corners)
    assert read_unlabelled(str(path)).pixels.shape[2:] == shown.size[::-1]
    fitted = read_unlabelled(str(path), Fitting((6, 6))).pixels[0, 0]
    np.testing.assert_allclose(fitted[::5, ::5], np.asarray(shown)[:: shown.height - 1, :: shown.width - 1], atol=4)


def test_a_large_jpeg_is_never_decoded_whole(tmp_path, monkeypatch):
    Image.new("RGB", (2048, 1024), "red").save(tmp_path / "a.jpg")
    sizes, resize = [], Image.Image.resize
    monkeypatch.setattr(Image.Image, "resize", lambda self, *a, **k: sizes.append(self.size) or resize(self, *a, **k))
    read_unlabelled(str(tmp_path))
    assert sizes == [(512, 256)]


def test_reading_shows_its_progress(tmp_path, monkeypatch):
    shown = []

    @contextmanager
    def bar(total, done, wanted):
        yield lambda done, caption: shown.append(caption)

    monkeypatch.setattr(report, "progress_bar", bar)
    write_pictures(tmp_path, noise(6, 1, 4, 4), PETS)
    read(tmp_path)
    assert shown == [f"read {n}/6 images" for n in range(1, 7)]


@pytest.mark.parametrize("exif", [b"Exif\0\0broken", b"Exif\0\0II*\0\xff\xff\xff\x7f"])
def test_bad_exif_does_not_spoil_good_pixels(tmp_path, exif):
    picture(image := noise(1, 5, 7)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_unlabelled(str(tmp_path)).pixels[0], image)


@pytest.mark.parametrize("suffix", ["tif", "gif", "pgm", "tga", "pcx", "sgi", "dib"])
def test_other_formats(tmp_path, suffix):
    picture(image := noise(1, 6, 8)).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_unlabelled(str(tmp_path)).pixels[0], image)


def test_every_still_format_of_pillow_is_listed():
    others = {"EPS", "WMF", "MPEG", "FLI", "BUFR", "GRIB", "HDF5"}
    assert {end for end, name in Image.registered_extensions().items() if name in Image.OPEN.keys() - others} <= {
        *SUFFIXES
    }


def test_all_broken_files_are_named(tmp_path):
    write_pictures(tmp_path, noise(6, 1, 9, 9), PETS)
    (tmp_path / "cat/000.png").write_bytes((tmp_path / "cat/000.png").read_bytes()[:70])
    (tmp_path / "dog/empty.jpg").touch()
    (tmp_path / "dog/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(DataError, match=r"(?s)3 file.*000\.png.*empty\.jpg.*phone\.HEIC: convert it"):
        read(tmp_path)


class TestMoreThanEightBits:
    RAMP = np.linspace(0, 1, 64).reshape(1, 8, 8)

    @pytest.mark.parametrize(
        ("low", "high", "dtype"),
        [(0, 255, "u2"), (0, 4095, "u2"), (30000, 30200, "u2"), (0, 65535, "u2"), (0, 1, "f4"), (-1000, 3000, "i4")],
    )
    def test_the_values_fill_the_range_and_the_run_remembers_how(self, tmp_path, low, high, dtype):
        for number, label in enumerate(PETS):
            (tmp_path / label).mkdir(exist_ok=True)
            values = low + (high - low) * self.RAMP * (1 if label == "dog" else 0.5)
            picture(values.astype(dtype)).save(tmp_path / label / f"{number}.tif")
        problem = read(tmp_path).problem
        for label, share in (("cat", 0.5), ("dog", 1)):
            values = (low + (high - low) * self.RAMP * share).astype(dtype).astype(float)
            pixels = problem.read_queries(str(tmp_path / label), DataOptions()).inputs
            np.testing.assert_allclose(pixels[0], (values - low) / (high - low) * 255, atol=1.5)

    def test_colour(self, tmp_path):
        def chunk(content):
            return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

        image = noise(3, 5, 7)
        rows = b"".join(b"\0" + row.tobytes() for row in image.transpose(1, 2, 0).astype(">u2", order="C"))
        chunks = (b"IHDR" + struct.pack(">IIBB3x", 7, 5, 16, 2), b"IDAT" + zlib.compress(rows), b"IEND")
        (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
        np.testing.assert_array_equal(read_unlabelled(str(tmp_path)).pixels[0], image)


def test_white_shapes_on_nothing_stay_visible(tmp_path):
    shape = noise(1, 5, 7)
    picture(np.concatenate([np.full((3, 5, 7), 255, np.uint8), shape])).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_unlabelled(str(tmp_path)).pixels[0], shape)
    assert (read_unlabelled(str(tmp_path), Fitting(always_on_white=True)).pixels == 255).all()


def parts_of(folder, places, **options):
    write_pictures(folder, noise(len(places), 1, 4, 4), places)
    return {name: " ".join(part.labels) for name, part in read_sets(str(folder), **options).parts.items()}


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ("Training_Set/a Training_Set/b testset/a", {"test": "a"}),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/b seg_pred/seg_pred", {"test": "b"}),
        ("x/x/train2017/images/a x/x/train2017/images/b x/x/val2017/images/b", {"validation": "b"}),
        ("pets-train/a pets-train/b pets-dev/a", {"validation": "a"}),
        ("train/a train/b test", {}),
        ("train/a train/b test/unknown", {}),
        ("a b test", {}),
        ("a b test/b", {"test": "b"}),
        ("a/train b/train b/test", {"test": "b"}),
        ("control test", {"train": "control test"}),
        ("bus car train", {"train": "bus car train"}),
        ("invalid unsure valid", {"train": "invalid unsure valid"}),
        ("flask pipette test_tube", {"train": "flask pipette test_tube"}),
    ],
)
def test_a_layout_of_folders(tmp_path, places, expected):
    assert parts_of(tmp_path, places.split()) == {"train": "a b"} | expected


@pytest.mark.parametrize("places", ["train_images test_images", "images images", "Train/images Valid/images"])
def test_folders_that_are_not_classes(tmp_path, places):
    with pytest.raises(DataError, match="have no classes"):
        parts_of(tmp_path, places.split())


class TestTablesOfLabels:
    @pytest.mark.parametrize(
        ("place", "table"),
        [
            ("images", "file,label\nimages/000.png,a\nimages/001.png,b\n"),
            ("", "Bild;Tier\n001.png;b\n000.png;a\n"),
            ("train", "id,width,breed\n000,4,a\n001,4,b\n"),
            ("images", "000.png,a\n001.png,b\n"),
            ("images", "path,class\nC:\\pets\\images\\000.png,a\nC:\\pets\\images\\001.png,b\n"),
            ("scans", ",file,label\n0,000.png,a\n1,001.png,b\n"),
        ],
    )
    def test_a_form(self, tmp_path, place, table):
        (tmp_path / "labels.csv").write_text(table)
        assert sorted(parts_of(tmp_path, [place] * 2)["train"].split()) == ["a", "b"]
        sets = read_sets(str(tmp_path))
        np.testing.assert_array_equal(sets.train.pixels[np.argsort(sets.train.labels)], noise(2, 1, 4, 4))

    def test_a_competitions_files(self, tmp_path):
        (tmp_path / "train.csv").write_text("id,label\n000,3\n001,7\n")
        (tmp_path / "test.csv").write_text("id\n002\n")
        (tmp_path / "sample_submission.csv").write_text("id,label\n002,0\n")
        assert parts_of(tmp_path, ["train_images", "train_images", "test_images"]) == {"train": "3 7"}

    def test_labels_come_before_folders_and_may_name_the_parts(self, tmp_path):
        (tmp_path / "a.csv").write_text("file,label,split\n000.png,a,train\n001.png,b,train\n002.png,a,test\n")
        assert parts_of(tmp_path, ["monday", "monday", "friday"]) == {"train": "a b", "test": "a"}

    def test_other_facts_do_not_displace_class_folders(self, tmp_path):
        (tmp_path / "a.csv").write_text("file,camera\n000.png,x\n001.png,y\n")
        assert parts_of(tmp_path, ["a", "b"]) == {"train": "a b"}

    def test_an_unclear_column_needs_the_target(self, tmp_path):
        (tmp_path / "a.csv").write_text("file,colour,shape\n000.png,red,a\n001.png,red,b\n")
        with pytest.raises(DataError, match=r"--target.*'colour', 'shape'"):
            parts_of(tmp_path, ["", ""])
        assert parts_of(tmp_path, ["", ""], target="shape") == {"train": "a b"}

    @pytest.mark.parametrize(
        ("rows", "message"), [("x.png,a\ny.png,b\n", "2 images .*'x.png', 'y.png'"), ("000.png,b\n", "one class")]
    )
    def test_rows_that_do_not_fit(self, tmp_path, rows, message):
        (tmp_path / "a.csv").write_text("file,label\n000.png,a\n001.png,b\n" + rows)
        with pytest.raises(DataError, match=message):
            parts_of(tmp_path, ["", ""])
