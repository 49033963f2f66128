"""Drafts the task for a benchmark's command, from trial runs in a copy."""

import posixpath
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from agent_team.errors import UsageError
from agent_team.scaffold import advice
from agent_team.scaffold.builds import find_builds, meson_sites, missing_extensions
from agent_team.scaffold.deletions import Deletions, Scored, run_eval
from agent_team.scaffold.draft import Draft, InitRequest, build_script, listing
from agent_team.scaffold.hotspots import Profile
from agent_team.scaffold.inputs import find_inputs, first_settings, unwritten
from agent_team.scaffold.labels import as_value, labelled
from agent_team.scaffold.limits import parse_limit, require_kept
from agent_team.scaffold.mentions import Mentions
from agent_team.scaffold.observation import Observation, observe, typical
from agent_team.scaffold.outputs import Reading, read_output
from agent_team.scaffold.project import Project
from agent_team.scaffold.proof import Proof
from agent_team.scaffold.protection import Protection, protect
from agent_team.scaffold.rules import Rules
from agent_team.scaffold.runtime.benchmark import metric_name
from agent_team.scaffold.runtime.commands import Finished
from agent_team.scaffold.runtime.main import modules, speed_up
from agent_team.scaffold.runtime.results import count_passed, digest
from agent_team.scaffold.runtime.settings import STDOUT, WALL, Failed
from agent_team.scaffold.scoring import (
    Scoring,
    names_in,
    recognise,
    score_harness,
    score_label,
    score_printed,
    score_wall,
)
from agent_team.scaffold.speed_files import PREBUILD, frozen_original, scorer_files, settings_files
from agent_team.scaffold.trial import Trial, tail
from agent_team.units import show_duration

_RUNS = 3
_LONG_SECONDS = 20  # a command that takes longer is tried only twice


class SpeedTask:
    """Runs the trials in order. Each fills in more of `task`, which becomes eat/measure.json."""

    def __init__(
        self, project: Project, request: InitRequest, asked: Rules, link: Collection[str], scratch: Path
    ) -> None:
        self.project = project
        self.request = request
        self.asked = asked
        self.command = request.command or ""
        self.limits = [parse_limit(text) for text in request.guards]
        self.mentions = Mentions(project)
        self.eat: dict[str, bytes] = {}
        own_build = project.root / "eat" / "build.sh"
        if request.build:
            self.builds = [request.build]
        elif own_build.is_file():
            self.builds = []
            self.eat["build.sh"] = own_build.read_bytes()
        else:
            self.builds = find_builds(project, self.command)
        self.build = next(iter(self.builds), "")
        build_text = self.build or project.text("eat/build.sh")
        self.inputs = find_inputs(project, self.mentions, request, build_text, asked, link)
        self.files = set(self.inputs.files)
        self.task = first_settings(project, self.mentions, request, self.inputs)
        self.task["search_paths"]["PYTHONPATH"][:0] = meson_sites(project, build_text)
        self.trial = Trial(project, scratch, self.task)
        self.written: set[str] = set()

    def draft(self, say: Callable[[str], None]) -> Draft:
        self._build(say)
        say("Running the command in a copy, to see what it reads, writes and prints.")
        first, profile = self._explore(say)
        scoring, runs = self._choose_score(first)
        readings = self._choose_comparison(scoring, runs)
        seconds = min(run.done.seconds for run in runs)
        step_limit = 30 + 10 * (seconds + self._try_check(runs[-1], say))
        protection = protect(
            self.project, self.mentions, self.inputs, self.asked, self.task, scoring, profile
        )
        self.task["pinned"] = protection.pinned
        self.task["kept"] = protection.kept

        say("Trying the eval.")
        baseline = self._try_eval(scoring, protection.rules)
        warnings = list(scoring.warnings)
        if not scoring.is_value:
            say("Trying it with the program's work deleted.")
            expected = runs[0].results(self.task)
            cases = self.task["cases"]
            best = max(
                1 if self.task["reader"] else baseline.score,
                *(speed_up(cases, run.times(self.task)[0], cases) for run in runs),
            )
            trials = Deletions(
                self.trial, self.eat, expected, baseline.metrics, best, self.limits, step_limit
            )
            proof = Proof(
                self.project, self.request, self.task, readings, profile, self.inputs, protection, trials
            )
            warnings += proof.run()
        warnings += self._warnings(scoring, protection, readings, seconds)
        notes = [f"The command takes {show_duration(seconds)}.", *scoring.notes]
        if self.build and not self.request.build:
            notes.append(f"It is built, untimed, by `{self.build}`. --build replaces that.")
        notes += advice.comparison_notes(self.task)
        notes += advice.path_notes(self.task, protection.code, protection.fixed)
        files = tuple(sorted(self.files))
        return Draft(self.eat, files, tuple(self.task["link"]), tuple(notes), tuple(warnings))

    def _build(self, say: Callable[[str], None]) -> None:
        """Fill the copy and build it, with the first of the possible builds that works."""
        failures = []
        for build in self.builds or [""]:
            self.trial.fill(self.files)
            if build:
                self.build = build
                self.eat["build.sh"] = build_script(self.project, build)
            if "build.sh" not in self.eat:
                break
            say(f"Building a copy with `{build or 'eat/build.sh'}`.")
            self.trial.write({"eat/build.sh": self.eat["build.sh"]})
            done = self.trial.run("bash eat/build.sh", folder=".")
            if not done.code:
                self.builds = [build]
                break
            failures.append((build or "eat/build.sh", done))
        else:
            guessed = self.build and not self.request.build
            hint = "That build was a guess: pass your own with --build, or `--build true` for none. "
            self._must_pass(*failures[-1], hint if guessed else "")
        present = self.trial.present() | set(self.task["link"])
        if missing := missing_extensions(self.project, self.inputs.timed, present):
            raise UsageError(
                f"You have the compiled {listing(missing)}, but a clean copy lacks it, so the eval might time a "
                "slow fallback. Pass the command that makes it with --build. Or use it as it is with --link; "
                "then agents can't improve it."
            )
        self.trial.save()

    def _must_pass(self, command: str, done: Finished, hint: str = "") -> Finished:
        if not done.code:
            return done
        message = f"`{command}` exited with {done.code} in a clean copy of the project:\n{tail(done)}\n{hint}"
        if b"command not found" in done.stderr:
            message += "Activate the environment that has this program, or use its name here (python3?). "
        if b"Read-only file system" in done.stderr + done.stdout:
            message += "It may write only to the copy, and not to your own folder or Python environment. "
        left_out = (self.project.untracked | self.project.ignored) - self.files - set(self.task["link"])
        if absent := {path for path in left_out if not re.search(r"cache_*(/|$)", path)}:
            message += (
                f"The copy lacks {listing(absent)}. If it needs one, name it with --protect (to commit "
                "it) or --link (to keep it out of git), or pass the --build command that makes it. "
            )
        elif done.code == 127 and "build.sh" not in self.eat:
            message += "If it must be built first, pass that command with --build. "
        raise UsageError(message + "It must succeed before anything can be scored.")

    def _explore(self, say: Callable[[str], None]) -> tuple[Observation, Profile]:
        """Run once to find the files that the command writes. Those are not inputs to bring along."""
        done, profile = self.trial.run_sampled(self.command)
        self._must_pass(self.command, done)
        first = Observation(done, self.trial.results(), self.trial.scratch / "none", self.trial.copy)
        self.written = self.trial.written()
        self.task["output_folders"] = sorted({posixpath.dirname(name) for name in first.files} - {""})
        files = self.files - (self.written - self.project.tracked)
        environments = self.project.environments
        link = [path for path in self.task["link"] if path in environments]
        for path in (path for path in self.task["link"] if path not in environments):
            link += unwritten(self.project, path, self.written)
        if files != self.files or sorted(link) != sorted(self.task["link"]):
            self.files = files
            self.task["link"] = link
            self._build(say)
        self.task["modules"] = sorted(modules(self.task, self.trial.copy))
        return first, profile

    def _observe(self, count: int) -> list[Observation]:
        runs = []
        for number in range(count):
            self.trial.restore()
            runs.append(observe(self.trial, str(number)))
            self._must_pass(self.command, runs[-1].done)
        return runs

    def _choose_score(self, first: Observation) -> tuple[Scoring, list[Observation]]:
        request = self.request
        names = names_in(self.project, self.inputs.scripts)
        scoring = None
        runs = [first]
        if request.metric not in (None, WALL):
            scoring = score_label(request, request.metric or "", [first.done.text], first.done.seconds)
        elif not request.metric and (reader := recognise(self.command, first.done.text)):
            self.task["reader"] = reader
            runs = self._observe(2 if first.files else 1)
            scoring = score_harness(request, reader, typical(self.task, runs)[0], names)
            self.task["reader"] = reader if scoring else ""
        if not self.task["reader"] and not (scoring and scoring.is_value):
            runs = self._observe(2 if first.done.seconds > _LONG_SECONDS else _RUNS)
        texts = [run.done.text for run in (first, *runs)]
        wall = max(run.done.seconds for run in (first, *runs))
        if not scoring:
            scoring = score_wall(request) if request.metric else score_printed(request, texts, wall, names)
        self.task["figures"] = dict(scoring.figures)
        for limit in (limit for limit in self.limits if limit.is_printed):
            self.task["watched"][limit.metric] = as_value(
                labelled(limit.label, texts, wall, "--guard"), texts[0]
            )
        try:
            times, clocks = typical(self.task, runs)
        except Failed as error:
            raise UsageError(f"The score can't be read in every run. {error}") from None
        self.task["cases"] = {name: times[name] for name in scoring.cases}
        self.task["has_other_cases"] = len(times) > len(scoring.cases)
        is_reported = self.task["reader"] or (scoring.figures and not scoring.is_value)
        if is_reported and request.outside_clock:
            self.task["clocks"] = clocks
        if self.task["reader"] and self.task["has_other_cases"]:
            self._time_chosen_cases()
        return scoring, runs

    def _time_chosen_cases(self) -> None:
        """The eval asks the harness for these cases only, which changes how long the command takes."""
        self.trial.restore()
        run = observe(self.trial, "chosen", list(self.task["cases"]))
        times, clocks = run.times(self.task)
        if run.done.code or not times.keys() >= self.task["cases"].keys():
            self.task["has_other_cases"] = False  # it can't be told to, so it runs them all
        elif self.task["clocks"]:
            self.task["clocks"] = clocks

    def _choose_comparison(self, scoring: Scoring, runs: Sequence[Observation]) -> dict[str, Reading]:
        task = self.task
        sources = (path for path in self.inputs.timed if self.project.is_source(path))
        task["seeded"] = any("EAT_SEED" in text for text in (self.command, *map(self.project.text, sources)))
        if scoring.is_value or not self.request.compare:
            return {}
        outputs = [run.outputs(task) for run in runs]
        # A benchmark harness prints only timings and remarks, so its output is not compared.
        names = [name for name in outputs[0] if not (task["reader"] and name == STDOUT)]
        seconds = [run.done.seconds for run in runs]
        readings = {
            name: read_output([output[name] for output in outputs], seconds, task["tolerance"])
            for name in names
            if all(name in output for output in outputs)
        }
        task["compare"] = {
            name: reading.templates for name, reading in readings.items() if not reading.unsteady
        }
        if task["compare"] and not task["seeded"]:
            task["known"] = digest(runs[0].results(task))
        return readings

    def _try_check(self, last: Observation, say: Callable[[str], None]) -> float:
        """Run the check after the command. Returns its seconds."""
        check = self.task["check"]
        if not check:
            return 0
        say("Running the check.")
        done = self._must_pass(check, self.trial.run(check))
        self.task["tests"] = count_passed(done.text)
        if last.files:
            text = "\n".join([check, *map(self.project.text, self.mentions.named(check))])
            self.trial.restore()
            is_named = any(posixpath.basename(name) in text for name in last.files)
            self.task["check_every_run"] = is_named or bool(self.trial.run(check).code)
        return done.seconds

    def _try_eval(self, scoring: Scoring, rules: Rules) -> Scored:
        task = self.task
        self.eat |= scorer_files(task["reader"])
        if not scoring.is_value:
            self.eat["original.tar.gz"] = frozen_original(
                self.project, self.files, rules, task["link"], self.written
            )
        self._write_settings(scoring, rules)
        self.trial.restore()
        self.trial.write({f"eat/{name}": content for name, content in self.eat.items()})
        # With a new seed, to notice a program that reads it in a way that its text does not show.
        baseline = run_eval(self.trial, seed=2, checked=True)
        if not baseline.score:
            why = (
                "A score of 0 means incorrect, so it can't be the starting score."
                if baseline.metrics
                else "Its results must be the same on every run: fix its random seeds, and give times a unit."
            )
            raise UsageError(
                f"The unchanged program does not pass its own eval:\n{tail(baseline.done)}\n{why}"
            )
        require_kept(self.limits, baseline.metrics)
        if len(re.findall(rb"^KNOWN ", baseline.done.stdout, re.MULTILINE)) == 1 and not task["seeded"]:
            task["seeded"] = True
            task["known"] = ""
        # Keep the faster of two timings, since a disturbance only ever adds time.
        if task["reader"]:
            for name, seconds in task["cases"].items():
                task["cases"][name] = min(
                    seconds, baseline.metrics.get(f"time/{metric_name(name)}") or seconds
                )
        self._write_settings(scoring, rules)
        return baseline

    def _write_settings(self, scoring: Scoring, rules: Rules) -> None:
        task = self.task
        if task["seeded"] and task["compare"] and self.build:
            self.eat["build.sh"] = build_script(self.project, self.build, then=PREBUILD)
        task["prebuilt"] = bool(task["seeded"] and task["compare"]) and PREBUILD.encode() in self.eat.get(
            "build.sh", b""
        )
        self.eat |= settings_files(task, scoring, rules, self.limits, self.request.goal)

    def _warnings(
        self, scoring: Scoring, protection: Protection, readings: dict[str, Reading], seconds: float
    ) -> list[str]:
        warnings = advice.unsteady_warnings(readings)
        for script in sorted(protection.open_scripts):
            is_pinned = script in protection.pinned
            warnings.append(
                advice.open_measure(script)
                if scoring.is_value
                else advice.open_workload(script, is_pinned=is_pinned)
            )
        if scoring.is_value and not self.task["seeded"]:
            warnings.append(advice.seed_warning(self.project, self.inputs.timed))
        if scoring.cases == (WALL,) and seconds < 0.1:
            warnings.append("The command is so quick that start-up dominates its time. Give it more work.")
        return warnings + advice.uncommitted_warnings(self.project, self.files, self.inputs.used)
