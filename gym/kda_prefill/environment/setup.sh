#!/usr/bin/env bash
# Makes .venv. If python3 already has torch, as GPU images do, that build is used and nothing is downloaded.
set -euo pipefail
base=${EAT_BASE_PYTHON:-python3}
python=.venv/bin/python3
folder_of='import importlib.util, pathlib, sys
spec = importlib.util.find_spec(sys.argv[1])
print(pathlib.Path(spec.origin).parents[1]) if spec else sys.exit(1)'
has() { "$python" -I -c "$folder_of" "$1" >/dev/null; }

if theirs=$(python3 -c "$folder_of" torch); then
    base=python3
fi
if "$base" -c 'import ensurepip' 2>/dev/null || ! command -v uv >/dev/null; then
    "$base" -m venv .venv
    install=("$python" -m pip install --disable-pip-version-check)
else
    uv venv --quiet --allow-existing --python "$base" .venv
    install=(uv pip install --compile-bytecode --python "$python")
fi
if [ -n "$theirs" ] && ! has torch; then
    # --system-site-packages would miss a torch that is itself in a virtual environment.
    echo "$theirs" >"$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/base_torch.pth"
fi
if ! has torch; then
    if [ -e /dev/kfd ] && [ ! -e /dev/nvidiactl ] && [ -z "${KDA_TORCH:-}" ]; then
        echo "Warning: the torch that pip installs by default can't use this machine's AMD GPU. For the full" >&2
        echo "shapes, install torch for ROCm into $PWD/.venv, as PyTorch's site describes." >&2
    fi
    "${install[@]}" "${KDA_TORCH:-torch==2.13.0}"
fi
has numpy || "${install[@]}" numpy

"$python" -I - <<'PYTHON'
import torch

if torch.cuda.is_available():
    print(f"torch {torch.__version__} sees {torch.cuda.get_device_name()}. Pass --gpus for the full shapes.")
else:
    print(f"torch {torch.__version__} sees no GPU, so the eval will use the small shapes on the CPU.")
PYTHON
