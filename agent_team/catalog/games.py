"""The settings for a game that comes without a config.yaml, as the original EAT's games do."""

from dataclasses import dataclass

import yaml

from agent_team.catalog.manifest import Manifest

_WORK = ".work"


@dataclass(frozen=True)
class Game:
    """What a game keeps outside .work. Its authors had one working folder, and EAT has many checkouts."""

    state: tuple[str, ...] = ()
    """Folders that record the game, and that every agent and eval must share."""
    packages: tuple[str, ...] = ()
    """Folders that its set-up fills."""
    warning: str = ""

    @property
    def links(self) -> tuple[str, ...]:
        return (*self.state, *self.packages)

    def settings(self) -> str:
        config = {"live_score": True, "allow_zero_baseline": True, "writable": [_WORK, *self.state]}
        if self.links:
            config["link"] = [_WORK, *self.links]
        return yaml.safe_dump(config, sort_keys=False)


_KNOWN = {
    "eat-gym/chess": Game(state=("tasks/chess/arena",)),
    "eat-gym/minecraft": Game(
        packages=("tools/mc_arena/node_modules",),
        warning=(
            "Its eval saves and stops the server by its process id, which isolation hides. It then scores the last "
            "autosave, and later play may be lost. `isolation: off` in eat/config.yaml avoids that, but leaves "
            "agents unconfined."
        ),
    ),
}


def game_of(manifest: Manifest) -> Game | None:
    """None for a task that is no game."""
    return _KNOWN.get(manifest.task.name, Game()) if manifest.metadata.category == "game" else None
