#!/usr/bin/env bash
set -euo pipefail
shopt -s nullglob
sources=(engine/*.c)
[ ${#sources[@]} -gt 0 ] || exit 0
mkdir -p build
"${CC:-cc}" -O3 -march=native -fopenmp-simd -pthread -shared -fPIC -o build/libengine.so "${sources[@]}" -lm
