"""The `eat` command. Each subcommand imports the engine only when it runs, so that the rest start fast."""

import atexit
import gc
import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

import agent_team
from agent_team.cli import (
    audit,
    compare,
    control,
    demo,
    doctor,
    evaluate,
    gpu,
    gym,
    init,
    judge,
    launch,
    profile,
    report,
    results,
    room,
    runs,
    ship,
    verify,
    watch,
)
from agent_team.cli.common import agent_socket, say
from agent_team.cli.help import PlainHelp
from agent_team.cli.run_option import run_option_after_command, with_run_option
from agent_team.errors import EatError

app = typer.Typer(
    help="Evolving Agent Teams: improve a program against a fixed eval, within a budget.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_AGENTS_COMMANDS = ("eval", "profile", "gpu", "learn")
# The words after the command's own options are text, or another program's arguments.
_PASS_ON = {"ignore_unknown_options": True, "allow_interspersed_args": False}


def add(
    command: Callable[..., None],
    name: str | None = None,
    *,
    settings: dict[str, bool] | None = None,
    hidden: bool = False,
) -> None:
    """Register a command, and give it `--run`. An agent's help shows only what an agent can use."""
    name = name or command.__name__
    is_agent = agent_socket() is not None
    hidden = hidden or (is_agent and name not in _AGENTS_COMMANDS)
    register = app.command(name, cls=PlainHelp, context_settings=settings, hidden=hidden)
    register(with_run_option(command, shown=not is_agent))


def _show_version(asked: bool) -> None:
    if asked:
        say(f"eat {agent_team.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", is_eager=True, callback=_show_version, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


add(demo.demo)
add(init.init)
add(doctor.doctor)
add(launch.run, settings={"allow_extra_args": True})
add(results.status)
add(watch.watch)
add(runs.runs)
add(control.note, settings=_PASS_ON)
add(control.pause)
add(control.stop)
add(launch.resume)
add(launch.attach)
add(evaluate.evaluate, "eval")
add(verify.verify)
add(audit.audit)
add(results.diff, settings=_PASS_ON)
add(results.apply)
add(ship.ship)
add(ship.rebase)
add(compare.compare)
add(report.report)
add(report.export)
add(runs.clean)
add(gpu.gpu, settings=_PASS_ON)
add(profile.profile, settings=_PASS_ON)
add(judge.judge)
add(control.learn, settings=_PASS_ON)
for gym_command in gym.app.registered_commands:
    gym_command.cls = PlainHelp
app.add_typer(gym.app, name="gym", hidden=agent_socket() is not None)
add(room.sandbox, hidden=True, settings=_PASS_ON)
add(room.proxy, hidden=True)
add(audit.traces, "audit-traces", hidden=True)
add(audit.overlap, "audit-overlap", hidden=True)


def main() -> None:
    # Importing the SDK makes objects by the million, and the collector would walk them again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    sys.argv[1:] = run_option_after_command(sys.argv[1:])
    # Typer would read every command's options, though a named command needs only its own.
    if named := [command for command in app.registered_commands if [command.name] == sys.argv[1:2]]:
        app.registered_commands = named
    try:
        app(prog_name="eat")
    except (EatError, OSError) as error:
        say(f"eat: {error}", error=True)
        sys.exit(error.exit_code if isinstance(error, EatError) else 1)
