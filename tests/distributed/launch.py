"""Starting real MPI jobs on this machine."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import gradcore
from tests import needs

ROOT = Path(__file__).parents[2]
#: There may be more ranks than cores, so one that waits should sleep.
CROWDED = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}


def launching(ranks):
    """The words that start a program on this many ranks."""
    # Importing mpi4py.MPI here would make the test's own process an MPI job.
    if find_spec("mpi4py") is None:
        needs.missing("mpi4py", "mpi4py is not installed")
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if launcher is None:
        needs.missing("mpi", "there is no mpiexec")
    return [launcher, "-n", str(ranks)]


def mpiexec(ranks, *arguments, **environment):
    """Run `python *arguments` on each rank, and give the finished launcher. A job that hangs fails the test."""
    variables = os.environ | CROWDED | environment
    command = [*launching(ranks), sys.executable, *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, env=variables, text=True, **pipes) as job:
        try:
            output = job.communicate(timeout=300)
        finally:
            job.terminate()  # Unlike a kill, this lets the launcher stop its ranks.
    return subprocess.CompletedProcess(command, job.returncode, *output)


def seen_by(ranks, folder, target, *parts):
    """What each rank saved, after it ran those parts of ranks.py."""
    job = mpiexec(ranks, "-m", "tests.distributed.ranks", folder, target, *parts)
    assert job.returncode == 0, job.stderr
    return [gradcore.load(folder / str(rank)) for rank in range(ranks)]
