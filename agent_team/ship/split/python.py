"""Cutting Python source into blocks."""

import ast
import warnings
from collections.abc import Sequence

from agent_team.ship.split.blocks import Block, Kind, lines_of

_UNPARSABLE = (SyntaxError, ValueError, RecursionError)


def python_blocks(text: str) -> list[Block] | None:
    """None if it does not parse."""
    if "\r" in text.replace("\r\n", ""):  # Python would count the lines differently
        return None
    try:
        module = _parse(text)
    except _UNPARSABLE:
        return None
    lines = lines_of(text)
    return _blocks(module.body, lines, 0, len(lines))


def same_code(old: str, new: str) -> bool:
    """Whether two versions of a block differ only in their comments and layout."""

    def parsed(block: str) -> str:
        is_indented = block.lstrip("\r\n")[:1].isspace()
        return ast.dump(_parse(f"if True:\n{block}" if is_indented else block))

    try:
        return parsed(old) == parsed(new)
    except _UNPARSABLE:
        return False


def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text.encode(errors="surrogateescape"))


def _blocks(statements: Sequence[ast.stmt], lines: list[str], start: int, end: int) -> list[Block]:
    blocks = []
    for statement, following in zip(statements, [*statements[1:], None], strict=False):
        last = statement.end_lineno or statement.lineno
        if following and _first_line(following) <= last:  # they share a line
            continue
        blocks.append(_block(statement, lines, start, last))
        start = last
    if start < end:
        blocks.append(Block("".join(lines[start:end])))
    return blocks


def _block(statement: ast.stmt, lines: list[str], start: int, end: int) -> Block:
    text = "".join(lines[start:end])
    match statement:
        case ast.ClassDef(name=name, body=body):
            header_end = _first_line(body[0]) - 1
            while header_end > statement.lineno and lines[header_end - 1].strip()[:1] in ("", "#"):
                header_end -= 1
            if header_end < statement.lineno:
                return Block(text, "definition", (name,), name)
            header = Block("".join(lines[start:header_end]), "definition", (name,), f"class {name}")
            return Block(text, "definition", (name,), name, (header, *_blocks(body, lines, header_end, end)))
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
            return Block(text, "definition", (name,), name)
        case ast.ImportFrom(names=[ast.alias(name="*")]) | ast.ImportFrom(module="__future__"):
            return Block(text, "include")
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            names = tuple(alias.asname or alias.name.partition(".")[0] for alias in aliases)
            module = statement.module if isinstance(statement, ast.ImportFrom) else aliases[0].name
            return Block(text, "import", names, f"import {module}")
        case ast.Assign() | ast.AnnAssign():
            names = _assigned(statement)
            is_constant = isinstance(statement.value, ast.Constant) and statement.value.value is not None
            kind: Kind = "definition" if is_constant and all(map(str.isupper, names)) else "variable"
            return Block(text, kind, names, ", ".join(names)) if names else Block(text)
    # Such as a `try` around an import, or a loop that fills a table.
    return Block(text, "other", _assigned(statement))


def _assigned(statement: ast.stmt) -> tuple[str, ...]:
    names = []
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.append(node.id)
        elif isinstance(node, ast.alias):
            names.append(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.append(node.name)
    return tuple(dict.fromkeys(names))


def _first_line(statement: ast.stmt) -> int:
    return min([statement.lineno, *(node.lineno for node in getattr(statement, "decorator_list", ()))])
