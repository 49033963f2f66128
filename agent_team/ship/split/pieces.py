"""The smallest parts of a diff, and the tree that any choice of them gives."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import PurePosixPath

from agent_team.machine.git.repo import Change as FileChange
from agent_team.machine.git.repo import Entry, Repo
from agent_team.ship.split.blocks import Block, Kind, lines_of
from agent_team.ship.split.braces import LEXERS, brace_blocks
from agent_team.ship.split.python import python_blocks

MAX_SPLIT_BYTES = 2**20
_MAX_BLOCKS = 5000
_PLAIN = (".txt", ".md", ".rst", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".csv", ".tsv")


@dataclass(frozen=True, eq=False)
class Piece:
    """One block's old and new text, or a whole file's."""

    path: str
    old: str
    new: str
    kind: Kind = "other"
    old_names: tuple[str, ...] = ()
    new_names: tuple[str, ...] = ()
    place: str = ""
    """For a reader, such as `Parser.feed`. Empty for a whole file, and for lines that define nothing."""
    tie: str = ""
    """Pieces with the same tie are halves of one edit."""
    whole_file: bool = False

    @property
    def added(self) -> list[str]:
        return _lines_only_in(self.new, self.old)

    @property
    def removed(self) -> list[str]:
        return _lines_only_in(self.old, self.new)


Segment = str | Piece
"""Text that both versions have, or a piece."""


def _lines_only_in(text: str, other: str) -> list[str]:
    return list(Counter(lines_of(text)) - Counter(lines_of(other)))


class Diff:
    """The chosen files' differences from `base`, in pieces."""

    def __init__(self, repo: Repo, base: str, files: Sequence[FileChange]) -> None:
        self._repo = repo
        self._base = base
        self._files = {file: _split_file(repo, file) for file in files}
        self.pieces = [part for parts in self._files.values() for part in parts if isinstance(part, Piece)]

    def tree(self, chosen: Collection[Piece]) -> str:
        """The base, with these pieces alone."""
        edits: dict[str, Entry | None] = {}
        for file, segments in self._files.items():
            taken = [segment in chosen for segment in segments if isinstance(segment, Piece)]
            if all(taken):
                edits[file.path] = file.after
            elif any(taken) and file.after:
                text = "".join(_text_of(segment, chosen) for segment in segments)
                edits[file.path] = Entry(
                    file.after.mode, self._repo.store(text.encode(errors="surrogateescape"))
                )
        return self._repo.overlay(self._base, edits)


def _text_of(segment: Segment, chosen: Collection[Piece]) -> str:
    if isinstance(segment, str):
        return segment
    return segment.new if segment in chosen else segment.old


def _split_file(repo: Repo, file: FileChange) -> list[Segment]:
    old = read_entry(repo, file.before)
    new = read_entry(repo, file.after)
    if old and new and file.before and file.after and file.before.mode == file.after.mode:
        return split_text(file.path, old, new)
    whole = _whole_file(file.path, old, new)
    if file.before and file.after:
        return [whole]
    # A file that was only moved is one edit. Its name is how other files refer to it.
    content = file.before or file.after
    name = PurePosixPath(file.path)
    stem = name.parent.name if name.stem in ("__init__", "mod", "index") else name.stem
    if file.before:
        whole = replace(whole, old_names=(stem, *whole.old_names))
    else:
        whole = replace(whole, new_names=(stem, *whole.new_names))
    return [replace(whole, kind="definition", tie=content.sha if content and (old or new) else "")]


def read_entry(repo: Repo, entry: Entry | None) -> str:
    """A file's text. Empty if it is none, or a link, or binary, or too large to split."""
    if not entry or not entry.mode.startswith("100") or repo.size(entry.sha) > MAX_SPLIT_BYTES:
        return ""
    content = repo.blob(entry.sha)
    return "" if b"\0" in content else content.decode(errors="surrogateescape")


def split_text(path: str, old: str, new: str) -> list[Segment]:
    """A file in a language that EAT can't cut safely is one piece."""
    old_blocks = _blocks_of(path, old)
    new_blocks = _blocks_of(path, new)
    if old_blocks is None or new_blocks is None or len(old_blocks) + len(new_blocks) > _MAX_BLOCKS:
        return [_whole_file(path, old, new)]
    return _with_spacing_joined(list(_aligned(path, old_blocks, new_blocks, "")))


def _blocks_of(path: str, text: str) -> list[Block] | None:
    suffix = PurePosixPath(path).suffix.lower()
    if suffix in (".py", ".pyi"):
        return python_blocks(text)
    if suffix in LEXERS:
        return brace_blocks(text, LEXERS[suffix])
    if suffix in _PLAIN and not path.endswith("CMakeLists.txt"):
        return [Block(line) for line in lines_of(text)]
    return None


def _whole_file(path: str, old: str, new: str) -> Piece:
    def names(text: str) -> tuple[str, ...]:
        # Python code reaches another file's names through that file's name.
        blocks = None if path.endswith(".py") else _blocks_of(path, text)
        return tuple(name for block in blocks or () if block.kind == "definition" for name in block.names)

    return Piece(path, old, new, old_names=names(old), new_names=names(new), whole_file=True)


def _aligned(path: str, old: Sequence[Block], new: Sequence[Block], scope: str) -> Iterator[Segment]:
    matcher = SequenceMatcher(None, [b.key for b in old], [b.key for b in new], autojunk=False)
    for action, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        old_part = old[old_start:old_end]
        new_part = new[new_start:new_end]
        if action == "equal":
            for before, after in zip(old_part, new_part, strict=True):
                yield from _edited(path, before, after, scope)
            continue
        # A moved block is a removal and an addition with the same tie. Adjacent lines without a name share
        # one too.
        here = f"{path}:{scope}:{old_start}"
        for block in old_part:
            yield _piece(
                path, block, Block(""), scope, f"{path}:{scope}{block.label}" if block.label else here
            )
        for block in new_part:
            yield _piece(
                path, Block(""), block, scope, f"{path}:{scope}{block.label}" if block.label else here
            )


def _edited(path: str, old: Block, new: Block, scope: str) -> Iterator[Segment]:
    if old.text == new.text:
        yield old.text
    elif old.members and new.members:
        yield from _aligned(path, old.members, new.members, f"{scope}{new.names[0]}." if new.names else scope)
    else:
        yield _piece(path, old, new, scope, "")


def _piece(path: str, old: Block, new: Block, scope: str, tie: str) -> Piece:
    shown = new if new.text else old
    place = scope + shown.names[0] if shown.kind in ("definition", "variable") and shown.names else ""
    return Piece(path, old.text, new.text, shown.kind, old.names, new.names, place, tie)


def _with_spacing_joined(segments: list[Segment]) -> list[Segment]:
    """Blank lines and a last line end that came with the block beside them belong to that block's piece."""
    joined: list[Segment] = []
    for segment in segments:
        previous = joined[-1] if joined else ""
        if isinstance(segment, str) or isinstance(previous, str):
            joined.append(segment)
        elif _is_spacing(segment) or _is_spacing(previous):
            main = previous if _is_spacing(segment) else segment
            joined[-1] = replace(main, old=previous.old + segment.old, new=previous.new + segment.new)
        else:
            joined.append(segment)
    return joined


def _is_spacing(piece: Piece) -> bool:
    return piece.old.strip() == piece.new.strip()
