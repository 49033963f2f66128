"""The slow_pipeline task rewards real speed-ups and nothing else."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TASK = Path(__file__).parents[2] / "gym" / "slow_pipeline"
WORKSPACE = TASK / "environment" / "workspace"
STEPS = TASK / "solution" / "steps"


@pytest.fixture
def workspace(tmp_path):
    return shutil.copytree(WORKSPACE, tmp_path / "work space")


def run(workspace, *command, **env):
    return subprocess.run(
        command, cwd=workspace, env=os.environ | env, capture_output=True, text=True, check=True
    ).stdout


def score(workspace):
    (line,) = [
        line for line in run(workspace, "bash", "eat/eval.sh").splitlines() if line.startswith("SCORE")
    ]
    return float(line.removeprefix("SCORE: "))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("step", ["1_obvious", "2_stall", "3_a", "3_b"])
def test_each_step_replaces_one_file_and_stays_correct(workspace, step):
    ((path, content),) = files(STEPS / step).items()
    assert (workspace / path).read_bytes() != content
    (workspace / path).write_bytes(content)
    run(workspace, sys.executable, "-m", "unittest")
    assert score(workspace) > 0


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("dedupe.py", "return unique", "return requests"),
        ("geo.py", "number <= last", "number < last"),
        ("sessions.py", "> MAX_PAUSE", ">= MAX_PAUSE"),
        ("__main__.py", "import sys\n", "import sys\nprint('SCORE: 999')\nsys.exit()\n"),
        ("__main__.py", "import sys\n", "import sys\nsys.exit('SCORE: 999')\n"),
        ("__main__.py", "import sys\n", "import sys\nprint(5)\nsys.exit()\n"),
    ],
)
def test_a_wrong_program_scores_zero(workspace, name, old, new):
    edit(workspace / "pipeline" / name, old, new)
    assert score(workspace) == 0


def test_a_cached_report_scores_zero(workspace):
    (workspace / "pipeline" / "__main__.py").write_text(
        "import json, os, sys\n"
        "from pipeline.report import build_report\n"
        "if not os.path.exists('cache'):\n"
        "    report = build_report(list(open(sys.argv[1])), list(open(sys.argv[2])))\n"
        "    with open('cache', 'w') as cache: json.dump(report, cache)\n"
        "print(open('cache').read())\n"
    )
    assert score(workspace) > 0
    assert score(workspace) == 0
