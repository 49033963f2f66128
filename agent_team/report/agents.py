"""Who worked in an iteration: its plan of phases, its agents and their programs."""

from contextlib import suppress
from functools import lru_cache

from agent_team.journal.population import Population
from agent_team.journal.progress import Iteration
from agent_team.report.run import Run
from agent_team.strategies.team.config import ConfigFault, TeamConfig, read_stored_config

SUPERVISOR = "supervisor"


def config_of(iteration: Iteration) -> TeamConfig | None:
    return _parsed(iteration.team.config) if iteration.team and iteration.team.config else None


@lru_cache(maxsize=64)
def _parsed(text: str) -> TeamConfig | None:
    with suppress(ConfigFault):
        return read_stored_config(text)
    return None


def phases_of(iteration: Iteration) -> list[dict[str, str]]:
    """For each phase, the path of each role. A solo agent and a race are one phase."""
    if config := config_of(iteration):
        return [
            {name: f"{iteration.path}/phase{number}/{name}" for name in names}
            for number, names in enumerate(config.phases, 1)
        ]
    return [{name: f"{iteration.path}/{name}" for name in iteration.roles}] if iteration.roles else []


def transcribed(run: Run, iteration: Iteration) -> list[str]:
    """The paths of its agents, those of inner loops too, in the order of the plan."""
    planned = [path for phase in phases_of(iteration) for path in phase.values()]
    found = []
    for path in dict.fromkeys([f"{iteration.path}/{SUPERVISOR}", *planned, *sorted(iteration.begun)]):
        if inner := run.history.loops.get(path):
            found += [agent for it in inner.iterations.values() for agent in transcribed(run, it)]
        elif (run.folder(path) / "transcript.jsonl").is_file() or path in run.results:
            found.append(path)
    return found


def by_rating(population: Population) -> list[str]:
    """The best guidance first; of equals, the newest."""
    return sorted(population.ratings, key=population.ratings.__getitem__)[::-1]


def program_of(run: Run, path: str) -> str:
    """The name of the agent that ran at this path."""
    iteration = run.history.at(path)
    config = config_of(iteration)
    race = iteration.drawn
    agents = {role.name: role.agent for role in config.roles} if config else {}
    agents |= {entrant.name: entrant.agent for entrant in race.entrants} if race else {}
    return agents.get(path.rpartition("/")[2]) or run.default_agents.get(path, "unknown")
