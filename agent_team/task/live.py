"""Telling a task whose score comes from a live game or service from one whose score comes from the commit."""

import re
from collections.abc import Mapping

from agent_team.machine.files import clean_text

_GAME_HOOKS = ("pre_team.sh", "snapshot.sh", "done.sh")
_PROGRAM = re.compile(r"[\w./-]+\.(?:py|js|mjs|ts|rb|jar|sh)\b")
_LOOPBACK = re.compile(r"\b(localhost|127\.0\.0\.1)\b")


def live_score_notice(scripts: Mapping[str, bytes], live_score: bool | None) -> str | None:
    """The warning for the launch, if any. `scripts` are the task's, by name, and `live_score` is its setting."""
    consequence = (
        "EAT compares commits by running the eval on each, several times, so such a score can't tell which "
        "candidate is better: verdicts, the best and the verified gain say nothing about the code, and an eval "
        "that advances the game does so on every run. The game's progress is in the eval's own output, "
        "`iter_N/official_eval.txt` in the run's log."
    )
    if live_score:
        return f"This task's score depends on a live game, and not on the commit. {consequence}"
    if live_score is None and (evidence := _evidence(scripts)):
        return (
            f"This task's score seems to depend on a live game or server, and not on the commit: {evidence}. "
            f"{consequence} If the score does depend on the commit alone, set `live_score: false`."
        )
    return None


def _evidence(scripts: Mapping[str, bytes]) -> str | None:
    texts = {name: re.sub(r"(?m)^\s*#.*", "", clean_text(script)) for name, script in scripts.items()}
    evaluation = texts.get("eval.sh", "")
    for hook in filter(texts.__contains__, _GAME_HOOKS):
        if shared := _programs(texts[hook]) & _programs(evaluation):
            return f"{hook} and the eval both call {min(shared)}"
    if "pre_team.sh" in texts and _LOOPBACK.search(evaluation):
        return "it has a pre_team.sh, and the eval talks to a server on this machine"
    if "pre_team.sh" in texts and "snapshot.sh" in texts:
        return "pre_team.sh starts something whose state snapshot.sh saves"
    return None


def _programs(script: str) -> set[str]:
    names = {path.rpartition("/")[2] for path in _PROGRAM.findall(script)}
    return names - {"env.sh", "build.sh", "eval.sh"}
