#!/usr/bin/env bash
exec bash eat/eval.sh --problem "$(dirname "$0")/unseen.py"
