#!/usr/bin/env bash
# Installs JAX for the CPU into .venv. It needs Python 3.11 or later.
set -euo pipefail
python=${EAT_BASE_PYTHON:-python3}
packages=('jax>=0.10,<0.11' flatbuffers)
if "$python" -c 'import ensurepip' 2>/dev/null || ! command -v uv >/dev/null; then
    "$python" -m venv .venv
    .venv/bin/python -m pip install --quiet --disable-pip-version-check "${packages[@]}"
else
    uv venv --quiet --allow-existing --python "$python" .venv
    uv pip install --quiet --python .venv/bin/python "${packages[@]}"
fi
