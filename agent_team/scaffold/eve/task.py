"""The task files for an application."""

import json
import posixpath
from pathlib import Path

import yaml

from agent_team.errors import UsageError
from agent_team.scaffold.draft import TEMPLATES, Draft, InitRequest, listing, render
from agent_team.scaffold.eve.application import Application
from agent_team.scaffold.eve.guidance import collect_instructions
from agent_team.scaffold.eve.loop_settings import (
    ensemble_settings,
    run_command,
    sampling_warnings,
    wandb_project,
)
from agent_team.scaffold.eve.steps import Steps, collect_steps
from agent_team.scaffold.project import Project, anchored, matching
from agent_team.scaffold.rules import Rules
from agent_team.task.config import parse_config

_STATEMENTS = ("README.md", "problem/problem.md")


def eve_draft(
    application: Application,
    project: Project,
    solver: Path,
    request: InitRequest,
    asked: Rules,
    link: tuple[str, ...],
) -> Draft:
    folder = solver.relative_to(project.root).as_posix()
    program = project.tracked if project.repo else project.untracked
    steps = collect_steps(application, project.root, program, project.root / project.folder, solver)
    instructions = collect_instructions(application, folder, request.guidance)
    has_guidance = any(name.startswith("guidance/") for name in instructions.files)
    if has_guidance and (project.root / "eat/guidance").exists() and not request.force:
        raise UsageError("There is already an eat/guidance/. Pass --force to replace it.")

    editable = [*_editable(application, solver, folder), *asked.editable]
    ensemble = ensemble_settings(application.settings)
    if instructions.variants:
        ensemble["variants"] = instructions.variants
    config = {
        "editable": editable,
        "protect": [*map(anchored, sorted(matching(editable, steps.scripts))), *asked.protect],
        "link": list(link),
        "allow_zero_baseline": True,
        "ensemble": ensemble,
        "wandb": wandb_project(application.settings),
    }
    statements = [posixpath.normpath(f"{folder}/{name}") for name in _STATEMENTS if (solver / name).is_file()]
    goal = render(
        "eve_task.md.j2",
        name=application.name,
        goal=request.goal,
        statements=statements,
        scripts=steps.scripts,
        rubrics=steps.rubrics,
        expression=_expression(application),
        notes=sorted(f"eat/{name}" for name in instructions.files if name.startswith("notes/")),
    )
    files = {
        **steps.files,
        **instructions.files,
        "task.md": goal,
        "eval.sh": (TEMPLATES / "eve_eval.sh").read_bytes(),
        "eve.py": (TEMPLATES / "eve.py").read_bytes(),
        "eve_card.py": (TEMPLATES / "eve_card.py").read_bytes(),
        "eve.json": _eval_settings(application, folder, steps),
        "config.yaml": _config_text(config, application),
    }
    warnings = [*steps.warnings, *instructions.warnings, *_warnings(application, project, solver)]
    notes = _notes(application, steps, has_goal=bool(request.goal or statements))
    return Draft(files, tuple(sorted(program)), link, tuple(notes), tuple(warnings))


def _editable(application: Application, solver: Path, folder: str) -> list[str]:
    patterns = []
    for path in (*application.files, *application.folders):
        full = posixpath.normpath(posixpath.join(folder, path))
        is_folder = path in application.folders and not (solver / path).is_file()
        patterns.append("*" if full == "." else anchored(full) + ("/" if is_folder else ""))
    return patterns


def _config_text(config: dict[str, object], application: Application) -> bytes:
    settings = {key: value for key, value in config.items() if value}
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, width=110)
    parse_config(text, f"{application.settings.file}, as eat/config.yaml")
    return text.encode()


def _expression(application: Application) -> str | None:
    """The Python expression that makes one number of a score card."""
    key = "evaluation.scalar_score_expression"
    if not (text := application.settings.text(key)):
        return None
    expression = " ".join(text.split())
    try:
        compile(expression, key, "eval")
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{application.settings.file}: `{key}` is no Python expression: {error}.") from None
    return expression


def _eval_settings(application: Application, folder: str, steps: Steps) -> bytes:
    settings = {
        "solver": folder,
        "steps": steps.listed,
        "expression": _expression(application),
        "failure_score": application.settings.number("evaluation.failure_score.score"),
        "judge_model": None,
    }
    return json.dumps(settings, indent=2).encode() + b"\n"


def _warnings(application: Application, project: Project, solver: Path) -> list[str]:
    warnings = sampling_warnings(application.settings)
    if application.left:
        warnings.append(f"Not carried over, as a task has no such settings: {', '.join(application.left)}.")
    if absent := [
        path for path in (*application.files, *application.folders) if not (solver / path).exists()
    ]:
        warnings.append(f"These editable paths do not exist yet: {listing(absent)}.")
    if stale := [path for path in project.uncommitted if (project.root / path).is_relative_to(solver)]:
        warnings.append(
            f"A run uses only what is committed. Commit these, if it needs them: {listing(stale)}."
        )
    return warnings


def _notes(application: Application, steps: Steps, *, has_goal: bool) -> list[str]:
    notes = []
    if not has_goal:
        notes.append(
            "An application has no statement of its goal. Add to eat/task.md what agents need to know."
        )
    if steps.rubrics:
        notes.append(
            "A model judges each candidate, so evals need ANTHROPIC_API_KEY and are paid from the budget. "
            "`judge_model` in eat/eve.json chooses it."
        )
    if command := run_command(application.settings):
        notes.append(f"The experiment's own loop is: {command}")
    return notes
