#!/usr/bin/env bash
# launch_stateless.sh [--persistent|--stateless] [iterations=20] [team size=3] [budget=800] [first iteration]
# Run it inside the task's repository. It also takes every flag of `eat run`, such as --detach.
set -eu

# Older macOS has no `readlink -f`.
self=${BASH_SOURCE[0]}
while [ -L "$self" ]; do
    target=$(readlink "$self")
    [[ $target == /* ]] || target=$(dirname "$self")/$target
    self=$target
done
root=$(CDPATH='' cd -P "$(dirname "$self")/.." && pwd)
set -- run --launcher "$@"

[ ! -f "$root/scripts/eat" ] || exec "$BASH" "$root/scripts/eat" "$@"
[ -z "${EAT_PYTHON:-}" ] || exec "$EAT_PYTHON" -E -P -m agent_team "$@"
# Installed from a wheel: this file lies below PREFIX/lib/, and the command in PREFIX/bin/.
[ ! -x "${root%/lib*/python*}/bin/eat" ] || exec "${root%/lib*/python*}/bin/eat" "$@"
exec eat "$@"
