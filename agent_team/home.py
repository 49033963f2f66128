"""Where EAT's own files lie, and where a run's record does."""

import sys
from pathlib import Path

RECORD = "eat/log"
JOURNAL = "journal.jsonl"  # in the record
PACKAGE = Path(__file__).resolve().parent

# A wheel has no repository around it, so it carries a copy of the root's layout inside the package.
EAT_HOME = PACKAGE / "_home" if (PACKAGE / "_home").is_dir() else PACKAGE.parent

# -E and -P keep the task's PYTHONPATH and working folder from shadowing EAT's modules.
PYTHON = (sys.executable, "-E", "-P")
EAT = (*PYTHON, "-m", "agent_team")
