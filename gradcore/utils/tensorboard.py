"""Logs that TensorBoard shows. Writing them needs no other package."""

from __future__ import annotations

import io
import os
import socket
import time
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.core.errors import ArgumentError, ShapeError, warn
from gradcore.ops import Tensor
from gradcore.utils.events import EventFile, field, single

__all__ = ["SummaryWriter"]

_BUCKETS = 30
Step = int | None
Time = float | None


def _array(values: Any) -> HostArray:
    if isinstance(values, Tensor):
        return (values.double() if values.is_floating_point() else values).numpy()
    return np.asarray(values)


def _side_by_side(pixels: HostArray, axes: str) -> HostArray:
    """Images with the axes that `axes` names, as one of (height, width, channels) with eight to a row."""
    if len(axes) != pixels.ndim or len(set(axes)) < len(axes) or not set("HW") <= set(axes) <= set("NHWC"):
        raise ShapeError(f"An image of shape {pixels.shape} does not have the axes {axes!r}. Pass dataformats=.")
    absent = "".join(axis for axis in "NC" if axis not in axes)
    pixels = pixels.reshape(pixels.shape + (1,) * len(absent)).transpose([(axes + absent).index(x) for x in "NHWC"])
    columns = min(len(pixels), 8)
    pixels = np.concatenate([pixels, np.zeros((-len(pixels) % columns, *pixels.shape[1:]), pixels.dtype)])
    return np.concatenate([np.concatenate(row, 1) for row in np.split(pixels, len(pixels) // columns)])


class SummaryWriter:
    """Writes events to `log_dir`: by default a new folder in `runs/`, whose name ends in `comment`.

    Each is in the file when its call returns, so `max_queue` and `flush_secs` change nothing. With `purge_step`,
    TensorBoard hides what an earlier run logged from that step on.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        by_default = os.path.join("runs", f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}")
        self.log_dir, self._suffix = os.fspath(log_dir or by_default), filename_suffix
        self._files: dict[str, EventFile] = {}
        file = self._file("")
        if purge_step is not None:
            file.write(field(7, field(1, 1)), purge_step)  # A session starts.

    def _file(self, inner: str) -> EventFile:
        if inner not in self._files:
            self._files[inner] = EventFile(os.path.join(self.log_dir, inner), self._suffix)
        return self._files[inner]

    def _add(self, tag: str, value: bytes, step: Step, walltime: Time, inner: str = "") -> None:
        self._file(inner).write(field(5, field(1, field(1, tag) + value)), step, walltime)

    def _add_number(self, tag: str, value: Any, step: Step, walltime: Time, inner: str = "") -> None:
        if (number := _array(value)).size != 1:
            raise ShapeError(f"The scalar {tag!r} has shape {number.shape}. Log one number, such as its mean.")
        self._add(tag, single(2, float(number.item())), step, walltime, inner)

    def get_logdir(self) -> str:
        """The folder that it writes to."""
        return self.log_dir

    def add_scalar(self, tag: str, scalar_value: Any, global_step: Step = None, walltime: Time = None) -> None:
        """Log a number."""
        self._add_number(tag, scalar_value, global_step, walltime)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Mapping[str, Any], global_step: Step = None, walltime: Time = None
    ) -> None:
        """Log numbers that share a chart. Each has a folder of its own."""
        for tag, value in tag_scalar_dict.items():
            self._add_number(main_tag, value, global_step, walltime, f"{main_tag.replace('/', '_')}_{tag}")

    def add_text(self, tag: str, text_string: str, global_step: Step = None, walltime: Time = None) -> None:
        """Log Markdown."""
        one_string = field(1, 7) + field(2, field(2, field(1, 1))) + field(8, text_string)
        for_the_text_page = field(9, field(1, field(1, "text")))
        self._add(f"{tag}/text_summary", field(8, one_string) + for_the_text_page, global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        *,
        run_name: str | None = None,
        global_step: Step = None,
    ) -> None:
        """Log a trial's scores in a folder of its own, with its settings as a table on the text page."""
        trial = SummaryWriter(os.path.join(self.log_dir, run_name or str(time.time())))
        rows = "".join(f"\n|{name}|{value}|" for name, value in hparam_dict.items())
        trial.add_text("hparams", f"|setting|value|\n|-|-|{rows}", global_step)
        for name, value in metric_dict.items():
            trial.add_scalar(name, value, global_step)

    def add_histogram(
        self, tag: str, values: Any, global_step: Step = None, bins: Any = "tensorflow", walltime: Time = None
    ) -> None:
        """Log how values are spread. `bins` is as for `numpy.histogram`, and by default 30."""
        values = _array(values).astype(np.float64).ravel()
        if not values.size or not np.isfinite(values).all():
            raise ArgumentError(f"The histogram {tag!r} needs at least one value, and only finite ones.")
        counts, edges = np.histogram(values, _BUCKETS if isinstance(bins, str) and bins == "tensorflow" else bins)
        facts = values.min(), values.max(), values.size, values.sum(), values @ values
        histogram = b"".join(field(number, float(fact)) for number, fact in enumerate(facts, 1))
        # A bucket is known by its upper edge, so an empty one marks where the first begins.
        histogram += field(6, edges.astype("<f8").tobytes()) + field(7, np.r_[0, counts].astype("<f8").tobytes())
        self._add(tag, field(5, histogram), global_step, walltime)

    def add_image(
        self, tag: str, img_tensor: Any, global_step: Step = None, walltime: Time = None, dataformats: str = "CHW"
    ) -> None:
        """Log an image of bytes, or of floats from 0 to 1."""
        from PIL import Image

        pixels = _side_by_side(_array(img_tensor), dataformats.upper())
        if pixels.dtype != np.uint8:
            pixels = (pixels.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
        pixels = pixels.repeat(3, -1) if pixels.shape[-1] == 1 else pixels
        Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
        image = b"".join(field(number, size) for number, size in enumerate(pixels.shape, 1)) + field(4, png.getvalue())
        self._add(tag, field(4, image), global_step, walltime)

    def add_images(
        self, tag: str, img_tensor: Any, global_step: Step = None, walltime: Time = None, dataformats: str = "NCHW"
    ) -> None:
        """Log a batch of images as one."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self, tag: str, figure: Any, global_step: Step = None, close: bool = True, walltime: Time = None
    ) -> None:
        """Log a Matplotlib figure, and close it."""
        from matplotlib import pyplot
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        canvas: Any = FigureCanvasAgg(figure)
        canvas.draw()
        self.add_image(tag, np.asarray(canvas.buffer_rgba())[..., :3], global_step, walltime, "HWC")
        if close:
            pyplot.close(figure)

    def add_graph(self, model: object, input_to_model: object = None, verbose: bool = False) -> None:
        """Log the model's `repr` on the text page, with a warning that there is no graph."""
        warn("gradcore draws no graph for TensorBoard. The model's layers are on its text page.")
        self.add_text("model", f"```\n{model!r}\n```")

    def flush(self) -> None:
        """Return at once, since every event has been written."""

    close = flush

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
