"""Asking a live harness for something: from outside as the operator, or from inside as an agent."""

import json
import socket
import time
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_team.errors import EatError
from agent_team.journal.durable import ADDRESS, durable_folder
from agent_team.journal.lock import is_alive, lock_holder
from agent_team.machine.files import read_utf8, write_whole

OPERATOR_SOCKET = "operator.sock"
_STARTING_SECONDS = 30


class Unreachable(EatError):
    """No harness answers at the address."""


def ask(
    path: Path, request: dict[str, Any], timeout: float | None = None
) -> Generator[dict[str, Any], None, None]:
    """Send a request, and yield the harness's answers. Closing the iterator cancels the request."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        try:
            connection.connect(str(path))
            connection.sendall(json.dumps(request).encode() + b"\n")
        except OSError as error:
            raise Unreachable(f"The harness does not answer at {path}: {error}.") from None
        with connection.makefile("rb") as lines:
            for line in lines:
                answer = json.loads(line)
                if "error" in answer:
                    failure = EatError(answer["error"])
                    failure.exit_code = answer["code"]
                    raise failure
                yield answer
    raise Unreachable("The harness ended before it answered.")


def publish_address(record: Path, path: Path) -> None:
    """Leave the socket's path in the record, so that nobody has to read a long journal for it."""
    for folder in (durable_folder(record), record):
        write_whole(folder / ADDRESS, str(path))


def ask_run(record: Path, request: dict[str, Any], timeout: float | None = None) -> dict[str, Any] | None:
    """One try. None if no harness answers."""
    # A harness of an earlier EAT leaves its address only in the record itself.
    address = read_utf8(durable_folder(record) / ADDRESS) or read_utf8(record / ADDRESS)
    with suppress(Unreachable, TimeoutError):
        return next(ask(Path(address), request, timeout))
    return None


def tell_run(record: Path, request: dict[str, Any]) -> dict[str, Any] | None:
    """The answer of the run that is alive in `record`; None if none is."""
    deadline = time.monotonic() + _STARTING_SECONDS
    while is_alive(record):
        if answer := ask_run(record, request):
            return answer
        if time.monotonic() > deadline:
            raise Unreachable(
                f"Something holds {record} ({lock_holder(record)}), but no run answers. "
                "If that is on another machine, run this there."
            )
        time.sleep(0.2)  # it is still starting, or just ending
    return None


def stop_run(record: Path, *, now: bool, wait: bool) -> bool:
    """Tell the run to stop. False if none is alive."""
    if not tell_run(record, {"ask": "stop", "now": now}):
        return False
    while wait and is_alive(record):
        time.sleep(0.1)
    return True
