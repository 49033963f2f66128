"""The parts of a file that a change is never split inside."""

import re
from dataclasses import dataclass
from typing import Literal

Kind = Literal["definition", "variable", "import", "include", "other"]
"""A definition is a function, a type or a constant. An include brings in names without listing them."""

_IDENTIFIER = re.compile(r"[^\W\d]\w*")


@dataclass(frozen=True)
class Block:
    """Whole lines: one function or statement, with the blank lines and comments above it."""

    text: str
    kind: Kind = "other"
    names: tuple[str, ...] = ()
    """Those that it defines."""
    label: str = ""
    """The key that matches it to the same block in the file's other version. Without one, the text must be equal."""
    members: tuple["Block", ...] = ()
    """For a class or a namespace, the same text in smaller blocks."""

    @property
    def key(self) -> str:
        return self.label or self.text.strip()


def lines_of(text: str) -> list[str]:
    """Unlike `str.splitlines`, this breaks where git and compilers do."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def identifiers(text: str) -> frozenset[str]:
    return frozenset(_IDENTIFIER.findall(text))
