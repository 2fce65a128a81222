"""One computation on both libraries, and what it means for their results to agree."""

import functools
import os
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import torch

import gradcore
from gradcore.core.dtypes import DTYPES
from tests.oracle.account import Allowance

#: What the inputs are multiplied by for a replay. It keeps their signs, their order and their range.
REPLAY_SCALE = 0.75
#: Relative and absolute.
_TOLERANCES = {"float32": (2e-4, 2e-5), "float64": (1e-7, 1e-7), "float16": (2e-3, 2e-3), "bfloat16": (2e-2, 2e-2)}
#: For `Allowance.ROUNDING`: our error at most, as a multiple of PyTorch's.
_MOST_ERROR = 4


class NotOffered(Exception):
    """A sample needs a dtype that gradcore has no name for, so nobody could write it."""


class Inputs:
    """Makes a library's own copies of a sample's arguments, and remembers the tensors among them."""

    def __init__(self, lib, scale=1.0, strided=False, widened=False):
        self.lib, self.scale, self.strided, self.widened = lib, scale, strided, widened
        self.tensors, self.leaves = [], []

    def __call__(self, value):
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, torch.dtype):
            if (name := str(value).removeprefix("torch.")) not in DTYPES:
                raise NotOffered(name)
            return getattr(self.lib, "float64" if self.widened and name == "float32" else name)
        if isinstance(value, complex) or (isinstance(value, torch.layout) and value is not torch.strided):
            raise NotOffered(value)
        if isinstance(value, torch.layout | torch.memory_format):
            return getattr(self.lib, str(value).removeprefix("torch."))
        if callable(value) and value is getattr(torch.nn.functional, getattr(value, "__name__", ""), None):
            return getattr(self.lib.nn.functional, value.__name__)
        if isinstance(value, torch.nn.PairwiseDistance):
            return self.lib.nn.PairwiseDistance(value.norm, value.eps, value.keepdim)
        if isinstance(value, torch.nn.TransformerEncoderLayer):
            return self._encoder_layer(value)
        if isinstance(value, torch.device):
            return self.lib.device(str(value))
        if isinstance(value, torch.Size):
            return self.lib.Size(value)
        if isinstance(value, list | tuple):
            return type(value)(map(self, value))
        return {name: self(item) for name, item in value.items()} if isinstance(value, dict) else value

    def _encoder_layer(self, given):
        attention, widening = given.self_attn, given.linear1
        sizes = attention.embed_dim, attention.num_heads, widening.out_features
        switches = attention.batch_first, given.norm_first, widening.bias is not None
        return self.lib.nn.TransformerEncoderLayer(
            *sizes, given.dropout.p, self(given.activation), given.norm1.eps, *switches
        )

    def _tensor(self, given):
        self((given.dtype, given.layout))
        values = _array(given)
        if given.is_floating_point():
            values *= self.scale
        strided = self.strided and values.ndim > 0
        stored = np.stack([np.zeros_like(values.T), values.T], -1).copy() if strided else values
        numbers = stored.astype("float32") if given.dtype is torch.bfloat16 else stored
        leaf = self.lib.tensor(numbers, dtype=self(given.dtype), requires_grad=given.requires_grad)
        self.tensors.append(leaf[..., 1].permute(*reversed(range(values.ndim))) if strided else leaf)
        self.leaves += [(leaf, np.isnan(stored))] * given.requires_grad
        return self.tensors[-1]


@dataclass
class Trial:
    """`prepare(inputs)` makes the arguments, and gives a function that computes a dict of results from them."""

    label: str
    prepare: Callable[[Inputs], Callable[[], dict]]
    strided: bool = False
    #: Patterns for the results whose values PyTorch leaves open. Their shapes and dtypes still count.
    open: str = "(?!)"
    #: Why its values are known to differ. If they do, the entry is not right.
    excuse: Allowance | None = None

    def ready(self, lib, scale=1.0, widened=False):
        return self.prepare(Inputs(lib, scale, self.strided, widened))

    def expected(self, scale=1.0, widened=False):
        """PyTorch's results, and whether it drew random numbers for them. None if it has no answer."""
        try:
            run, state = self.ready(torch, scale, widened), torch.get_rng_state()
            return _read(run()), not torch.equal(state, torch.get_rng_state())
        except (NotOffered, RuntimeError, ValueError, TypeError, IndexError):
            return None

    def difference(self, results, expected, allowances, scale=1.0):
        """What is wrong with the results, if anything. Each allowance that they need is added to `allowances`."""
        (theirs, is_random), ours = expected, _read(results)
        if ours.keys() != theirs.keys():
            return f"it has {sorted(ours.keys() - theirs.keys())} and lacks {sorted(theirs.keys() - ours.keys())}"
        halves = {x.dtype.name for name, x in theirs.items() if name.startswith("input")} & {"float16", "bfloat16"}
        exact = functools.cache(lambda: (self.expected(scale, widened=True) or [{}])[0])
        for name in theirs:
            pair = ours[name], theirs[name]
            if not (found := _difference(*pair, not (is_random or re.match(self.open, name)))):
                continue
            if halves and name.startswith("gradient") and not _difference(*pair, True, min(halves)):
                allowance = Allowance.MIXED_PRECISION
            elif _rounds_as_well(*pair, exact().get(name)):
                allowance = Allowance.ROUNDING
            elif self.excuse and not isinstance(pair[1], str) and not _difference(*pair, False):
                allowance = self.excuse
            else:
                return f"{name}: {found}"
            allowances.setdefault(allowance, []).append(f"{self.label}: {name}: {found}")
        return None


def flattened(name, value):
    if isinstance(value, list | tuple):
        return {key: x for n, item in enumerate(value) for key, x in flattened(f"{name}[{n}]", item).items()}
    return {name: value}


def normal(rng, shape, scale=1.0):
    """Numbers that float32 holds exactly, so that a widened trial gets the same ones."""
    return np.asarray(rng.normal(size=shape) * scale, "float32")


def outcome(inputs, returned, trained=()):
    """What a call gave, which inputs' memory that shows, the inputs afterwards, and the gradients."""
    lib, results = inputs.lib, flattened("output", returned)
    outputs = {name: x for name, x in results.items() if isinstance(x, lib.Tensor)}
    for name, x in outputs.items():
        results[f"{name} requires a gradient"] = x.requires_grad
        results[f"{name} is a view of"] = str([n for n, given in enumerate(inputs.tensors) if _overlap(x, given)])
    if tracked := [x for x in outputs.values() if x.requires_grad]:
        rng = np.random.default_rng(0)
        lib.autograd.backward(tracked, [lib.tensor(normal(rng, x.shape), dtype=x.dtype) for x in tracked])
    # At a NaN, PyTorch's vectorised kernels and its plain ones give different gradients.
    grads = [_grad(x).masked_fill(lib.tensor(nan), 0) if nan.any() else _grad(x) for x, nan in inputs.leaves]
    grads += map(_grad, trained)
    return results | flattened("input", inputs.tensors) | flattened("gradient", grads)


def _grad(x):
    return x.new_zeros(x.shape) if x.grad is None else x.grad


def _overlap(a, b):
    if not a.numel() or not b.numel():
        return False
    if isinstance(a, torch.Tensor):
        return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
    return a._storage is b._storage  # Asking for an array would run the tape.


def _array(x):
    if x.dtype is torch.bfloat16:
        return x.detach().float().numpy().astype(gradcore.bfloat16.numpy)
    return x.detach().numpy().copy()


def _read(results):
    kinds = torch.Tensor | gradcore.Tensor
    return {name: _array(x) if isinstance(x, kinds) else x for name, x in results.items()}


def _difference(ours, theirs, compare_values, rounded_to=None):
    if type(ours) is not type(theirs):
        return f"{type(ours).__name__}, not {type(theirs).__name__}"
    if isinstance(theirs, str):
        return None if ours == theirs else f"{ours}, not {theirs}"
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return f"{ours.dtype}{list(ours.shape)}, not {theirs.dtype}{list(theirs.shape)}"
    if not compare_values:
        return None
    with np.errstate(all="ignore"):
        limits = _TOLERANCES.get(rounded_to or theirs.dtype.name)
        ours, theirs = (x.astype("float32") if x.dtype.name == "bfloat16" else x for x in (ours, theirs))
        differs = ~np.isclose(ours, theirs, *limits, equal_nan=True) if limits else ours != theirs
    if differs.any():
        return f"{ours[differs][:3]}, not {theirs[differs][:3]}, at {np.argwhere(differs)[:3].tolist()}"
    return None


def _rounds_as_well(ours, theirs, exact):
    forms = [(getattr(x, "dtype", None), getattr(x, "shape", None)) for x in (ours, theirs, exact)]
    if forms != [(np.dtype(name), np.shape(theirs)) for name in ("float32", "float32", "float64")]:
        return False
    counted = np.isfinite(theirs) | ((ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs)))
    with np.errstate(all="ignore"):
        our_error, their_error, largest = (
            np.abs(x).max(where=counted, initial=0) for x in (ours - exact, theirs - exact, exact)
        )
        # Where PyTorch has lost most of its digits, it is enough to have lost the same ones.
        alike = np.isclose(ours, theirs, *_TOLERANCES["float32"]) | (np.abs(ours - theirs) < np.abs(theirs - exact) / 2)
    if their_error < np.inf and alike.all():
        return True
    return our_error <= min(_MOST_ERROR * their_error, _TOLERANCES["float32"][0] * largest) < np.inf


@dataclass
class Verdict:
    """How one entry of a table fared."""

    name: str
    exists: bool = True
    #: The trials that agreed op by op, if only under an allowance.
    agreed: list[Trial] = field(default_factory=list)
    replays: int = 0
    #: Each refusal's message, by trial.
    refusals: dict[str, str] = field(default_factory=dict)
    #: The differences that each allowance let pass.
    allowances: dict[Allowance, list[str]] = field(default_factory=dict)
    #: Wrong results and crashes.
    faults: list[str] = field(default_factory=list)

    @property
    def standing(self):
        if self.faults:
            return "wrong"
        if self.refusals:
            return "refused"
        return "qualified" if self.allowances else "right" if self.agreed else "absent"


def _is_refusal(error):
    """Raised on purpose, or by Python itself about an argument that it names."""
    unknown_keyword = isinstance(error, TypeError) and "unexpected keyword argument" in str(error)
    return isinstance(error, gradcore.GradcoreError) or unknown_keyword


def _crash(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{error!r} at {place.filename}:{place.lineno}"


def judge_op_by_op(name: str, trials: Iterator[Trial]) -> Verdict:
    verdict = Verdict(name)
    with mock.patch.dict(os.environ, GRADCORE_COMPILE="0"):
        for trial in trials:
            if (expected := trial.expected()) is None:
                continue
            try:
                fault = trial.difference(trial.ready(gradcore)(), expected, verdict.allowances)
            except Exception as error:
                if _is_refusal(error):
                    verdict.refusals[trial.label] = str(error)
                    continue
                fault = _crash(error)
            if fault:
                verdict.faults.append(f"{trial.label}: {fault}")
            else:
                verdict.agreed.append(trial)
    return verdict


def judge_replayed(chosen: Sequence[tuple[Verdict, Trial]]) -> None:
    """Compile the trials together, which shares a run of the C compiler, and then call that on other values."""
    together = gradcore.compile(lambda runs: [run() for run in runs])
    for scale in (1.0, REPLAY_SCALE):
        try:
            # A trial that reads a value splits the tape, and each piece is to be compiled.
            with mock.patch("gradcore.core.player.MOST_PROGRAMS_ON_REQUEST", 1 << 20):
                results = together([trial.ready(gradcore, scale) for _, trial in chosen])
        except Exception as error:
            if len(chosen) == 1:
                chosen[0][0].faults.append(f"{chosen[0][1].label}, compiled: {_crash(error)}")
            else:
                judge_replayed(chosen[: len(chosen) // 2])
                judge_replayed(chosen[len(chosen) // 2 :])
            return
        for (verdict, trial), result in zip(chosen, results, strict=True):
            expected = trial.expected(scale)
            if expected and (fault := trial.difference(result, expected, verdict.allowances, scale)):
                verdict.faults.append(f"{trial.label}, compiled and scaled by {scale}: {fault}")
    for verdict, _ in chosen:
        verdict.replays += 1
