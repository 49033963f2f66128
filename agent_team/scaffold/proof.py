"""Shows, by deleting the work in a copy, that doing so can't win. Refuses the task if it can."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Protocol

from agent_team.errors import UsageError
from agent_team.scaffold.advice import usual_check
from agent_team.scaffold.draft import InitRequest, listing
from agent_team.scaffold.hotspots import Function, Profile, emptied, stubbed, without_loops
from agent_team.scaffold.inputs import Inputs
from agent_team.scaffold.mentions import parse_python, strings_in
from agent_team.scaffold.outputs import Reading, holds_a_result
from agent_team.scaffold.project import Project
from agent_team.scaffold.protection import Protection
from agent_team.scaffold.runtime.settings import STDOUT, Settings

_PRINT_A_RESULT = "Make the command print its result or a checksum of it, or write it to a file"
_MAIN_PART_OF_WORK = 0.5
# Deleting a function that takes a tenth of the time, the least that is tried, gains more than this.
_REAL_GAIN = 1.08
_MAX_STUBBED_FILES = 3

Edits = Mapping[str, str]
"""New texts, by path."""


class Trials(Protocol):
    """Runs the drafted task on an edited program."""

    def gain(self, edits: Edits) -> float | None:
        """Its speed-up: 0 if the eval or a guard refuses it, and None if it does not build."""

    def check_passes(self, edits: Edits) -> bool:
        """The check alone, without a run of the command before it."""


@dataclass(frozen=True)
class Proof:
    """The deletions to try on one task, and what follows from them."""

    project: Project
    request: InitRequest
    task: Settings
    readings: Mapping[str, Reading]
    profile: Profile
    inputs: Inputs
    protection: Protection
    trials: Trials

    def run(self) -> list[str]:
        """Raises UsageError if deleting the work wins. Returns warnings of what stays unproven."""
        code = self.protection.code
        busiest = self.profile.busiest(self.project, code)
        if not self._has_result():
            self._require_a_check()
        elif not busiest and not self.protection.open_scripts and self.trials.gain(self._all_emptied(code)):
            raise self._refusal(listing(code))
        unneeded: list[Function] = []
        for function in busiest:
            if self._can_be_skipped(function):
                unneeded.append(function)
            # Start-up and imports are left out of the whole: they would hide a short benchmark's work.
            if unneeded and self.profile.share(unneeded) >= _MAIN_PART_OF_WORK * self.profile.share(busiest):
                raise self._refusal(listing(map(str, unneeded)))
        if unneeded:
            return [
                f"The eval passes without the work of {listing(map(str, unneeded))}, "
                f"{self.profile.share(unneeded):.0%} of the time. Agents will delete it. If it matters, "
                "print its result or test it."
            ]
        if not busiest and not self._stubs_lose():
            return [
                "No function that takes the time could be deleted on its own as a test. "
                "Make sure that the output or the check depends on all of the slow part."
            ]
        return []

    def _can_be_skipped(self, function: Function) -> bool:
        text = self.project.text(function.path)
        versions = (emptied(function.path, text, function), without_loops(text, function, self.profile))
        gains = (self.trials.gain({function.path: version}) for version in versions if version)
        return any(gain and gain > _REAL_GAIN for gain in gains)

    def _stubs_lose(self) -> bool:
        """Try stubs of code that can't be profiled. False if no version without its work can be built."""
        paths = self.protection.code & self.inputs.timed or self.protection.code
        largest = sorted(
            paths, key=lambda path: (path.endswith((".h", ".hpp")), -len(self.project.text(path)))
        )
        stubs = {path: stubbed(path, self.project.text(path)) for path in largest}
        changed = [path for path in largest if stubs[path] != self.project.text(path)]
        is_shown = False
        for path in changed[:_MAX_STUBBED_FILES]:
            gain = self.trials.gain({path: stubs[path]})
            # Nothing shows that these functions take any time, so the gain must be beyond a busy machine's noise.
            if gain and gain > 1 / (1 - _MAIN_PART_OF_WORK):
                raise self._refusal(f"the functions of {path}")
            is_shown |= gain == 0
        return is_shown

    def _all_emptied(self, paths: Collection[str]) -> Edits:
        return {path: emptied(path, self.project.text(path)) for path in paths}

    def _refusal(self, where: str) -> UsageError:
        passes = ["the output is the same"] if self.task["compare"] else []
        passes += ["the check still passes"] if self.request.check else []
        fix = f"{_PRINT_A_RESULT}, or test" if self.request.compare else "Test"
        return UsageError(
            f"Deleting the work would win: with the code in {where} deleted, {' and '.join(passes) or 'it scores'}. "
            f"{fix} that code with --check. If nothing needs it, delete it yourself first."
        )

    def _has_result(self) -> bool:
        if self.task["watched"]:
            return True  # a guard holds a printed result
        texts = {path: self.project.text(path) for path in self.inputs.timed if self.project.is_source(path)}
        if self.task["reader"] == "pytest_durations" and not self.request.check:
            return any(re.search(r"^\s+assert ", text, re.MULTILINE) for text in texts.values())
        stdout = self.readings.get(STDOUT)
        if stdout and stdout.unsteady and not self.request.check:
            return False
        literals = [self.request.command or ""]
        for path, text in texts.items():
            tree = parse_python(text) if path.endswith(".py") else None
            literals += strings_in(tree) if tree else [re.sub(r"\\[nt]|%[\d.]*\w", " ", text)]
        code = "\n".join(texts.values())
        return any(holds_a_result(reading, "\n".join(literals), code) for reading in self.readings.values())

    def _require_a_check(self) -> None:
        why, fix = self._why_no_result()
        refusal = f"There is nothing to compare with the original, so deleting the work would win: {why}"
        if not self.request.check:
            raise UsageError(
                f"{refusal}. {fix}, or pass --check with a command that tests it, like "
                f"'{usual_check(self.project)}'."
            )
        if self.task["check_every_run"]:
            return  # it checks what the command wrote
        code = self.protection.code
        if scripts := self.protection.open_scripts:
            raise UsageError(
                f"{refusal}, and the check can pass while {listing(scripts)} skips its work. "
                f"{fix}, or move the work into a module that the script imports and the check tests."
            )
        ranked = [path for path, _ in self.profile.by_file().most_common() if path in code]
        busiest = set(ranked[:1]) or code
        if self.trials.check_passes(self._all_emptied(busiest)):
            raise UsageError(
                f"{refusal}, and the check still passes with the code in {listing(busiest)} deleted. "
                f"{fix}, or make the check test that code."
            )

    def _why_no_result(self) -> tuple[str, str]:
        """The cause and its fix."""
        if not self.request.compare:
            return "--no-compare is set", "Leave that out"
        if self.task["reader"]:
            return "the benchmark reports only times", _PRINT_A_RESULT
        stdout = self.readings[STDOUT]
        if stdout.unsteady:
            return (
                f"its output differs from run to run ({stdout.unsteady})",
                "Fix its random seeds and give printed times a unit, as in 0.31 s",
            )
        if stdout.templates:
            return "it prints only timing and fixed text", _PRINT_A_RESULT
        return f"it prints {'only fixed text' if stdout.rest.strip() else 'nothing'}", _PRINT_A_RESULT
