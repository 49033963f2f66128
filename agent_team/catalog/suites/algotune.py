"""AlgoTune: make one numerical function faster than the library that it calls."""

import ast
import json
from pathlib import Path

from agent_team.catalog.importer import TEMPLATES, Suite, TaskFolder, no_such_task, render
from agent_team.catalog.packages import outside_imports, package_name, packages_for, read_requirements
from agent_team.catalog.upstream import Upstream
from agent_team.errors import UsageError
from agent_team.machine.files import read_text

URL = "https://github.com/oripress/AlgoTune"
PACKAGE = "AlgoTuneTasks"
_SIZES = "reports/generation.json"
# AlgoTune offers these, and more, to every solver.
_TOOLS = ("numpy", "scipy", "numba", "cython", "setuptools")
_CVXPY_SOLVERS = ("ecos", "highspy", "osqp", "scs")  # CVXPY loads these by name, so no import shows them
_PROBLEMS = 10
_CONFIG = f"""\
protect: [/{PACKAGE}/, /LICENSE*, /NOTICE]
profile: PATH="$PWD/.venv/bin:$PATH" python3 eat/algotune_profile.py
"""


def add_reference(upstream: Upstream, name: str, task: TaskFolder) -> Path:
    """Copy a task's module, with a small base class in place of the one that imports AlgoTune's whole agent."""
    tasks = upstream.root / PACKAGE
    known = [file.stem for file in tasks.glob("*/*.py") if file.stem == file.parent.name]
    if name not in known:
        raise no_such_task("AlgoTune", name, known)
    source = tasks / name / f"{name}.py"
    task.write(f"{PACKAGE}/__init__.py", "")
    task.write(f"{PACKAGE}/base.py", (TEMPLATES / "algotune_base.py").read_bytes())
    task.write(f"{PACKAGE}/{name}/{name}.py", read_text(source))
    return source


def write(upstream: Upstream, name: str, task: TaskFolder) -> None:
    reference = add_reference(upstream, name, task)
    source = read_text(reference)
    size = _size(upstream, name)
    task.write("solver.py", render("algotune_solver.py.j2", source=source, reference=_class_name(reference)))
    task.write("eat/algotune.json", json.dumps({"task": name, "n": size, "problems": _PROBLEMS}) + "\n")
    task.write("eat/config.yaml", _CONFIG)
    task.write("eat/eval.sh", render("python_eval.sh.j2", script="algotune_eval.py"))
    task.write("eat/build.sh", (TEMPLATES / "algotune_build.sh").read_bytes())
    for script in ("algotune_eval.py", "algotune_host.py", "algotune_profile.py"):
        task.write(f"eat/{script}", (TEMPLATES / script).read_bytes())
    imported, _ = packages_for(outside_imports([reference], []))
    packages = sorted({*_TOOLS, *imported, *(_CVXPY_SOLVERS if "cvxpy" in imported else ())})
    goal = render(
        "algotune_task.md.j2",
        name=name,
        description=read_text(reference.with_name("description.txt")).strip(),
        size=size,
        problems=_PROBLEMS,
        packages=packages,
    )
    task.write("eat/task.md", goal)
    task.describe(
        f"AlgoTune's {name}",
        score="the speed-up over the reference",
        packages=[*packages, *_pins(upstream, packages)],
    )
    task.credit(upstream, f"the task {name}")


def _size(upstream: Upstream, name: str) -> int:
    """The `n` at which AlgoTune runs the task."""
    try:
        return int(json.loads(read_text(upstream.root / _SIZES))[name]["n"])
    except (ValueError, LookupError, TypeError):
        raise UsageError(f"{upstream.root / _SIZES} gives no size `n` for {name}.") from None


def _class_name(reference: Path) -> str:
    try:
        tree = ast.parse(read_text(reference))
    except SyntaxError as error:
        raise UsageError(f"{reference} is not valid Python: {error}.") from None
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and "register_task" in " ".join(
            map(ast.unparse, node.decorator_list)
        ):
            return node.name
    raise UsageError(f"{reference} has no class with @register_task.")


def _pins(upstream: Upstream, packages: list[str]) -> list[str]:
    """AlgoTune's own versions, since the reference's speed depends on them. They lack wheels for newer Pythons."""
    pinned = read_requirements(upstream.root / "requirements.txt")
    lines = (pinned.get(package_name(package), "") for package in packages)
    return [f'{line}; python_version < "3.13"' for line in lines if line and ";" not in line]


SUITES = [
    Suite(
        name="algotune",
        usage="algotune/NAME",
        description="AlgoTune's 154 numerical functions, each to be made faster than its library.",
        url=URL,
        write=write,
    )
]
