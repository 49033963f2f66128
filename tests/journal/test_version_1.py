"""A run that format 1 stored opens whole, and goes on. Never regenerate the files in version_1/."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.support import crashes

STORED = Path(__file__).with_name("version_1")


def is_within(stored, now):
    """Later releases may add keys, but change none."""
    if isinstance(stored, dict):
        return all(is_within(value, now[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(now) and all(map(is_within, stored, now))
    return stored == now


def test_an_interrupted_run_of_format_1_opens_and_finishes(project):
    project.root.mkdir()
    project.git("init", "-q", "-b", "main")
    history = (STORED / "repository.fast-import").read_bytes()
    subprocess.run(
        ["git", "fast-import", "--quiet"], cwd=project.root, env=project.env, input=history, check=True
    )
    project.git("reset", "-q", "--hard")
    project.record.mkdir()
    shutil.copy(STORED / "journal.jsonl", project.record)
    assert is_within(json.loads((STORED / "status.json").read_text()), project.status())

    assert "The worktree of 3/phase2/lander is gone" in project.plays(crashes.script).eat("resume")
    assert (project.status()["state"], project.status()["best_score"]) == ("finished", 40)
    assert {request.who for request in project.requests()} == {"lander"}
    assert "## Iteration 2: no gain" in (project.record / "memory/EVOLUTION_HISTORY.md").read_text()
