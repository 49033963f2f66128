#!/usr/bin/env bash
# Adds fused kernels, in C and in CUDA or HIP, to the workspace in the current folder.
set -euo pipefail
cp -R "$(dirname "$0")/kernel/." kernel/
