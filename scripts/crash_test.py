#!/usr/bin/env python3
"""Kill the harness at many seeded points, resume, and compare with an uninterrupted run.

Usage: scripts/test --python scripts/crash_test.py [KILLS=120] [FIRST_SEED=0]
"""

import importlib
import itertools
import sys
import tempfile
from pathlib import Path

KILLS_A_RUN = 4


def main(kills: int = 120, first_seed: int = 0) -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    crashes = importlib.import_module("tests.support.crashes")
    with tempfile.TemporaryDirectory() as folder:
        tree, events = crashes.uninterrupted(Path(folder))
    lingered: list[float] = []
    seeds = itertools.count(first_seed)
    while len(lingered) < kills:
        seed = next(seeds)
        with tempfile.TemporaryDirectory() as folder:
            lingered += crashes.crash_and_resume(Path(folder), seed, KILLS_A_RUN, tree, events)
        print(f"seed {seed}: the same best tree and a sound ledger; {len(lingered)} kills so far", flush=True)
    print(f"{len(lingered)} kills survived. Processes outlived the harness by at most {max(lingered):.1f} s.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
