#!/usr/bin/env bash
# Compiles each source file in kernel/ to a library that native.py can load. It runs from the root.
#
#   NAME.c    -> build/NAME.cpu.so    by cc
#   NAME.cu   -> build/NAME.gpu.so    by nvcc, or by hipcc on an AMD machine
#   NAME.hip  -> build/NAME.gpu.so    by hipcc
#
# Triton needs no step here: it compiles during the warm-up calls.
set -euo pipefail
shopt -s nullglob
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin:${ROCM_PATH:-/opt/rocm}/bin
cc=${CC:-cc}
mkdir -p build

library() {
    local name=${1##*/}
    echo "build/${name%.*}.$2.so"
}

# The build holds no GPU lease and may be shown no device, so "native" won't do. KDA_ARCH overrides this.
architectures() {
    if [ -n "${KDA_ARCH:-}" ]; then
        echo "$KDA_ARCH" | tr ', ' '\n'
    else
        nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
            sed -n 's/^\([0-9]*\)\.\([0-9]\)$/sm_\1\2/p' | grep . ||
            env -u ROCR_VISIBLE_DEVICES rocm_agent_enumerator 2>/dev/null | grep -v gfx000 || true
    fi | sort -u
}

for source in kernel/*.c; do
    flags=(-O3 -fPIC -shared -fno-math-errno)
    for flag in -march=native -fopenmp; do
        if echo 'int x;' | "$cc" "$flag" -shared -x c - -o build/probe 2>/dev/null; then
            flags+=("$flag")
        fi
    done
    rm -f build/probe
    "$cc" "${flags[@]}" "$source" -o "$(library "$source" cpu)" -lm
done

for source in kernel/*.cu kernel/*.hip; do
    nvidia=() amd=()
    for arch in $(architectures); do
        case $arch in
        sm_*) nvidia+=(-gencode "arch=compute_${arch#sm_},code=$arch") ;;
        gfx*) amd+=("--offload-arch=$arch") ;;
        *) echo "KDA_ARCH is $arch, and must be like sm_90a or gfx950." >&2 && exit 2 ;;
        esac
    done
    if [[ ${#nvidia[@]} -gt 0 && $source == *.cu ]] && command -v nvcc >/dev/null; then
        nvcc -O3 -std=c++17 "${nvidia[@]}" -Xcompiler -fPIC -shared "$source" -o "$(library "$source" gpu)"
    elif [[ ${#amd[@]} -gt 0 ]] && command -v hipcc >/dev/null; then
        # NAME.hip comes later, so it wins over a NAME.cu that is for NVIDIA alone.
        [[ $source == *.cu && -f ${source%.cu}.hip ]] ||
            HIP_PLATFORM=amd hipcc -O3 -std=c++17 "${amd[@]}" -fPIC -shared -x hip "$source" \
                -o "$(library "$source" gpu)"
    else
        echo "Left out $source: this machine lacks a GPU for it, or that GPU's compiler."
    fi
done
