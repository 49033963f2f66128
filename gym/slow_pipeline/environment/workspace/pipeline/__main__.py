"""The command line: python3 -m pipeline ACCESS_LOG RANGES_CSV."""

import json
import sys

from pipeline.report import build_report

if len(sys.argv) != 3:
    sys.exit("usage: python3 -m pipeline ACCESS_LOG RANGES_CSV")
with open(sys.argv[1]) as log, open(sys.argv[2]) as ranges:  # noqa: PTH123 (pathlib is slow to import)
    print(json.dumps(build_report(list(log), list(ranges)), indent=2))
