"""Folders that one process at a time writes its work to, and that a later one can pick up. See docs/formats.md."""

from __future__ import annotations

import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

from gradcore.core.context import changed
from gradcore.core.errors import ArgumentError, DataError, StateError
from gradcore.core.files import replacing
from gradcore.distributed import World
from gradcore.serialization import load, save
from gradcore.training import report

FORMAT_VERSION = 2

F = TypeVar("F", bound=Callable[..., Any])


def on_first_rank(method: F) -> F:
    """Only rank 0 touches the folder. The others get its result, or its error."""

    @functools.wraps(method)
    def shared(self: Folder, *args: Any) -> Any:
        return self._world.on_first(lambda: method(self, *args))

    return cast(F, shared)


def _checksum(content: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _as_json(content: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(content, default=lambda number: number.tolist())))


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    content = _as_json({"format": FORMAT_VERSION, **content})
    with replacing(path) as partial:
        partial.write_text(json.dumps({**content, "checksum": _checksum(content)}, indent=1) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = dict(json.loads(path.read_bytes()))
        newer = content["format"] > FORMAT_VERSION
        whole = content.pop("checksum", None) == _checksum(content)
    except (ValueError, KeyError, TypeError):
        newer = whole = False
    if newer:
        raise DataError(f"{path} has format version {content['format']}. Upgrade gradcore to read it.")
    if not whole:
        raise DataError(f"{path} is damaged or has been edited. Restore it from a copy, or train again.")
    return content


class Folder:
    """Its first file describes the work, and never changes."""

    kind: ClassVar[str]
    files: ClassVar[tuple[str, ...]]
    #: What a killed process may have left behind.
    scratch: ClassVar[tuple[str, ...]]

    def __init__(
        self, path: str | os.PathLike[str], *, resume: bool = False, overwrite: bool = False, world: World | None = None
    ) -> None:
        self.require_one_way(resume, overwrite)
        self.path, self.resume, self.overwrite, self._world = Path(path), resume, overwrite, world or World()
        self._claims: ExitStack | None = None
        if self.path.exists() and not self.path.is_dir():
            raise ArgumentError(f"{self.path} is a file. A {self.kind} needs a folder.")

    @classmethod
    def require_one_way(cls, resume: bool, overwrite: bool) -> None:
        if resume and overwrite:
            raise ArgumentError(f"A {cls.kind} can be resumed or overwritten, not both.")

    def description(self) -> dict[str, Any]:
        if not (self.path / self.files[0]).exists():
            raise DataError(f"{self.path} is not the folder of a {self.kind}: it has no {self.files[0]}.")
        return read_json(self.path / self.files[0])

    @on_first_rank
    def resumed(self) -> dict[str, Any] | None:
        """The description of the work to go on with, or None if it starts afresh."""
        return self._resumed()

    def _resumed(self) -> dict[str, Any] | None:
        found = [path.name for pattern in self.files for path in self.path.glob(pattern)]
        if found and self.files[0] not in found:
            raise DataError(
                f"{self.path} holds {found[0]} but no {self.files[0]}, so that file may not be a {self.kind}'s, and "
                f"a {self.kind} would replace it. Move it, or choose another folder."
            )
        if not found or self.overwrite:
            return None
        if not self.resume:
            raise StateError(
                f"{self.path} already holds a {self.kind}'s {found[0]}. "
                "Go on with --resume, replace it with --overwrite, or choose another folder."
            )
        return self.description()

    def require_same(self, stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        """Refuse to resume with anything else. A setting that the stored version did not have is passed over."""
        given = _as_json(given)
        before, now = stored["settings"], given.get("settings", {})
        binding = [name for name in now if name in before and name != "test"]  # A test set changes no weight.
        changes = [f"{k} {now[k]!r} (it was {before[k]!r})" for k in binding if now[k] != before[k]]
        others = {"data": "other data", "model": "another model"}
        other = [text for key, text in others.items() if key in given and given[key] != stored.get(key)]
        # Other settings may explain other data, and another model explains its layers' settings.
        changes = other if others["model"] in other else changes or other
        if changes:
            raise StateError(
                f"The {self.kind} in {self.path} cannot be resumed with {', '.join(changes)}. "
                "Give what it began with, or start afresh in another folder."
            )

    @contextmanager
    def claimed(self, description: Mapping[str, Any]) -> Iterator[None]:
        """Lock the folder, and begin the work in it or check that it is the work already there."""
        with ExitStack() as held:
            self._claim(self._claims or held, description)
            yield

    @contextmanager
    def keeping_claim(self) -> Iterator[None]:
        """A claim that is made in this block lasts to its end."""
        with ExitStack() as claims, changed(self, _claims=claims):
            yield

    @on_first_rank
    def _claim(self, held: ExitStack, description: Mapping[str, Any]) -> None:
        import filelock

        self.path.mkdir(parents=True, exist_ok=True)
        try:
            # The system releases the lock however the process ends.
            held.enter_context(filelock.FileLock(self.path / ".lock", blocking=False))
        except filelock.Timeout:
            raise StateError(f"Another process is writing to {self.path}. Wait, or use another folder.") from None
        stored = self._resumed()
        if stored is not None:
            self.require_same(stored, description)
        # The description goes last, so that no crash leaves its files beside another's.
        for pattern in (*self.scratch, *(reversed(self.files) if stored is None else ())):
            for path in self.path.glob(pattern):
                path.unlink()
        if stored is None:
            write_json(self.path / self.files[0], description)


class RunFolder(Folder):
    """The checkpoint is all that a resume reads besides the description, so one rename commits it."""

    kind = "run"
    files: ClassVar[tuple[str, ...]] = (
        "run.json",
        "checkpoint.safetensors",
        "model.safetensors",
        "history.csv",
        "curves.png",
    )
    files += ("intervals.json", "report.html")
    scratch = tuple(f".{name}.*.partial" for name in files)

    @on_first_rank
    def has_checkpoint(self) -> bool:
        return self.resume and (self.path / "checkpoint.safetensors").exists()

    @on_first_rank
    def checkpoint(self) -> dict[str, Any] | None:
        path = self.path / "checkpoint.safetensors"
        if not path.exists():
            if (self.path / "model.safetensors").exists():
                raise DataError(f"{path} is missing, so the run cannot be resumed. Its model can still predict.")
            return None
        state = load(path)
        if not isinstance(state, dict) or state.get("run") != _checksum(self.description()):
            raise DataError(f"{path} is not the checkpoint of this run. Restore it from a copy, or train again.")
        return state

    def weights(self) -> Any:
        if not (self.path / "model.safetensors").exists():
            raise DataError(f"{self.path} has no model.safetensors. If its training was cut short, resume it.")
        return load(self.path / "model.safetensors")

    def intervals(self) -> Any:
        return read_json(path)["targets"] if (path := self.path / "intervals.json").exists() else None

    @on_first_rank
    def keep_intervals(self, intervals: Sequence[Mapping[str, Any]]) -> None:
        if intervals:
            write_json(self.path / "intervals.json", {"targets": intervals})

    @on_first_rank
    def keep_report(self, compose: Callable[[], str]) -> None:
        page = compose()
        with replacing(self.path / "report.html") as partial:
            partial.write_text(page, encoding="utf-8", errors="backslashreplace")

    @on_first_rank
    def save(self, state: Mapping[str, Any]) -> None:
        save({"run": _checksum(self.description()), **state}, self.path / "checkpoint.safetensors")

    @on_first_rank
    def publish(self, weights: Mapping[str, Any], history: Sequence[Mapping[str, Any]]) -> None:
        if history:
            save(weights, self.path / "model.safetensors")
            # Without the times, a resumed run's file is the unbroken run's.
            columns = {name: values for name, values in report.as_columns(history).items() if name != "seconds"}
            report.save_columns(self.path / "history.csv", columns)

    @on_first_rank
    def draw(self, history: Sequence[Mapping[str, Any]], best_epoch: int | None) -> None:
        if history:
            report.curves(self.path / "curves.png", history, best_epoch)
