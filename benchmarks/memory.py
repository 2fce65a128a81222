"""The peak memory of training Shake-Shake 26 2x32d with AdamW on the CPU: compiled gradcore against eager PyTorch.

    python benchmarks/memory.py [--batch-size 32]

Each library runs in a new process, and the operating system reports that process's peak resident memory. PyTorch is far
larger to import, so the comparison is of what the model and its steps add to the imports. The exit status is 1 if
gradcore adds more.
"""

import argparse
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

STEPS = 3


def peak_mebibytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def measure(library, batch_size):
    """The process's peak after its imports, and after training."""
    if library == "gradcore":
        import gradcore as lib
        from gradcore.models import shake_shake
    else:
        import torch as lib
        from torch_shake_shake import shake_shake

    # PyTorch imports much of itself when the first optimizer is made.
    lib.optim.AdamW(lib.nn.Linear(1, 1).parameters())
    imported = peak_mebibytes()

    model = shake_shake(26, 32, 10, 3)
    optimizer = lib.optim.AdamW(model.parameters())

    def step(images, labels):
        optimizer.zero_grad()
        loss = lib.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    run = lib.compile(step) if library == "gradcore" else step
    for _ in range(STEPS):
        run(lib.randn(batch_size, 3, 32, 32), lib.tensor([n % 10 for n in range(batch_size)])).item()
    if library == "gradcore" and not run.recordings:
        raise RuntimeError("The step was not compiled. Is there a C compiler?")
    return imported, peak_mebibytes()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch-size", type=int, default=32)
    batch_size = parser.parse_args().batch_size
    print(f"{'MiB':10}{'imports':>10}{'peak':>10}{'added':>10}")
    added = {}
    for library in ("gradcore", "torch"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            imported, peak = process.submit(measure, library, batch_size).result()
        added[library] = peak - imported
        print(f"{library:10}{imported:10.0f}{peak:10.0f}{added[library]:10.0f}")
    return int(added["gradcore"] > added["torch"])


if __name__ == "__main__":
    sys.exit(main())
