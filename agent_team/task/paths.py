"""Which paths agents may change."""

import posixpath
from collections.abc import Sequence
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from agent_team.errors import UsageError

# Written by interpreters, compilers and tools; never a candidate's own work.
CACHES = (
    *("__pycache__/", "*.py[cod]", "*.egg-info/", ".eggs/", ".ipynb_checkpoints/", ".hypothesis/"),
    *(".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".tox/", ".coverage", ".venv/", "/venv/"),
    *("*.o", "*.a", "*.so", "*.so.*", "*.dylib", "*.cubin", "*.hsaco", "*.nbi", "*.nbc", ".ninja_*"),
    *("CMakeFiles/", "CMakeCache.txt", "/build/", "/target/", "node_modules/", ".triton/", "/.cache/"),
    *("*.prof", "*.nsys-rep", "*.ncu-rep", "perf.data", "perf.data.old", "nohup.out", ".DS_Store"),
)
# These decide what a checkout of the protected files contains.
_GIT_FILES = frozenset({".gitattributes", ".gitmodules", ".git"})


def _spec(patterns: Sequence[str]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(f"/{p[2:] or '**'}" if f"{p}/"[:2] == "./" else p for p in patterns)
    except ValueError as error:
        raise UsageError(f"A path pattern is not valid: {error}") from None


class PathRules:
    def __init__(self, fixed: Sequence[str], editable: Sequence[str] | None, protect: Sequence[str]) -> None:
        """`fixed` are literal folders that no pattern can open: the task's own, and the links."""
        self._fixed = tuple(f"{folder.casefold()}/" for folder in fixed)
        self._editable = None if editable is None else _spec(editable)
        self._protect = _spec(protect)
        self.unguarded = editable is None and not protect

    def may_edit(self, path: str) -> bool:
        folded = path.casefold()
        if f"{folded}/".startswith(self._fixed) or not _GIT_FILES.isdisjoint(folded.split("/")):
            return False
        # With the slash too: a file or a link may not take the place of a protected folder.
        if self._protect.match_file(path) or self._protect.match_file(f"{path}/"):
            return False
        return self._editable is None or self._editable.match_file(path)


class Ownership:
    """The paths of one role's `Owns`; with no patterns, all of them."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._spec = _spec(patterns) if patterns else None

    def covers(self, path: str) -> bool:
        return self._spec is None or self._spec.match_file(path)


def leads_outside(link: str, target: str) -> bool:
    """Whether a symlink points out of its tree, to something that the commit does not hold."""
    end = posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
    return end.startswith("/") or PurePosixPath(end).parts[:1] in (("..",), (".git",))
