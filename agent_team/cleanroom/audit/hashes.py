"""The hash of a mounted source, which a reviewer can reproduce with coreutils."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from agent_team.errors import UsageError

FILE_COMMAND = "sha256sum FILE"
FOLDER_COMMAND = (
    "cd FOLDER && find . -name .git -prune -o -type f -print0 | LC_ALL=C sort -z "
    "| xargs -0r sha256sum -z | sha256sum"
)


def hash_source(path: Path) -> str:
    """What FILE_COMMAND or FOLDER_COMMAND prints. `.git` is left out, as no two clones agree on it."""
    try:
        if not path.is_dir():
            return _hash_file(os.fsencode(path))
        root = os.fsencode(path)
        listing = hashlib.sha256()
        for name in sorted(_files(root, b".")):
            listing.update(b"%s  %s\0" % (_hash_file(root + b"/" + name).encode(), name))
        return listing.hexdigest()
    except OSError as error:
        raise UsageError(
            f"Cannot hash the source {path}: {error.strerror} ({os.fsdecode(error.filename or path)}). "
            "Make it readable, or take it out of EAT_ALLOWED_RO."
        ) from None


def _files(root: bytes, folder: bytes) -> Iterator[bytes]:
    for entry in list(os.scandir(root + b"/" + folder)):
        if entry.name == b".git":
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _files(root, folder + b"/" + entry.name)
        elif entry.is_file(follow_symlinks=False):
            yield folder + b"/" + entry.name


def _hash_file(path: bytes) -> str:
    with Path(os.fsdecode(path)).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
