#!/usr/bin/env bash
# Installs MuJoCo and NumPy into .venv.
set -euo pipefail
python=${EAT_BASE_PYTHON:-python3}
packages=('mujoco>=4.2,<4.3' 'numpy>=2,<3')
if "$python" -c 'import ensurepip' 2>/dev/null || ! command -v uv >/dev/null; then
    "$python" -m venv .venv
    .venv/bin/python -m pip install --quiet --disable-pip-version-check "${packages[@]}"
else
    uv venv --quiet --allow-existing --python "$python" .venv
    uv pip install --quiet --python .venv/bin/python "${packages[@]}"
fi
