#!/usr/bin/env bash
exec python3 -I -S eat/score.py eat/heldout/other_traffic.py
