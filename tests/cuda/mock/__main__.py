"""`python -m tests.cuda.mock MODULE [ARGUMENTS]` runs a module on the mock GPUs, and then says what they did."""

import runpy
import sys

from tests.cuda.mock import install
from tests.cuda.mock.machine import log

install()
del sys.argv[0]
try:
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
finally:
    print("On the mock GPUs:", ", ".join(f"{n} {what}" for what, n in sorted(log.counts.items())), file=sys.stderr)
