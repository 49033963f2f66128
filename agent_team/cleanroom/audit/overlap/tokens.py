"""Source text as tokens that formatting can't change, and as a shape that renaming can't change.

One vocabulary serves every language, so CUDA inside a Python string matches CUDA in a header.
"""

import re
import zlib
from collections.abc import Iterator
from functools import cached_property, lru_cache

from agent_team.cleanroom.audit.overlap.idioms import KEYWORDS

NAME, CALL, MEMBER, METHOD, STRING = NAMED = "ifamq"
"""The shapes of the tokens that a copy may have renamed."""
FIRST_NUMBER = 0x1000
NUMBERS = 0x4000

_PIECE_LINES = 20_000
_PIECE_OVERLAP = 200
_STRING = r""""(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'"""
# Brackets, commas and semicolons are left out, since formatters add and drop them. Only a call keeps its bracket.
_TOKEN = re.compile(
    rf"""\.?\d(?:[\w.]|'(?=\w))*|[rRbBuUfF]{{0,2}}(?:{_STRING})|\.?[^\W\d]\w*+(?:\s*+\()?|[^\s(){{}},;\\]"""
)
_C_NOISE = re.compile(
    r"""(?P<keep>"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])')|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)"""
    r"|\#[ \t]*(?:include|pragma[ \t]+once)\b[^\n]*|using[ \t]+namespace\b[^;\n]*"
)
_PYTHON_NOISE = re.compile(
    r"""(?P<long>"{3}(?:\\[\s\S]|[^\\])*?"{3}|'{3}(?:\\[\s\S]|[^\\])*?'{3})"""
    rf"|(?P<keep>{_STRING})|\#[^\n]*"
    r"|\n[ \t]*+(?:from[ \t]+[\w.]+[ \t]+)?import[ \t]+(?:\([^)]*\)|[^\n;]*)"
)
_HASH_COMMENTS = re.compile(
    r"(?:\.(?:py[iwx]?|pxd|sh|bash|cmake|toml|ya?ml|mk|rb|jl|cfg)|(?:^|/)(?:Makefile|CMakeLists\.txt))"
    r"(?:\.(?:in|j2|jinja2?|tpl))?$"
)


def _blank(match: re.Match[str]) -> str:
    return match["keep"] or "\n" * match[0].count("\n") or " "


def _blank_python(match: re.Match[str]) -> str:
    if not (long := match["long"]):
        return _blank(match)
    before = match.string[max(0, match.start() - 200) : match.start()].rstrip("rRbBuUfF")
    starts_line = before.rstrip(" \t").endswith("\n")
    if starts_line and not before.rstrip().endswith(tuple("(,=[+\\")):  # a docstring
        return _blank(match)
    return f" {_C_NOISE.sub(_blank, long[3:-3])} "  # often a kernel, for `load_inline` or NVRTC


def without_noise(name: str, text: str) -> str:
    """The text less comments, docstrings and imports, with every line still at its number."""
    is_script = text.startswith("#!") or re.search(r"^(?:def \w+\(|import \w+$)", text[:4000], re.MULTILINE)
    if _HASH_COMMENTS.search(name) or (is_script and not re.search(r"\.(?:[ch]\w*|inl)$", name)):
        return _PYTHON_NOISE.sub(_blank_python, f"\n{text}")[1:]
    return _C_NOISE.sub(_blank, text)


@lru_cache(maxsize=2**17)
def word_of(token: str) -> str:
    """A token without what a formatter may change in it."""
    if len(token) > 1 and token[-1] in "\"'":
        return '"' + token.lstrip("rRbBuUfF")[1:-1].replace("\\", "").replace("'", '"')
    return token.lower() if token.lstrip(".")[:1].isdigit() else token.rstrip("(").rstrip()


@lru_cache(maxsize=2**17)
def _shape_of(token: str) -> str:
    word = word_of(token)
    if word in KEYWORDS:
        return chr(0x100 + KEYWORDS[word])
    if word[0] == '"':
        return STRING
    if word.lstrip(".")[:1].isdigit():
        return chr(FIRST_NUMBER + zlib.crc32(word.encode(errors="replace")) % NUMBERS)
    if len(word) == 1 and not word.isidentifier():
        return word if word.isascii() else "?"
    if word[0] == ".":
        return METHOD if token[-1] == "(" else MEMBER
    return CALL if token[-1] == "(" else NAME


def words_of(line: str) -> list[str]:
    return [word_of(token) for token in _TOKEN.findall(line)]


class Code:
    """A file, or a piece of a long one."""

    def __init__(self, name: str, lines: list[str], first_line: int = 1) -> None:
        self.name = name
        self.lines = lines
        self.first_line = first_line
        self._text = "\n".join(lines)
        self._tokens: list[str] = _TOKEN.findall(self._text)
        self.shape = "".join(map(_shape_of, self._tokens))
        """One character for each token."""

    def words(self, start: int, end: int) -> list[str]:
        return list(map(word_of, self._tokens[start:end]))

    def squeezed_lines(self) -> list[str]:
        return ["".join(line.split()) for line in self.lines]

    @cached_property
    def rows(self) -> list[int]:
        """For each token, its index in `lines`. Lazy, as most reference files match nothing."""
        rows = []
        row = 0
        before = 0
        for match in _TOKEN.finditer(self._text):
            row += self._text.count("\n", before, match.start())
            before = match.start()
            rows.append(row)
        return rows


def pieces_of(name: str, text: str) -> Iterator[Code]:
    """A file in overlapping pieces, so that one huge file takes no more memory than many small ones."""
    lines = without_noise(name, text).split("\n")
    for start in range(0, max(1, len(lines) - _PIECE_OVERLAP), _PIECE_LINES):
        yield Code(name, lines[start : start + _PIECE_LINES + _PIECE_OVERLAP], start + 1)
