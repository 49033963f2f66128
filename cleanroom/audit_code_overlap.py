#!/usr/bin/env python3
"""audit_code_overlap.py CANDIDATE ALLOWED FORBIDDEN [--json]: finds code from the forbidden sources."""

import os
import sys
from pathlib import Path

# Any python3 can start this; the work is done by EAT's own interpreter.
EAT = Path(__file__).resolve().parent.parent / "agent_team" / "eat.sh"
os.execvp("bash", ["bash", str(EAT), "audit-overlap", *sys.argv[1:]])
