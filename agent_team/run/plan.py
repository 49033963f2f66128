"""Everything that a launch checks before it changes or spends anything."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from agent_team.agents.claude.login import Login
from agent_team.agents.plugin import agent_configs, plugin_of
from agent_team.agents.profiles import Profile, Wishes, billing_advice, describe_models, find_profiles
from agent_team.agents.tmux import require_tmux
from agent_team.errors import EatError, UsageError
from agent_team.home import eat_command, record_path
from agent_team.journal.events import Settings
from agent_team.journal.history import History
from agent_team.journal.journal import read_history
from agent_team.journal.lock import require_idle
from agent_team.loop.protocols import Strategy
from agent_team.machine.git.repo import Repo
from agent_team.machine.room import Room
from agent_team.referee.branch import require_movable
from agent_team.run.preflight import Preflight, run_preflight
from agent_team.run.request import LaunchRequest
from agent_team.run.strategy import choose_strategy
from agent_team.run.takeover import (
    require_no_foreign_branch,
    require_no_live_original,
    require_no_twin,
    require_own_branch,
    require_same_task,
)
from agent_team.task.secrets import Redactor
from agent_team.units import some


@dataclass(frozen=True)
class Plan:
    """A launch that has passed every check."""

    preflight: Preflight
    strategy: Strategy
    profiles: dict[str, Profile | EatError]
    new: bool

    @property
    def settings(self) -> Settings:
        return self.preflight.options.settings

    @property
    def chosen(self) -> list[Profile]:
        found = (self.profiles[name] for name in dict.fromkeys(self.preflight.options.agents))
        return [profile for profile in found if isinstance(profile, Profile)]

    @property
    def login(self) -> Login:
        names = dict.fromkeys(profile.login.name for profile in self.chosen)
        # Behind a proxy, the login may not be what pays.
        payer = self.preflight.env.get("EAT_BILLED_TO") or " and ".join(names)
        return Login(payer, any(profile.login.subscription for profile in self.chosen))

    @property
    def gateway(self) -> bool:
        return all(profile.gateway for profile in self.chosen)

    @property
    def models(self) -> tuple[str, ...]:
        config = self.preflight.task.config
        return tuple(
            dict.fromkeys(text for profile in self.chosen for text in describe_models(profile, config))
        )

    def warnings(self) -> list[str]:
        found = self.preflight.warnings()
        if dirty := self.preflight.repo.uncommitted():
            found.append(
                f"You have uncommitted changes ({some(dirty, 5)}). "
                "The run uses only what is committed, and leaves them as they are."
            )
        found += filter(None, map(billing_advice, self.chosen))
        return found


def plan_launch(
    repo: Repo, request: LaunchRequest, shell: Mapping[str, str] | None = None, *, preload: bool = False
) -> Plan:
    """`shell` stands in for this process's variables. `preload` is for a caller that is about to start agents."""
    record = repo.root / record_path(request.name)
    require_idle(record)
    if not request.new:
        require_no_live_original(record)
    require_no_twin(repo, request.name)
    require_own_branch(repo, request.name)
    history = History() if request.new else read_history(record)
    if history.launches and history.run.name != request.name:
        raise UsageError(
            f"{record_path(request.name)}/ holds the run of {history.run.record_path}/, whose branch is "
            f"{history.run.best_branch}. Move it back, or start another with `--new`."
        )
    recorded = history.launch.settings if history.launches else None
    preflight = run_preflight(repo, repo.head(), recorded, request, shell)
    settings = preflight.options.settings
    if not settings.budget_usd:
        raise UsageError(
            f"A new run needs a budget in dollars: `{eat_command(request.name, 'run --budget 50')}`."
        )
    hide = Redactor(preflight.env, shortest=16)  # long enough to be no everyday word
    for name, text in (("EVAL_CMD", preflight.task.eval_command), ("The team file", settings.team)):
        if text and hide(text) != text:
            raise UsageError(
                f"{name} holds a secret, and is recorded. Name its variable instead, in single quotes."
            )
    preflight.check_references()
    require_movable(repo, request.name)
    _require_same_room(history, preflight.room)
    require_same_task(repo, preflight.commit, preflight.task, history)
    if not request.new:
        require_no_foreign_branch(repo, request.name, history)
    names = preflight.options.agents
    with ThreadPoolExecutor(1) as beside:
        if preload and (default := agent_configs(preflight.task.config).get(names[0])):
            beside.submit(lambda: plugin_of(default).preload())  # a failure shows when the agent is made
        profiles = profiles_for(preflight, names)
    usable = tuple(
        name for name, profile in profiles.items() if isinstance(profile, Profile) or name in names
    )
    try:
        strategy = choose_strategy(preflight, settings, history, usable)
    except UsageError as error:
        reasons = [str(why) for name, why in profiles.items() if name not in usable and name in str(error)]
        raise UsageError("\n".join([str(error), *reasons])) from None
    for name in names:
        if isinstance(why := profiles[name], EatError):
            raise why
    if settings.tmux:
        require_tmux(preflight.env)
    return Plan(preflight, strategy, profiles, request.new)


def _require_same_room(history: History, room: Room | None) -> None:
    if history.launches and history.launch.room != (room.folder if room else None):
        was = (
            f"belongs to the clean room in {history.launch.room}"
            if history.launch.room
            else "began outside a clean room"
        )
        raise UsageError(f"The run in this repository {was}, so it can't go on here. `--new` starts another.")


def profiles_for(preflight: Preflight, names: tuple[str, ...]) -> dict[str, Profile | EatError]:
    config = preflight.task.config
    options = preflight.options
    wishes = Wishes(names, options.agent_models, options.supervisor_model, preflight.variables)
    return find_profiles(config, preflight.env, wishes)
