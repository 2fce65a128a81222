"""A run as C: its pipeline for one row, inside a function that reads the texts and names the classes."""

from __future__ import annotations

import ctypes
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.data.tables import words
from gradcore.data.tables.features import Category, Date, Number
from gradcore.export import texts
from gradcore.export.c.model import built, compiler_name
from gradcore.export.c.source import Network, array, quoted, require_name
from gradcore.export.pipeline import Pipeline, Sample, TablePipeline
from gradcore.export.subject import Subject


@dataclass
class _Wrapper:
    """The public function, as it is put together."""

    name: str
    parameters: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    #: Statements, and what the pipeline is called with between them.
    before: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)

    def add_names(self, table: str, names: Sequence[str]) -> None:
        self.tables.append(array(f"const char *const {self.name}_{table}", list(map(quoted, names)), per_line=1))

    def add_spellings(self, position: int, spellings: dict[str, int]) -> str:
        """An expression for the code of a text. `find_level` lowers the case itself, which saves room."""
        table, exact = f"{self.name}_spellings{position}", {text.encode(): code for text, code in spellings.items()}
        kept = {text: code for text, code in exact.items() if text == text.lower() or exact.get(text.lower()) != code}
        rows = [f"{{{quoted(text.decode())}, {code}}}" for text, code in sorted(kept.items())]
        self.tables.append(array(f"static const Spelling {table}", rows, per_line=1))
        return f"find_level(texts[{position}], {table}, {len(rows)})"

    def read_table(self, pipeline: TablePipeline) -> None:
        worded = [x for x in pipeline.features if not isinstance(x, Number)]
        kinds: list[tuple[str, str, Sequence[Any]]] = [
            ("numbers", "const double *", pipeline.numbers),
            ("texts", "const char *const *", worded),
        ]
        for parameter, kind, features in kinds:
            if features:
                self.parameters.append(kind + parameter)
                self.add_names(f"{parameter[:-1]}_columns", [x.name for x in features])
                for n, x in enumerate(features):
                    self.notes.append(f"  {parameter}[{n}]: {words.quoted(x.name)}, {texts.described(x)}")
        for declared, count in (
            ("double dates", texts.FIELDS * len(pipeline.dates)),
            ("int64_t codes", len(pipeline.categories)),
        ):
            self.before += [f"{declared}[{count}];"] * bool(count)
        for position, x in enumerate(worded):
            if isinstance(x, Category):
                code = self.add_spellings(position, texts.spellings(x, pipeline.missing))
                self.before.append(f"codes[{pipeline.categories.index(x)}] = {code};")
            elif isinstance(x, Date):
                is_gap = self.add_spellings(position, dict.fromkeys(texts.missing_dates(pipeline.missing), 1))
                fields = f"dates + {texts.FIELDS * pipeline.dates.index(x)}"
                wrong = " && ".join(f'!read_moment(texts[{position}], "{each}", {fields})' for each in texts.layouts(x))
                self.before += [
                    f"if ({is_gap}) fill_moment({fields}, NAN);",
                    f"else if ({wrong}) fill_moment({fields}, -1);",
                ]
        given = {"numbers": pipeline.numbers, "dates": pipeline.dates, "codes": pipeline.categories}
        self.arguments += [name for name, features in given.items() if features]

    def give_targets(self, pipeline: Pipeline) -> None:
        count, classes = len(pipeline.targets), list[str]()
        is_amount = pipeline.targets[0].classes is None
        self.before += [] if is_amount else [f"int64_t classes[{count}];"]
        for n, target in enumerate(pipeline.targets):
            self.notes.append(f"  prediction[{n}]: {words.quoted(target.name)}")
            if target.classes is None:
                self.arguments.append(f"prediction + {n}")
            else:
                start, classes = len(classes), [*classes, *target.classes]
                self.arguments += [f"classes + {n}", f"probabilities + {start}"]
                self.after.append(f"prediction[{n}] = {self.name}_classes[{start} + classes[{n}]];")
                self.notes.append(f"  probabilities[{start} to {len(classes) - 1}]: of the same in {self.name}_classes")
        if is_amount:
            self.parameters.append("double *prediction")
        else:
            self.parameters += ["const char **prediction", "float *probabilities"]
            self.add_names("classes", classes)


def _predicted(function: Any, pipeline: Pipeline, sample: Sample) -> list[HostArray]:
    """What the built file gives, a row at a time."""
    sizes = [len(target.classes or ()) for target in pipeline.targets]
    found: list[list[Any]] = []
    for row in range(len(next(iter(sample.values())))):
        inputs: list[Any] = []
        if isinstance(pipeline, TablePipeline):
            cells = [sample[x.name][row].encode() for x in pipeline.features if not isinstance(x, Number)]
            numbers = np.array([sample[x.name][row] for x in pipeline.numbers], np.float64)
            inputs += [x for x in (numbers, (ctypes.c_char_p * len(cells))(*cells)) if len(x)]
        else:
            inputs.append(sample["image"][row])
        if any(sizes):
            function(*inputs, labels := (ctypes.c_char_p * len(sizes))(), shares := np.empty(sum(sizes), np.float32))
            pairs = zip([(label or b"").decode() for label in labels], np.split(shares, np.cumsum(sizes)), strict=False)
            found.append([x for pair in pairs for x in pair])
        else:
            function(*inputs, amounts := np.empty(len(sizes)))
            found.append(list(amounts))
    return [np.array(column) for column in zip(*found, strict=True)]


def exported(pipeline: Pipeline, name: str) -> tuple[bytes, list[str]]:
    """The checked file, and lines that describe it."""
    require_name(name)
    wrapper, example = _Wrapper(name), pipeline.example(1)
    if isinstance(pipeline, TablePipeline):
        wrapper.read_table(pipeline)
    else:
        wrapper.parameters, wrapper.arguments = ["const uint8_t *image"], ["image"]
        wrapper.notes.append(f"  image: pixels from 0 to 255, as (channels, height, width) = {example[0].shape[1:]}")
    wrapper.give_targets(pipeline)
    network = Network(Subject(pipeline, example).record(), name)
    signature = f"void {name}({', '.join(wrapper.parameters)})"
    body = "\n".join([*wrapper.before, f"{name}_row({', '.join(wrapper.arguments)});", *wrapper.after])
    inner = network.definition(f"static {network.signature(f'{name}_row')}")
    code = "\n\n".join([*wrapper.tables, inner, f"{signature} {{\n{textwrap.indent(body, '    ')}\n}}"])
    notes = ["It predicts one row. Texts are UTF-8, and NULL is a gap.", *(quoted(x)[1:-1] for x in wrapper.notes)]
    if isinstance(pipeline, TablePipeline) and pipeline.dates:
        notes += ["", f"After a call, `int {name}_fault` is 1 if a date could not be read, and the outputs are no use."]
    source = network.file(signature, notes, code)
    if compiler_name():
        function = built(source, name)
        pipeline.check(lambda sample: _predicted(function, pipeline, sample))
    room = f"The weights take {network.weight_bytes:,} bytes, and the arena {network.arena_bytes:,}."
    return source.encode("ascii"), [f"{signature};", *wrapper.notes, room]
