"""The entries of `op_db`, `module_db` and `optim_db` as trials. An entry that gradcore lacks has none."""

import functools
import inspect
import itertools
import types
from unittest import mock

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db
from torch.testing._internal.common_utils import set_rng_seed

import gradcore
from tests.oracle.account import Allowance
from tests.oracle.trials import Trial, flattened, normal, outcome

FLOATS = (torch.float32, torch.float64)
DTYPES = (*FLOATS, torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool)
#: Larger samples only test PyTorch's own ways of dividing work.
MOST_ELEMENTS = 20_000
#: The results that PyTorch leaves open, by op.
OPEN = {"empty": "output$", "empty_like": "output$", "new_empty": "output$"}
#: The same among equal elements, which only integers and booleans have in these samples.
OPEN_AMONG_TIES = dict.fromkeys(("sort", "topk", "kthvalue", "median", "nanmedian", "mode"), r"output\[1\]$") | {
    "argsort": "output$"
}
#: The signs of their vectors are open, so they are compared through the function that each sample brings for that.
OPEN_SIGNS = {"svd", "linalg.svd", "linalg.eigh"}
#: The excuses for strided samples.
STRIDED_EXCUSES = dict.fromkeys(("resize_", "resize_as_"), Allowance.MEMORY_ORDER) | {"CTCLoss": Allowance.TARGETS}
#: PyTorch's values or slopes are finite at a pole, or NaN far out. tests/ops holds ours to SciPy's.
WITH_POLES = {"digamma", "polygamma", "special.polygamma", "special.log_ndtr"}


def spread(items, most):
    """At most so many, evenly through the list. The step is odd, so as not to follow a flag that alternates."""
    return items[:: -(-len(items) // most) | 1] if items else items


def _with_globals(function, **names):
    """A table's own lambda, written in terms of another library."""
    scope = function.__globals__ | names
    return types.FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)


def _named(lib, path):
    found = functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), lib)
    return found if callable(found) and not isinstance(found, type) else None


def _excuse(name, strided):
    return STRIDED_EXCUSES.get(name) if strided else None


# Ops


def _spellings(entry):
    """Each way to call the op that gradcore has too, as a function from a library to the callable."""
    found = {}
    if inspect.isfunction(entry.op) and entry.op.__name__ == "<lambda>" and not entry.name.endswith("_"):
        if _named(gradcore, entry.name) or any(hasattr(gradcore.Tensor, entry.name + end) for end in ("", "_")):
            unseeded = {"wrapper_set_seed": lambda function, *args, **options: function(*args, **options)}
            found[entry.name] = lambda lib: _with_globals(entry.op, torch=lib, **unseeded)
        names = []
    else:
        names = [entry.name, *(alias.name for alias in entry.aliases)]
    for path in [spelling for name in names for spelling in (name, f"Tensor.{name}", f"Tensor.{name}_")]:
        if _named(torch, path) and _named(gradcore, path) and (found or path.endswith(entry.name)):
            found[path] = functools.partial(_named, path=path)
    return found


def _op_trial(spelling, function_in, sample, inputs):
    function, (first, args, options) = function_in(inputs.lib), inputs((sample.input, sample.args, sample.kwargs))
    if spelling.endswith("_") and not spelling.endswith("__"):
        return lambda: outcome(inputs, function(first.clone(), *args, **options))
    if spelling.removeprefix("Tensor.") in OPEN_SIGNS:
        return lambda: outcome(inputs, sample.output_process_fn_grad(function(first, *args, **options)))
    return lambda: outcome(inputs, function(first, *args, **options))


def _tensors(sample):
    return [x for x in flattened("", (sample.input, sample.args)).values() if torch.is_tensor(x)]


def _samples(entry, dtype, most):
    """Each sample, and whether it may hold special values."""
    tracks = dtype in FLOATS and entry.supports_autograd
    set_rng_seed(0)
    # The entry's own methods for these two walk the stack for each sample, which would be most of the run.
    usual = list(entry.sample_inputs_func(entry, "cpu", dtype, tracks))
    # These begin with the usual ones, and go on to special values, mixed dtypes, and cases with no true gradient.
    make_all = entry.reference_inputs_func or entry.sample_inputs_func
    goes_on = dtype is torch.float32 or (entry.reference_inputs_func and dtype in (torch.int64, torch.uint8))
    further = list(make_all(entry, "cpu", dtype, False))[len(usual) :] if goes_on else []
    for samples in (usual, further):
        for sample in spread([s for s in samples if sum(x.numel() for x in _tensors(s)) <= MOST_ELEMENTS], most):
            for x in _tensors(sample) if tracks and samples is further else ():
                x.requires_grad_(x.is_floating_point())
            yield sample, samples is further or (dtype.is_signed and dtype not in FLOATS)


def _op_trials(entry, most):
    spellings = list(_spellings(entry).items())
    for dtype in [dtype for dtype in DTYPES if spellings and dtype in entry.supported_dtypes("cpu")]:
        samples = _samples(entry, dtype, most if dtype is torch.float32 else most // 8)
        for n, (sample, is_special) in enumerate(samples):
            excuse = Allowance.POLES if is_special and entry.name in WITH_POLES else None
            has_ties = dtype not in FLOATS and not sample.kwargs.get("stable")
            left_open = (OPEN | OPEN_AMONG_TIES if has_ties else OPEN).get(entry.name, Trial.open)
            ways = [(*spellings[0], False)]
            if dtype is torch.float32:
                ways.append((*spellings[(n + 1) % len(spellings)], True))
            for spelling, function_in, strided in ways:
                if torch.is_tensor(sample.input) or not spelling.startswith("Tensor."):
                    label = f"{spelling}{', strided' * strided}, {dtype}, {sample.summary()}"
                    prepare = functools.partial(_op_trial, spelling, function_in, sample)
                    yield Trial(label, prepare, strided, left_open, _excuse(entry.name, strided) or excuse)


# Modules


def _module_trial(name, sample, dtype, training, inputs):
    lib, making, calling = inputs.lib, sample.constructor_input, sample.forward_input
    module = getattr(lib.nn, name)(*inputs(making.args), **inputs(making.kwargs)).to(inputs(dtype)).train(training)
    rng = np.random.default_rng(1)
    for parameter in module.parameters():
        parameter.data.copy_(lib.tensor(normal(rng, parameter.shape, inputs.scale)))
    args, options = inputs((calling.args, calling.kwargs))
    return lambda: outcome(inputs, module(*args, **options), module.parameters()) | dict(module.state_dict())


def _module_trials(entry, most):
    name = entry.module_cls.__name__
    modes = (True, False) if entry.train_and_eval_differ else (True,)
    for dtype, training in itertools.product(FLOATS, modes) if hasattr(gradcore.nn, name) else ():
        set_rng_seed(0)
        samples = entry.module_inputs_func(entry, device="cpu", dtype=dtype, requires_grad=True, training=training)
        for n, sample in spread(list(enumerate(samples)), most):
            label = f"{dtype}, training={training}, sample {n} {sample.desc} {sample.constructor_input.kwargs}"
            prepare, strided = functools.partial(_module_trial, name, sample, dtype, training), n % 2 == 1
            yield Trial(label, prepare, strided, excuse=_excuse(name, strided))


# Optimizers


def _optimizer_trial(name, options, schedules, dtype, inputs):
    lib, rng = inputs.lib, np.random.default_rng(2)
    weights, targets = (
        [inputs(torch.tensor(rng.normal(size=shape), dtype=dtype, requires_grad=trained)) for shape in ((3, 4), (5, 2))]
        for trained in (True, False)
    )
    optimizer = getattr(lib.optim, name)(weights, **inputs(options))
    schedulers = [_with_globals(make, **_schedules(lib))(optimizer) for make in schedules]

    def closure():
        optimizer.zero_grad()
        loss = sum(((w - target) ** 2 + w.sin()).sum() for w, target in zip(weights, targets, strict=True))
        loss.backward()
        return loss

    def run():
        # PyTorch's Muon rounds to bfloat16, which would hide any small mistake.
        with mock.patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone):
            for step in range(2 if name == "LBFGS" else 5):
                optimizer.step(closure)
                for scheduler in schedulers:
                    scheduler.step(*[step] * isinstance(scheduler, lib.optim.lr_scheduler.ReduceLROnPlateau))
        results = flattened("weight", weights) | {"lr": float(optimizer.param_groups[0]["lr"])}
        for n, w in enumerate(weights):
            state = optimizer.state[w].items()
            results |= {f"{key}[{n}]": x for key, x in state if getattr(x, "shape", None) == w.shape}
        return results

    return run


def _schedules(lib):
    return {name: value for name, value in vars(lib.optim.lr_scheduler).items() if not name.startswith("_")}


def _optimizer_trials(entry, most):
    if not hasattr(gradcore.optim, entry.name):
        return
    lacking = _schedules(torch).keys() - _schedules(gradcore).keys()
    chains = [c for c in entry.scheduler_inputs if not any(lacking & set(make.__code__.co_names) for make in c)]
    for dtype in FLOATS:
        for sample, chain in itertools.product(entry.optim_inputs_func(device="cpu", dtype=dtype), [(), *chains]):
            label = f"{dtype}, {sample.kwargs}, {[make.__code__.co_names for make in chain]}"
            yield Trial(label, functools.partial(_optimizer_trial, entry.name, sample.kwargs, chain, dtype))


#: For each table: its entries by name, and the function that gives an entry's trials.
TABLES = {
    "op_db": ({entry.full_name: entry for entry in op_db}, _op_trials),
    "module_db": ({entry.name: entry for entry in module_db}, _module_trials),
    "optim_db": ({f"optim.{entry.name}": entry for entry in optim_db}, _optimizer_trials),
}
