"""One row's latency: from the exported C file, in onnxruntime, and in PyTorch.

    python benchmarks/export.py [--run RUN --data FILE.csv]

All run on one thread, in turns, and the figure is the least CPU time of five rounds. The C function is called from a
loop in C, built with `cc -O2` and then `-O2 -march=native`, and the others from Python. With a regression run on a
table, its whole pipeline is timed too, on the first row of the data.
"""

import argparse
import ctypes
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import torch

import gradcore

FLAGS = {"C, -O2": ["-O2"], "C, -O2 -march=native": ["-O2", "-march=native"]}
# The pointer keeps the compiler from seeing that every call gives the same.
LOOP = """
void repeat(long count, void *a, void *b, void *c) {
    __typeof__(net) *volatile call = net;
    while (count--) call(%s);
}
"""


def perceptron(nn):
    """That of examples/california_housing.py."""
    layers = [nn.Linear(8, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)]
    return nn.Sequential(*layers), (1, 8)


def convolutions(nn):
    first, second = [nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2)], [nn.Conv2d(8, 16, 3), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(400, 10)), (1, 1, 28, 28)


def lstm(nn):
    return nn.LSTM(6, 32, batch_first=True), (1, 50, 6)


def from_python(function):
    def repeat(count):
        for _ in range(count):
            function()

    return repeat


def from_c(path, buffers):
    contenders = {}
    source = path.read_text() + LOOP % ", ".join("abc"[: len(buffers)])
    for number, (name, flags) in enumerate(FLAGS.items()):
        built = path.with_suffix(f".{number}.so")
        command = [
            os.environ.get("CC", "cc"),
            "-std=c99",
            *flags,
            "-shared",
            "-fPIC",
            "-x",
            "c",
            "-",
            "-o",
            built,
            "-lm",
        ]
        subprocess.run(command, input=source, text=True, check=True)
        repeat = ctypes.CDLL(str(built)).repeat
        contenders[name] = lambda count, repeat=repeat: repeat(ctypes.c_long(count), *buffers)
    return contenders


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options)


def report(name, contenders, path, count=2000):
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(5):
        for each, repeat in contenders.items():
            start = time.process_time()
            repeat(count)
            best[each] = min(best[each], (time.process_time() - start) / count)
    weights, arena = re.findall(r"(\d+) bytes", path.read_text())[:2]
    times = ", ".join(f"{each} {seconds * 1e6:.1f} µs" for each, seconds in best.items())
    print(f"{name}: {times}; weights {int(weights):,} bytes, arena {int(arena):,}", flush=True)


def time_model(build, folder):
    (model, shape), (twin, _) = build(gradcore.nn), build(torch.nn)
    twin.load_state_dict({name: torch.from_numpy(x.numpy()) for name, x in model.state_dict().items()})
    row = np.random.default_rng(0).normal(size=shape).astype(np.float32)

    def first(x, model=model.eval()):  # noqa: B008
        return model(x)[0]

    gradcore.export_c(first, row, path := folder / f"{build.__name__}.c")
    gradcore.onnx.export(first, row, path.with_suffix(".onnx"))
    opened, tensor, output = session(path.with_suffix(".onnx")), torch.from_numpy(row), np.empty(1 << 12, np.float32)
    contenders = from_c(path, [row.ctypes, output.ctypes])
    contenders["onnxruntime"] = from_python(lambda: opened.run(None, {"input": row}))
    contenders["PyTorch"] = from_python(lambda twin=twin.eval(): twin(tensor))  # noqa: B008
    with torch.inference_mode():
        report(build.__name__, contenders, path)


def time_run(run, data, folder):
    for name in ("run.c", "run.onnx"):
        command = [sys.executable, "-m", "gradcore", "export", run, "--out", folder / name]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    opened, row = session(folder / "run.onnx"), pd.read_csv(data, nrows=1)
    feed = {x.name: row[x.name].to_numpy(object if x.type == "tensor(string)" else float) for x in opened.get_inputs()}
    numbers, output = np.array([x[0] for x in feed.values() if x.dtype != object]), np.empty(64)
    texts = [str(x[0]).encode() for x in feed.values() if x.dtype == object]
    buffers = [numbers.ctypes] * bool(len(numbers)) + [(ctypes.c_char_p * len(texts))(*texts)] * bool(texts)
    contenders = from_c(folder / "run.c", [*buffers, output.ctypes])
    contenders["onnxruntime"] = from_python(lambda: opened.run(None, feed))
    report("the run", contenders, folder / "run.c")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--run")
    parser.add_argument("--data")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        for build in (perceptron, convolutions, lstm):
            time_model(build, Path(folder))
        if options.run:
            time_run(options.run, options.data, Path(folder))


if __name__ == "__main__":
    main()
