"""Run a PyTorch program on PyTorch and under `gradcore run`, and compare its losses or its time.

    python benchmarks/programs.py [--steps N] [--time] SCRIPT [ARG...]

The program is not changed. A loss is what it calls `backward` on, and it is stopped after N of those, unless it ends
sooner. To compare losses, both runs get PyTorch's starting weights and one stream of random numbers and shuffles.
Dropout inside a recurrent or attention layer cannot be given that stream, so it is switched off in both.

With --time, no numbers are replaced. Three runs take turns: gradcore with an empty cache of kernels, PyTorch, and
gradcore with a full cache. Each is charged its processor time, with the C compiler's, so set OMP_NUM_THREADS=1.
Loaders start no workers, whose time would be missed.
"""

import argparse
import atexit
import collections
import json
import os
import pickle
import random
import runpy
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np

# Inside a run. `torch` is whichever library the process was started on.


class Draws:
    """Each kind and shape of draw has its own stream, so that a library's own draws shift none of the program's."""

    def __init__(self):
        self.counts = collections.Counter()

    def __call__(self, kind, shape=()):
        key = f"{kind}{tuple(shape)}"
        self.counts[key] += 1
        return np.random.default_rng([zlib.crc32(key.encode()), self.counts[key]])


def share_weights(torch, file, recording):
    """At a module's first call, record the tensors that no earlier call has shown, or replace them."""
    recorded, seen, call = file.open("wb" if recording else "rb", buffering=0), {}, torch.nn.Module.__call__

    def first_calls(module, *args, **kwargs):
        if id(module) not in seen and not type(module).__module__.count("vision"):
            for inner in module.modules():
                seen[id(inner)] = inner
                if isinstance(getattr(inner, "dropout", None), float) and "nn." in type(inner).__module__:
                    inner.dropout = 0.0
            new = {name: x for name, x in (*module.named_parameters(), *module.named_buffers()) if id(x) not in seen}
            seen.update({id(x): x for x in new.values()})
            if new and recording:
                pickle.dump({name: x.detach().numpy() for name, x in new.items()}, recorded)
            elif new:
                theirs = pickle.load(recorded)
                assert theirs.keys() == new.keys(), theirs.keys() ^ new.keys()
                for name, x in new.items():
                    x.data.copy_(torch.tensor(theirs[name]))
        return call(module, *args, **kwargs)

    torch.nn.Module.__call__ = first_calls


def share_draws(torch, draws):
    """Each function still runs, for its result's shape and dtype. Only the values are replaced."""

    def like(result, values):
        return torch.tensor(values, dtype=result.dtype).requires_grad_(result.requires_grad and result.is_leaf)

    def noise(result):
        return like(result.detach(), draws("normal", result.shape).standard_normal(result.shape))

    def uniform(result):
        return like(result.detach(), draws("uniform", result.shape).random(result.shape))

    def integers(result, *args, low=0, high=None, size=None, **options):
        bounds = [int(x) for x in args if not isinstance(x, tuple | list)] + [high] * (high is not None)
        low, high = [low, *bounds][-2:]
        return draws("integers", result.shape).integers(low, high, result.shape)

    def categories(result, weights, *args, stream="categories", **options):
        """By the largest Gumbel score, which for one draw is exact."""
        with np.errstate(divide="ignore"):
            scores = np.log(weights.detach().numpy()) + draws(stream, weights.shape).gumbel(size=weights.shape)
        return scores.argmax(-1).reshape(result.shape) if result.numel() * weights.shape[-1] == scores.size else None

    def replace(owner, name, values):
        original = getattr(owner, name)

        def shared(*args, **options):
            result = original(*args, **options)
            drawn = values(result, *args, **options)
            if drawn is None:
                return result
            if name.endswith("_"):
                result.data.copy_(drawn)
                return result
            if torch.is_tensor(drawn):
                return drawn if name == "rsample" else drawn.detach().requires_grad_(result.requires_grad)
            return like(result, drawn)

        setattr(owner, name, shared)

    for name in ("rand", "rand_like"):
        replace(torch, name, lambda result, *args, **options: uniform(result))
    for name in ("randn", "randn_like"):
        replace(torch, name, lambda result, *args, **options: noise(result))
    replace(torch, "randint", integers)
    replace(torch, "randperm", lambda result, n, **options: draws("order", [n]).permutation(n))
    replace(torch, "normal", lambda result, mean, std, *args, **options: noise(result) * std + mean)
    replace(torch, "bernoulli", lambda result, p, **options: (uniform(result) < p).to(result.dtype))
    replace(torch, "multinomial", categories)
    replace(torch.Tensor, "multinomial", categories)
    # Its own stream, since only one of the libraries may call `multinomial` inside it.
    replace(torch.distributions.Categorical, "sample", lambda result, d, *_: categories(result, d.probs, stream="own"))
    for name in ("sample", "rsample"):
        replace(torch.distributions.Normal, name, lambda result, d, *shape: d.loc + d.scale * gaussian(result))

    def gaussian(result):
        return like(result.detach(), draws("gaussian", result.shape).standard_normal(result.shape))

    def dropout(input, p=0.5, training=True, inplace=False):
        if not (training and p):
            return input
        return input * like(input.detach(), (draws("dropout", input.shape).random(input.shape) >= p) / (1 - p))

    attend = torch.nn.functional.scaled_dot_product_attention
    torch.nn.functional.dropout = dropout
    torch.nn.Dropout.forward = lambda self, input: dropout(input, self.p, self.training)
    torch.nn.Dropout2d.forward = lambda self, input: (
        input * dropout(input.new_ones(input.shape[:2] + (1,) * (input.ndim - 2)), self.p, self.training)
    )
    torch.nn.functional.scaled_dot_product_attention = lambda q, k, v, attn_mask=None, dropout_p=0, *args, **options: (
        attend(q, k, v, attn_mask, 0.0, *args, **options)
    )


def without_workers(torch):
    make_loader = torch.utils.data.DataLoader.__init__

    def loader(self, *args, num_workers=0, persistent_workers=False, prefetch_factor=None, **options):
        make_loader(self, *args, **options)

    torch.utils.data.DataLoader.__init__ = loader


def share_data(torch, draws):
    data, make_loader = torch.utils.data, torch.utils.data.DataLoader.__init__

    def rows(sampler):
        count, order = len(sampler.data_source), draws("rows")
        if sampler.replacement:
            return (int(order.integers(count)) for _ in range(sampler.num_samples))
        return iter(order.permutation(count).tolist())

    def loader(self, dataset, batch_size=1, shuffle=None, sampler=None, **options):
        make_loader(self, dataset, batch_size, sampler=data.RandomSampler(dataset) if shuffle else sampler, **options)

    data.RandomSampler.__iter__, data.DataLoader.__init__ = rows, loader
    try:
        from torchvision import transforms
    except ImportError:
        return

    def box(img, size):
        room = np.subtract(transforms.functional.get_image_size(img)[::-1], size)
        return *draws("box").integers(room + 1).tolist(), *size

    transforms.RandomCrop.get_params = staticmethod(box)
    transforms.RandomHorizontalFlip.forward = lambda self, img: (
        transforms.functional.hflip(img) if draws("flip").random() < self.p else img
    )


def seed_the_rest():
    class Seeded(np.random.SeedSequence):
        """For an environment that the program leaves unseeded."""

        def __init__(self, entropy=None, **options):
            super().__init__(entropy or 0, **options)

    random.seed(0)
    np.random.seed(0)
    np.random.SeedSequence = Seeded


def observe(folder, library, steps, mode, script, *arguments):
    import torch

    timed = mode == "time"
    if mode == "double":
        torch.set_default_dtype(torch.float64)

    folder, found, backward = Path(folder), {"losses": [], "moments": []}, torch.Tensor.backward

    def write():
        (folder / f"{library}.json").write_text(json.dumps(found))

    def noted(loss, *args, **options):
        backward(loss, *args, **options)
        found["moments"].append(time.process_time())
        last = len(found["moments"]) == int(steps)
        if last or not timed:  # Reading every loss would be work that the program may not do.
            found["losses"].append(loss.detach().sum().item())
        if last:
            write()
            os._exit(0)

    torch.Tensor.backward = noted
    atexit.register(write)
    torch.manual_seed(0)
    seed_the_rest()
    without_workers(torch)
    if not timed:
        share_weights(torch, folder / "weights", library == "pytorch")
        share_draws(torch, draws := Draws())
        share_data(torch, draws)
    sys.argv, sys.path[0] = [script, *arguments], str(Path(script).resolve().parent)
    runpy.run_path(script, run_name="__main__")


# Outside


def children_time():
    return os.times().children_user + os.times().children_system


def launch(folder, library, options):
    runner = [sys.executable] if library == "pytorch" else [sys.executable, "-m", "gradcore", "run"]
    settings = [folder, library, str(options.steps), "time" if options.time else "double" * options.double]
    cache = {"GRADCORE_CACHE": f"{folder}/kernels"} if options.time else {}
    start = children_time()
    ended = subprocess.run(
        [*runner, __file__, "--observe", *settings, options.script, *options.arguments],
        env=os.environ | cache | {"PYTHONHASHSEED": "0"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if ended.returncode:
        Path(folder, f"{library}.json").unlink(missing_ok=True)
        sys.exit(f"{options.script} failed on {library}:\n{ended.stdout[-2500:]}")
    found = json.loads(Path(folder, f"{library}.json").read_text())
    if len(found["moments"]) < 3:
        sys.exit(f"{options.script} called backward only {len(found['moments'])} times on {library}.")
    return found | {"seconds": children_time() - start}


def compare_losses(folder, options):
    if not (recorded := Path(folder, "pytorch.json")).exists():
        launch(folder, "pytorch", options)
    theirs, ours = (
        np.array(run["losses"]) for run in (json.loads(recorded.read_text()), launch(folder, "gradcore", options))
    )
    if len(theirs) != len(ours):
        sys.exit(f"PyTorch computed {len(theirs)} losses, and gradcore {len(ours)}.")
    # A loss that crosses zero is measured against the usual size of its neighbours.
    errors = np.abs(ours - theirs) / np.maximum(np.abs(theirs), np.median(np.abs(theirs)))
    print(
        f"{len(ours)} losses, from {theirs[0]:.6g} to {theirs[-1]:.6g} on PyTorch and {ours[-1]:.6g} on gradcore. "
        f"The first differs by {errors[0]:.0e}, and the furthest by {errors.max():.0e}."
    )
    if not errors.max() <= options.tolerance:
        sys.exit(f"That is over {options.tolerance}. By step: {' '.join(f'{error:.0e}' for error in errors)}")


def compare_times(folder, options):
    cold, theirs, warm = (launch(folder, library, options) for library in ("gradcore", "pytorch", "gradcore"))

    def step(run):
        later = run["moments"][len(run["moments"]) // 2 :]
        return 1000 * (later[-1] - later[0]) / (len(later) - 1)

    print(
        f"{len(warm['moments'])} steps. Whole run: PyTorch {theirs['seconds']:.1f} s, gradcore {warm['seconds']:.1f} s "
        f"({cold['seconds']:.1f} s the first time). A later step: {step(theirs):.2f} ms and {step(warm):.2f} ms."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=40, help="stop after this many losses; 0 runs to the end")
    parser.add_argument("--tolerance", type=float, default=1e-3, help="the relative difference that a loss may have")
    parser.add_argument("--time", action="store_true", help="compare time, not losses")
    parser.add_argument("--double", action="store_true", help="default to float64, to tell rounding from a fault")
    parser.add_argument("--keep", metavar="FOLDER", help="keep PyTorch's losses there, or use those that it has")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.time:
            compare_times(folder, options)
        else:
            os.makedirs(options.keep or folder, exist_ok=True)
            compare_losses(os.path.abspath(options.keep or folder), options)


if __name__ == "__main__":
    observe(*sys.argv[2:]) if sys.argv[1:2] == ["--observe"] else main()
