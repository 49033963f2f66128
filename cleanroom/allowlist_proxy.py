#!/usr/bin/env python3
"""allowlist_proxy.py [--port N]: the clean room's only way out, run by itself."""

import os
import sys
from pathlib import Path

# Any python3 can start this; the work is done by EAT's own interpreter.
EAT = Path(__file__).resolve().parent.parent / "agent_team" / "eat.sh"
os.execvp("bash", ["bash", str(EAT), "proxy", *sys.argv[1:]])
