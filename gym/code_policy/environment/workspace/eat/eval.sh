#!/usr/bin/env bash
if [ ! -x .venv/bin/python ]; then
    echo "The task is not set up. Run 'eat gym setup' in its repository." >&2
    exit 1
fi
# -I keeps the candidate's files out of the process that judges it.
MUJOCO_GL=disable OPENBLAS_NUM_THREADS=1 exec .venv/bin/python -I -B "$(dirname "$0")/score.py" "$@"
