"""Work with all its addresses settled: launched piece by piece the first time, and as a CUDA Graph from then on."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from typing import Any

from gradcore.core.errors import warn
from gradcore_cuda.gpu import Gpu

#: Queues something on the stream that it is given.
Work = Callable[[Any], None]


class Replay:
    """The first run is the warm-up that cuBLAS needs, and a step that runs only once never pays for a capture."""

    def __init__(self, gpu: Gpu, work: Sequence[Work]) -> None:
        self._gpu, self._work = gpu, work
        self._runs = 0
        self._graph: Any = None

    def __call__(self) -> None:
        if self._runs == 1 and self._gpu.captures:
            self._capture()
        self._runs += 1
        if self._graph is not None:
            self._graph.launch(self._gpu.stream)
        else:
            self._queue(self._gpu.stream)

    def _queue(self, stream: Any) -> None:
        for work in self._work:
            work(stream)

    def _capture(self) -> None:
        stream, collecting = self._gpu.capture_stream, gc.isenabled()
        gc.disable()  # Collecting another step would unload its kernels, which can spoil a capture.
        try:
            stream.begin_capture()
            try:
                self._queue(stream)
            finally:
                graph = stream.end_capture()
            self._graph = graph
        except RuntimeError as error:
            self._gpu.captures = False
            warn(
                f"Steps on cuda:{self._gpu.index} launch their kernels one by one, which is slower, because capturing "
                f"a CUDA Graph failed: {error.__context__ or error}",
            )
        finally:
            if collecting:
                gc.enable()
