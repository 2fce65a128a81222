"""Dynamic axes. A size is a plain int to the model's Python, so the model is recorded at many, to see what follows."""

from __future__ import annotations

import itertools
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from gradcore.core.errors import ArgumentError, ExportError
from gradcore.core.layout import Shape
from gradcore.export.onnx.graph import Graph
from gradcore.export.onnx.merging import Merger
from gradcore.export.onnx.translation import translate
from gradcore.export.recording import Recording
from gradcore.export.subject import Subject

#: Small sizes, round and odd ones, and some far enough out to pass a limit in the model.
_LADDER = (2, 3, 4, 5, 7, 8, 12, 16, 23, 32, 47, 64, 131, 256, 512, 1024, 2048, 4096, 4099)
_EVERY_SIZE = range(2, 71)
_MOST_WRITTEN, _LARGEST_SIZE = 12, 10_000
#: Two sizes fit any line.
_FEWEST_SIZES = 3
_JOINT_POINTS, _MOST_TIED = 6, 6

#: A size for each named axis.
Point = tuple[int, ...]
#: The positions of some axes that grow together.
Direction = tuple[int, ...]


def telling_sizes(recording: Recording) -> list[int]:
    """The sizes to record at. A number in the model's code may be one that it compares a size with."""
    written = {n for code in recording.callers for n in code.co_consts if type(n) is int and 5 < n <= _LARGEST_SIZE}
    return [*_LADDER, *[n + more for n in sorted(written)[:_MOST_WRITTEN] for more in (0, 1)]]


class TrialSizes(NamedTuple):
    """Sizes to check the file at."""

    point: Point
    shapes: list[Shape]
    label: str
    #: Where the model does other work at these sizes than the file does, if it does.
    parting: str | None = None


class Exploration(NamedTuple):
    graph: Graph
    trials: list[TrialSizes]
    #: For each output, the axes that vary, with the name of an input's axis that is always as long if there is one.
    output_axes: list[dict[int, str | None]]


class Explorer:
    def __init__(self, subject: Subject, example: Graph, axes: Sequence[Mapping[int, str]], opset: int) -> None:
        self._subject, self._axes, self._opset = subject, axes, opset
        sizes: dict[str, int] = {}
        for array, named in zip(subject.examples, axes, strict=True):
            for axis, name in named.items():
                if sizes.setdefault(name, array.shape[axis]) != array.shape[axis]:
                    raise ArgumentError(
                        f"The dynamic axis {name!r} is {sizes[name]} long in one place and {array.shape[axis]} in "
                        "another. Give axes that may differ their own names."
                    )
        self._names, self._example = list(sizes), tuple(sizes.values())
        self._graphs: dict[Point, Graph | None] = {self._example: example}
        self._refusal = ""

    def _shapes(self, point: Point) -> list[Shape]:
        sizes = dict(zip(self._names, point, strict=True))
        return [
            tuple([sizes[named[axis]] if axis in named else n for axis, n in enumerate(array.shape)])
            for array, named in zip(self._subject.examples, self._axes, strict=True)
        ]

    def _label(self, point: Point) -> str:
        return ", ".join(f"{name}={size}" for name, size in zip(self._names, point, strict=True))

    def _at(self, point: Point) -> Graph | None:
        """None where the model itself refuses the sizes."""
        if point not in self._graphs and min(point) > 0:
            self._graphs[point] = None
            try:
                with warnings.catch_warnings(action="ignore"):
                    recording = self._subject.record(self._shapes(point))
            except ExportError as error:
                raise ExportError(f"With {self._label(point)}: {error}") from None
            except Exception as error:
                self._refusal = f"With {self._label(point)} it raises {type(error).__name__}: {error}"
            else:
                self._graphs[point] = translate(recording, self._opset)
        return self._graphs.get(point)

    def _graph(self, point: Point) -> Graph:
        graph = self._at(point)
        assert graph is not None
        return graph

    @staticmethod
    def _moved(point: Point, direction: Direction, size: int) -> Point:
        """With the direction's first axis at `size`."""
        return tuple([n + (size - point[direction[0]]) * (axis in direction) for axis, n in enumerate(point)])

    def _directions(self, base: Point) -> list[Direction]:
        """Each axis that can change alone, and the least sets of the others that can change together."""

        def is_free(direction: Direction) -> bool:
            size = base[direction[0]]
            return any(self._at(self._moved(base, direction, n)) for n in (2 * size, size + 1, size - 1) if n > 1)

        found: list[Direction] = [(axis,) for axis in range(len(base)) if is_free((axis,))]
        tied = [axis for axis in range(len(base)) if (axis,) not in found]
        few = [each for count in (2, 3) if len(tied) <= _MOST_TIED for each in itertools.combinations(tied, count)]
        for direction in [*few, *[tuple([a for a in tied if base[a] == base[axis]]) for axis in tied]]:
            if not any(set(other) <= set(direction) for other in found) and is_free(direction):
                found.append(direction)
        for axis in tied:
            if not any(axis in direction for direction in found):
                is_free((axis,))
                raise ExportError(
                    f"The model takes no other size for the dynamic axis {self._names[axis]!r}. {self._refusal}"
                )
        return found

    def _along(self, base: Point, direction: Direction, sizes: Iterable[int]) -> list[Point]:
        size, points = self._example[direction[0]], list[Point]()
        near = [size - 1, size, size + 1, size // 2, 2 * size, 3 * size, base[direction[0]]]
        for n in sorted({*sizes, *near} - {-1, 0, 1}):
            if graph := self._at(point := self._moved(base, direction, n)):
                points.append(point)
                if len(graph.nodes) > 4 * len(self._graph(points[0]).nodes) + 100:
                    break  # It loops over the axis.
        return points

    def _settled(self, base: Point, directions: Sequence[Direction], sizes: Sequence[int]) -> Point:
        """A point whose structure is that of most sizes. The example's may be an accident, as with a batch of one."""
        for direction in directions:
            points = self._along(base, direction, sizes)
            ((usual, _),) = Counter(self._graph(point).structure for point in points).most_common(1)
            alike = [point for point in points if self._graph(point).structure == usual]
            base = min(alike, key=lambda point: abs(point[direction[0]] - base[direction[0]]))
        return base

    def _points(self, base: Point, directions: Sequence[Direction], sizes: Sequence[int]) -> list[Point]:
        usual, points, steps = self._graph(base), [], []
        for direction in directions:
            points += (along := self._along(base, direction, sizes))
            alike = [point for point in along if self._graph(point).structure == usual.structure]
            if len(alike) < _FEWEST_SIZES:
                name, others = self._names[direction[0]], [point for point in along if point not in alike]
                if not others:
                    raise ExportError(f"The model takes too few sizes for the dynamic axis {name!r}. {self._refusal}")
                raise ExportError(
                    f"The model does other work for each size of the dynamic axis {name!r}, from "
                    f"{usual.parting_from(self._graph(others[-1]))}. A Python loop over an axis cannot be exported. "
                    "Work on the whole axis at once, or leave it out of dynamic_axes."
                )
            steps.append(np.subtract(alike[: max(len(alike) // 2, _FEWEST_SIZES)], base))
        random = np.random.default_rng(0)
        for _ in range(_JOINT_POINTS * (len(directions) > 1)):
            point = tuple(np.sum([base, *map(random.choice, steps)], axis=0).tolist())
            points += [point] if min(point) > 1 and self._at(point) else []
        return list(dict.fromkeys([base, *points]))

    def explore(self, ladder: Sequence[int], like: Point | None = None) -> Exploration:
        """The file does the work that the model does at most sizes, or else at `like`."""
        example = self._graph(self._example)
        if not self._names:
            trial = TrialSizes((), self._shapes(()), "the example's sizes")
            return Exploration(Merger([example], self._opset).graph, [trial], [{} for _ in example.outputs])
        base = tuple([n if n > 1 else 3 for n in self._example])
        base = base if self._at(base) else self._example
        directions = self._directions(base)
        base = like or self._settled(base, directions, ladder)
        usual = self._graph(base)
        for sizes in (ladder, (*_EVERY_SIZE, *ladder)):
            points = self._points(base, directions, sizes)
            alike = [point for point in points if self._graph(point).structure == usual.structure]
            merger = Merger(list(map(self._graph, alike)), self._opset)
            if not merger.sizes.needs_every_size:
                break
        # Where the structure is another, only running the file can show that it gives the same.
        kinds = defaultdict(list)
        for point in sorted(points, key=prod):
            kinds[self._graph(point).structure].append(point)
        least = [point for each in kinds.values() for point in each[:2] if prod(point) <= 4 * prod(each[0])]
        ones = [self._moved(base, direction, 1) for direction in directions]
        trials = []
        for point in dict.fromkeys([*least, *ones, self._example]):
            if graph := self._at(point):
                parting = None if graph.structure == usual.structure else usual.parting_from(graph)
                trials.append(TrialSizes(point, self._shapes(point), self._label(point), parting))
        return Exploration(merger.graph, trials, self._output_axes(alike))

    def _output_axes(self, points: Sequence[Point]) -> list[dict[int, str | None]]:
        names = dict(reversed(list(zip(zip(*points, strict=True), self._names, strict=True))))
        return [
            {
                axis: names.get(sizes)
                for axis, sizes in enumerate(zip(*[x.shape for x in each], strict=True))
                if len(set(sizes)) > 1
            }
            for each in zip(*(self._graph(point).outputs for point in points), strict=True)
        ]
