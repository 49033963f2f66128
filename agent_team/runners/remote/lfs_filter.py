"""Git's filter for LFS files on a node. With it, the node needs neither git-lfs nor access to the LFS server.

Git runs it as a script, with the store as its argument, and speaks the long-running filter protocol of
gitattributes(5) to it. It imports nothing of EAT's.
"""

import hashlib
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

_MAX_POINTER_BYTES = 1024
_MAX_PACKET_BYTES = 65516
_VERSION = b"version https://git-lfs.github.com/spec/v1\n"
_POINTER = re.compile(re.escape(_VERSION) + rb"oid sha256:([0-9a-f]{64})\nsize [0-9]+\n")


def pointed_at(content: bytes) -> str | None:
    """The hash of the file that this is a pointer to, if it is one."""
    match = _POINTER.fullmatch(content)
    return match[1].decode() if match else None


def _receive() -> Iterator[bytes]:
    """The packets up to the next empty one. Each begins with its length, in four hexadecimal digits."""
    while length := int(sys.stdin.buffer.read(4) or b"0", 16):
        yield sys.stdin.buffer.read(length - 4)


def _send(packets: Iterable[bytes]) -> None:
    for packet in packets:
        sys.stdout.buffer.write(b"%04x%s" % (len(packet) + 4, packet))
    sys.stdout.buffer.write(b"0000")
    sys.stdout.buffer.flush()


def _packets(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while packet := file.read(_MAX_PACKET_BYTES):
        yield packet


def _filtered(given: IO[bytes], checking_out: bool, store: Path) -> Iterator[bytes]:
    """A pointer becomes its file in a checkout, and a file its pointer when git compares it with the commit."""
    size = given.tell()
    given.seek(0)
    digest = pointed_at(given.read(_MAX_POINTER_BYTES))
    if checking_out and digest and (store / digest).exists():
        with (store / digest).open("rb") as file:
            yield from _packets(file)
    elif checking_out or digest or not size:
        yield from _packets(given)
    else:
        content = hashlib.sha256()
        for packet in _packets(given):
            content.update(packet)
        yield _VERSION + f"oid sha256:{content.hexdigest()}\nsize {size}\n".encode()


def _serve(store: Path) -> None:
    list(_receive())
    _send([b"git-filter-server\n", b"version=2\n"])
    list(_receive())
    _send([b"capability=clean\n", b"capability=smudge\n"])
    while request := list(_receive()):
        with tempfile.SpooledTemporaryFile(2**20, dir=str(store)) as given:
            for packet in _receive():
                given.write(packet)
            _send([b"status=success\n"])
            _send(_filtered(given, b"command=smudge\n" in request, store))
            _send([])


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
