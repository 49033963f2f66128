"""Which packages some Python files need, from their imports."""

import ast
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from agent_team.machine.files import read_text

# Only these imports are installed without a requirements file. On PyPI, any other name may belong to a stranger.
_SAME_NAME = (
    "click cryptography cvxpy cython hdbscan jax lxml matplotlib mpmath networkx numba numpy optax ortools "
    "pandas psutil requests scipy sympy threadpoolctl torch tqdm triton"
)
_PACKAGES = {name: name for name in _SAME_NAME.split()} | {
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "faiss": "faiss-cpu",
    "openevolve": "openevolve",
    "ot": "pot",
    "pysat": "python-sat",
    "pywt": "PyWavelets",
    "shinka": "shinka-evolve",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


def outside_imports(files: Iterable[Path], folders: Iterable[Path]) -> set[str]:
    """The dotted names that the files import from elsewhere. Imports of modules in `folders` are followed."""
    folders = list(folders)
    waiting = list(files)
    seen = set()
    found = set()
    while waiting:
        file = waiting.pop()
        if file in seen or file.suffix != ".py":
            continue
        seen.add(file)
        for name in _imports(file):
            top = name.partition(".")[0]
            if local := _local_files(top, folders):
                waiting += local
            elif top not in sys.stdlib_module_names:
                found.add(name)
    return found


def packages_for(imports: Iterable[str]) -> tuple[list[str], list[str]]:
    """The packages that provide these imports, and the imports for which none is known."""
    names = sorted({name.partition(".")[0] for name in imports})
    known = [_PACKAGES[name] for name in names if name in _PACKAGES]
    return known, [name for name in names if name not in _PACKAGES]


def read_requirements(file: Path) -> dict[str, str]:
    """Each line that asks for a package, by the package's name. Options, such as another index, are left out."""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in read_text(file).splitlines())
    return {
        package_name(line): line for line in lines if re.match(r"[A-Za-z0-9][\w.-]*\s*($|[\[<>=!~;])", line)
    }


def package_name(requirement: str) -> str:
    name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
    return re.sub(r"[_.]", "-", name).lower()


def _imports(file: Path) -> list[str]:
    try:
        tree = ast.parse(read_text(file))
    except (SyntaxError, ValueError):  # written for another version of Python; the eval will say so
        return []
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return names


def _local_files(module: str, folders: Iterable[Path]) -> list[Path]:
    for folder in folders:
        if (folder / f"{module}.py").is_file():
            return [folder / f"{module}.py"]
        if files := sorted((folder / module).rglob("*.py")):
            return files
    return []
