#!/usr/bin/env bash
# Scores the workspace in the current folder and writes the reward. LOG_DIR moves the reward's folder.
set -euo pipefail
logs=${LOG_DIR:-/logs/verifier}
mkdir -p "$logs"
bash "$(dirname "$0")/protected/eat/build.sh" || true
# The scorer and its traffic come from protected/, so edits to the workspace's copies change nothing.
python3 -I -S "$(dirname "$0")/protected/eat/score.py" | tee "$logs/eval.txt" || true
score=$(sed -n 's/^SCORE: //p' "$logs/eval.txt" | tail -n 1)
echo "{\"reward\": ${score:-0}}" >"$logs/reward.json"
