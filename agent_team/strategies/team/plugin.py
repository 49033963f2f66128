"""The strategy `team`: a supervisor's teams, or the one team of `--team FILE`."""

from agent_team.errors import UsageError
from agent_team.loop.protocols import Strategy
from agent_team.strategies.setup import StrategySetup, role_descriptions
from agent_team.strategies.team.config import Allowed, ConfigFault, parse_team_config
from agent_team.strategies.team.supervisor import Supervisor
from agent_team.strategies.team.team import FixedTeam, TeamOptions, known_lines


def plugin(setup: StrategySetup) -> Strategy:
    # A team in a team could nest without end.
    inner_strategies = [name for name in setup.strategies if name != "team"]
    allowed = Allowed(
        team_size=setup.team_size,
        models=setup.models,
        gpus=setup.gpus,
        agents=(*setup.agents, *inner_strategies),
        lines=frozenset(known_lines(setup.history)),
        offered=tuple(dict.fromkeys(setup.chosen_agents)),
        described_strategies=role_descriptions(inner_strategies),
    )
    options = TeamOptions(setup.default_model, setup.team_wall_seconds, setup.fill)
    if setup.team_file is None:
        return Supervisor(
            allowed, options, setup.supervisor_model, setup.supervisor_refresh_usd, setup.supervisor_session
        )
    try:
        return FixedTeam(parse_team_config(setup.team_file, allowed, markers_required=False), options)
    except ConfigFault as fault:
        raise UsageError(
            f"The team file cannot be used:\n{fault}\n(--team-size, --gpus and AGENT_MODELS set the limits.)"
        ) from None


def count_roles(team_file: str) -> int:
    """How many roles a team file has; 0 if it is faulty, which building the strategy then explains."""
    try:
        return len(parse_team_config(team_file, None, markers_required=False).roles)
    except ConfigFault:
        return 0
