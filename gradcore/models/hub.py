"""Finding the files of a pretrained model."""

from __future__ import annotations

import os
import re
from pathlib import Path

from gradcore.core.errors import DataError


def pretrained_file(source: str | os.PathLike[str], name: str = "model.safetensors") -> Path:
    """The path of a pretrained model's file. `source` is a folder, or else a model's name on the Hugging Face hub.

    The hub's own client downloads the file once, and follows its usual settings, such as `HF_HOME`, `HF_TOKEN` and
    `HF_HUB_OFFLINE`. It comes with `pip install 'gradcore[pretrained]'`.
    """
    folder = Path(source).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise DataError(f"The folder {folder} has no {name}.")
        return folder / name
    if not isinstance(source, str) or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", source) or folder.exists():
        raise DataError(f"{source} is not a folder, nor a name on the Hugging Face hub such as timm/resnet18.a1_in1k.")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise DataError(
            f"There is no folder {source}, and downloading it needs huggingface_hub. "
            "Install that with: pip install 'gradcore[pretrained]'"
        ) from None
    try:
        return Path(hf_hub_download(source, name))
    except Exception as error:  # The client's errors have no common base, and change with its HTTP library.
        reason = str(error).strip().partition("\n")[0]
        raise DataError(
            f"There is no folder {source}, and the Hugging Face hub did not give its {name} ({reason}). "
            "Check the name and the connection, or give a folder that holds the model's files."
        ) from error
