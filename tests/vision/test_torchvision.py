"""`gradcore.vision`. Where torchvision can be imported, it is held to that too."""

import io
import pickle
import tarfile

import numpy as np
import pytest
from PIL import Image

import gradcore
from gradcore import vision
from gradcore.data import downloads
from gradcore.utils.data import DataLoader, Subset, default_collate
from gradcore.vision import datasets, transforms

PIXELS = np.random.default_rng(0).integers(256, size=(6, 9, 12, 3), dtype=np.uint8)


@pytest.fixture
def mnist(tmp_path, monkeypatch):
    labels = np.arange(6, dtype=np.uint8)
    np.savez(tmp_path / "m.npz", x_train=PIXELS[..., 0], y_train=labels, x_test=PIXELS[:2, ..., 1], y_test=labels[:2])
    monkeypatch.setattr(downloads, "fetch", lambda name: tmp_path / "m.npz")
    return datasets.MNIST(tmp_path, download=True)


def test_mnist_is_downloaded_only_on_request_and_once(mnist, tmp_path):
    assert (np.asarray(mnist[4][0]).tolist(), mnist[4][1]) == (PIXELS[4, ..., 0].tolist(), 4)
    assert datasets.MNIST(tmp_path, train=False).data.tolist() == PIXELS[:2, ..., 1].tolist()
    with pytest.raises(gradcore.DataError, match="download=True"):
        datasets.FashionMNIST(tmp_path)


@pytest.mark.parametrize("before", [[], [transforms.RandomCrop(8, 2), transforms.RandomHorizontalFlip()]])
def test_a_whole_batch_equals_its_samples(mnist, before):
    mnist.transform = transforms.Compose([*before, transforms.ToTensor(), transforms.Normalize([0.1], [0.3])])
    mnist.data, mnist.targets, mnist.target_transform = mnist.data[1:], mnist.targets[1:], float
    with gradcore.random.fork_rng():
        ((images, labels),) = DataLoader(Subset(mnist, [4, 0, 2]), 3)
    one_by_one = default_collate([mnist[row] for row in (4, 0, 2)])
    assert mnist._whole_batch([0]) is not None
    assert images.equal(one_by_one[0]) and labels.tolist() == [5.0, 1.0, 3.0]


def test_a_subclasss_own_samples_are_used(mnist, tmp_path):
    class Numbered(datasets.MNIST):
        raw_folder = mnist.raw_folder

        def __getitem__(self, index):
            return index

    assert next(iter(DataLoader(Numbered(tmp_path, transform=transforms.ToTensor()), 2))).tolist() == [0, 1]


def test_cifar_is_read_from_either_version(tmp_path):
    planes = np.arange(3072).astype(np.uint8)[None]
    (folder := tmp_path / "python/cifar-10-batches-py").mkdir(parents=True)
    (folder / "test_batch").write_bytes(pickle.dumps({"data": planes, "labels": [1]}, 2))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": ["cat", "dog"]}))
    with tarfile.open(tmp_path / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for name, content in {"test_batch.bin": b"\1" + planes.tobytes(), "batches.meta.txt": b"cat\ndog\n"}.items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    for root in (tmp_path, tmp_path / "python"):
        cifar = datasets.CIFAR10(root, train=False, transform=transforms.PILToTensor())
        assert (cifar[0][0].flatten().tolist(), cifar.classes[cifar[0][1]]) == (planes[0].tolist(), "dog")


def test_a_folder_of_classes_is_read_in_order(tmp_path):
    for name, pixels in zip(["b/1.png", "a/in/0.PNG", "a/2.png"], PIXELS, strict=False):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name)
    (tmp_path / "a/notes.txt").touch()
    assert vision.io.read_image(tmp_path / "b/1.png").permute(1, 2, 0).tolist() == PIXELS[0].tolist()
    assert vision.io.decode_image(tmp_path / "b/1.png", "gray").shape == (1, 9, 12)
    ((images, labels),) = DataLoader(datasets.ImageFolder(tmp_path, transforms.ToTensor()), 3)
    assert labels.tolist() == [0, 0, 1]
    np.testing.assert_allclose(images.numpy(), PIXELS[2::-1].transpose(0, 3, 1, 2) / 255, rtol=1e-6)


def fixed_transforms(library):
    t, f = library.transforms, library.transforms.functional
    return [
        *(t.Resize(size) for size in (5, (4, 20))),
        t.Resize(8, t.InterpolationMode.BICUBIC, max_size=9),
        *(t.CenterCrop(size) for size in (4, (12, 7), 15)),
        *(t.Pad((1, 2, 3, 0), 0, mode) for mode in ("constant", "edge", "reflect", "symmetric")),
        *(t.Grayscale(channels) for channels in (1, 3)),
        *(flip(1.0) for flip in (t.RandomHorizontalFlip, t.RandomVerticalFlip, t.RandomGrayscale)),
        *(t.ColorJitter(**{name: (1.4, 1.4)}) for name in ("brightness", "contrast", "saturation")),
        lambda img: f.crop(img, -1, 8, 5, 6),
        t.GaussianBlur((3, 5), 1.5),
        t.RandomChoice([t.Resize(3), t.CenterCrop(4), t.Resize(5)], [0, 1, 0]),
        t.RandomRotation((25, 25)),
        t.RandomAffine((20, 20), scale=(1.3, 1.3), shear=(10, 10, -5, -5)),
        lambda img: f.affine(img, -33, (2, -1), 0.83, 0, center=(3, 4)),
    ]


def test_an_image_and_its_tensor_are_transformed_alike():
    image = Image.fromarray(PIXELS[0] // 2 + 64)
    for transform in fixed_transforms(vision):
        as_image, as_tensor = transforms.ToTensor()(transform(image)), transform(transforms.ToTensor()(image))
        gradcore.testing.assert_close(as_tensor, as_image, rtol=0, atol=0.01)


def test_random_boxes_reach_every_place_and_keep_their_bounds():
    image = Image.fromarray(PIXELS[0])
    corners = {transforms.RandomCrop.get_params(image, (8, 10))[:2] for _ in range(100)}
    assert corners == {(top, left) for top in range(2) for left in range(3)}
    for top, left, height, width in (
        transforms.RandomResizedCrop.get_params(image, (0.3, 0.5), (1, 1)) for _ in "abcd"
    ):
        assert height == width in (6, 7) and top + height <= 9 and left + width <= 12
    assert 0.6 < transforms.RandomErasing(1.0, (0.2, 0.3))(gradcore.ones(3, 20, 20)).mean() < 0.85


def test_a_grid_has_borders():
    grid = vision.utils.make_grid(gradcore.arange(1.0, 4).view(3, 1, 1, 1), 2, 1, pad_value=9)
    assert grid.tolist() == [[[9] * 5, [9, 1, 9, 2, 9], [9] * 5, [9, 3, 9, 9, 9], [9] * 5]] * 3


@pytest.mark.slow
def test_pixels_are_torchvisions(torch, mnist, tmp_path):
    try:
        import torchvision
    except (ImportError, RuntimeError):  # Its builds on PyPI do not load beside PyTorch's CPU build.
        pytest.skip("torchvision cannot be imported")

    def results(library):
        t, image = library.transforms, Image.fromarray(PIXELS[0])
        only_images = [t.RandomRotation((25, 25), fill=7), t.ColorJitter(hue=(-0.2, -0.2))]
        for picture in (image, image.convert("L")):
            yield from (t.ToTensor()(transform(picture)) for transform in fixed_transforms(library) + only_images)
        yield from (transform(t.ToTensor()(image)) for transform in fixed_transforms(library))
        yield t.RandomRotation((25, 25), t.InterpolationMode.BILINEAR, fill=0.5)(t.ToTensor()(image))
        yield t.Normalize((0.1, 0.2, 0.3), (0.5, 0.6, 0.7))(t.ToTensor()(t.ToPILImage()(t.ToTensor()(image))))
        yield library.datasets.MNIST(tmp_path, transform=t.ToTensor())[3][0]
        for layout in ({}, {"normalize": True, "scale_each": True, "nrow": 4}, {"normalize": True, "padding": 0}):
            library.utils.save_image([t.ToTensor()(x) * 1.5 for x in PIXELS], tmp_path / "grid.png", **layout)
            yield t.ToTensor()(Image.open(tmp_path / "grid.png"))

    for number, (ours, theirs) in enumerate(zip(results(vision), results(torchvision), strict=True)):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=2e-6, err_msg=f"result {number}", strict=True)
