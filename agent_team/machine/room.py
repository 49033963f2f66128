"""Whether this process is inside a clean room."""

import json
from dataclasses import dataclass
from pathlib import Path

# A read-only mount, because any command in the room could drop a variable.
MARKER = Path("/run/eat-room.json")
# They run on the API's side, beyond the proxy.
WEB_TOOLS = ("WebSearch", "WebFetch")


@dataclass(frozen=True)
class Room:
    folder: str
    """Its EAT_CLEAN."""
    sockets: str
    """A short path that is the same inside and outside the sandbox."""
    sources: list[str]
    repository: str
    gpus: list[str]
    """By UUID, since the driver numbers only the GPUs that it can reach."""
    users_home: str = ""
    """What `~` means outside."""


def this_room() -> Room | None:
    return Room(**json.loads(MARKER.read_bytes())) if MARKER.exists() else None
