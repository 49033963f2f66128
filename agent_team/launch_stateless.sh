#!/usr/bin/env bash
# launch_stateless.sh [--persistent|--stateless] [iterations=20] [team size=3] [budget=800] [first iteration]
# Run it inside the task's repository. It also takes every flag of `eat run`, such as --detach.
set -eu
here=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")" && pwd)
[ -z "${EAT_PYTHON:-}" ] || exec "$EAT_PYTHON" -P -m agent_team run --launcher "$@"
[ ! -f "$here/../scripts/eat" ] || exec bash "$here/../scripts/eat" run --launcher "$@"
# Installed from a wheel: this file lies below PREFIX/lib/, and the command in PREFIX/bin/.
[ ! -x "${here%/lib*/python3*}/bin/eat" ] || exec "${here%/lib*/python3*}/bin/eat" run --launcher "$@"
exec eat run --launcher "$@"
