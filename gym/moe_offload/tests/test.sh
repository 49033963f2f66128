#!/usr/bin/env bash
# Scores the workspace in the current folder with the protected copies. LOG_DIR moves the reward's folder.
set -uo pipefail
logs=${LOG_DIR:-/logs/verifier} judge=$(dirname "$0")/protected/eat score=0
mkdir -p "$logs"
if bash "$judge/build.sh" && bash "$judge/eval.sh" | tee "$logs/eval.txt"; then
    score=$(sed -n 's/^SCORE: //p' "$logs/eval.txt" | tail -n 1)
fi
echo "{\"reward\": ${score:-0}}" >"$logs/reward.json"
