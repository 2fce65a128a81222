"""Public data sets by name: downloaded once, and checked against their published SHA-256 sums at every use."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gradcore.compiler import cache
from gradcore.core.errors import DataError


class Published(NamedTuple):
    #: What each file's name is appended to.
    address: str
    sha256: Mapping[str, str]


DATA_SETS = {
    "housing": Published(
        "https://raw.githubusercontent.com/ageron/handson-ml2/1e2115277b50f6c584cd668fa30e3af309a5b136/datasets/housing/",
        {"housing.csv": "8a3727f4cf54ac1a327f69b1d5b4db54c5834ea81c6e4efc0d163300022a685e"},
    ),
    # The sum is the one that Keras checks.
    "mnist": Published(
        "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
        {"mnist.npz": "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1"},
    ),
    # The sums of these two are the ones that TensorFlow Datasets lists.
    "fashion-mnist": Published(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
    ),
    "cifar10": Published(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    ),
}


def is_named(source: str) -> bool:
    """Whether `source` names a public data set. A file or folder of that name comes first."""
    return source in DATA_SETS and not Path(source).exists()


def locate(source: str) -> Path:
    """The path that `source` is, or else the file, or folder of files, of the data set that it names."""
    if not is_named(source):
        return Path(source)
    return fetch(source)


def fetch(source: str) -> Path:
    """The file, or folder of files, of a public data set."""
    import pooch

    address, sums = DATA_SETS[source]
    folder = cache.folder().parent / "datasets" / source
    for name, digest in sums.items():
        try:
            pooch.retrieve(address + name, f"sha256:{digest}", name, folder)
        except (OSError, ValueError) as error:
            raise _unavailable(source, folder, name, error) from error
    return folder / next(iter(sums)) if len(sums) == 1 else folder


def _unavailable(source: str, folder: Path, name: str, error: Exception) -> DataError:
    address, sums = DATA_SETS[source]
    if isinstance(error, OSError):
        cause = f"Could not download {name} for {source}: {error}"
    else:
        cause = f"The {name} that was downloaded for {source} does not have its published checksum, and was discarded."
    if (folder / name).exists():
        cause += f"\nThe copy in {folder} does not have the published checksum."
    files = "".join(f"\n  {address}{file}" for file in sums)
    return DataError(f"{cause}\nPut the following in {folder}, or give the path of your own copy as the data:{files}")
