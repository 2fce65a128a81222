"""`gradcore run`: a script's `import torch` gives gradcore, and what that lacks is named."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests import needs


@pytest.fixture
def run(tmp_path):
    def run(source, *arguments, **others):
        for name, text in {"train": source, **others}.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text).lstrip())
        command = [sys.executable, "-m", "gradcore", "run", f"{tmp_path.name}/train.py", *arguments]
        return subprocess.run(command, cwd=tmp_path.parent, capture_output=True, text=True, timeout=120)

    return run


def passes(ended):
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout.splitlines()


def test_a_script_runs_as_under_python(run):
    script = """
        import atexit, pickle, sys
        import torch, gradcore
        from model import Net

        class Settings: pass

        assert __name__ == "__main__" and torch.Tensor is gradcore.Tensor and issubclass(Net, gradcore.nn.Module)
        atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Settings()))).__name__))
        print(sys.argv[1:])
        sys.exit(7)
    """
    ended = run(script, "--help", "-x", "--", "a b", model="from torch import nn\nclass Net(nn.Module): pass")
    assert (ended.returncode, ended.stdout, ended.stderr) == (7, "['--help', '-x', '--', 'a b']\nSettings\n", "")


def test_pytorchs_paths_and_switches_are_served(run):
    script = """
        import importlib.util
        import torch, gradcore
        import torch.backends.cudnn as cudnn
        import torch.multiprocessing, torch.nn.parallel, torch.onnx, torch.utils.data.distributed
        from torch.distributed import init_process_group
        from torch.distributions.categorical import Categorical
        from torch.nn import *
        from torch.nn.modules.batchnorm import _BatchNorm
        from torch.nn.utils.clip_grad import clip_grad_norm_
        from torch.optim.optimizer import Optimizer
        from torch.utils.data.dataloader import default_collate
        from torchvision.transforms import v2

        assert torch.nn.modules.conv.Conv2d is Conv2d is gradcore.nn.Conv2d and Optimizer is torch.optim.Optimizer
        assert torch.nn.init.constant is torch.nn.init.constant_ and v2.Compose
        cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
        assert gradcore.backends.cudnn.benchmark and torch.get_float32_matmul_precision() == "high"
        cudnn.benchmark = False
        assert not torch.backends.cudnn.benchmark and not torch.backends.mps.is_available()
        assert torch.__version__ >= "2.2" and torch.__version__ < (3, 0) and importlib.util.find_spec("torch")
        assert not hasattr(torch, "absent") and not torch.distributed.is_initialized()
        assert torch.accelerator.is_available() == (torch.accelerator.current_accelerator() is not None)

        x = torch.ones(2, requires_grad=True)
        torch.jit.script(lambda x: torch.as_tensor(x).sum())(x).backward()
        print(x.grad.tolist(), len(torch.tensor([x[0], x[1]])), torch.arange(3)[torch.tensor([2])].item())
    """
    assert passes(run(script)) == ["[1.0, 1.0] 2 2"]


def test_other_spellings_give_pytorchs_values(run):
    script = """
        import numpy as np
        import torch
        from torch.optim.optimizer import Optimizer, required
        from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten
        from torchvision.datasets import LSUN

        xs = [torch.ones(2), torch.full((1,), 2.0)]
        torch._foreach_mul_(xs, [2, 3])
        torch._foreach_addcmul_(xs, xs, xs, -0.5)
        print([x.tolist() for x in torch._foreach_add(xs, xs, alpha=2)])
        print(torch.range(1, 2, 0.5).tolist(), torch.from_numpy(np.array([65535], np.uint16)).long().item())
        leaves, outline = tree_flatten({"a": [1, 2], "b": (3,)})
        print(tree_map(lambda n: -n, tree_unflatten(leaves[::-1], outline)))

        x = torch.ones(2, 2)
        assert {type(y) for y in (np.tile(x, 2), np.dot(x, x), np.linalg.norm(x, axis=0))} == {np.ndarray}
        assert torch.is_tensor(np.transpose(x)) and np.tile(x.requires_grad_(), 2).requires_grad

        state, first = torch.get_rng_state(), torch.rand(2)
        torch.random.set_rng_state(state.cpu().clone())
        torch.set_default_tensor_type("torch.DoubleTensor")
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as timed:
            assert first.equal(torch.rand(2, dtype=torch.float32)) and torch.ones(1).tanh().dtype is torch.float64
            torch.ones(1).tanh().item()
        assert "tanh" in timed.key_averages().table(sort_by="cpu_time_total", row_limit=10)
    """
    assert passes(run(script)) == ["[[0.0, 0.0], [-36.0]]", "[1.0, 1.5, 2.0] 65535", "{'a': [-3, -2], 'b': (-1,)}"]


def test_gaps_are_told_from_the_scripts_own_faults(run):
    gaps = {
        "torch.nn.Absent()": "gradcore has no torch.nn.Absent.",
        "import torch.absent.inner": "gradcore has no torch.absent.",
        "from torch import absent": "gradcore has no torch.absent.",
        "from torchvision.datasets import Absent": "gradcore has no torchvision.datasets.Absent.",
        "import torchvision as v; v.models.VGG16_Weights.DEFAULT": "gradcore has no torchvision.models.VGG16_Weights.",
        "Net().share_memory()": "gradcore has no Module.share_memory.",
        "torch.ones(1).absent()": "gradcore has no Tensor.absent.",
        "torch.nn.Linear(1, 1, absent=2)": "gradcore's Linear has no argument absent=.",
        "torch.distributed.init_process_group('nccl')": "gradcore has no torch.distributed.init_process_group.",
        "Net().misspelt": None,
        "Net(absent=1)": None,
        "torch.ones(2) + torch.ones(3)": None,
        "import absent": None,
    }
    script = f"""
        import torch
        from gradcore.porting.gaps import report

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()

        for line in {list(gaps)}:
            try:
                exec(line)
            except Exception as error:
                print((report(error) or ": None").splitlines()[0].split(": ", 1)[1])
        import helper
    """
    ended = run(script, helper="import torch\n\ntorch.fft.absent(1)")
    assert (ended.returncode, ended.stdout.splitlines()) == (1, list(map(str, gaps.values())))
    assert "helper.py:3: gradcore has no torch.fft.absent.\n    torch.fft.absent(1)\n" in ended.stderr
    assert "train.py" in ended.stderr.splitlines()[1]


@pytest.mark.slow
def test_a_missing_script_is_named(tmp_path):
    ended = subprocess.run([sys.executable, "-m", "gradcore", "run", "absent.py"], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (2, "Error: Cannot run absent.py: No such file or directory.\n")


@pytest.mark.slow
def test_spawned_workers_get_gradcore(run):
    script = """
        import torch
        import torch.multiprocessing as mp

        def doubled(x):
            return torch.__name__, x * 2

        if __name__ == "__main__":
            with mp.get_context("spawn").Pool(1) as pool:
                print(pool.apply(doubled, [torch.ones(1)]))
    """
    assert passes(run(script)) == ["('gradcore', tensor([2.]))"]


@pytest.mark.slow
def test_libraries_that_look_for_torch_keep_working(run):
    needs.module("sklearn")
    script = """
        import torch
        import matplotlib.figure, numpy as np, pandas, safetensors.torch, scipy.special, scipy.stats
        from safetensors.torch import load_file, save_file
        from sklearn.linear_model import LinearRegression
        from sklearn.metrics import accuracy_score
        from sklearn.model_selection import train_test_split

        x, y = torch.arange(8.0).view(8, 1), torch.arange(8) % 2
        assert accuracy_score(y, y) == 1 and LinearRegression().fit(x, 2 * x).coef_.round(3) == 2
        assert [len(part) for part in train_test_split(x, y, stratify=y)] == [6, 2, 6, 2]
        assert scipy.stats.pearsonr(x[:, 0], np.arange(8)).statistic > 0.99 and scipy.special.logsumexp(x) > 7
        assert matplotlib.figure.Figure().subplots().plot(x, y) and pandas.DataFrame(x).shape == (8, 1)
        save_file({"x": x, "t": x.expand(8, 2).bfloat16().T}, __file__ + ".safetensors", metadata={"format": "pt"})
        assert safetensors.safe_open(__file__ + ".safetensors", "np").metadata() == {"format": "pt"}
        assert load_file(__file__ + ".safetensors")["t"][1].equal(x[:, 0].bfloat16())
        safetensors.torch.save_model(first := torch.nn.Linear(2, 2), __file__ + ".model")
        safetensors.torch.load_model(second := torch.nn.Linear(2, 2), __file__ + ".model")
        assert first.weight.equal(second.weight) and torch.embedding(x, y, 0).shape == (8, 1)
        print(load_file(__file__ + ".safetensors")["x"].equal(x))
    """
    assert passes(run(script)) == ["True"]


@pytest.mark.slow
def test_the_comparing_tool_tells_equal_losses_from_others(tmp_path, torch):
    script = """
        import torch
        from torch.utils.data import DataLoader, TensorDataset

        model = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step, (x,) in enumerate(DataLoader(TensorDataset(torch.randn(32, 3)), 8, shuffle=True)):
            optimizer.zero_grad()
            (model(x).square().mean() * (2 if step == 3 and torch.__name__ == "gradcore" else 1)).backward()
            optimizer.step()
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    command = [sys.executable, Path(__file__).parents[1] / "benchmarks/programs.py", tmp_path / "train.py"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    errors = [float(error) for error in ended.stderr.partition("By step:")[2].split()]
    assert (ended.returncode, [error < 1e-5 for error in errors]) == (1, [True, True, True, False]), ended.stderr
