"""The sticky flag: an index error that a compiled step met, kept on the device until a value is next read."""

from __future__ import annotations

from gradcore.core.primitives import out_of_range
from gradcore_cuda.gpu import Gpu


class Faults:
    """`record` is the `Fault` struct of prelude.cuh. While its first word is set, steps leave their state alone."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._subjects: list[str] = []
        #: Whether a check has been launched since the record was last read.
        self.unread = False
        with gpu.active():
            self.record = gpu.cupy.zeros((4,), dtype="int64")

    def number(self, subject: str) -> int:
        """A positive number for what an index is called in messages, since no text goes to the device."""
        with self._gpu.lock:
            if subject not in self._subjects:
                self._subjects.append(subject)
            return self._subjects.index(subject) + 1

    def raise_any(self) -> None:
        if not self.unread:
            return
        with self._gpu.lock, self._gpu.active():
            subject, value, low, high = self.record.get().tolist()
            self.unread = False
            if subject:
                self.record.fill(0)
                error = out_of_range(self._subjects[subject - 1], value, low, high)
                error.add_note("A compiled step met it on the GPU. No weight has changed from that step on.")
                raise error
