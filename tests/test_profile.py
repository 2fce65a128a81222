"""A profile names the kernel, module and line of each piece of work, and changes nothing."""

import inspect

import numpy as np
import pytest

import gradcore
from gradcore import func, nn, optim
from gradcore.core.tape import tapes
from gradcore.profiling import profile


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"test_profile.py:{first + next(n for n, line in enumerate(lines) if text in line)}"


def training(device="cpu"):
    gradcore.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)).to(device)
    optimizer, x = optim.SGD(model.parameters(), lr=0.1), gradcore.randn(6, 4, device=device)

    def step():
        optimizer.zero_grad()
        output = model(x)
        loss = output.square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def test_work_is_put_down_to_its_kernel_module_and_line(target):
    plain = training(target.device)
    step = target.prepare(plain)
    step()
    with profile() as found:
        step()
    rows = found.rows()
    for module in ("2 (Linear)", "4 (Linear)"):  # Their gradients are the same op on the same shapes.
        own = [row for row in rows if row.module == module]
        assert {row.line for row in own} == {line_of(plain, "model(x)")}
        if target.device._backend.defers:  # Elsewhere a gradient is put down to the line of backward().
            assert any("the gradient of linear" in row.op for row in own)
    assert line_of(plain, "optimizer.step") in [row.line for row in found.rows("line")]
    assert bool(found.not_compiled) != target.compiled
    assert any(row.kernel == "product 6×4×8" for row in rows) == target.compiled
    for by in ("op", "module", "line"):
        assert sum(row.seconds for row in found.rows(by)) == pytest.approx(sum(row.seconds for row in rows))
    assert 0 < sum(row.seconds for row in rows) < found.seconds
    assert "3 more" in found.table(limit=len(rows) - 3)


@pytest.mark.usefixtures("compiler")
def test_it_changes_no_bit_and_leaves_nothing_behind():
    step = training()
    expected = [step() for _ in range(6)]
    step = training()
    with profile() as found:
        assert [step() for _ in range(6)] == expected
    assert found.rows()[0].calls
    assert not any("record" in vars(tape) or tape.player.observer for tape in tapes.on.values())


def test_it_says_why_work_was_not_compiled(monkeypatch):
    def work():
        gradcore.ones(5, 7).sum().item()
        gradcore.from_numpy(np.ones(3)).add_(1)

    with profile() as found:
        work()
    assert f"at {line_of(work, 'item')}: the tape is new" in str(found)
    assert f"at {line_of(work, 'add_')}: write could not wait" in str(found)
    monkeypatch.setenv("GRADCORE_COMPILE", "0")
    with profile() as found:
        work()
    assert "compiling off" in str(found)


def test_it_names_the_op_that_makes_a_tape_new():
    def work(length=3, dim=0, finish=gradcore.sin):
        start = gradcore.zeros(11, 13).tan() + 1
        ones = gradcore.ones(length, 2)
        total = ones.cumsum(dim).sum()
        return (finish(total) + start.sum()).item()

    work()
    with profile() as found:
        work(length=4), work(length=5), work(dim=1), work(finish=gradcore.cos)
    assert found.not_compiled == {
        (line_of(work, "ones ="), "the tape is new, because full has other shapes than in earlier tapes"): 2,
        (line_of(work, "cumsum"), "the tape is new, because cumsum has other options than in earlier tapes"): 1,
        (line_of(work, "return"), "the tape is new, because cos stands where earlier tapes had another op"): 1,
    }


@pytest.mark.usefixtures("compiler")
def test_mapped_work_counts_once_and_as_compiled():
    step, x = gradcore.compile(func.vmap(func.grad(lambda x: x.sin().sum()))), gradcore.ones(3, 2)
    with profile() as found:
        step(x)
        assert 0 < found.compile_seconds < found.seconds
    assert not found.not_compiled
    assert {row.kernel.split()[0] for row in found.rows()} == {"loop"}


def test_misuse_is_refused_and_an_error_closes_it():
    with pytest.raises(gradcore.StateError, match="already"), profile(), profile():
        pass
    with profile() as found:
        pass
    with pytest.raises(gradcore.ArgumentError, match="'module'"):
        found.table("layer")
