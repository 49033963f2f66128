#!/usr/bin/env bash
# Runs the `eat` command that belongs to this copy of EAT, be it a clone, a plugin or an installed wheel.
set -eu
root=$(CDPATH='' cd -P "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
[ ! -f "$root/scripts/eat" ] || exec "$BASH" "$root/scripts/eat" "$@"
[ -z "${EAT_PYTHON:-}" ] || exec "$EAT_PYTHON" -E -P -m agent_team "$@"
# Installed from a wheel: this file lies below PREFIX/lib/, and the command in PREFIX/bin/.
[ ! -x "${root%/lib*/python*}/bin/eat" ] || exec "${root%/lib*/python*}/bin/eat" "$@"
exec eat "$@"
