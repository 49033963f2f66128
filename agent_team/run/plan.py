"""Everything that a launch checks before it changes or spends anything."""

from dataclasses import dataclass

from agent_team.agents.claude_login import NO_LOGIN, Login, find_login
from agent_team.agents.prices import Prices, unpriced
from agent_team.errors import EatError, UsageError
from agent_team.home import RECORD
from agent_team.journal.events import Settings
from agent_team.journal.history import History
from agent_team.journal.journal import read_history, require_idle
from agent_team.loop.protocols import Strategy
from agent_team.machine.git import Repo
from agent_team.machine.room import Room
from agent_team.referee.branch import BEST, require_movable
from agent_team.run.ground import Ground, survey
from agent_team.run.settings import Request, settle
from agent_team.run.strategy import choose_strategy
from agent_team.task.secrets import Redactor
from agent_team.units import some


@dataclass(frozen=True)
class Plan:
    ground: Ground
    settings: Settings
    strategy: Strategy
    login: Login
    gateway: bool
    new: bool

    def warnings(self) -> list[str]:
        found = self.ground.warnings()
        if dirty := self.ground.repo.uncommitted():
            found.append(
                f"You have uncommitted changes ({some(dirty, 5)}). "
                "The run uses only what is committed, and leaves them as they are."
            )
        if not self.gateway:
            found.append(
                "Requests do not pass the gateway, so costs come from the SDK and the cap is best-effort: "
                "the bill can pass it by the requests under way."
            )
        return found


def plan_launch(repo: Repo, request: Request) -> Plan:
    require_idle(repo.root / RECORD)
    history = History() if request.new else read_history(repo.root / RECORD)
    recorded = history.launch.settings if history.launches else None
    ground = survey(repo, repo.head(), recorded, request.gpus)
    settings = settle(request, recorded, ground.variables)
    hide = Redactor(ground.env, shortest=16)  # long enough to be no everyday word
    for name, text in (("EVAL_CMD", ground.task.eval_command), ("The team file", settings.team)):
        if text and hide(text) != text:
            raise UsageError(
                f"{name} holds a secret, and is recorded. Name its variable instead, in single quotes."
            )
    require_movable(repo)
    _require_same_room(history, ground.room)
    if not history.epoch and not request.new and repo.resolve(BEST):
        raise UsageError(
            "The branch eat/best exists, but eat/log/ has no run that made it. "
            "`eat run --new` keeps it under eat/archive/ and starts a run."
        )
    strategy = choose_strategy(ground, settings, history, ("claude",))
    if not (login := find_login(ground.env)):
        raise EatError(NO_LOGIN)
    gateway = (ground.task.config.gateway or bool(ground.room)) and not login.cloud
    require_prices(ground)
    return Plan(ground, settings, strategy, login, gateway, request.new)


def _require_same_room(history: History, room: Room | None) -> None:
    if history.launches and history.launch.room != (room.folder if room else None):
        was = (
            f"belongs to the clean room in {history.launch.room}"
            if history.launch.room
            else "began outside a clean room"
        )
        raise UsageError(f"The run in this repository {was}, so it can't go on here. `--new` starts another.")


def require_prices(ground: Ground) -> None:
    prices = Prices(ground.task.config.prices)
    for model in filter(None, (ground.options.supervisor_model, *ground.options.agent_models)):
        if not prices.may_be_chosen(model):
            raise UsageError(unpriced(model))
