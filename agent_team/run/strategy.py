"""The strategy that a launch's settings ask for."""

from agent_team.errors import UsageError
from agent_team.journal.events import Settings
from agent_team.journal.history import History
from agent_team.loop.protocols import Strategy
from agent_team.run.ground import Ground
from agent_team.strategies.solo import Solo
from agent_team.strategies.team.config import Allowed, ConfigFault, parse_team_config
from agent_team.strategies.team.supervisor import Supervisor
from agent_team.strategies.team.team import FixedTeam, TeamOptions


def choose_strategy(
    ground: Ground, settings: Settings, history: History, agents: tuple[str, ...]
) -> Strategy:
    """`agents` names the agent programs that can run here."""
    options = ground.options
    if settings.strategy == "solo":
        return Solo(options.default_model)
    team_options = TeamOptions(options.default_model, options.team_wall_seconds)
    allowed = Allowed(
        settings.team_size, options.agent_models, options.gpus, agents, frozenset(history.lines)
    )
    if settings.team is None:
        adopted = ground.env.get("RESUME_SESSION_ID", "").strip() or None
        return Supervisor(allowed, team_options, options.supervisor_model, options.refresh_usd, adopted)
    try:
        return FixedTeam(parse_team_config(settings.team, allowed, markers_required=False), team_options)
    except ConfigFault as fault:
        raise UsageError(
            f"The team file cannot be used:\n{fault}\n(--team-size, --gpus and AGENT_MODELS set the limits.)"
        ) from None
