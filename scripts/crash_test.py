#!/usr/bin/env python3
"""Kill the harness at many seeded points, resume, and compare with an uninterrupted run.

Run it as `scripts/test --python scripts/crash_test.py`. The seeded kills hit a run of the real Claude Code. Before
those, a noisy run of fakes is killed after each of its events.
"""

import argparse
import importlib
import itertools
import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any

KILLS_A_RUN = 4


def call_in_folder(module: str, function: str, *args: object, **options: object) -> Any:
    """Call a function of tests/support with a new scratch folder as its first argument."""
    support = importlib.import_module(f"tests.support.{module}")
    with tempfile.TemporaryDirectory() as folder:
        return getattr(support, function)(Path(folder), *args, **options)


def kill_after_each_event(lanes: Executor) -> bool:
    """Whether every kill was survived."""
    kinds = call_in_folder("verdict_crashes", "uninterrupted")
    trials = [
        lanes.submit(call_in_folder, "verdict_crashes", "crash_and_resume", count)
        for count in range(1, len(kinds) + 1)
    ]
    kills = failures = 0
    for count, (kind, trial) in enumerate(zip(kinds, trials, strict=True), 1):
        if error := trial.exception():
            failures += 1
            report_failure(f"the kill after event {count}, {kind}", error)
        else:
            kills += trial.result()
    print(f"{kills} kills of the noisy run survived, and {failures} did not.", flush=True)
    return not failures


def kill_at_seeded_points(lanes: Executor, width: int, wanted: int, first_seed: int) -> bool:
    """Whether every kill was survived. After a failure, no further seed is started."""
    reference = call_in_folder("crashes", "uninterrupted")
    seeds = itertools.count(first_seed)
    running: dict[Future[Any], int] = {}
    kills: list[Any] = []
    failed = False
    while True:
        while len(running) < width and len(kills) + KILLS_A_RUN * len(running) < wanted and not failed:
            seed = next(seeds)
            arguments = (seed, KILLS_A_RUN, *reference)
            trial = lanes.submit(call_in_folder, "crashes", "crash_and_resume", *arguments, then_ship=True)
            running[trial] = seed
        if not running:
            break
        for trial in wait(running, return_when=FIRST_COMPLETED).done:
            seed = running.pop(trial)
            if error := trial.exception():
                failed = True
                report_failure(f"seed {seed}", error)
            else:
                kills += trial.result()
                print(
                    f"seed {seed}: the same best tree and a sound ledger; {len(kills)} kills so far",
                    flush=True,
                )
    steps = Counter(kill.step for kill in kills)
    print("Kills by the step that they hit:", ", ".join(f"{step} {n}" for step, n in sorted(steps.items())))
    lingered = max((kill.lingered for kill in kills), default=0)
    print(f"{len(kills)} kills survived. Processes outlived the harness by at most {lingered:.1f} s.")
    return not failed


def report_failure(what: str, error: BaseException) -> None:
    print(f"FAILED: {what}\n{error.__cause__ or error}", flush=True)  # the cause has the lane's traceback


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kills", type=int, nargs="?", default=120, help="at least this many seeded kills")
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    parser.add_argument(
        "--lanes", type=int, default=os.cpu_count(), help="runs at once; by default one a core"
    )
    parser.add_argument("--only-seeded", action="store_true", help="skip the kills after each event")
    options = parser.parse_args()
    if options.lanes < 1:
        parser.error("--lanes must be at least 1")
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    with ProcessPoolExecutor(options.lanes, multiprocessing.get_context("spawn")) as lanes:
        survived = options.only_seeded or kill_after_each_event(lanes)
        if options.kills:
            survived &= kill_at_seeded_points(lanes, options.lanes, options.kills, options.first_seed)
    return 0 if survived else 1


if __name__ == "__main__":
    sys.exit(main())
