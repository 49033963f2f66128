#!/usr/bin/env bash
# EAT_CLEAN=FOLDER [EAT_ALLOWED_RO="PATH ..."] [EAT_GPUS="0 1"] sandbox.sh COMMAND...
# Runs COMMAND in a clean room. Start it inside the task's repository; docs/clean-room.md has the rest.
set -eu
root=$(CDPATH='' cd -P "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
exec "$BASH" "$root/agent_team/eat.sh" sandbox --home "$root" "$@"
