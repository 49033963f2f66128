"""`eat gym`: ready-made tasks."""

import json
import shlex
import signal
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from agent_team.cli.common import require_operator, say

app = typer.Typer(help="List and install ready-made tasks.", no_args_is_help=True, rich_markup_mode=None)
_SMOKE_TEST_USD = 2
_TRIAL_USD = 20


def _warn(text: str) -> None:
    say(f"Warning: {text}", error=True)


@contextmanager
def _ended_like_ctrl_c() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP like Ctrl-C, so that they leave no half-made folder for the next try to refuse."""
    fatal = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    for signum in fatal:
        signal.signal(signum, signal.default_int_handler)
    try:
        yield
    finally:
        for signum in fatal:
            signal.signal(signum, signal.SIG_DFL)


@app.command("list")
def list_tasks(as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False) -> None:
    """Show the tasks, and what this machine lacks for each. It uses no network."""
    from agent_team.catalog.hardware import missing
    from agent_team.catalog.sources import DATASET, nearest_bundled, offers
    from agent_team.catalog.suites import all_suites

    found = [(offer, missing(offer.manifest, Path.cwd())) for offer in offers()]
    if as_json:
        rows = [
            {
                "name": offer.name,
                "source": offer.source,
                "description": offer.manifest.task.description,
                **offer.manifest.metadata.model_dump(
                    include={"hardware", "score", "packages", "eval_seconds", "smoke_test"}
                ),
                "missing": lacking,
                "nearest_bundled": nearest_bundled(offer.name),
            }
            for offer, lacking in found
        ]
        say(json.dumps(rows, indent=2))
        return
    indent = " " * (max(len(offer.name) for offer, _ in found) + 4)
    for source, title in (("bundled", "Bundled"), ("published", f"Published, on Hugging Face as {DATASET}")):
        say(f"{title}:")
        for offer, lacking in (pair for pair in found if pair[0].source == source):
            metadata = offer.manifest.metadata
            lines = [offer.manifest.task.description, f"Hardware: {metadata.hardware or 'any'}."]
            lines[1] += f" The set-up installs {', '.join(metadata.packages)}." if metadata.packages else ""
            if metadata.smoke_test:
                lines[1] += " A smoke test."
            if lacking:
                lines.append(f"MISSING here: {'; '.join(lacking)}.")
            text = f"\n{indent}".join(
                part for line in lines for part in textwrap.wrap(line, 100 - len(indent))
            )
            say(f"  {offer.name}".ljust(len(indent)) + text)
        say("")
    say("Public benchmarks, read from their own repositories or from a clone that --from names:")
    for suite in all_suites():
        say(f"  {suite.usage}\n{indent}{suite.description}")
    say("")
    say("`eat gym install NAME DIR --setup` makes one a repository of its own.")


@app.command()
def install(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help="A task from `eat gym list`, or a folder in Harbor's or OpenEvolve's layout."
        ),
    ],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    with_setup: Annotated[
        bool, typer.Option("--setup", help="Then run the task's set-up script, which may install packages.")
    ] = False,
    ignore_hardware: Annotated[
        bool, typer.Option("--ignore-hardware", help="Install it though this machine lacks what it needs.")
    ] = False,
    upstream: Annotated[
        str | None,
        typer.Option("--from", metavar="CLONE_OR_URL", help="Where a public benchmark's own files are."),
    ] = None,
) -> None:
    """Make a task a git repository of its own, at its start state."""
    from agent_team.catalog.install import install as install_task
    from agent_team.catalog.repository import needs_setup

    require_operator()
    with _ended_like_ctrl_c():
        offer = install_task(name, folder, ignore_hardware=ignore_hardware, warn=_warn, upstream=upstream)
    say(f"Installed {offer.name} in {folder}.")
    pending = needs_setup(folder)
    if with_setup and pending:
        setup(folder)
    needs = offer.manifest.environment
    metadata = offer.manifest.metadata
    gpus = " --gpus 0" if needs.gpus or needs.gpu_types or metadata.gpu_vendor else ""
    steps = [f"cd {shlex.quote(str(folder))}"]
    if pending and not with_setup:
        steps.append("eat gym setup")
    budget = _SMOKE_TEST_USD if metadata.smoke_test else _TRIAL_USD
    steps += [f"eat doctor{gpus}", f"eat run --budget {budget}{gpus}"]
    if metadata.smoke_test:
        say("This task is a smoke test: a run shows that EAT works here, and more money buys nothing.")
    say("\nRead eat/task.md, then:\n" + "\n".join(f"  {step}" for step in steps))


@app.command()
def setup(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The installed task.")] = Path(),
) -> None:
    """Run an installed task's set-up script, as `install --setup` does. It is safe to run again."""
    from agent_team.catalog.repository import set_up

    require_operator()
    for warning in set_up(folder):
        _warn(warning)
    say("The set-up is done.")
