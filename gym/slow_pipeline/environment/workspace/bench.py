"""Times the pipeline on sample traffic. With --profile, shows where the time goes."""

import cProfile
import json
import pstats
import sys
import time

from pipeline.report import build_report
from traffic import invent


def main() -> None:
    log, ranges, _ = invent(seed=1)
    if "--profile" in sys.argv:
        profile = cProfile.Profile()
        profile.runcall(build_report, log, ranges)
        pstats.Stats(profile).strip_dirs().sort_stats("tottime").print_stats(6)
        return
    started = time.perf_counter()
    report = build_report(log, ranges)
    seconds = time.perf_counter() - started
    print(json.dumps(report, sort_keys=True))
    print(f"{len(log)} lines in {seconds:.3f} s")


if __name__ == "__main__":
    main()
