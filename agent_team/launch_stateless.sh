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
exec "$BASH" "$(dirname "$self")/eat.sh" run --launcher "$@"
