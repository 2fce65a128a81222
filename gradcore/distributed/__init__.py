"""Data-parallel training over the processes, or ranks, that `mpiexec` or `srun` started.

Without a launcher, the same code trains as it would without this package. docs/distributed.md has a whole script.
"""

from gradcore.distributed.job import fail, init
from gradcore.distributed.parallel import DataParallel
from gradcore.distributed.world import World

__all__ = ["DataParallel", "World", "fail", "init"]
