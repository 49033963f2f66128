"""Chooses the code to pin in a file that agents may edit: a workload, a measure or a test."""

import ast
import builtins
import re

from agent_team.scaffold.hotspots import Profile
from agent_team.scaffold.mentions import parse_python
from agent_team.scaffold.runtime.pinned import bound
from agent_team.task.definitions import closing_brace, only_code

_DRIVER_NAME = re.compile(r"_?(?:main|(?:run_)?bench\w*)")
_CLOCK = re.compile(r"\b(?:time|perf_counter|process_time|monotonic|timeit|default_timer)(?:_ns)?\(")
MEASURE_NAME = re.compile(
    r"(?:^|_)(?:eval(?:uat\w+)?|valid\w+|val|accuracy|loss(?:es)?|metrics?|scor(?:e|es|ing)|error|r?mse|perplexity)(?:_|$)"
)
_TRAINING_NAME = re.compile(r"train|fit|grad|step|backward")
# Code that chooses the validation data is pinned, since it decides the score.
_SPLIT_NAME = re.compile(r"(?:train|test|val\w*|data\w*)_split|split_(?:train|test|val|data)")
_RUST_TEST = re.compile(r"#\[(?:cfg\((?:all\()?test\b[^\]]*|test|bench)\][^;{]*\{")
_MAX_TIME_PINNED = 0.3


def choose_pin(path: str, text: str, profile: Profile) -> dict[str, list[str]] | None:
    """The driver's lines and the names that they depend on. None if the work itself would be pinned."""
    tree = parse_python(text) if path.endswith(".py") else None
    if tree is None:
        return None
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]

    def own_time(nodes: list[ast.stmt]) -> int:
        lines = {(path, line) for node in nodes for line in range(node.lineno, (node.end_lineno or 0) + 1)}
        return sum(micros for stack, micros in profile.micros.items() if stack[0] in lines)

    pinned = [node for node in tree.body if node not in imports and _drives(node)]
    if not pinned or own_time(pinned) >= _MAX_TIME_PINNED * (profile.micros.total() - own_time([*imports])):
        return None
    used = {name.id for node in pinned for name in ast.walk(node) if isinstance(name, ast.Name)}
    names = {name for node in pinned for name in bound(node)} | (used & set(dir(builtins)))
    names -= {"_", *(name for node in tree.body if node not in pinned for name in bound(node))}
    return {"lines": "\n".join(map(ast.unparse, pinned)).split("\n"), "names": sorted(names)}


def pin_measures(path: str, text: str, label: str) -> dict[str, list[str]] | None:
    """Pin, by name, what works out a loss or splits the data, and a module-level print of the label."""
    tree = parse_python(text) if path.endswith(".py") else None

    def measures(node: ast.stmt) -> bool:
        if isinstance(node, ast.FunctionDef):
            is_measure = MEASURE_NAME.search(node.name) and not _TRAINING_NAME.search(node.name)
            return bool(is_measure or _SPLIT_NAME.search(node.name))
        return isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and label in ast.unparse(node)

    pinned = list(filter(measures, tree.body)) if tree else []
    if not pinned:
        return None
    names = {name for node in pinned for name in bound(node)}
    return {"lines": "\n".join(map(ast.unparse, pinned)).split("\n"), "names": sorted(names)}


def inline_tests(path: str, text: str) -> list[str]:
    """The tests and benchmarks that a Rust source file holds beside its code."""
    if not path.endswith(".rs"):
        return []
    code = only_code(text)
    blocks = []
    position = 0
    while match := _RUST_TEST.search(code, position):
        position = closing_brace(code, match.end())
        blocks.append(text[match.start() : position + 1])
    return blocks


def _drives(node: ast.stmt) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return bool(_DRIVER_NAME.fullmatch(node.name) or _CLOCK.search(ast.unparse(node)))
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return not (is_docstring or isinstance(node, ast.ClassDef))
