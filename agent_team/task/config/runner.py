"""The settings that say where evals run."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator

from agent_team.errors import UsageError
from agent_team.task.config.values import Count, Items, Seconds, Section, Word

DEFAULT_RUNNER = "local"
_DEFAULT_RUNNER_WITH_HOSTS = "ssh"
# A name that began with a dash would be an option of ssh's.
_HOST = re.compile(r"[\w\[][\w.@:%+/\[\]-]{0,254}")


def checked_hosts(hosts: tuple[str, ...]) -> tuple[str, ...]:
    """The hosts, each once. Raises ValueError for one that is no name."""
    for host in hosts:
        if not _HOST.fullmatch(host):
            raise ValueError(
                f"{host[:80]!r} is not a host. Write a name from your SSH config, or user@host; "
                "ports, keys and other options belong in that config"
            )
    return tuple(dict.fromkeys(hosts))


class RunnerSettings(Section):
    """docs/remote.md explains each of these."""

    runner: Annotated[str, Word] = DEFAULT_RUNNER
    runner_options: dict[str, str] = {}
    """For a runner from another package, which reads them itself."""
    hosts: Annotated[Items, AfterValidator(checked_hosts)] = ()
    remote_python: str | None = None
    remote_gpu: str | None = None
    remote_timeout: Seconds = 60
    slurm: dict[str, str] = {}
    slurm_jobs: Count = 1
    slurm_idle: Seconds = 300
    ray_address: str | None = None
    ray_gpu: str | None = None
    """The earlier name of `remote_gpu`."""

    def require_runner(self) -> None:
        """Refuse settings for other machines that have no `runner`, or the evals would run here unnoticed."""
        if "runner" in self.model_fields_set:
            return
        if self.slurm:
            raise _runner_is_missing("slurm", "slurm")
        if self.hosts:
            raise _runner_is_missing("hosts", _DEFAULT_RUNNER_WITH_HOSTS)

    def on_hosts(self, hosts: tuple[str, ...]) -> Self:
        """These settings as `--host` changes them. Evals that would run here then run over SSH."""
        if self.slurm:  # without `runner: slurm`, the evals would run on the login host
            self.require_runner()
        runner = _DEFAULT_RUNNER_WITH_HOSTS if self.runner == DEFAULT_RUNNER else self.runner
        return self.model_copy(update={"hosts": hosts, "runner": runner})


def _runner_is_missing(key: str, runner: str) -> UsageError:
    return UsageError(
        f"config.yaml sets `{key}` but no `runner`. Add `runner: {runner}`, "
        "or `runner: local` to measure on this machine."
    )
