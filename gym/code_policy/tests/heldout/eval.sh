#!/usr/bin/env bash
# The same tasks, on seeds that no agent has seen.
exec bash eat/eval.sh --first-seed 738204519
