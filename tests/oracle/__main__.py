"""Run PyTorch's tables. It fails if an entry is wrong, or if the porting page says otherwise than the run."""

import argparse
import difflib
import sys
import warnings
from fnmatch import fnmatchcase

import torch

import gradcore
from tests.oracle import account
from tests.oracle.entries import TABLES, spread
from tests.oracle.trials import judge_op_by_op, judge_replayed

#: The samples of an entry that run op by op, for float32; and the trials of an entry that are compiled.
SAMPLES, REPLAYS = 64, 3
TRIALS_IN_A_PROGRAM = 24


def survey(patterns, samples, replays):
    tables = {
        table: [
            judge_op_by_op(name, trials(entry, samples))
            for name, entry in entries.items()
            if any(fnmatchcase(name, pattern) for pattern in patterns)
        ]
        for table, (entries, trials) in TABLES.items()
    }
    chosen = [(v, trial) for verdicts in tables.values() for v in verdicts for trial in spread(v.agreed, replays)]
    for start in range(0, len(chosen), TRIALS_IN_A_PROGRAM):
        judge_replayed(chosen[start : start + TRIALS_IN_A_PROGRAM])
    return tables


def main():
    parser = argparse.ArgumentParser("python -m tests.oracle", description=__doc__)
    parser.add_argument("names", nargs="*", help="patterns for the entries to run, such as 'nn.functional.*'")
    parser.add_argument("--samples", type=int, default=SAMPLES, help="at least 8")
    parser.add_argument("--replays", type=int, default=REPLAYS)
    parser.add_argument("--write", action="store_true", help="bring the porting page up to date")
    options = parser.parse_args()
    is_whole = (options.names, options.samples, options.replays) == ([], SAMPLES, REPLAYS)
    if options.write and not is_whole:
        parser.error("--write takes no other argument.")
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", module="torch|tests")
    # Such as that a compiled function runs op by op.
    warnings.filterwarnings("error", category=gradcore.GradcoreWarning)
    tables = survey(options.names or ["*"], options.samples, options.replays)
    verdicts = [verdict for verdicts in tables.values() for verdict in verdicts]
    print(
        f"{sum(len(v.agreed) for v in verdicts)} trials agreed, and {sum(v.replays for v in verdicts)} were replayed."
    )
    if not is_whole:
        print(account.summary(verdicts))
    if faults := [f"{verdict.name}: {fault}" for verdict in verdicts for fault in verdict.faults[:3]]:
        sys.exit("\n".join(faults))
    if not options.write:
        # Rounding depends on the processor, so an entry may do better here than the page says.
        rounded = account.written_under(account.Allowance.ROUNDING)
        for verdict in (verdict for verdict in verdicts if verdict.name in rounded):
            verdict.allowances.setdefault(account.Allowance.ROUNDING, [])
    text = account.account(tables)
    if options.write:
        account.write(text)
    elif is_whole and text != (old := account.written()[1]):
        changes = difflib.unified_diff(old.splitlines(), text.splitlines(), "the page", "this run", n=0, lineterm="")
        sys.exit("\n".join([*changes, "If that is meant, run `make porting`."]))


main()
