#!/usr/bin/env bash
# The task needs only the standard library, so there is nothing to install.
if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 9))'; then
    echo "circle_packing needs Python 3.9 or later on PATH as python3." >&2
    exit 1
fi
