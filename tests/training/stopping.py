"""`python stopping.py HOW STEP ARGUMENTS...` is the command line, with something done to it before a given step.

It looks at its signals and saves after every step, so that where it stops does not depend on timing.
"""

import itertools
import os
import signal
import sys

from gradcore import cli, distributed
from gradcore.training import fitting
from gradcore.training.step import Stepper


def befall(how):
    if how == "full-disk":
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    elif how == "killed-while-saving":
        os.fsync = lambda descriptor: signal.raise_signal(signal.SIGKILL)
    else:
        signal.raise_signal(getattr(signal, how))


def counted(*args, run=Stepper.run, steps=itertools.count(1)):  # noqa: B008
    world = distributed.init()
    if next(steps) == int(STEP) and world.rank == world.size - 1:
        befall(HOW)
    run(*args)


if __name__ == "__main__":
    HOW, STEP = sys.argv.pop(1), sys.argv.pop(1)
    fitting._STRETCH, fitting._SAVE_EVERY, fitting._SAVING_SHARE = 0, -1, -1
    Stepper.run = counted
    cli.main()
