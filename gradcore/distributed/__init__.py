"""Data-parallel training over the processes that `mpiexec` or `srun` started."""

from gradcore.distributed.job import fail, init
from gradcore.distributed.parallel import DataParallel
from gradcore.distributed.world import World

__all__ = ["DataParallel", "World", "fail", "init"]
