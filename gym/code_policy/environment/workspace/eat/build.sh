#!/usr/bin/env bash
exec .venv/bin/python -I -m compileall -q policy
