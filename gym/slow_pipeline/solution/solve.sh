#!/usr/bin/env bash
# Applies the edits that help to the workspace in the current folder. 2_stall is the demo's dead end.
set -euo pipefail
for step in 1_obvious 3_a 3_b; do
    cp -R "$(dirname "$0")/steps/$step/." .
done
