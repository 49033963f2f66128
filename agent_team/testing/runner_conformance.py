"""What every runner must do, as pytest tests. The runner's nodes have to be processes of this machine.

class TestMyRunner(RunnerConformance):
    @pytest.fixture(scope="class")
    @classmethod
    def setup(cls):
        return RunnerSetup({"runner": "mine"})
"""

import asyncio
import hashlib
import io
import json
import random
import shlex
import shutil
import socket
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pytest

from agent_team.machine.archive import unpack
from agent_team.machine.git.repo import run_git
from agent_team.machine.process.isolation import why_unavailable
from agent_team.referee.baseline import calibrate
from agent_team.runners.commands import RemoteCommand
from agent_team.runners.protocol import NOTHING_TO_CORRUPT, RunOptions
from agent_team.testing.environment import DUMMY_KEY, scripted_environment
from agent_team.testing.runner_bed import BUDGET, RunnerBed, commit_files, make_task, open_bed, until
from agent_team.testing.server import Reply, scripted_server

_WEIGHTS = random.Random(1).randbytes(2**20 + 1)
_FILES: Mapping[str, str | bytes] = {
    ".gitignore": "/eat/heldout\n/eat/log\n",
    "eat/env.sh": "export FROM_ENV=$EAT_ROOT/x\n",
    "eat/heldout/eval.sh": b'\xef\xbb\xbfecho "SCORE: $(cat eat/heldout/data/answer)"\r\n',
    "eat/heldout/data/answer": "42",
    "eat/heldout/data/.git/HEAD": "as in a clone of a private repository",
    "tests/expected": "1\n",
}
_MODEL_CALL = """import os, sys, urllib.request as web
headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "content-type": "application/json"}
request = web.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", sys.stdin.buffer.read(), headers)
print(web.urlopen(request).read().decode(), "SCORE: 1", sep="\\n")
"""


@dataclass(frozen=True)
class RunnerSetup:
    """How a user would choose the runner."""

    settings: Mapping[str, object]
    """For eat/config.yaml."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables of the launch."""


def sleeper() -> tuple[str, str]:
    """A command that waits, and a unique argument by which its process can be found."""
    word = f"600.{uuid.uuid4().int % 10**9}"
    return f"sleep {word}", word


def alive(word: str) -> list[psutil.Process]:
    """The processes that have this argument."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if word in process.cmdline():
                found.append(process)
    return found


def _make_repository(folder: Path, settings: Mapping[str, object]) -> Path:
    """It has a tag, a submodule, a held-out eval and, where git-lfs is installed, a file in LFS."""
    root = folder / "my repo"
    make_task(root, {**settings, "eval_env": ["LISTED_TOKEN"]}, _FILES)
    run_git(root, "tag", "-a", "v1", "-m", "A release")
    commit_files(folder / "library", {"number": "17\n"})
    run_git(
        root,
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        "-q",
        f"{folder}/library",
        "vendor/library",
    )
    if shutil.which("git-lfs"):
        run_git(root, "lfs", "install", "--local", "--skip-repo")
    commit_files(root, {".gitattributes": "*.bin filter=lfs -text\n", "data/the weights.bin": _WEIGHTS})
    return root


class RunnerConformance:
    """Subclass this, and give it a class-scoped fixture `setup` that returns a `RunnerSetup`."""

    @pytest.fixture(scope="class")
    @classmethod
    def bed(cls, setup: RunnerSetup, tmp_path_factory: pytest.TempPathFactory) -> Iterator[RunnerBed]:
        folder = tmp_path_factory.mktemp("conformance")
        with scripted_server(lambda request: Reply("A scripted reply.")) as server:
            env = scripted_environment(folder / "home", server.url)
            env |= {"EAT_STATE_DIR": f"{folder}/state", "EAT_LEASE_DIR": f"{folder}/leases"}
            env |= {"LISTED_TOKEN": "a-listed-secret", "OTHER_TOKEN": "an-unlisted-secret", **setup.env}
            with open_bed(_make_repository(folder, setup.settings), env) as bed:
                yield bed

    def test_the_whole_commit_is_measured_with_its_history_and_the_log_comes_back(
        self, bed: RunnerBed
    ) -> None:
        bulk = random.Random(0).randbytes(3 * 2**20)
        script = """sha256sum src/bulk; cat 'src/na me é'; git describe --abbrev=0; echo trouble >&2
            [ "$FROM_ENV" = "$PWD/x" ] && echo "SCORE: $(cat vendor/library/number)" """
        result = bed.measure({"src/bulk": bulk, "src/na me é": "odd\n"}, eval=script)
        assert result.score == 17, result
        assert f"{hashlib.sha256(bulk).hexdigest()}  src/bulk\nodd\nv1\n" in result.output
        assert "trouble" in result.output

    def test_an_eval_gets_lfs_files_and_not_their_pointers(self, bed: RunnerBed) -> None:
        if not shutil.which("git-lfs"):
            pytest.skip("git-lfs is not installed")
        assert bed.repo.git("show", "HEAD:data/the weights.bin").startswith("version https://git-lfs")
        pointer = bed.repo.raw("lfs", "clean", stdin=b"a candidate's own table\n")
        commit = bed.candidate(
            {"src/table.bin": pointer}, eval="sha256sum data/*; cat src/table.bin; echo SCORE: 1"
        )
        result = bed.run(bed.directly(commit))
        assert result.score == 1, result
        assert hashlib.sha256(_WEIGHTS).hexdigest() in result.output
        assert "a candidate's own table" in result.output

    def test_a_run_gets_its_seed_and_gives_its_metrics(self, bed: RunnerBed) -> None:
        commit = bed.candidate(eval='echo "METRIC time/small=$EAT_SEED"; echo SCORE: 1')

        async def metrics() -> Mapping[str, float]:
            async with bed.evaluator.built(commit, "1/eval") as build, bed.session() as session:
                return (await session.measure(build, options=RunOptions(seed=7))).metrics

        assert bed.run(metrics()) == {"time/small": 7}

    @pytest.mark.parametrize(
        ("step", "script", "failure", "unmeasured"),
        [
            ("eval", "echo why; echo SCORE: 5; exit 3", "the eval exited with code 3", False),
            ("eval", "echo why; exit 75", "could not measure", True),
            ("build", "echo why; exit 2", "the build exited with code 2", False),
        ],
    )
    def test_a_failure_is_named_and_has_its_output(
        self, bed: RunnerBed, step: str, script: str, failure: str, unmeasured: bool
    ) -> None:
        result = bed.measure(None, **{step: script})
        assert (result.score, result.unmeasured) == (None, unmeasured)
        assert failure in result.failure
        assert "why" in result.output

    def test_it_builds_once_and_undoes_each_run(self, bed: RunnerBed) -> None:
        count = 'for f in src/built src/ran "$TMPDIR/ran"; do echo x >> "$f"; done; cat src/stamp'
        commit = bed.candidate(
            build="echo x > src/built; date +%N > src/stamp",
            eval=f'{count}; echo "SCORE: $(cat src/built src/ran "$TMPDIR/ran" | wc -l)"',
        )
        first, second = bed.run(bed.measuring(commit, times=2))
        assert first.score == 4
        assert second.output == first.output

    def test_a_candidate_that_changes_a_protected_file_fails(self, bed: RunnerBed) -> None:
        result = bed.run(bed.directly(bed.candidate(build="echo 2 > tests/expected")))
        assert result.score is None
        assert "protected paths were changed while it was built or run: tests/expected" in result.failure

    def test_an_eval_gets_only_the_listed_secrets(self, bed: RunnerBed) -> None:
        result = bed.measure(build="env > src/env", eval="cat src/env; env; echo SCORE: 1")
        assert result.output.count("LISTED_TOKEN=a-listed-secret") == 2
        assert "an-unlisted-secret" not in result.output
        assert DUMMY_KEY not in result.output

    def test_an_evals_model_call_passes_the_gateway_and_is_booked(self, bed: RunnerBed) -> None:
        messages = [{"role": "user", "content": "x" * 2**21}]
        body = json.dumps({"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": messages})
        ledger = bed.evaluator.journal.history.ledger
        before = ledger.spent()
        files = {"src/call.py": _MODEL_CALL, "src/body": body}
        python = Path(sys.executable).resolve()  # a node's sandbox may hide our virtual environment
        result = bed.measure(files, eval=f"{shlex.quote(str(python))} src/call.py < src/body")
        assert "A scripted reply." in result.output
        assert ledger.spent() > before

    def test_the_held_out_eval_runs_and_no_other_eval_finds_it(self, bed: RunnerBed) -> None:
        assert bed.run(bed.measuring(bed.repo.head(), kind="heldout", heldout=True))[0].score == 42
        if reason := why_unavailable():
            pytest.skip(reason)
        result = bed.measure(
            eval='find "$EAT_ROOT/../../.." -name answer; touch "$EAT_ROOT/../../x"; echo SCORE: 1'
        )
        assert "answer" not in result.output
        assert "Read-only file system" in result.output

    def test_a_timeout_ends_the_eval_and_all_that_it_started(self, bed: RunnerBed) -> None:
        sleep, word = sleeper()
        result = bed.run(bed.directly(bed.candidate(eval=f"setsid {sleep} & {sleep}"), timeout=0.5))
        assert "timed out after" in result.failure
        assert not alive(word)

    @pytest.mark.parametrize("step", ["build", "eval"])
    def test_cancelling_ends_the_work_and_waits_for_the_cleanup(self, bed: RunnerBed, step: str) -> None:
        sleep, word = sleeper()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            cleanup = f"sleep 0.3; echo cleaned > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
            commit = bed.candidate(None, **{step: f"setsid {sleep} & {sleep}"}, cleanup=cleanup)

            async def cancel() -> None:
                measuring = asyncio.create_task(bed.measuring(commit))
                await until(lambda: len(alive(word)) == 2)
                measuring.cancel()
                await asyncio.wait([measuring])

            bed.run(cancel())
            assert not alive(word)
            listener.setblocking(False)
            with listener.accept()[0] as connection:
                assert connection.recv(99) == b"cleaned\n"

    def test_the_runs_of_a_comparison_stay_in_one_place(self, bed: RunnerBed) -> None:
        new, old = (bed.candidate(eval=f"echo SCORE: {score}") for score in (3, 2))

        async def compare() -> tuple[list[float | None], bool]:
            async with (
                bed.evaluator.built(new, "1/eval") as ours,
                bed.evaluator.built(old, "1/eval") as theirs,
                bed.session() as session,
            ):
                turns = [(ours, theirs), (theirs, ours)] * 2
                return [(await session.measure(*turn)).score for turn in turns], session.moved()

        assert bed.run(compare()) == ([3, 2, 3, 2], False)

    def test_a_command_runs_on_a_build_and_its_files_come_back(self, bed: RunnerBed) -> None:
        commit = bed.candidate(build="echo built > src/binary")
        script = r"cat binary > profile.txt; printf 'a\0\377\r\n'; exit 4"
        command = RemoteCommand(["bash", "-c", script], "/nowhere", "src", commit, io.BytesIO(), built=True)
        heard = []
        need = bed.evaluator.need("1/gpu", bed.evaluator.workspace.gpus, 1, nullcontext)
        running = bed.evaluator.runner.execute(command, "1/gpu", need, lambda *said: heard.append(said))
        assert bed.run(running)[0] == 4
        assert heard == [(1, b"a\0\377\r\n")]
        command.archive.seek(0)
        with tempfile.TemporaryDirectory() as back:
            assert unpack(command.archive, Path(back)) == ["src/profile.txt"]
            assert Path(back, "src/profile.txt").read_text() == "built\n"

    def test_calibration_tells_a_default_that_the_eval_writes_from_its_output(self, bed: RunnerBed) -> None:
        commit = bed.candidate(
            eval="[ -e src/default ] || echo 1 > src/default; date > src/out; echo SCORE: 1"
        )
        calibration = bed.run(calibrate(bed.evaluator, commit, "0/eval", BUDGET))
        assert set(calibration.scores) == {1}
        assert set(calibration.products) == {"src/default", "src/out"}
        assert list(calibration.defaults) == ["src/default"]

    def test_a_corrupted_build_has_its_output_broken_too(self, bed: RunnerBed) -> None:
        commit = bed.candidate(build="echo 1 > src/binary", eval="cat src/binary src/a.txt")
        (result,) = bed.run(bed.measuring(commit, corrupt=("src/a.txt",)))
        assert result.output.count("broken on purpose") == 2
        (result,) = bed.run(bed.measuring(bed.repo.head(), corrupt=("src/a.txt",)))
        assert result.failure == NOTHING_TO_CORRUPT.failure
