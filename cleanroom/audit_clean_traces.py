#!/usr/bin/env python3
"""audit_clean_traces.py [REPORT] [--json]: scans a run's tool calls and the proxy's log."""

import os
import sys
from pathlib import Path

# Any python3 can start this; the work is done by EAT's own interpreter.
EAT = Path(__file__).resolve().parent.parent / "agent_team" / "eat.sh"
os.execvp("bash", ["bash", str(EAT), "audit-traces", *sys.argv[1:]])
