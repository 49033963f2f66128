#!/usr/bin/env bash
# Scores the workspace in the current folder and writes the reward. LOG_DIR moves the reward's folder.
set -euo pipefail
logs=${LOG_DIR:-/logs/verifier}
mkdir -p "$logs"
# The kit and the reference come from protected/, so edits to the workspace's copies change nothing.
judge=$(dirname "$0")/protected/eat
score=0
if bash "$judge/build.sh" >&2 && bash "$judge/eval.sh" | tee "$logs/eval.txt"; then
    score=$(sed -n 's/^SCORE: //p' "$logs/eval.txt" | tail -n 1)
fi
echo "{\"reward\": ${score:-0}}" >"$logs/reward.json"
