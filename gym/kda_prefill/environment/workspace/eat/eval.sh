#!/usr/bin/env bash
# Scores the kernel that eat/problem.py describes. `bash eat/eval.sh --help` lists the options.
export PATH="$PWD"/.venv/bin:"$PATH"
# Threads that spin while they wait make times far worse when another program takes a core.
export OMP_WAIT_POLICY=${OMP_WAIT_POLICY:-passive}
# -I keeps the candidate's files out of the process that times and judges it.
exec python3 -I -B "$(dirname "$0")/kit" "$@"
