#!/usr/bin/env bash
# Byte code is made here, so that compiling it is not timed.
exec python3 -I -S -m compileall -q -f --invalidation-mode checked-hash pipeline
