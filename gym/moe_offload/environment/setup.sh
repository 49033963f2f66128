#!/usr/bin/env bash
# Installs NumPy into .venv, and writes the model's weights to .work.
set -euo pipefail
python=${EAT_BASE_PYTHON:-python3}
packages=('numpy>=2,<3')
if "$python" -c 'import ensurepip' 2>/dev/null || ! command -v uv >/dev/null; then
    "$python" -m venv .venv
    .venv/bin/python -m pip install --quiet --disable-pip-version-check "${packages[@]}"
else
    uv venv --quiet --allow-existing --python "$python" .venv
    uv pip install --quiet --python .venv/bin/python "${packages[@]}"
fi
PYTHONPATH=. .venv/bin/python -B "$(dirname "$0")/make_weights.py"
