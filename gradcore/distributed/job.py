"""Joining the job that a launcher started, and ending all of it when one rank fails."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import time
import traceback
from importlib import import_module
from types import TracebackType
from typing import Any, NoReturn

from gradcore.core.devices import get_num_threads, set_num_threads
from gradcore.core.errors import DeviceError, StateError
from gradcore.core.random import get_rng_state, set_rng_state
from gradcore.distributed.world import EXIT, World

#: Where launchers put the number of ranks: Open MPI; MPICH and Intel MPI; MVAPICH; srun.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
#: The seconds that a failing rank waits for the others to fail too, so that a mistake common to all is told once.
_GRACE = 2.0


class _Ending:
    """MPI's own exit waits for every rank, so one that fails has to stop the others, which are waiting for it."""

    def __init__(self, world: World) -> None:
        # A communicator of its own, so that nothing here is matched with a collective of the training step.
        self._world, self._ranks = world, world._communicator.Dup()
        self.report, self.status = "", 0
        sys.excepthook = self._note_exception
        atexit.register(self._finish)

    def _note_exception(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        self.report = "".join(traceback.format_exception(kind, error, trace)).rstrip()
        self.status = 130 if isinstance(error, KeyboardInterrupt) else 1

    def _finish(self) -> None:
        if import_module("mpi4py.MPI").Is_finalized():
            _tell(self.report)
        elif self.status:
            self._stop_everyone()
        else:
            try:
                self._world._meet(EXIT)
            except StateError:  # The ranks that stayed raise it too, and tell of it.
                self.status = 1
                self._stop_everyone()

    def _stop_everyone(self) -> None:
        everyone, deadline = self._ranks.Ibarrier(), time.monotonic() + _GRACE
        while not everyone.Test():
            if time.monotonic() > deadline:
                _tell(f"Rank {self._ranks.rank} failed, which ends the job.", self.report)
                time.sleep(0.2)  # The launcher drops output that is still on its way at an abort.
                self._ranks.Abort(self.status)
            time.sleep(0.01)
        _tell(*dict.fromkeys(self._ranks.gather(self.report) or ()))


_ending: _Ending | None = None


def _tell(*lines: str) -> None:
    sys.stdout.flush()
    print("".join(f"{line}\n" for line in lines if line), end="", file=sys.stderr, flush=True)


def _launched_ranks() -> int:
    sizes = (os.environ.get(name, "") for name in _SIZE_VARIABLES)
    return next((int(size) for size in sizes if size.isdigit()), 1)


def _share_cores(machine: Any) -> None:
    """Divide this rank's threads by the ranks that may run on the same cores, unless the user has set a number."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    rivals = sum(bool(cores & theirs) for theirs in machine.allgather(cores))
    if not os.environ.get("OMP_NUM_THREADS"):
        set_num_threads(max(1, get_num_threads() // rivals))
        import_module("threadpoolctl").threadpool_limits(get_num_threads(), user_api="blas")


@functools.cache
def init() -> World:
    """The job's `World`, the same at every call. Without a launcher that is this process alone, and MPI is not loaded.

    From here on, an uncaught exception on one rank ends every rank. So does an exit while the others need that rank.
    Every rank takes rank 0's random state, so that they split their data alike. Ranks that share cores divide their
    threads, unless `OMP_NUM_THREADS` is set. It raises if a launcher started several processes and mpi4py is missing,
    or belongs to another MPI.
    """
    global _ending
    launched = _launched_ranks()
    if launched == 1:
        return World()
    try:
        everyone = import_module("mpi4py.MPI").COMM_WORLD
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"This is one of {launched} processes that a launcher started, and mpi4py could not be loaded ({error}), "
            'so each would train alone over the same files. Run pip install "gradcore[mpi]", or start one process.'
        ) from None
    if everyone.size != launched:
        raise DeviceError(
            f"The launcher started {launched} processes, and MPI sees {everyone.size}. Use the mpiexec of the MPI "
            "library that mpi4py loads, or give srun the --mpi option that suits it, such as --mpi=pmix."
        )
    world = World(everyone.Dup())
    _ending = _Ending(world)
    _share_cores(world._machine)
    set_rng_state(world.broadcast(get_rng_state()))
    return world


def fail(message: str, status: int = 1) -> NoReturn:
    """End the whole job with `status`. The message is printed once, however many ranks call this."""
    if _ending is None:
        _tell(message)
    else:
        _ending.report, _ending.status = message, status or 1
    sys.exit(status or 1)
