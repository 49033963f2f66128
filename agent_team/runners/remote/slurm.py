"""The transport for a Slurm queue. A node is one job, which `srun` holds here or on a login host."""

import asyncio
import shlex
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Mapping
from functools import partial

from agent_team.errors import EatError, UsageError
from agent_team.runners.plugin import RunnerPlan, RunnerRequest
from agent_team.runners.remote.nodes import Node
from agent_team.runners.remote.runner import open_remote
from agent_team.runners.remote.slurm_options import as_arguments, checked_options, requested_gpus, seconds_in
from agent_team.runners.remote.ssh import ssh_command, ssh_environment
from agent_team.runners.remote.transport import Shell, Transport, is_for_models, start_shell
from agent_team.runners.remote.wire import Broken
from agent_team.task.config import Config
from agent_team.task.secrets import is_secret

# srun does not read its input while it is queued, so a second process does. Once that input ends, however the
# harness has ended, a queued job is cancelled at once. A running one ends by itself, after cleanup.sh.
# It is one line, since a login host's shell may be csh.
_SUBMIT = (
    "name=$1; shift; "
    'cancel() { for job in $(squeue --noheader --name="$name" --format=%i "$@"); do scancel "$job"; done; }; '
    "watch() { cat; exec >/dev/null; "
    "for _ in $(seq 150); do kill -0 $$ || return; cancel --states=PENDING; sleep 1; done; cancel; }; "
    'exec srun --job-name="$name" "$@" sh < <(exec 2>/dev/null; watch)'
)
_SLOWEST_POLL = 30  # squeue is a load on a controller that many share
_OF_THIS_MACHINE = (
    "EAT_GPUS",
    "TMPDIR",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
)


def plugin(request: RunnerRequest) -> RunnerPlan:
    config = request.config
    if len(config.hosts) > 1:
        raise UsageError("With `runner: slurm`, `hosts` names the one login host that submits the jobs.")
    if config.hosts:
        env = ssh_environment(request)
    elif shutil.which("srun", path=request.env_before.get("PATH")):
        env = job_environment(request.env_before, config)
    else:
        raise EatError(
            "The task has `runner: slurm`, but there is no `srun` on PATH. Launch on a login node, "
            "or name one that SSH reaches with `hosts: [NAME]` or --host NAME."
        )
    return RunnerPlan(partial(open_remote, Slurm(config, env)), remote=True)


def job_environment(env: Mapping[str, str], config: Config) -> dict[str, str]:
    """srun passes all of its variables on to the job, so it gets the user's modules and paths but no secret."""

    def is_passed(name: str, value: str) -> bool:
        if name.startswith("SLURM_"):  # inside another job, these would make ours a step of that one
            return "SLURM_JOB_ID" not in env or name.startswith("SLURM_CONF")
        return not (name in _OF_THIS_MACHINE or is_for_models(name, config) or is_secret(name, value))

    return {name: value for name, value in env.items() if is_passed(name, value)}


class Slurm(Transport):
    """Submits a job when a node is connected to, and ends it when the connection does."""

    name = "Slurm"
    shares_setup = True

    def __init__(self, config: Config, env: Mapping[str, str]) -> None:
        super().__init__()
        self.idle_seconds = config.slurm_idle
        self._config = config
        self._env = env
        self._options = checked_options(config.slurm)
        self._accepted = False
        # These options choose the kind of machine. They go into the device's name, so a change starts a new baseline.
        kind = [self._options[name] for name in ("partition", "constraint") if name in self._options]
        self.label = " ".join(["Slurm", *kind])

    async def nodes(self) -> list[Node]:
        if not self._accepted:
            await self._ask("srun", "--test-only", *self._arguments(), "true")
            self._accepted = True
        count, gpu_type = requested_gpus(self._options)
        cpus = self._options.get("cpus-per-task", "1")
        return [
            Node(f"job-{n}", f"job-{n}", int(cpus) if cpus.isdecimal() else 1, (gpu_type,) * count)
            for n in range(1, self._config.slurm_jobs + 1)
        ]

    async def connect(self, node: Node, on_wait: Callable[[str], None]) -> Shell:
        job_name = f"eat-{uuid.uuid4().hex[:12]}"
        submit = self._on_login_host("bash", "-c", _SUBMIT, "eat", job_name, *self._arguments())
        shell = await start_shell(submit, self._env)
        greeting = asyncio.create_task(shell.greet())
        try:
            pause = 0.5
            while not (await asyncio.wait([greeting], timeout=pause))[0]:
                if queued := await self._job(
                    job_name, "job %i in Slurm's queue for %P (%r; expected start %S)"
                ):
                    on_wait(queued.replace("; expected start N/A", ""))
                pause = min(2 * pause, _SLOWEST_POLL)
            greeting.result()
            shell.machine, _, time_left = (await self._job(job_name, "%N %L")).partition(" ")
        except BaseException:
            greeting.cancel()
            shell.close()
            raise
        shell.ends_at = time.time() + seconds_in(time_left)
        shell.python = "" if self._config.hosts else sys.executable  # most clusters share the home folder
        return shell

    async def has_another_machine(self, than: str) -> bool:
        if "nodelist" in self._options:
            return False
        partition = [f"--partition={self._options['partition']}"] if "partition" in self._options else []
        listed = await self._ask("sinfo", "--noheader", "--Node", "--responding", "--format=%N", *partition)
        if not set(listed.split()) - self.avoided - {than}:
            return False
        await self._ask("srun", "--test-only", *self._arguments(than), "true")
        return True

    def _arguments(self, *also_avoided: str) -> list[str]:
        options = {"chdir": "/", **self._options, "nodes": "1", "ntasks": "1"}
        if avoided := [*options.pop("exclude", "").split(), *sorted(self.avoided), *also_avoided]:
            options["exclude"] = ",".join(avoided)
        return as_arguments(options)

    def _on_login_host(self, *argv: str) -> list[str]:
        if not self._config.hosts:
            return list(argv)
        # A login shell, since that is where clusters put Slurm on PATH.
        return ssh_command(self._config.hosts[0], shlex.join(["bash", "-lc", 'exec "$@"', "eat", *argv]))

    async def _job(self, job_name: str, layout: str) -> str:
        """What squeue says of the job; nothing if the controller is too busy to answer."""
        try:
            listed = await self._ask("squeue", "--noheader", f"--name={job_name}", f"--format=eat:{layout}")
        except Broken:
            return ""
        return listed.partition("eat:")[2].strip()

    async def _ask(self, *argv: str) -> str:
        def run() -> subprocess.CompletedProcess[bytes]:
            return subprocess.run(
                self._on_login_host(*argv),
                env=self._env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self._config.remote_timeout,
                start_new_session=True,
            )

        try:
            done = await asyncio.to_thread(run)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Broken(f"{argv[0]} gave no answer ({type(error).__name__})") from None
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())[-600:]
            raise Broken(f"Slurm did not take `{shlex.join(argv)}`: {said}")
        return done.stdout.decode(errors="replace")
