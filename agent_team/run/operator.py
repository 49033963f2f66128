"""Asking a live harness for something: from outside as the operator, or from inside as an agent."""

import json
import socket
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

from agent_team.errors import EatError

OPERATOR_SOCKET = "operator.sock"
_STARTING_SECONDS = 30


class Unreachable(EatError):
    pass


def ask(path: Path, request: dict[str, Any]) -> Generator[dict[str, Any], None, None]:
    """The harness's answers. The request stands until the iterator is closed."""
    with socket.socket(socket.AF_UNIX) as connection:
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


def tell_run(record: Path, request: dict[str, Any]) -> dict[str, Any] | None:
    """The answer of the run that is alive in `record`; None if none is."""
    from agent_team.journal.journal import is_alive, read_history

    deadline = time.monotonic() + _STARTING_SECONDS
    while is_alive(record):
        history = read_history(record)
        path = Path(history.launch.sockets, OPERATOR_SOCKET) if history.launches else None
        try:
            if path:
                return next(ask(path, request))
        except Unreachable:
            pass
        if time.monotonic() > deadline:
            where = f" It was launched on {history.launch.host}; run this there." if history.launches else ""
            raise Unreachable(f"Something holds {record}, but no run answers.{where}")
        time.sleep(0.2)  # it is still starting, or just ending
    return None
