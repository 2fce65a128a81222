"""torchvision's common data sets, in its folders, so that either library reads what the other downloaded.

A sample is a Pillow image, after `transform`, and a label, after `target_transform`. When the transform ends in
`ToTensor` and `Normalize`, a `DataLoader` does those steps for a whole batch at once.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from gradcore import ops
from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, DataError, OutOfRangeError, ShapeError
from gradcore.core.files import replacing
from gradcore.data import downloads
from gradcore.data.collate import default_collate
from gradcore.data.datasets import Dataset
from gradcore.data.images import cifar, idx
from gradcore.data.images.sets import reading
from gradcore.serialization.pickles import plain_values
from gradcore.vision.batches import BatchTransform
from gradcore.vision.transforms import functional

__all__ = ["CIFAR10", "CIFAR100", "KMNIST", "MNIST", "FakeData", "FashionMNIST", "ImageFolder", "VisionDataset"]

Folder = str | os.PathLike[str]
Change = Callable[[Any], Any] | None

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


class VisionDataset(Dataset):
    """The base of the data sets of images. It holds `root`, `transform` and `target_transform`."""

    def __init__(
        self, root: Folder | None = None, *, transform: Change = None, target_transform: Change = None
    ) -> None:
        self.root, self.transform, self.target_transform = os.path.expanduser(root or ""), transform, target_transform

    def _image(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def _label(self, index: int) -> Any:
        raise NotImplementedError

    def _target(self, index: int) -> Any:
        return self._label(index) if self.target_transform is None else self.target_transform(self._label(index))

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image = self._image(index)
        return image if self.transform is None else self.transform(image), self._target(index)

    def _stacked(self, rows: list[int], steps: BatchTransform) -> HostArray:
        images = [steps.planes(self._image(row)) for row in rows]
        if len(shapes := {image.shape for image in images}) > 1:
            raise ShapeError(f"Cannot stack images of the shapes {sorted(shapes)}. Add Resize and CenterCrop.")
        return np.stack(images)

    def _whole_batch(self, rows: list[int]) -> Any:
        is_plain = type(self).__getitem__ is VisionDataset.__getitem__ and not hasattr(self, "__getitems__")
        if not is_plain or (steps := BatchTransform.of(self.transform)) is None:
            return None
        return [steps.finish(self._stacked(rows, steps)), default_collate([self._target(row) for row in rows])]

    def __repr__(self) -> str:
        count = len(self)  # type: ignore[arg-type]
        return f"Dataset {type(self).__name__}\n    Number of datapoints: {count}\n    Root location: {self.root}"


class _InMemory(VisionDataset):
    """Its `data` and `targets` may be replaced, as scripts do to take a part."""

    classes: list[str]
    data: Any
    targets: Any

    def __init__(
        self,
        root: Folder,
        train: bool = True,
        transform: Change = None,
        target_transform: Change = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        self._read(download)

    def _read(self, download: bool) -> None:
        raise NotImplementedError

    def _absent(self, place: Path, can_download: bool) -> DataError:
        advice = "Pass download=True." if can_download else "gradcore cannot download it, so put its files there."
        return DataError(f"{type(self).__name__} is not in {place}. {advice}")

    @property
    def class_to_idx(self) -> dict[str, int]:
        """Each class's label, by its name."""
        return {name: label for label, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.data)

    def _image(self, index: int) -> Image.Image:
        return Image.fromarray(_values(self.data)[int(index)])

    def _label(self, index: int) -> Any:
        return int(self.targets._host()[int(index)]) if ops.is_tensor(self.targets) else self.targets[index]

    def _stacked(self, rows: list[int], steps: BatchTransform) -> HostArray:
        if steps.before:
            return super()._stacked(rows, steps)
        pixels: HostArray = _values(self.data)[np.asarray(rows)]
        return pixels[:, None] if pixels.ndim == 3 else pixels.transpose(0, 3, 1, 2)


def _values(data: Any) -> Any:
    return data._host() if ops.is_tensor(data) else data


class MNIST(_InMemory):
    """Handwritten digits, in `root/MNIST/raw`. `data` and `targets` are tensors."""

    classes = [f"{n} - {name}" for n, name in enumerate("zero one two three four five six seven eight nine".split())]  # noqa: RUF012, SIM905
    _source: ClassVar[str | None] = "mnist"

    @property
    def raw_folder(self) -> str:
        """Where its idx files are."""
        return os.path.join(self.root, type(self).__name__, "raw")

    def _read(self, download: bool) -> None:
        folder, part = Path(self.raw_folder), "train" if self.train else "t10k"

        def found() -> list[Path]:
            names = f"{part}-images-idx3-ubyte", f"{part}-labels-idx1-ubyte"
            return [path for name in names for path in sorted(folder.glob(f"{name}*"))[:1] if idx.is_idx(path)]

        if len(found()) < 2:
            if not (download and self._source):
                raise self._absent(folder, bool(self._source))
            _write_idx_files(downloads.fetch(self._source), folder)
        pixels, labels = map(idx.read_idx, found())
        self.data, self.targets = functional.on_cpu(pixels), functional.on_cpu(labels.astype(np.int64))

    # Their names in older scripts.
    train_data = test_data = property(lambda self: self.data, doc="`data`.")
    train_labels = test_labels = property(lambda self: self.targets, doc="`targets`.")


def _write_idx_files(download: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if download.is_dir():
        for file in download.glob("*-ubyte.gz"):
            with replacing(folder / file.name) as partial:
                shutil.copyfile(file, partial)
        return
    with np.load(download) as arrays:
        for key, array in arrays.items():
            kind, part = "images" if key[0] == "x" else "labels", key[2:].replace("test", "t10k")
            with replacing(folder / f"{part}-{kind}-idx{array.ndim}-ubyte") as partial:
                partial.write_bytes(np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes() + array.tobytes())


class FashionMNIST(MNIST):
    """Zalando's pictures of clothes, in `root/FashionMNIST/raw`."""

    classes = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]  # noqa: RUF012
    _source = "fashion-mnist"


class KMNIST(MNIST):
    """Cursive Japanese characters, whose idx files must be in `root/KMNIST/raw` already."""

    classes = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]  # noqa: RUF012
    _source = None


class CIFAR10(_InMemory):
    """Small photos, in their Python or binary version, unpacked or not. `data` is an array, and `targets` a list.

    The Python version's pickles are read without being run.
    """

    _source: ClassVar[str | None] = "cifar10"
    _stem: ClassVar = "cifar-10"
    _training: ClassVar = tuple(f"data_batch_{n}" for n in range(1, 6))
    _test: ClassVar = "test_batch"
    _meta: ClassVar = "batches.meta"
    _prefix: ClassVar = ""

    def _files(self, names: set[str], download: bool) -> dict[str, bytes]:
        """The contents of those that are found, in the first folder or archive that there is."""
        kinds = "batches-py", "python", "batches-bin", "python.tar.gz", "binary.tar.gz"
        places = [Path(self.root, f"{self._stem}-{kind}") for kind in kinds]
        place = next(filter(Path.exists, places), None)
        if place is None:
            if not (download and self._source):
                raise self._absent(Path(self.root), bool(self._source))
            fetched, place = downloads.fetch(self._source), places[-1]
            place.parent.mkdir(parents=True, exist_ok=True)
            with replacing(place) as partial:
                shutil.copyfile(fetched, partial)
        if place.is_dir():
            return {name: (place / name).read_bytes() for name in names if (place / name).exists()}
        with reading(place, "an archive"):
            return cifar.archived(place, lambda name: name in names)

    def _read(self, download: bool) -> None:
        batches = self._training if self.train else (self._test,)
        files = self._files({name + end for name in (*batches, self._meta) for end in ("", ".bin", ".txt")}, download)
        rows, self.targets = [], []
        for name in batches:
            if name in files:
                batch = plain_values(name, files[name])
                pixels, labels = batch["data"], batch[f"{self._prefix}labels"]
            elif f"{name}.bin" in files:
                records = np.frombuffer(files[f"{name}.bin"], np.uint8).reshape(-1, 1 + 3 * 32 * 32)
                pixels, labels = records[:, 1:], records[:, 0].tolist()
            else:
                raise DataError(f"The {type(self).__name__} in {self.root} lacks {name}. Replace it.")
            rows.append(pixels)
            self.targets += labels
        self.data = np.concatenate(rows).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        if self._meta in files:
            self.classes = plain_values(self._meta, files[self._meta])[f"{self._prefix}label_names"]
        else:
            self.classes = files.get(f"{self._meta}.txt", b"").decode().split()


class CIFAR100(CIFAR10):
    """`CIFAR10` with a hundred classes. Its Python version must be in `root` already."""

    _source, _stem, _training, _test, _meta, _prefix = None, "cifar-100", ("train",), "test", "meta", "fine_"


def default_loader(path: Folder) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")


class ImageFolder(VisionDataset):
    """The images below `root`, a folder for each class. It has `classes`, `class_to_idx`, `samples` and `targets`."""

    def __init__(
        self,
        root: Folder,
        transform: Change = None,
        target_transform: Change = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        is_image = is_valid_file or (lambda path: path.lower().endswith(IMG_EXTENSIONS))
        self.loader, self.samples = loader, list[tuple[str, int]]()
        self.classes, self.class_to_idx = self.find_classes(self.root)
        for name, label in sorted(self.class_to_idx.items()):
            walk = sorted(os.walk(os.path.join(self.root, name), followlinks=True))
            paths = [
                path for folder, _, files in walk for f in sorted(files) if is_image(path := os.path.join(folder, f))
            ]
            if not (paths or allow_empty):
                raise FileNotFoundError(f"The class {name!r} in {self.root} has no images.")
            self.samples += [(path, label) for path in paths]
        self.imgs, self.targets = self.samples, [label for _, label in self.samples]

    def find_classes(self, directory: Folder) -> tuple[list[str], dict[str, int]]:
        """The classes' names, in order, and the label of each. A subclass may choose others."""
        classes = sorted(path.name for path in Path(directory).iterdir() if path.is_dir())
        if not classes:
            raise FileNotFoundError(f"{directory} has no folders. ImageFolder needs one for each class.")
        return classes, {name: label for label, name in enumerate(classes)}

    def __len__(self) -> int:
        return len(self.samples)

    def _image(self, index: int) -> Any:
        return self.loader(self.samples[index][0])

    def _label(self, index: int) -> int:
        return self.samples[index][1]


class FakeData(VisionDataset):
    """Noise with random labels. A sample depends only on its position and `random_offset`."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Change = None,
        target_transform: Change = None,
        random_offset: int = 0,
    ) -> None:
        if len(image_size) != 3:
            raise ArgumentError(f"FakeData's image_size is (channels, height, width), not {image_size!r}.")
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size, self.num_classes, self.random_offset = size, image_size, num_classes, random_offset

    def __len__(self) -> int:
        return self.size

    def _noise(self, index: int) -> np.random.Generator:
        if index >= self.size:
            raise OutOfRangeError(f"Row {index} is out of range for a FakeData of {self.size} rows.")
        return np.random.default_rng(int(index) % self.size + self.random_offset)

    def _image(self, index: int) -> Image.Image:
        channels, height, width = self.image_size
        return functional.to_pil_image(self._noise(index).integers(256, size=(height, width, channels), dtype=np.uint8))

    def _label(self, index: int) -> int:
        return int(self._noise(index).integers(self.num_classes))
