"""Write docs/reference from the library's `__all__` lists, signatures and docstrings. `make reference` runs this.

Docstrings are Markdown. A page opens with its package's docstring, whose `##` sections go to the page's end. A section
opens with what its files' docstrings say after their first line. A method whose docstring ends in "Internal." is left
out, and so is one that overrides a public class's method and has no docstring.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from fnmatch import fnmatchcase
from fractions import Fraction
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import gradcore

FOLDER = Path(__file__).parent / "reference"
NOTICE = "<!-- Generated from docstrings by `make reference`. Edit those, not this page. -->"

#: Each public package, and what users write before its names.
PREFIXES = {
    "gradcore": "",
    "gradcore.autograd": "autograd.",
    "gradcore.autograd.forward_ad": "forward_ad.",
    "gradcore.autograd.functional": "autograd.functional.",
    "gradcore.cuda": "cuda.",
    "gradcore.accelerator": "accelerator.",
    "gradcore.amp": "amp.",
    "gradcore.distributed": "distributed.",
    "gradcore.distributions": "",
    "gradcore.distributions.constraints": "constraints.",
    "gradcore.distributions.transforms": "",
    "gradcore.distributions.utils": "distributions.utils.",
    "gradcore.estimators": "",
    "gradcore.func": "func.",
    "gradcore.linalg": "linalg.",
    "gradcore.models": "models.",
    "gradcore.nn": "nn.",
    "gradcore.nn.functional": "F.",
    "gradcore.nn.init": "nn.init.",
    "gradcore.nn.utils": "nn.utils.",
    "gradcore.nn.utils.parametrizations": "parametrizations.",
    "gradcore.nn.utils.parametrize": "parametrize.",
    "gradcore.nn.utils.rnn": "nn.utils.rnn.",
    "gradcore.onnx": "onnx.",
    "gradcore.optim": "optim.",
    "gradcore.optim.lr_scheduler": "lr_scheduler.",
    "gradcore.optim.swa_utils": "swa_utils.",
    "gradcore.random": "random.",
    "gradcore.serialization": "serialization.",
    "gradcore.special": "special.",
    "gradcore.testing": "testing.",
    "gradcore.training": "",
    "gradcore.utils.checkpoint": "utils.checkpoint.",
    "gradcore.utils.data": "",
    "gradcore.utils.tensorboard": "utils.tensorboard.",
    "gradcore.vision.datasets": "datasets.",
    "gradcore.vision.io": "vision.io.",
    "gradcore.vision.models": "vision.models.",
    "gradcore.vision.transforms": "transforms.",
    "gradcore.vision.transforms.functional": "TF.",
    "gradcore.vision.utils": "vision.utils.",
}
#: What these packages share with an earlier one is only another name in that one's entry.
REPEATING = {
    f"gradcore.{name}" for name in ("accelerator", "amp", "distributions.transforms", "func", "random", "serialization")
}


class Section(NamedTuple):
    title: str
    #: Files or packages under `gradcore`. The section has what they define, apart from what any `names` claims.
    files: str = ""
    #: Patterns for names as the pages show them. `x.` stands for a tensor.
    names: str = ""
    #: Whether each entry has a heading, in place of a row in a table.
    headings: bool = False


class Page(NamedTuple):
    title: str
    package: str
    sections: list[Section]


# fmt: off
PAGES = {
    "tensors": Page("Tensors", "gradcore.ops", [
        Section("Dtypes and devices", "core.dtypes", "device ?et_default_device finfo iinfo e pi inf nan"),
        Section("Making tensors", "ops.create", "Tensor"),
        Section("Random numbers", "ops.random core.random random", "rand_like randn_like"),
        Section("Reading and converting", "core.tensor core.form ops.conversion ops.printing", "is_tensor x.type"),
        Section("Memory formats", "ops.formats"),
        Section("Arithmetic", "ops.elementwise.arithmetic"),
        Section("Exponentials, roots and angles", "ops.elementwise.math"),
        Section("The gamma function", "ops.elementwise.gamma"),
        Section("Real and imaginary parts", "ops.elementwise.complex"),
        Section("Limits and rounding", "ops.elementwise.piecewise"),
        Section("Comparisons and logic", "ops.elementwise.logic testing"),
        Section("Reductions", "ops.reduce"),
        Section("Running totals", "ops.running"),
        Section("Statistics", "ops.statistics"),
        Section("Sorting and searching", "ops.sort"),
        Section("Matrices", "ops.linalg ops.factors"),
        Section("Shapes", "ops.movement ops.methods"),
        Section("Indexing", "ops.index ops.scatter"),
        Section("In place", "ops.inplace"),
        Section("Errors", "core.errors"),
    ]),
    "linalg": Page("`gradcore.linalg`", "gradcore.linalg", [Section("Functions", names="linalg.*")]),
    "special": Page("`gradcore.special`", "gradcore.special", [Section("Functions", names="special.*")]),
    "distributions": Page("`gradcore.distributions`", "gradcore.distributions", [
        Section("What they share", "distributions.distribution", headings=True),
        Section("Continuous", "distributions.real distributions.gamma distributions.derived"),
        Section("Multivariate", "distributions.multivariate"),
        Section("Discrete", "distributions.discrete"),
        Section("Relaxed", "distributions.relaxed"),
        Section("Made of others", "distributions.combined"),
        Section("Divergences", "distributions.kl"),
        Section("Transforms", "distributions.transforms"),
        Section("Constraints", "distributions.constraints"),
        Section("Writing a distribution", "distributions.utils"),
    ]),
    "autograd": Page("Autograd", "gradcore.autograd", [
        Section("On tensors", "ops.backward", "x.requires_grad* x.is_leaf x.grad x.grad_fn x.detach x.data"),
        Section("Switching it off", "core.grad_mode"),
        Section("Gradients as values", "autograd.gradients autograd.checking"),
        Section("Jacobians and Hessians", "autograd.functional"),
        Section("Forward mode", "autograd.forward_ad"),
        Section("Checkpoints", "utils.checkpoint"),
        Section("Ops of your own", names="autograd.Function ctx", headings=True),
    ]),
    "func": Page("`gradcore.func`", "gradcore.func", [
        Section("Derivatives", "func.derivatives"),
        Section("Batches", names="vmap", headings=True),
        Section("Modules", "func.modules"),
    ]),
    "core": Page("Compiling, precision, arenas, files and threads", "gradcore", [
        Section("Compiling", names="compile CompiledFunction"),
        Section("Profiles", "profiling", headings=True),
        Section("Mixed precision", "amp"),
        Section("Arenas", "core.arena"),
        Section("Files", "serialization"),
        Section("Logs", "utils.tensorboard"),
        Section("Threads", names="?et_num_threads"),
    ]),
    "cuda": Page("GPUs", "gradcore.cuda", [
        Section("Devices", names="cuda.*"),
        Section("Any accelerator", "accelerator"),
        Section("Precision", names="?et_float32_matmul_precision"),
    ]),
    "nn": Page("`gradcore.nn`", "gradcore.nn", [
        Section("Modules and parameters", "nn.module nn.parameter", headings=True),
        Section("Containers", "nn.containers nn.parallel"),
        Section(
            "Layers", "nn.layers nn.embedding nn.functional.dropouts nn.functional.lookup nn.functional.distances",
            "F.linear F.bilinear",
        ),
        Section("Normalization", "nn.normalization nn.functional.batch_statistics nn.functional.normalization"),
        Section("Attention", "nn.attention nn.functional.attention nn.functional.multi_head", headings=True),
        Section("Transformers", "nn.transformer", headings=True),
        Section("Recurrent layers", "nn.recurrent", headings=True),
        Section("Packed sequences", "nn.utils.rnn"),
        Section("Lazy layers", "nn.lazy"),
        Section("Activations", "nn.activations nn.functional.activations", "F.sigmoid F.tanh"),
        Section("Losses", "nn.losses nn.functional.losses"),
        Section("Initializers", "nn.init"),
        Section("Normalized weights", "nn.utils.parametrizations nn.utils.hooked_norms"),
        Section("Parametrizations", "nn.utils.parametrize nn.utils.vectors"),
    ]),
    "spatial": Page("Convolution, pooling, padding and resizing", "gradcore.nn.spatial", [
        Section("Convolution", "nn.spatial.convolution nn.functional.spatial.convolution"),
        Section("Pooling", "nn.spatial.pooling nn.functional.spatial.pooling"),
        Section("Padding", "nn.spatial.padding nn.functional.spatial.padding"),
        Section("Resizing", "nn.spatial.resizing nn.functional.spatial.resizing nn.functional.spatial.warping"),
        Section("Rearranging", "nn.spatial.rearranging nn.functional.spatial.rearranging"),
    ]),
    "optim": Page("`gradcore.optim`", "gradcore.optim", [
        Section("Optimizers", "optim.adam optim.sgd optim.adaptive optim.muon optim.lbfgs optim.optimizer", "", True),
        Section("Weight decay", "optim.decay"),
        Section("Schedules", "optim.lr_scheduler", headings=True),
        Section("Weight averaging", "optim.swa_utils"),
        Section("Clipping", "nn.utils.clip_grad"),
    ]),
    "data": Page("`gradcore.utils.data`", "gradcore.utils.data", [
        Section("Data sets", names="Dataset ?*Dataset Subset"),
        Section("Loading", names="DataLoader default_collate default_convert get_worker_info", headings=True),
        Section("Samplers", names="Sampler ?*Sampler"),
        Section("Splits and preparation", names="random_split train_test_split *Scaler one_hot"),
    ]),
    "vision": Page("`gradcore.vision`", "gradcore.vision", [
        Section("Data sets", "vision.datasets"),
        Section("Transforms", "vision.transforms.fixed vision.transforms.augmentations", "transforms.Interpolation*"),
        Section("Transforms as functions", "vision.transforms.functional"),
        Section("Networks", "vision.models"),
        Section("Pictures", "vision.io vision.utils"),
    ]),
    "distributed": Page("`gradcore.distributed`", "gradcore.distributed", [
        Section("The job", "distributed.job distributed.world", headings=True),
        Section("Training", "distributed.parallel", headings=True),
    ]),
    "training": Page("`gradcore.training`", "gradcore.training", [
        Section("Training", names="Trainer DivergenceError", headings=True),
        Section("Stored runs", names="load_run Run", headings=True),
        Section("Sweeps", names="run_sweep SweepResults", headings=True),
    ]),
    "export": Page("Export", "gradcore.onnx", [
        Section("ONNX", names="onnx.export onnx.*", headings=True),
        Section("C", names="export_c", headings=True),
    ]),
    "models": Page("`gradcore.models`", "gradcore.models", [
        Section("Networks", names="models.mlp models.cnn models.resnet models.shake_shake", headings=True),
        Section("Pretrained weights", "models.hub", headings=True),
    ]),
    "estimators": Page("`gradcore.estimators`", "gradcore.estimators", [
        Section("Estimators", names="MLPRegressor MLPClassifier", headings=True),
    ]),
}
# fmt: on

#: The docstring of `gradcore.nn` describes it once, for every layer.
DESCRIBED_ELSEWHERE = {"reset_parameters"}


class Undocumented(Exception):
    """Some public names have no docstring, or no section."""


# What there is to document


@dataclass(eq=False)
class Entry:
    """One object, under all of its names."""

    value: Any
    names: list[str]
    #: Whether its first parameter is filled in for the user.
    bound: bool = False
    #: For a function: the methods of `Tensor` that are this function, or this function in place.
    methods: list[str] = field(default_factory=list)
    members: list[Entry] = field(default_factory=list)

    @property
    def function(self) -> Any:
        if isinstance(self.value, property):
            return self.value.fget
        return getattr(self.value, "__func__", self.value)

    @property
    def is_instance(self) -> bool:
        """Whether it is a ready-made object, whose docstring would be its class's."""
        return not inspect.isclass(self.function) and not inspect.isroutine(inspect.unwrap(self.function))

    @property
    def file(self) -> str:
        return getattr(inspect.unwrap(self.function), "__module__", "")

    @property
    def doc(self) -> str:
        if isinstance(self.value, gradcore.dtype):
            return f"A `dtype` of {8 * self.value.itemsize} bits."
        if isinstance(self.value, float):
            return f"Python's `math.{self.names[0]}`."
        if self.is_instance:
            kind = next(kind for kind in type(self.value).__mro__ if not kind.__name__.startswith("_"))
            return f"An instance of `{kind.__name__}`."
        doc = inspect.cleandoc(self.function.__doc__ or (isinstance(self.value, property) and self.value.__doc__) or "")
        # A dataclass or named tuple without a docstring is given its signature as one.
        return "" if doc.startswith(f"{self.function.__name__}(") else doc


def bare(name: str) -> str:
    return name.rpartition(".")[2]


def merged(named: dict[str, Any], prefix: str, *, in_class: bool = False) -> list[Entry]:
    """An entry for each distinct object, with the name that it was defined under first."""
    entries: dict[int, Entry] = {}
    for name, value in named.items():
        # Each name of a function may have a wrapper of its own, such as the one that takes `out=`.
        key = id(value if in_class or name.endswith("_") else inspect.unwrap(value))
        entry = entries.setdefault(key, Entry(value, [], in_class and not isinstance(value, staticmethod)))
        own = getattr(entry.function, "__name__", None) or getattr(value, "name", None)
        entry.names.insert(0 if name == own else len(entry.names), prefix + name)
    return list(entries.values())


def members_of(kind: type, public: list[Any], prefix: str = ".") -> list[Entry]:
    """The methods and properties that a class does not get from a public base."""
    inherited = {base for each in kind.__mro__[1:] if any(each is x for x in public) for base in each.__mro__}
    named: dict[str, Any] = {}
    for base in kind.__mro__:
        for name, value in vars(base).items():
            if base not in inherited and not name.startswith("_") and name not in DESCRIBED_ELSEWHERE:
                named.setdefault(name, value)
    return [
        entry
        for entry in merged(named, prefix, in_class=True)
        if inspect.isfunction(entry.function) and entry.file.startswith("gradcore")
        if not entry.doc.endswith("Internal.")
        if entry.doc or not any(bare(entry.names[0]) in vars(base) for base in inherited)
    ]


def public_entries() -> list[Entry]:
    entries = []
    for package, prefix in PREFIXES.items():
        module = import_module(package)
        named = {name: getattr(module, name) for name in module.__all__}
        earlier = {id(entry.value): entry for entry in reversed(entries)} if package in REPEATING else {}
        for entry in merged({name: value for name, value in named.items() if not inspect.ismodule(value)}, prefix):
            if first := earlier.get(id(entry.value)):
                first.names += [name for name in entry.names if name not in first.names]
            else:
                entries.append(entry)
    # Users never name this class, but every `Function` is handed one.
    entries.append(Entry(import_module("gradcore.autograd.function").FunctionCtx, ["ctx"]))
    public = [entry.value for entry in entries]
    for entry in entries:
        if inspect.isclass(entry.value) and entry.value is not gradcore.Tensor:
            entry.members = members_of(entry.value, public)
    functions = {inspect.unwrap(e.value): e for e in entries if inspect.isfunction(e.value) and "." not in e.names[0]}
    for method in members_of(gradcore.Tensor, public, "x."):
        if twin := functions.get(inspect.unwrap(method.function)):
            twin.methods += method.names
        else:
            entries.append(method)
    return entries


def files_of(section: Section) -> list[str]:
    return [f"gradcore.{file}" for file in section.files.split()]


def position(entry: Entry) -> tuple[str, int]:
    """Where it is defined. What has no name in its file, such as a method, comes after what has."""
    defined, own = list(vars(sys.modules[entry.file]).values()), inspect.unwrap(entry.value)
    return entry.file, next((n for n, value in enumerate(defined) if inspect.unwrap(value) is own), len(defined))


def arranged(entries: list[Entry]) -> dict[Section, list[Entry]]:
    """Each section's entries: those of its files, and then those that it names."""
    places: dict[Section, list[Entry]] = {section: [] for page in PAGES.values() for section in page.sections}
    left = list(entries)

    def claim(found: list[Entry]) -> list[Entry]:
        left[:] = [entry for entry in left if entry not in found]
        return found

    for section, held in places.items():
        for pattern in section.names.split():
            held += claim([entry for entry in left if fnmatchcase(entry.names[0], pattern)])
    for section, held in places.items():
        for file in reversed(files_of(section)):
            held[:0] = claim(sorted([e for e in left if f"{e.file}.".startswith(f"{file}.")], key=position))
    faults = [f"{entry.names[0]} is in no section of PAGES in {Path(__file__).name}." for entry in left]
    for entry in entries:
        lacking = ["" if each is entry else each.names[0] for each in (entry, *entry.members) if not each.doc]
        faults += [f"{entry.names[0]}{member} has no docstring." for member in lacking]
    if faults:
        raise Undocumented("\n".join(faults))
    return places


# Signatures


def literal(value: Any) -> str:
    """A default as a user would type it, or `...` if nobody could."""
    if isinstance(value, float):
        if len(text := repr(float(value))) > 12 and float(ratio := Fraction(value).limit_denominator(100)) == value:
            return str(ratio)
        return text.replace("e-0", "e-")
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
    if value is None or isinstance(value, int | gradcore.dtype):
        return repr(value)
    name = getattr(value, "__name__", "")
    return f"nn.{name}" if getattr(gradcore.nn, name, None) is value else "..."


def parameters_of(entry: Entry) -> list[inspect.Parameter]:
    found = list(inspect.signature(entry.function).parameters.values())[entry.bound :]
    name = bare(entry.names[0])
    if "args" in [p.name for p in found] and (maker := re.fullmatch(r"(\w+)_like|new_(\w+)", name)):
        # These pass their arguments on, so the function that they call has the real list.
        passed = inspect.signature(getattr(gradcore, maker[1] or maker[2])).parameters.values()
        found = [found[0], *(p for p in passed if p.name not in ("size", "sizes"))] if maker[1] else list(passed)
    if len(found) > 1 and found[-2].kind is found[-2].VAR_POSITIONAL and found[-1].default == ():
        # `permute(input, *each, dims=())` takes one list in two ways.
        found[-2:] = [found[-2].replace(name=found[-1].name)]
    found = [p.replace(name="input", kind=p.POSITIONAL_ONLY) if p.name == "self" else p for p in found]
    return [p for p in found if not p.name.startswith("_") and p.name != "hints"]


def arguments_of(entry: Entry) -> list[str] | None:
    """What goes between the brackets, or None for what users do not call."""
    value = entry.value
    if isinstance(value, property) or entry.is_instance or entry.names == ["ctx"]:
        return None
    if inspect.isclass(value) and (value in (gradcore.dtype, gradcore.Size) or issubclass(value, BaseException | Enum)):
        return None
    if inspect.isclass(value) and type(value).__call__ is type.__call__ and value.__init__ is object.__init__:
        return list(value._fields) if issubclass(value, tuple) else None
    words: list[str] = []
    for p in parameters_of(entry):
        if p.kind is p.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = "*" if p.kind is p.VAR_POSITIONAL else "**" if p.kind is p.VAR_KEYWORD else ""
        words.append(stars + p.name + ("" if p.default is p.empty else f"={literal(p.default)}"))
        if p.kind is p.POSITIONAL_ONLY:
            words.append("/")
    return words


def signature(entry: Entry, width: int = sys.maxsize) -> str:
    words = arguments_of(entry)
    if words is None:
        return entry.names[0]
    lines = [f"{entry.names[0]}("]
    for word in words:
        if len(lines[-1]) + len(word) >= width:
            lines[-1:] = [lines[-1].rstrip(), "    "]
        lines[-1] += f"{word}, "
    return "\n".join(lines).removesuffix(", ") + ")"


# Markdown


def escaped(doc: str) -> str:
    """Markdown that shows `*`, `<` and stray underscores as they are, and links the paths of other pages."""
    pieces = re.split(r"(```.*?```|`[^`]+`)", doc, flags=re.DOTALL)
    for n in range(0, len(pieces), 2):
        text = re.sub(r"[*<\\]|(?<!\w)_|_(?!\w)", r"\\\g<0>", pieces[n])
        pieces[n] = re.sub(r"\bdocs/([\w/-]+\.md)", r"[\g<0>](../\1)", text)
    return "".join(pieces)


def code(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def description(entry: Entry) -> str:
    text = escaped(entry.doc)
    if entry.names[1:]:
        text += f" Also named {code(entry.names[1:])}."
    if inspect.isclass(entry.value) and issubclass(entry.value, gradcore.GradcoreError):
        built_in = [base.__name__ for base in entry.value.__bases__ if base not in (Exception, gradcore.GradcoreError)]
        text += f" Also caught as {code(built_in)}." if built_in else ""
    return text


def table(entries: list[Entry]) -> str:
    rows = [["Name", "Meaning", "As a method"]]
    rows += [[f"`{signature(entry)}`", description(entry), code(sorted(entry.methods))] for entry in entries]
    columns = 3 if any(entry.methods for entry in entries) else 2
    lines = [" | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row[:columns]) for row in rows]
    lines = [f"| {line}".rstrip() + " |" for line in lines]
    return "\n".join([lines[0], "|---" * columns + "|", *lines[1:]])


def under_heading(entry: Entry) -> Iterator[str]:
    yield f"### `{bare(entry.names[0])}`"
    if arguments_of(entry) is not None:
        yield f"```text\n{signature(entry, 100)}\n```"
    yield description(entry)
    if entry.members:
        yield table(entry.members)


def section_blocks(section: Section, entries: list[Entry]) -> Iterator[str]:
    yield f"## {section.title}"
    for file in files_of(section):
        yield escaped(inspect.cleandoc(import_module(file).__doc__ or "").partition("\n\n")[2])
    large = [entry for entry in entries if section.headings or len(entry.members) > 2]
    rows = []
    for entry in entries:
        if entry not in large:
            rows.append(entry)
            rows += [Entry(m.value, [entry.names[0] + name for name in m.names], m.bound) for m in entry.members]
    if rows:
        yield table(rows)
    for entry in large:
        yield from under_heading(entry)


def pages() -> dict[Path, str]:
    """The text of every page."""
    places, texts = arranged(public_entries()), {}
    for name, page in PAGES.items():
        opening, mark, closing = escaped(inspect.cleandoc(import_module(page.package).__doc__)).partition("\n\n## ")
        titles = [section.title for section in page.sections] + re.findall(r"^## (.+)", mark + closing, re.MULTILINE)
        contents = " · ".join(f"[{title}](#{anchor(title)})" for title in titles) if len(titles) > 3 else ""
        body = [block for section in page.sections for block in section_blocks(section, places[section])]
        blocks = [f"# {page.title}", NOTICE, opening, contents, *body, (mark + closing).strip()]
        texts[FOLDER / f"{name}.md"] = "\n\n".join(filter(None, blocks)) + "\n"
    return texts


def anchor(title: str) -> str:
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


if __name__ == "__main__":
    try:
        for path, text in pages().items():
            path.write_text(text, encoding="utf-8", newline="\n")
    except Undocumented as error:
        sys.exit(str(error))
