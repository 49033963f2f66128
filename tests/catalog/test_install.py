"""Installing a task from a folder, and the check of the hardware."""

import codecs
import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from agent_team.catalog import hardware
from agent_team.catalog.protect import with_protected
from agent_team.cli.main import app
from agent_team.errors import EatError, UsageError
from agent_team.machine.git.repo import Repo
from agent_team.task.config import parse_config
from agent_team.task.paths import PathRules
from agent_team.task.task import load_task
from tests.catalog.hub import published
from tests.standins.gpu_driver import GpuDriver
from tests.support.project import wait_for

WORKSPACE = "environment/workspace"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    hardware._gpus.cache_clear()


@pytest.fixture
def source(tmp_path):
    write(tmp_path, published("own"))
    return tmp_path / "own"


@pytest.fixture
def target(tmp_path):
    return tmp_path / "new" / "it's here"


def write(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())


def gym(*args):
    return CliRunner().invoke(app, ["gym", *map(str, args)], catch_exceptions=False).output


def git(folder, *args):
    return subprocess.check_output(["git", *args], cwd=folder, text=True).splitlines()


def with_gpus(monkeypatch, folder, vendor, *names):
    driver = GpuDriver(folder / "driver", vendor, len(names))
    for index, name in enumerate(names):
        driver.set(index, name=name)
    monkeypatch.setattr("os.environ", driver.environment())


def test_a_task_becomes_one_commit_with_its_notice_and_nothing_secret(source, target, tmp_path):
    write(tmp_path, {".gitconfig": "[core]\nexcludesFile = ~/ignored\n", "ignored": "*.txt\n"})
    write(source, {"tests/heldout/eval.sh": "echo SCORE: 1\n", f"{WORKSPACE}/.git/old": "history"})
    write(source, {f"{WORKSPACE}/NOTICE": "The program's credits.\n", f"{WORKSPACE}/eat/log/lock": ""})
    (source / WORKSPACE / "link").symlink_to(source / WORKSPACE / "src")
    assert "eat gym setup" in gym("install", source, target)

    committed = "NOTICE bench/judge.sh eat/config.yaml eat/eval.sh eat/task.md link src/speed.txt"
    assert git(target, "ls-files") == committed.split()
    assert len(git(target, "log", "--oneline")) == 1
    assert git(target, "status", "--porcelain", "--ignored") == ["!! eat/heldout/"]
    assert not [*target.rglob("solve.sh"), *target.rglob("old")]
    assert (target / "NOTICE").read_text() == "The task's credits.\n\nThe program's credits.\n"
    assert str((target / "link").readlink()) == "src"
    task = load_task(Repo.find(target), "HEAD")
    assert task.text == "Raise the speed."
    assert task.rules.protects("bench/judge.sh") and task.rules.may_edit("src/speed.txt")


def test_files_saved_on_windows_work(source, target):
    for name in ("task.toml", "instruction.md", "environment/setup.sh", f"{WORKSPACE}/eat/eval.sh"):
        (source / name).write_bytes(codecs.BOM_UTF8 + (source / name).read_bytes().replace(b"\n", b"\r\n"))
    gym("install", source / "task.toml", target, "--setup")
    assert subprocess.check_output(["bash", "eat/eval.sh"], cwd=target) == b"SCORE: 3\n"


def test_a_script_without_a_suffix_is_cleaned_and_binary_data_is_not(source, target):
    script, installer = codecs.BOM_UTF8 + b"#!/bin/sh\r\necho SCORE: 3\r\n", b"#!/bin/sh\nexit\n\0\r\n"
    write(
        source, {f"{WORKSPACE}/run": script, "tests/protected/run": script, f"{WORKSPACE}/get.sh": installer}
    )
    assert "Warning" not in gym("install", source, target)
    assert subprocess.check_output([target / "run"]) == b"SCORE: 3\n"
    assert (target / "get.sh").read_bytes() == installer


def test_files_that_the_workspace_ignores_reach_the_commit_unless_linked_or_private(source, target):
    rules = {".gitignore": "*.txt\n*.yaml\ndata/\n.env\n*.o\n", "eat/config.yaml": "link: [data/]\n"}
    write(source / WORKSPACE, rules | {"data/big": "", ".env": "KEY=1", "src/a.o": ""})
    write(source, {"tests/heldout/eval.sh": "echo SCORE: 1\n"})
    output = gym("install", source, target)
    assert "git-ignores eat/config.yaml, src/speed.txt. They are committed" in output
    assert "git-ignores .env, src/a.o, so no checkout has them" in output
    assert git(target, "ls-files", "--others") == [".env", "data/big", "eat/heldout/eval.sh", "src/a.o"]
    assert load_task(Repo.find(target), "HEAD").rules.protects("bench/judge.sh")


def test_a_protected_copy_that_is_not_the_workspaces_is_named(source, target):
    write(source, {"tests/protected/bench/judge.sh": "echo SCORE: 1\n", "tests/protected/more.py": ""})
    output = gym("install", source, target)
    assert "other versions of bench/judge.sh." in output and "the workspace lacks: more.py." in output


@pytest.mark.parametrize(("folder", "credited"), [("eat-gym", True), ("projects", False)])
def test_a_local_copy_of_the_dataset_lends_its_notice(tmp_path, target, folder, credited):
    write(tmp_path / folder, published("own") | {"NOTICE": "The dataset's credits.\n"})
    (tmp_path / folder / "own/NOTICE").unlink()
    assert ("has no NOTICE" in gym("install", f"{folder}/own", target)) != credited
    assert ("NOTICE" in git(target, "ls-files")) == credited


def test_an_install_that_is_told_to_end_leaves_nothing(source, target, tmp_path):
    write(tmp_path, {"bin/git": "#!/bin/sh\ntouch ~/reached\nexec sleep 60\n"})
    (tmp_path / "bin/git").chmod(0o755)
    command = [sys.executable, "-m", "agent_team", "gym", "install", source, target]
    with subprocess.Popen(command, env=os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}) as eat:
        try:
            wait_for((tmp_path / "reached").exists)
            assert (target / "src/speed.txt").exists()
        finally:
            eat.terminate()
    assert eat.returncode and not target.parent.exists()


def test_a_failed_set_up_keeps_the_task_and_can_be_run_again(source, target, tmp_path):
    script = 'test -e ~/fixed && cp "$(dirname "$0")/workspace/src/speed.txt" made.txt\n'
    write(source, {"environment/setup.sh": script})
    with pytest.raises(EatError, match=r"exited with 1.*eat gym setup"):
        gym("install", source, target, "--setup")
    (tmp_path / "fixed").touch()
    source.rename(tmp_path / "gone")
    assert "The set-up changed made.txt" in gym("setup", target)
    assert (target / "made.txt").read_text() == "3\n"


@pytest.mark.parametrize("content", ["taken/.hidden", "taken"])
def test_a_folder_that_is_not_empty_is_refused_and_kept(tmp_path, content):
    write(tmp_path, {content: "mine"})
    with pytest.raises(UsageError, match="Name a new or empty folder"):
        gym("install", "slow_pipeline", "taken")
    assert (tmp_path / content).read_text() == "mine"


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("task.toml", "[task\n", "not valid TOML"),
        ("task.toml", '[environment]\ngpus = "some"\n', "`environment.gpus` is 'some'"),
        ("task.toml", None, "has no task.toml"),
        ("instruction.md", None, "has no goal"),
        (f"{WORKSPACE}/eat/eval.sh", None, "could not score it"),
        (f"{WORKSPACE}/eat/config.yaml", "protekt: [a]\n", "did you mean `protect`"),
    ],
)
def test_a_broken_task_is_named_and_leaves_nothing(source, target, path, content, cause):
    write(source, {path: content}) if content else (source / path).unlink()
    with pytest.raises(UsageError, match=cause):
        gym("install", source, target)
    assert not target.parent.exists()


def test_a_link_cannot_bring_the_solution_along(source, target):
    (source / WORKSPACE / "hint").symlink_to("../../solution/solve.sh")
    target.mkdir(parents=True)
    with pytest.raises(UsageError, match="links out of"):
        gym("install", source, target)
    assert list(target.iterdir()) == []


def test_a_misspelt_name_gets_a_suggestion(target):
    with pytest.raises(UsageError, match="Did you mean amd_kda_mi350x"):
        gym("install", "amd_kda_mi350", target)


def test_metadata_that_means_something_else_is_passed_over(source, target):
    write(source, {"task.toml": "[metadata]\nhardware = { gpus = 4 }\ndifficulty = 3\n"})
    assert "`metadata.hardware` is {'gpus': 4}" in gym("install", source, target)
    assert (target / "eat/eval.sh").exists()


def test_all_that_is_missing_is_named_at_once(source, target, tmp_path, monkeypatch):
    with_gpus(monkeypatch, tmp_path, "nvidia", "NVIDIA A100-SXM4-80GB", "NVIDIA A100-SXM4-80GB")
    needs = (
        '[metadata]\nprograms = ["bash", "no-such-compiler"]\nplatforms = ["plan9"]\n[environment]\n'
        'gpu_types = ["A10", "H100"]\ncpus = 9999\nmemory_mb = 999999999\nstorage_mb = 999999999999\n'
    )
    write(source, {"task.toml": needs})
    with pytest.raises(EatError) as refusal:
        gym("install", source, target)
    gpus = "1 A10 or H100 GPU (found: 2 x NVIDIA A100-SXM4-80GB)"
    for part in (gpus, "plan9", "`no-such-compiler` on PATH", "9999 CPU", "MB of memory", "MB of free disk"):
        assert part in str(refusal.value)
    assert "`bash`" not in str(refusal.value) and not target.exists()
    assert f"Warning: own needs what this machine lacks: {gpus}" in gym(
        "install", source, target, "--ignore-hardware"
    )
    assert (target / "eat/eval.sh").exists()


def test_the_list_says_what_fits_this_machine(tmp_path, monkeypatch):
    with_gpus(monkeypatch, tmp_path, "amd", "AMD Instinct MI350X")
    rows = {row["name"]: row for row in json.loads(gym("list", "--json"))}
    assert (rows["slow_pipeline"]["source"], rows["slow_pipeline"]["missing"]) == ("bundled", [])
    assert (rows["amd_kda_mi350x"]["source"], rows["amd_kda_mi350x"]["missing"]) == ("published", [])
    assert rows["b200_kda_clean"]["missing"] == ["1 NVIDIA B200 GPU (found: 1 x AMD Instinct MI350X)"]
    text = gym("list")
    assert all(f"  {name} " in text for name in rows) and "MISSING here: 1 NVIDIA B200 GPU" in text


@pytest.mark.parametrize(
    "config",
    [
        "",
        "# A remark.",
        "min_gain: 1% # A remark.",
        "protect:\nmin_gain: 1% # A remark.\n",
        "protect: [a/, '!b/*']  # A remark.\nmin_gain: 1%\n",
        "min_gain: 1%\nprotect:\n- a/\n- c\n# A remark.\ngrace: 1\n",
        "protect: a/, c",
        "protect: []\n",
        "---\nmin_gain: 1%\n...\n",
        "{protect: [a/], min_gain: 1%}",
        "  min_gain: 1%\n  protect: a/\n",
    ],
)
def test_protected_paths_join_any_config(config):
    paths = ["b/[x] *.py", "b/\u00fc, #1: y"]
    text = with_protected(config, paths, "config.yaml")
    before, after = parse_config(config, "before"), parse_config(text, "after")
    rules = PathRules([], None, after.protect)
    assert all(map(rules.protects, paths)) and rules.may_edit("b/x z.py")
    assert after.model_copy(update={"protect": after.protect[:-2]}) == before
    assert ("# A remark." in text) == ("# A remark." in config)
    assert with_protected(text, paths, "config.yaml") == text


def test_the_record_of_the_originals_chess_is_shared_by_all_checkouts_and_never_committed(source, target):
    files = {
        "task.toml": '[task]\nname = "eat-gym/chess"\n[metadata]\ncategory = "game"\n',
        "environment/setup.sh": "mkdir .work && touch tasks/chess/arena/ledger.jsonl\n",
    }
    write(source, files)
    (source / WORKSPACE / "eat/config.yaml").unlink(missing_ok=True)
    assert "The set-up is done" in gym("install", source, target, "--setup")
    task = load_task(Repo.find(target), "HEAD")
    assert set(task.links) == set(task.config.writable) == {".work", "tasks/chess/arena"}
    assert git(target, "status", "--porcelain") == []


@pytest.mark.parametrize(("keys", "told"), [("", True), ('programs = ["bash"]', False)])
def test_needs_that_a_task_gives_only_in_words_are_passed_on(source, target, keys, told):
    write(source, {"task.toml": f'[metadata]\nhardware = "A Mac with 48 GB"\n{keys}'})
    assert ("has what own needs: A Mac with 48 GB." in gym("install", source, target)) == told


def test_a_game_is_set_up_with_eat_root_and_its_variables(source, target):
    files = {
        "task.toml": '[metadata]\ncategory = "game"\n',
        f"{WORKSPACE}/eat/env.sh": 'WORLD="$EAT_ROOT/.work/world"\r\n',
        "environment/setup.sh": 'set -eu\ncd /\nmkdir -p "$WORLD" "$EAT_ROOT/bot/node_modules/a"\n',
        f"{WORKSPACE}/.gitignore": "node_modules/\n",
    }
    write(source, files)
    (source / WORKSPACE / "eat/config.yaml").unlink(missing_ok=True)
    assert "installed bot/node_modules, which no checkout has" in gym("install", source, target, "--setup")
    assert (target / ".work/world").is_dir()
    config = parse_config((target / "eat/config.yaml").read_text(), "config.yaml")
    assert (config.live_score, config.allow_zero_baseline, config.writable) == (True, True, (".work",))
