#!/usr/bin/env bash
# -I and -S keep the candidate's files and site hooks out of the process that judges it.
exec python3 -I -S eat/score.py
