"""Where EAT's own files lie, and where a run's record does."""

from pathlib import Path

RECORD = "eat/log"
PACKAGE = Path(__file__).resolve().parent

# A wheel has no repository around it, so it carries a copy of the root's layout inside the package.
EAT_HOME = PACKAGE / "_home" if (PACKAGE / "_home").is_dir() else PACKAGE.parent
