#!/usr/bin/env bash
set -euo pipefail
shopt -s nullglob
sources=(packing/*.c)
[ ${#sources[@]} -gt 0 ] || exit 0
mkdir -p build
"${CC:-cc}" -O2 -shared -fPIC -o build/libpacking.so "${sources[@]}" -lm
