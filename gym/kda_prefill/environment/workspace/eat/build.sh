#!/usr/bin/env bash
# The compilers' flags are part of the kernel, so the build itself is in a file that agents may change.
set -euo pipefail
export PATH="$PWD"/.venv/bin:"$PATH"
rm -rf build
mkdir build
bash kernel/build.sh
