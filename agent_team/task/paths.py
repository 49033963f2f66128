"""Which paths agents may change."""

import posixpath
from collections.abc import Collection, Container, Iterable, Sequence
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
    *("gmon.out", "callgrind.out.*", "*.gcda", "*.orig", "*.rej", "*.bak", "*.swp", "*~"),
)
# These decide what a checkout of the protected files contains.
_GIT_FILES = frozenset({".gitattributes", ".gitmodules", ".git"})


def _spec(patterns: Sequence[str]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(f"/{p[2:] or '**'}" if f"{p}/"[:2] == "./" else p for p in patterns)
    except ValueError as error:
        raise UsageError(f"A path pattern is not valid: {error}") from None


_CACHE_SPEC = _spec(CACHES)


def is_cache(path: str) -> bool:
    return _CACHE_SPEC.match_file(f"{path}/") or _CACHE_SPEC.match_file(path)


class PathRules:
    def __init__(self, fixed: Sequence[str], editable: Sequence[str] | None, protect: Sequence[str]) -> None:
        """`fixed` are literal folders that no pattern can open: the task's own, and the links."""
        self._fixed = tuple(f"{folder.casefold()}/" for folder in fixed)
        self._editable = None if editable is None else _spec(editable)
        self._protect = _spec(protect)
        self.unguarded = editable is None and not protect

    def protects(self, path: str) -> bool:
        """Whether the path is protected by name, and not merely left out of `editable`."""
        folded = path.casefold()
        if f"{folded}/".startswith(self._fixed) or not _GIT_FILES.isdisjoint(folded.split("/")):
            return True
        # With the slash too: a file or a link may not take the place of a protected folder.
        return self._protect.match_file(path) or self._protect.match_file(f"{path}/")

    def may_edit(self, path: str) -> bool:
        return not self.protects(path) and (self._editable is None or self._editable.match_file(path))

    def tampered(
        self, touched: Iterable[str], existed: Container[str], products: Collection[str]
    ) -> list[str]:
        """The forbidden paths among those that a candidate's build and eval wrote.

        `products` are what the baseline's build and eval wrote, which any candidate's may write too.
        """
        # Allow new files in folders where the baseline wrote output, since names may vary by run. Scripts are
        # never allowed.
        outlets = {posixpath.dirname(p) for p in products if p not in existed and not is_cache(p)}
        below = tuple(f"{product}/" for product in products)

        def planted(path: str) -> bool:
            script = path.endswith((".py", ".sh"))
            excused = posixpath.dirname(path) in outlets and not script
            # A new build may well put new output at the root.
            closed = self.protects(path) or (not self.may_edit(path) and ("/" in path or script))
            return closed and not excused and not is_cache(path)

        suspects = sorted(path for path in touched if not f"{path}/".startswith(below))
        found: list[str] = []
        for path in suspects:
            if path in existed:
                is_tampered = not self.may_edit(path)
            else:  # a new folder is reported once, without its files
                is_tampered = (posixpath.dirname(path) in existed or "/" not in path) and planted(path)
            if is_tampered:
                found.append(path)
        return found


class Ownership:
    """The paths that a role may change: those that each of these `Owns` lists covers. An empty list covers all."""

    def __init__(self, *owns: Sequence[str]) -> None:
        self._specs = [_spec(patterns) for patterns in owns if patterns]

    def covers(self, path: str) -> bool:
        return all(spec.match_file(path) for spec in self._specs)


def leads_outside(link: str, target: str) -> bool:
    """Whether a symlink points out of its tree, to something that the commit does not hold."""
    end = posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
    return end.startswith("/") or PurePosixPath(end).parts[:1] in (("..",), (".git",))
