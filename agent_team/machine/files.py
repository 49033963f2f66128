"""File operations that hold up against crashes and against whatever an agent left behind."""

import errno
import hashlib
import os
import shutil
import stat
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MAX_DEPTH = 100
"""Nothing that lies under more folders than this is looked at or stored."""
_LONGEST_PATH = os.pathconf("/", "PC_PATH_MAX")


def remove(path: Path) -> None:
    """Delete a file, link or folder, however deep or read-only. Links are never followed."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        # The system's tools have no limit on depth or on a path's length.
        script = 'rm -rf -- "$1" 2>/dev/null || { chmod -R u+rwX -- "$1"; rm -rf -- "$1"; }'
        done = subprocess.run(["sh", "-c", script, "sh", path], capture_output=True)
        if done.returncode:
            raise OSError(f"Cannot remove {path}: {done.stderr.decode(errors='replace')[-300:]}") from None


def entries_of(folder: Path | str) -> list[os.DirEntry[str]]:
    """A folder's entries, even if an agent has made it unreadable. Empty if it is gone or out of reach."""
    try:
        return list(os.scandir(folder))
    except PermissionError:
        Path(folder).chmod(stat.S_IRWXU)
        return list(os.scandir(folder))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            return []
        raise


def walk(root: Path, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Everything below `root`, to `MAX_DEPTH`, parents first. The caller may delete a folder to skip it."""
    return _walk(root / prefix, prefix, MAX_DEPTH - prefix.count("/"))


def _walk(folder: Path | str, prefix: str, levels_left: int) -> Iterator[tuple[str, os.DirEntry[str]]]:
    for entry in entries_of(folder):
        path = entry.path
        if (len(path) if path.isascii() else len(os.fsencode(path))) >= _LONGEST_PATH:
            continue
        is_folder = entry.is_dir(follow_symlinks=False)
        yield prefix + entry.name, entry
        if is_folder and levels_left > 0:
            yield from _walk(path, f"{prefix}{entry.name}/", levels_left - 1)


def link_chain(path: Path, hops: int = 40) -> list[Path]:
    """A path and each link's target in turn, as from a virtual environment's interpreter to the real one."""
    return (
        [path, *link_chain(path.parent / path.readlink(), hops - 1)] if hops and path.is_symlink() else [path]
    )


def write_whole(path: Path, text: str) -> None:
    """Replace a file so that a reader, or a crash, never sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}.tmp")
    draft.unlink(missing_ok=True)
    draft.write_text(text, encoding="utf-8", errors="replace")
    draft.replace(path)


def append(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        file.write(text.encode(errors="replace"))


def read_utf8(path: Path) -> str:
    """A file that EAT or an agent wrote, or nothing if there is no such file. A bad byte spoils only itself."""
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def read_text(path: Path) -> str:
    """A text file that a person saved, or nothing if there is no such file."""
    return clean_text(path.read_bytes()) if path.is_file() else ""


def clean_text(data: bytes) -> str:
    """Text as people save it: with a byte-order mark, or as UTF-8, or as Windows-1252. Lines end in LF."""
    if not data:  # for which UnicodeDammit logs that characters were replaced
        return ""
    from bs4.dammit import UnicodeDammit  # slow to import, and most commands read no such file

    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    return _with_line_feeds(text.encode()).decode()


def clean_bytes(data: bytes) -> bytes:
    """A script as the shell needs it: no byte-order mark, not UTF-16, and LF line ends. Other bytes stay."""
    from bs4.dammit import EncodingDetector

    data, marked_as = EncodingDetector.strip_byte_order_mark(data)
    if marked_as and marked_as != "utf-8":
        data = data.decode(marked_as, errors="replace").encode()
    return _with_line_feeds(data)


def _with_line_feeds(data: bytes) -> bytes:
    """A lone CR ends a line only in a file that has no LF at all."""
    data = data.replace(b"\r\n", b"\n")
    return data.removesuffix(b"\r") if b"\n" in data else data.replace(b"\r", b"\n")


def small_file_hash(path: Path) -> str | None:
    with suppress(OSError):
        if path.is_file() and path.stat().st_size < 2**20:
            return hashlib.sha256(path.read_bytes()).hexdigest()
    return None
