"""EvE's initial guidance and its worker variants, with EvE's paths rewritten to those of a run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agent_team.errors import UsageError
from agent_team.machine.files import clean_text, read_text
from agent_team.scaffold.draft import listing
from agent_team.scaffold.eve.application import Application, Settings
from agent_team.scaffold.eve.steps import folder_files
from agent_team.task.guidance import LIMITS, read_folder

# These files are left out. They describe EvE's workspace and its check of edited paths, which EAT replaces.
_WORKSPACE_FILES = re.compile(r"(README|AGENTS|CLAUDE)\.md$|\.(claude|codex)/")
_MOVED = {
    "guidance/": "$EAT_GUIDANCE/",
    "guidance_examples/": "$EAT_RUN/guidance/",
    "solver_examples/": "$EAT_RUN/solvers/",
    "logs/optimize/": "$EAT_MEMORY/artifacts/",
    ".claude/agents/": "$EAT_GUIDANCE/agents/claude/",
    ".codex/agents/": "$EAT_GUIDANCE/agents/codex/",
    ".claude/skills/": "$EAT_GUIDANCE/skills/",
    ".codex/skills/": "$EAT_GUIDANCE/skills/",
    ".agents/skills/": "$EAT_GUIDANCE/skills/",
}
_TEXT = (".md", ".txt", ".toml", ".sh", ".py")


@dataclass
class Instructions:
    """The guidance, notes and prompt variants for an application's workers."""

    files: dict[str, bytes] = field(default_factory=dict)
    """By their names in eat/."""
    variants: list[dict[str, object]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def with_own_paths(text: str, solver: str, moved: Mapping[str, str] = _MOVED) -> str:
    """`solver` is the program's folder, from the repository's root."""
    places = {**moved, "solver/": f"{solver}/"}
    names = "|".join(map(re.escape, places))
    text = re.sub(rf"(?<![\w./$-])(?:\./)?({names})", lambda found: places[found[1]], text)
    return text.replace("`README.md`", "`eat/task.md`")


def collect_instructions(application: Application, solver: str, given_guidance: Path | None) -> Instructions:
    instructions = Instructions()
    settings = application.settings
    named = settings.text("optimizer.initial_guidance") or settings.text("optimizer.initial_optimizer")
    if given_guidance:
        _add_guidance(instructions, given_guidance.resolve(), f"--guidance {given_guidance}", solver)
    elif named:
        _add_guidance(instructions, _find(application, named), named, solver)
    for number, item in enumerate(settings.items("optimizer.workers.items"), 1):
        if not isinstance(item, dict):
            raise UsageError(f"{settings.file}: item {number} of `optimizer.workers.items` has no keys.")
        _add_worker(instructions, application, Settings(settings.file, item), number, solver)
    return instructions


def _find(application: Application, given: str) -> Path:
    if not (found := application.find(given)):
        raise UsageError(f"`optimizer` names {given}, which is in no folder above {application.file}.")
    return found


def _add_guidance(instructions: Instructions, folder: Path, shown: str, solver: str) -> None:
    files, refused = read_folder(folder)
    if not files:
        raise UsageError(f"{shown} is not a folder with documents or skills in it.")
    if refused:
        instructions.warnings.append(f"The guidance was copied without {listing(refused)}: {LIMITS}.")
    for name, file in files.items():
        instructions.files[f"guidance/{name}"] = _rewritten(name, file.content, solver)


def _add_worker(
    instructions: Instructions, application: Application, item: Settings, number: int, solver: str
) -> None:
    name = item.text("name") or f"variant_{number}"
    prompt = ""
    if given := item.text("prompt"):
        found = _find(application, given)
        prompt = read_text(found / "ENTRYPOINT.md" if found.is_dir() else found)
    weight = item.number("weight")
    instructions.variants.append(
        {
            "name": name,
            "weight": 1.0 if weight is None else weight,
            "prompt": with_own_paths(prompt, solver).strip(),
        }
    )
    fixed = folder_files(_find(application, given)) if (given := item.text("immutable")) else {}
    for path, content in fixed.items():
        if _WORKSPACE_FILES.match(path):
            continue
        content = _rewritten(path, content, solver)
        shared = instructions.files.get(f"notes/{path}", content) == content
        instructions.files[f"notes/{path}" if shared else f"notes/variant_{number}/{path}"] = content


def _rewritten(name: str, content: bytes, solver: str) -> bytes:
    if not name.lower().endswith(_TEXT):
        return content
    # A script would not expand the variables in the other paths, and may use those words for something else.
    moved = {} if name.endswith((".py", ".sh")) else _MOVED
    return with_own_paths(clean_text(content), solver, moved).encode()
