"""`eat profile` on another machine, through a real sshd."""

import sys
from pathlib import Path

import pytest

from tests.profiling.test_recording import BENCH, raw_folder

PYTHON = Path(sys.executable).resolve()  # the node's sandbox may hide our virtual environment


@pytest.mark.heavy
def test_the_task_and_a_command_are_profiled_on_the_host_and_the_raw_files_come_back(project, farm):
    project.env |= farm.client(project.folder / "client", "") | {"TMPDIR": str(project.folder)}
    files = {"eat/build.sh": 'cp src/bench.py "built_on_$NODE.py"\n', "src/bench.py": BENCH}
    settings = {"runner": "ssh", "hosts": ["alpha"], "remote_gpu": "none"}
    project.create(files, profile=f"'{PYTHON}' built_on_alpha.py", **settings)
    on_alpha = ("--", "bash", "-c", f"[ $NODE = alpha ] && '{PYTHON}' src/bench.py")
    for arguments, place in (((), "built_on_alpha.py:8"), (on_alpha, "src/bench.py:8")):
        output = project.eat("profile", *arguments)
        assert f"hot_spot  {place}" in output
        assert "hot_spot" in (raw_folder(output) / "python.folded").read_text()
    assert project.git("status", "--porcelain", "--ignored") == ""
