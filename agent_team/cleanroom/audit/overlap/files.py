"""Reads the candidate's, the allowed and the forbidden files, one at a time."""

import codecs
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from agent_team.errors import UsageError
from agent_team.machine.files import clean_text

_NO_CODE = re.compile(
    r"(?:^|/)(?:licen[cs]e|copying|notice)(?:[-_]\w+)?(?:\.(?:txt|md|rst))?$"
    r"|\.(?:jsonl?|[ct]sv|lock|log|svg|pdf)$",
    re.IGNORECASE,
)
_HEAD = 8192


@dataclass(frozen=True)
class File:
    name: str
    text: str | None
    """None for a binary file, data or a licence."""


def file_of(name: str, data: bytes) -> File:
    return File(name, clean_text(data) if _is_code(name, data[:_HEAD]) else None)


def _is_code(name: str, head: bytes) -> bool:
    wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return (wide or b"\0" not in head) and not _NO_CODE.search(name)


def parse_paths(text: str, side: str) -> list[Path]:
    """The files and folders of a comma list. All have to exist."""
    names = [text] if text and os.path.lexists(text) else [name.strip() for name in text.split(",")]
    paths = [Path(os.path.expanduser(name)) for name in names if name]  # noqa: PTH111 (it never raises)
    for path in paths:
        if not (path.is_file() or path.is_dir()):
            raise UsageError(
                f"{side} names {path}, which does not exist. Give a comma list of files or folders."
            )
    return paths


def read_files(roots: Iterable[Path], others: Collection[Path] = ()) -> Iterator[File]:
    """Every file below `roots`, once, except those below a path of `others` that lies inside them.

    Otherwise ALLOWED=. would hold the candidate itself, and excuse all of it.
    """
    seen: set[Path] = set()
    apart = {path.resolve() for path in others}

    def visit(path: Path, is_root: bool) -> Iterator[File]:
        if not (path.is_file() or path.is_dir()):  # a broken link, a pipe or a device
            return
        real = path.resolve()
        if real in seen or (not is_root and (real in apart or path.name == ".git")):
            return
        seen.add(real)
        if path.is_dir():
            for child in sorted(path.iterdir()):
                yield from visit(child, False)
            return
        with path.open("rb") as file:
            head = file.read(_HEAD)  # so that a model's weights are never read whole
            text = clean_text(head + file.read()) if _is_code(str(path), head) else None
        yield File(str(path), text)

    try:
        for root in roots:
            yield from visit(root, True)
    except OSError as error:
        raise UsageError(
            f"Cannot read {error.filename}: {error.strerror}. Make it readable, or leave it out."
        ) from None
