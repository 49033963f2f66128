#!/usr/bin/env bash
# Makes .venv. If python3 already has torch, as GPU images do, that build is used and nothing is downloaded.
set -euo pipefail
python=.venv/bin/python3
has() { "$1" -I -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$2'))"; }

if ! "$python" -m pip --version >/dev/null 2>&1; then
    python3 -m venv .venv
fi
if ! has "$python" torch && has python3 torch; then
    # --system-site-packages would miss a torch that is itself in a virtual environment.
    theirs=$(python3 -I -c 'import importlib.util, os; print(os.path.dirname(os.path.dirname(importlib.util.find_spec("torch").origin)))')
    echo "$theirs" >"$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/torch_of_python3.pth"
fi
if ! has "$python" torch; then
    if [ -e /dev/kfd ] && [ ! -e /dev/nvidiactl ] && [ -z "${KDA_TORCH:-}" ]; then
        echo "This machine has an AMD GPU, and pip's default torch can't use it. Install torch for ROCm into" >&2
        echo "$PWD/.venv, as PyTorch's site describes. For the CPU shapes alone, set KDA_TORCH=torch." >&2
        exit 1
    fi
    "$python" -m pip install --disable-pip-version-check "${KDA_TORCH:-torch==2.13.0}"
fi
has "$python" numpy || "$python" -m pip install --disable-pip-version-check numpy

"$python" -I - <<'PYTHON'
import torch

if torch.cuda.is_available():
    print(f"torch {torch.__version__} sees {torch.cuda.get_device_name()}. Pass --gpus for the full shapes.")
else:
    print(f"torch {torch.__version__} sees no GPU, so the eval will use the small shapes on the CPU.")
PYTHON
