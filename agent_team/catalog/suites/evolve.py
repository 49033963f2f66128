"""Tasks in OpenEvolve's layout, which ShinkaEvolve and SkyDiscover nearly share."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import yaml

from agent_team.catalog.evolve_layout import (
    EvolveFolder,
    evolve_folders,
    is_evolve_folder,
    read_evolve_folder,
)
from agent_team.catalog.importer import TEMPLATES, Suite, TaskFolder, no_such_task, render
from agent_team.catalog.packages import outside_imports, package_name, packages_for, read_requirements
from agent_team.catalog.suites import algotune
from agent_team.catalog.templates.evolve_eval import fixed_parts
from agent_team.catalog.upstream import Upstream, fetched
from agent_team.errors import UsageError
from agent_team.machine.files import clean_bytes, read_text, walk
from agent_team.scaffold.project import anchored
from agent_team.task.paths import is_cache
from agent_team.units import some

# Earlier results, and the pages that discuss them, would hand agents a solution.
_RESULTS = re.compile(r"(.*/)?(best_[^/]*|\w*_output|outputs|checkpoints|results(_\w+)?|README[^/]*)(/.*)?")
_LEFT_OUT = re.compile(r"(.*/)?(\.git\w*|\.env(\.[^/]*)?|venv)(/.*)?|eat/.*")
# evolve_host.py provides these modules, so their packages need not be installed.
_STOOD_IN_FOR = ("openevolve.evaluation_result", "skydiscover.evaluation.evaluation_result")
_PROGRAMS = {".rs": "cargo", ".r": "Rscript", ".go": "go", ".jl": "julia", ".f90": "gfortran", ".cpp": "g++"}
# A short script solves these examples.
_SMOKE_TESTS = (
    "circle_packing",
    "circle_packing_with_artifacts",
    "claude_code_quickstart",
    "function_minimization",
    "k_module_problem",
)
_MAX_BYTES = 500 * 2**20
_SPARE_SECONDS = 60  # the eval script enforces the evaluator's limit, and EAT must not end it first


def write_folder_task(upstream: Upstream, task: TaskFolder, *, smoke_test: bool = False) -> None:
    """Write the task that lies in `upstream.root`."""
    folder = read_evolve_folder(upstream.root)
    program = read_text(folder.root / folder.program)
    try:
        fixed = fixed_parts(program)
    except ValueError as error:
        raise UsageError(f"{folder.root / folder.program}: {error}.") from None
    _copy_files(folder, task)
    task.write(folder.program, program)
    has_blocks = len(fixed) > 1
    if not has_blocks:
        task.warnings.append(f"{folder.program} marks no EVOLVE-BLOCK, so all of it may change.")
    if not folder.goal:
        task.warnings.append("Its config states no goal. Add to eat/task.md what agents need to know.")

    evaluator = folder.root / folder.evaluator
    if folder.protocol == "function" and "combined_score" not in read_text(evaluator):
        task.warnings.append(
            f"{folder.evaluator} names no combined_score. Without one, the score is the mean of its numbers, so a "
            "time or an error among them counts as a gain when it grows. If it has such a number, add a combined_score."
        )
    imports = outside_imports([evaluator, folder.root / folder.program], [folder.root, evaluator.parent])
    algotune_tasks = _add_algotune_tasks(upstream, imports, task)
    settings = {
        "program": folder.program,
        "evaluator": folder.evaluator,
        "protocol": folder.protocol,
        "timeout": folder.timeout,
        "features": folder.features,
        "algotune_tasks": algotune_tasks,
        "fixed": fixed if has_blocks else None,
    }
    config: dict[str, object] = {"editable": [anchored(folder.program)], "allow_zero_baseline": True}
    if folder.timeout:
        config["eval_timeout"] = f"{folder.timeout + _SPARE_SECONDS:.0f}s"
    task.write("eat/evolve.json", json.dumps(settings, indent=2) + "\n")
    task.write("eat/config.yaml", yaml.safe_dump(config, sort_keys=False))
    task.write("eat/eval.sh", render("python_eval.sh.j2", script="evolve_eval.py"))
    for name in ("evolve_eval.py", "evolve_host.py"):
        task.write(f"eat/{name}", (TEMPLATES / name).read_bytes())
    task.write("eat/task.md", render("evolve_task.md.j2", folder=folder, has_blocks=has_blocks))
    program_needed = _PROGRAMS.get(Path(folder.program).suffix.lower())
    task.describe(
        f"{folder.root.name}, from {upstream.origin}",
        score="the evaluator's combined_score",
        packages=_packages(folder, imports, task),
        programs=[program_needed] if program_needed else [],
        smoke_test=smoke_test,
    )
    task.credit(upstream, f"the folder {folder.root.name}")
    task.warnings.append(
        f"{folder.evaluator} is the upstream project's, and may run the candidate in its own process. A candidate "
        "can then change its own score, so read the diff before you trust a gain. eat/task.md has the details."
    )


def _copy_files(folder: EvolveFolder, task: TaskFolder) -> None:
    named = read_text(folder.root / folder.evaluator)
    results = set()
    size = 0
    for name, entry in walk(folder.root):
        if not entry.is_file() or is_cache(name) or _LEFT_OUT.fullmatch(name):
            continue
        result = _RESULTS.fullmatch(name)
        if result and not re.search(rf"[\"'/]{re.escape(result[2])}[\"'/]", named):
            results.add(f"{result[1] or ''}{result[2]}")
            continue
        file = Path(entry.path)
        if not file.resolve().is_relative_to(folder.root):
            raise UsageError(f"{file} links out of {folder.root}. Put the file itself there.")
        size += entry.stat().st_size
        if size > _MAX_BYTES:
            raise UsageError(f"{folder.root} holds over {_MAX_BYTES // 2**20} MiB. Move its bulk elsewhere.")
        task.copy(file, name)
        if file.suffix in (".py", ".yaml"):
            task.write(name, clean_bytes(file.read_bytes()))
    if results:
        task.warnings.append(f"Left out, as they may give a solution away: {some(sorted(results))}.")


def _packages(folder: EvolveFolder, imports: set[str], task: TaskFolder) -> list[str]:
    evaluator_folder = (folder.root / folder.evaluator).parent
    listed = read_requirements(folder.root / "requirements.txt")
    listed |= read_requirements(evaluator_folder / "requirements.txt")
    needed = {name for name in imports if name not in _STOOD_IN_FOR and not name.startswith(algotune.PACKAGE)}
    known, unknown = packages_for(needed)
    if unknown := [name for name in unknown if package_name(name) not in listed]:
        task.warnings.append(f"No package is known for the import of {some(unknown)}. Install it in .venv.")
    if (evaluator_folder / "Dockerfile").is_file():
        task.warnings.append(
            "The evaluator's Dockerfile is not used. If it fetches data, fetch that yourself."
        )
    return [*listed.values(), *(name for name in known if package_name(name) not in listed)]


def _add_algotune_tasks(upstream: Upstream, imports: set[str], task: TaskFolder) -> list[str]:
    """OpenEvolve's AlgoTune examples import their reference from a clone of AlgoTune."""
    parts = (name.split(".") for name in sorted(imports))
    names = [part[1] for part in parts if part[0] == algotune.PACKAGE and len(part) == 3]
    if not names:
        return []
    beside = (folder / "AlgoTune" for folder in upstream.root.parents)
    clone = next((str(folder) for folder in beside if (folder / algotune.PACKAGE).is_dir()), algotune.URL)
    with fetched(clone, advice="Clone it yourself, as AlgoTune in any folder above this task.") as files:
        for name in names:
            imports |= outside_imports([algotune.add_reference(files, name, task)], [])
        for licence in files.licence_files():
            task.copy(licence, f"{algotune.PACKAGE}/{licence.name}")
    return names


def _writer(suite: str, below: str) -> Callable[[Upstream, str, TaskFolder], None]:
    def write(upstream: Upstream, name: str, task: TaskFolder) -> None:
        examples = upstream.root / below
        if ".." in name.split("/") or not is_evolve_folder(examples / name):
            raise no_such_task(suite, name, evolve_folders(examples))
        folder = examples / name
        write_folder_task(Upstream.at(folder, upstream.origin), task, smoke_test=folder.name in _SMOKE_TESTS)

    return write


SUITES = [
    Suite(
        name="openevolve",
        usage="openevolve/EXAMPLE",
        description="OpenEvolve's examples, AlphaEvolve's mathematical problems among them.",
        url="https://github.com/algorithmicsuperintelligence/openevolve",
        write=_writer("OpenEvolve", "examples"),
    ),
    Suite(
        name="shinka",
        usage="shinka/EXAMPLE",
        description="ShinkaEvolve's examples.",
        url="https://github.com/SakanaAI/ShinkaEvolve",
        write=_writer("ShinkaEvolve", "examples"),
    ),
    Suite(
        name="skydiscover",
        usage="skydiscover/GROUP/NAME",
        description="SkyDiscover's benchmarks in mathematics and systems.",
        url="https://github.com/skydiscover-ai/skydiscover",
        write=_writer("SkyDiscover", "benchmarks"),
    ),
]
