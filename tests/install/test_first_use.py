"""scripts/eat sets itself up."""

import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.project import wait_for

USAGE = "Usage: eat"


@pytest.fixture
def start(user, source):
    started = []

    def start(*args, program=source / "scripts/eat", **env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(
            subprocess.Popen(
                [program, *args],
                cwd=user.root,
                env=user.env | env,
                text=True,
                start_new_session=True,
                **pipes,
            )
        )
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


def finish(process, code=0):
    output, chatter = process.communicate(timeout=300)
    assert process.returncode == code, output + chatter
    return output, chatter


def installers(user):
    """The program that installed EAT, by environment."""
    records = user.environments.glob("*/lib/*/site-packages/evolving_agent_teams-*/INSTALLER")
    return {record.parents[4]: record.read_text().strip() for record in records}


def replace_tool(user, name, script):
    (user.tools / name).unlink()
    (user.tools / name).write_text(f"#!/bin/sh\n{script}\n")
    (user.tools / name).chmod(0o755)


def hold_up_uv(user):
    """Make uv wait between making an environment and filling it, until the returned file is removed."""
    held, real = user.folder / "held", (user.tools / "uv").resolve()
    flag = shlex.quote(str(held))
    hold = f'[ "$1" != pip ] || {{ touch {flag}; while [ -e {flag} ]; do sleep 0.1; done; }}'
    replace_tool(user, "uv", f'{hold}\nexec {shlex.quote(str(real))} "$@"')
    return held


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_first_use_installs_once_and_outside_both_repositories(user, source, start, installer):
    if installer == "pip":
        (user.tools / "uv").unlink()
    # Neither the user's modules nor their installer settings may reach EAT's set-up.
    user.write({"venv.py": "raise SystemExit('hijacked')", "typer.py": "raise SystemExit('hijacked')"})
    hostile = {"PYTHONPATH": str(user.root), "PIP_TARGET": str(user.root), "PIP_USER": "1"}

    output, chatter = finish(start("--help", **hostile))

    assert output.startswith(USAGE) and "Setting up" in chatter
    assert list(installers(user).values()) == [installer]
    assert sorted(path.name for path in user.root.iterdir()) == ["typer.py", "venv.py"]
    assert user.git("status", "--porcelain", "--ignored", cwd=source) == ""
    assert finish(start("--help")) == (output, "")
    assert "the key in ANTHROPIC_API_KEY" in finish(start("doctor"))[0], "its Claude Code does not run"


def test_a_second_first_use_waits_for_the_first(user, start):
    held = hold_up_uv(user)
    first = start("--help")
    wait_for(held.exists)
    second = start("--help")
    assert "Waiting for another set-up" in second.stderr.readline()
    held.unlink()
    assert finish(first)[0].startswith(USAGE)
    output, chatter = finish(second)
    assert output.startswith(USAGE) and "Setting up" not in chatter


def test_an_interrupted_install_or_a_vanished_python_is_made_good(user, start):
    real, held = (user.tools / "uv").resolve(), hold_up_uv(user)
    killed = start("--help")
    wait_for(held.exists)
    os.killpg(killed.pid, signal.SIGKILL)
    finish(killed, -signal.SIGKILL)
    replace_tool(user, "uv", f'exec {shlex.quote(str(real))} "$@"')
    assert finish(start("--help"))[0].startswith(USAGE)

    (environment,) = installers(user)
    (environment / "bin/python").unlink()
    (environment / "bin/python").symlink_to(user.folder / "uninstalled")
    output, chatter = finish(start("--help"))
    assert output.startswith(USAGE) and "Setting up" in chatter


def test_an_update_takes_effect_and_spares_the_environment_in_use(user, source, start):
    def update(words):
        main = source / "agent_team/cli/main.py"
        main.write_text(main.read_text().replace('help="', f'help="{words} ', 1))
        assert words in finish(start("--help"))[0]

    # An environment's name follows from the source, and no other test's process may name this one.
    (source / "agent_team/unique.txt").write_text(str(source))
    going = start("gpu", "--", "sh", "-c", "echo begun; read -r _")
    assert going.stdout.readline() == "begun\n"
    (old,) = installers(user)
    os.utime(old / "ready", (0, 0))
    update("Second")
    assert "Second" not in finish(start("-m", "agent_team", "--help", program=old / "bin/python"))[0]
    (recent,) = installers(user).keys() - {old}

    going.communicate("\n")
    assert going.returncode == 0
    update("Third")
    assert not old.exists() and recent.exists()


def test_a_failed_install_names_the_fix_and_leaves_nothing(user, source, start):
    project = source / "pyproject.toml"
    project.write_text(project.read_text().replace('"hatchling>=1.27"]', '"hatchling>=9999"]'))
    output, chatter = finish(start("--help"), code=1)
    assert output == ""
    assert (
        "uv failed, so pip is tried" in chatter and "hatchling>=9999" in chatter and "EAT_PYTHON" in chatter
    )
    assert [path.name for path in user.environments.iterdir()] == ["lock"]


def test_without_a_recent_python_it_says_how_to_get_one(user, start):
    (user.tools / "uv").unlink()
    replace_tool(user, "python3", "exit 1")
    _, chatter = finish(start("--help"), code=1)
    assert "Python 3.11 or later" in chatter and "uv python install" in chatter


@pytest.mark.parametrize("script", ["scripts/eat", "agent_team/launch_stateless.sh"])
def test_eat_python_is_used_through_a_chain_of_links_and_nothing_is_installed(user, source, start, script):
    (user.folder / "a folder").mkdir()
    (user.folder / "a folder/near").symlink_to(os.path.relpath(source / script, user.folder / "a folder"))
    (user.folder / "far").symlink_to(user.folder / "a folder/near")
    output, chatter = finish(start("--help", program=user.folder / "far", EAT_PYTHON=sys.executable))
    assert output.startswith(USAGE) and chatter == ""
    assert not user.environments.exists()


def test_an_eat_python_that_is_no_python_is_refused(user, start):
    _, chatter = finish(start("--help", EAT_PYTHON=shutil.which("false")), code=1)
    assert "unset EAT_PYTHON" in chatter
    assert not user.environments.exists()
