"""Random programs give the same results compiled, op by op, and in PyTorch."""

import pytest

import gradcore
from tests.tape.programs import Run, assert_same_observations, write_program
from tests.tape.watching import compiling


def seeds(quick, slow):
    marked = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, slow)]
    return pytest.mark.parametrize("seed", [*range(quick), *marked])


def op_by_op(program, rounds):
    with compiling("0"):
        return Run(program, gradcore).repeat(rounds).observations()


@seeds(60, 600)
def test_op_by_op_agrees_with_pytorch(seed, torch):
    program = write_program(1000 + seed, length=25)
    print(program)
    assert_same_observations(op_by_op(program, 4), Run(program, torch).repeat(4).observations())


def until_compiled(program, prepare, programs):
    """Repeat until both turns of the program's branches have used native code, and once more with a new shape."""
    print(program)
    run, compiled_rounds = Run(program, gradcore, prepare), 0
    while compiled_rounds < 4 or run.rounds < 8:
        assert run.rounds < 100, "it was never compiled"
        launches = programs.launches
        run.repeat(1)
        compiled_rounds += programs.launches > launches
    assert programs.launches > len(programs.built), "no program ran twice"
    return run.observations(), run.rounds


@seeds(5, 60)
def test_compiled_agrees_with_op_by_op(seed, prepare, programs):
    program = write_program(seed)
    observed, rounds = until_compiled(program, prepare, programs)
    assert_same_observations(observed, op_by_op(program, rounds))


@seeds(5, 60)
def test_compiled_agrees_with_pytorch(seed, programs, torch):
    program = write_program(seed)
    observed, rounds = until_compiled(program, lambda one_round: one_round, programs)
    assert_same_observations(observed, Run(program, torch).repeat(rounds).observations())
